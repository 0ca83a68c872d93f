//! Reading a review's object together with what it refers to in the cluster: runtimes, claims, queues and networks.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use futures_util::StreamExt;
use serde_json::Value;

use super::Gate;
use super::memo::Patience;
use super::memory::Share;
use super::submitted::Submitted;
use crate::base::text::shortened;
use crate::workload::{Library, Query, Spot, TEMPLATES_LIMIT, Workload};

const FETCHES_AT_ONCE: usize = 8;
/// Each round follows one more reference, as from a runtime to a claim and then to its class.
const ROUND_LIMIT: usize = 8;
const QUERY_LIMIT: usize = 64;
/// Enough for most objects. One that needs more is read again with four times as much.
const FIRST_ALLOWANCE: usize = 64 << 10;

pub struct Reading {
    /// None when the gate passes the object over.
    pub workloads: Vec<Workload>,
    pub library: Library,
    /// The memory of all this, and of making the containers.
    pub weight: usize,
}

impl Gate {
    /// The share grows by the reading's weight, beyond `held`. What cannot be fetched stays missing, and so is listed
    /// as not judged.
    pub(super) async fn read(
        &self,
        object: &Value,
        held: usize,
        share: &mut Share<'_>,
        patience: Patience,
        submitted: &mut Submitted,
    ) -> Result<Reading> {
        let mut library = Library::of_cluster(&submitted.namespace);
        let mut asked = BTreeSet::new();
        let mut fetched = 0;
        let mut document = 0;
        let mut round = 0;
        loop {
            let mut workloads = read_within(object, &library, held + fetched, share)?;
            let is_whole = workloads.iter().all(|workload| workload.skipped.is_empty());
            let is_wanted = self.options.all_pods || workloads.iter().any(Workload::asks_for_gpus);
            let mut queries: Vec<Query> = library.take_queries().difference(&asked).cloned().collect();
            round += 1;
            if !queries.is_empty() && (round > ROUND_LIMIT || asked.len() + queries.len() > QUERY_LIMIT) {
                submitted.unread.push(format!(
                    "it refers to more than the limit of {QUERY_LIMIT} objects, or of {ROUND_LIMIT} in a row"
                ));
                queries.clear();
            }
            let Some(cluster) = self.cluster.as_ref().filter(|_| !queries.is_empty() && (is_wanted || !is_whole))
            else {
                // A part that is not read may be the one with the GPUs.
                workloads.retain(|_| is_wanted || !is_whole && speaks_of_gpus(object));
                let weight = fetched + workloads.iter().map(Workload::weight).sum::<usize>();
                share.at_least(held + weight)?;
                return Ok(Reading { workloads, library, weight });
            };
            drop(workloads);
            asked.extend(queries.iter().cloned());
            let fetch = async |query: Query| (cluster.look_up(&query, patience).await, query);
            let mut answers = futures_util::stream::iter(queries).map(&fetch).buffered(FETCHES_AT_ONCE);
            while let Some((answer, query)) = answers.next().await {
                let found = answer.unwrap_or_else(|miss| {
                    let name = query.name.map_or_else(|| "list".into(), |name| shortened(&name, 253));
                    submitted.unread.push(format!("cannot read the {} {name}: {miss}", query.kind));
                    Arc::default()
                });
                fetched += found.weight;
                share.at_least(held + fetched)?;
                for object in &found.objects {
                    document += 1;
                    library.add(Arc::clone(object), Spot { document, pointer: String::new() });
                }
            }
        }
    }
}

/// An operator may copy one part into many pods, so only reading an object tells what that takes.
pub fn read_within(object: &Value, library: &Library, held: usize, share: &mut Share) -> Result<Vec<Workload>> {
    let mut allowance = FIRST_ALLOWANCE;
    loop {
        share.at_least(held + 2 * allowance)?;
        match share.work(|| Workload::all_of(object, library, allowance)) {
            Err(error) if error.is_over_limit && allowance < TEMPLATES_LIMIT => {
                allowance = TEMPLATES_LIMIT.min(4 * allowance);
            }
            result => return Ok(result?),
        }
    }
}

fn speaks_of_gpus(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.iter().any(|(key, inner)| key.ends_with("gpu") || speaks_of_gpus(inner)),
        Value::Array(items) => items.iter().any(speaks_of_gpus),
        Value::String(text) => text.contains(".com/gpu"),
        _ => false,
    }
}
