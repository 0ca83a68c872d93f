//! One job's log.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::finding::Finding;
use crate::base::doubt::{Doubt, Unjudged};
use crate::log::{Aspect, Group, Log};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogReport {
    pub name: String,
    /// The processes that wrote to it.
    pub ranks: usize,
    pub nodes: usize,
    /// For each thing that the ranks told, its values, the most common first.
    pub got: IndexMap<Aspect, Vec<Value>>,
    pub findings: Vec<Finding>,
    pub unjudged: Vec<Unjudged>,
    pub waived: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Value {
    pub value: String,
    /// In words.
    pub who: String,
    /// Of those that gave theirs.
    pub ranks: Vec<u32>,
    pub nodes: Vec<String>,
}

impl LogReport {
    pub fn new(name: &str, log: &Log, findings: Vec<Finding>, waived: Vec<Finding>) -> Self {
        let value = |group: &Group| Value {
            value: group.value.to_owned(),
            who: log.who(&group.ranks),
            ranks: Log::numbers(group.ranks.iter().copied()).into_iter().collect(),
            nodes: log.nodes(group.ranks.iter().copied()).into_iter().map(str::to_owned).collect(),
        };
        let all = Aspect::ALL.iter().map(|(aspect, _)| (*aspect, log.groups(*aspect).iter().map(value).collect()));
        let got: IndexMap<Aspect, Vec<Value>> = all.filter(|(_, values): &(_, Vec<_>)| !values.is_empty()).collect();
        let is_tcp = log.ranks.iter().any(|rank| log.uses_tcp(rank));
        let gap = match () {
            () if !got.contains_key(&Aspect::Network) && !got.contains_key(&Aspect::Provider) => Some((
                "the network",
                "no rank says which it uses",
                "run the job with NCCL_DEBUG=INFO, and with INIT in NCCL_DEBUG_SUBSYS if that is set",
            )),
            () if !got.contains_key(&Aspect::Gpudirect) && !is_tcp && log.crosses_nodes() != Some(false) => Some((
                "GPUDirect",
                "no rank has set up a channel to another node",
                "keep the log up to the first collective",
            )),
            () => None,
        };
        let unjudged = gap.map(|(what, why, help)| Doubt { help: Some(help.into()), ..Doubt::new(why) }.about(what));
        Self {
            name: name.to_owned(),
            ranks: log.named().count(),
            nodes: log.nodes(&log.ranks).len(),
            got,
            findings,
            unjudged: Vec::from_iter(unjudged),
            waived,
        }
    }
}
