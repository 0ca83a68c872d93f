//! A row of the readiness table for a transport beside NCCL.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::assess::{Column, Run};
use crate::nccl::Readiness;
use crate::transport::Usage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TransportRow {
    pub stack: String,
    /// Such as `ucx`.
    pub component: String,
    pub version: Option<String>,
    pub path: String,
    /// Otherwise it is installed, and nothing shows that a job uses it.
    pub used: bool,
    /// By target, in the order of the image's `fabrics`.
    pub readiness: IndexMap<String, Readiness>,
}

impl TransportRow {
    pub fn all(run: &Run, columns: &[Column]) -> Vec<Self> {
        let rows = run.transports().enumerate().map(|(at, (facts, transport))| {
            let of_wheel = || facts.stack.python.as_ref()?.package(transport.copy.component)?.version.clone();
            let is_wheels = transport.copy.path.contains("-packages/");
            let version = transport.copy.version.clone().or_else(|| of_wheel().filter(|_| is_wheels));
            Self {
                stack: facts.stack.name.clone(),
                component: transport.copy.component.name.clone(),
                version: version.map(|it| it.to_string()),
                path: transport.copy.path.clone(),
                used: transport.usage > Usage::Idle || transport.is_below_another,
                readiness: columns.iter().map(|column| (column.target.clone(), column.transports[at])).collect(),
            }
        });
        rows.collect()
    }
}
