//! Reading an object, and those that it holds, each by its kind.

use super::library::Library;
use super::node::Node;
use super::reader::Reader;
use super::template::Workload;
use super::{Budget, Malformed, kinds};
use crate::base::doubt::Doubt;

impl Workload {
    /// The object itself comes first, then those that it holds or creates.
    pub(super) fn read<'a>(object: Node<'a>, library: &'a Library, limit: usize) -> Result<Vec<Self>, Malformed> {
        let mut budget = Budget::new(limit, "pod templates");
        let mut workloads = Vec::new();
        let mut waiting = vec![(object, 0, library.namespace.clone())];
        while let Some((object, depth, namespace)) = waiting.pop() {
            let before = budget.left;
            let mut reader = Reader::new(object, namespace, library, budget);
            if depth > NESTING_LIMIT {
                reader.skip("", Doubt::new(format!("objects nest deeper than the limit of {NESTING_LIMIT}")));
            } else {
                kinds::read(&mut reader)?;
            }
            let namespace = &reader.workload.namespace;
            waiting.extend(reader.inner.into_iter().rev().map(|inner| (inner, depth + 1, namespace.clone())));
            budget = reader.budget;
            workloads.push(Self { size: before - budget.left, ..reader.workload });
        }
        Ok(workloads)
    }
}

/// For objects inside objects, such as a job that a workflow's step creates.
const NESTING_LIMIT: usize = 4;
