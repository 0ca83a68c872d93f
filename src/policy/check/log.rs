//! Checks on a job's log.

use schemars::JsonSchema;
use serde::Deserialize;

use super::clues::quoted;
use super::prediction::Prediction;
use super::verdict::Verdict;
use crate::base::pattern::Glob;
use crate::base::text::counted;
use crate::log::{Aspect, ClueKind, DATA, Log, Rank};
use crate::policy::evidence::Evidence;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;

const SHOWN: usize = 5;
/// Ranks that differ in these hang, or run at the pace of the slowest.
const VITAL: [Aspect; 4] = [Aspect::Nccl, Aspect::Plugin, Aspect::PluginRelease, Aspect::Network];

pub struct LogContext<'a> {
    pub log: &'a Log,
    pub prediction: Option<Prediction<'a>>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LogCheck {
    /// No rank sends its data to other nodes over TCP.
    UsesFabric,
    /// Each rank that uses a fabric has GPUDirect RDMA.
    UsesGpudirect,
    /// All ranks got the same.
    RanksAgree,
    /// NCCL wrote no warning.
    NoWarnings,
    /// The ranks got what was predicted from the image.
    AsPredicted,
}

impl LogCheck {
    pub fn verdict(self, LogContext { log, prediction }: &LogContext) -> Verdict {
        Verdict::faults(match self {
            Self::UsesFabric => Some(Vec::from_iter(over_tcp(log))),
            Self::UsesGpudirect => Some(Vec::from_iter(through_host_memory(log))),
            Self::RanksAgree => Some(differences(log)),
            Self::NoWarnings => Some(Vec::from_iter(warnings(log))),
            Self::AsPredicted => prediction.as_ref().map(|prediction| prediction.differences(log)),
        })
    }
}

fn settings(log: &Log, names: &[&str]) -> Vec<Evidence> {
    let variables = log.variables();
    let set = names.iter().filter_map(|name| Some((name, variables.get(name)?.first()?)));
    set.map(|(name, group)| Evidence::line(format!("{}: {name}={}", log.who(&group.ranks), group.value))).collect()
}

fn over_tcp(log: &Log) -> Option<Observation> {
    use ClueKind::{NoDevice, NoVerbs, PluginAbsent, PluginUnloadable};
    let ranks: Vec<&Rank> = log.ranks.iter().filter(|rank| log.uses_tcp(rank)).collect();
    let crosses = log.crosses_nodes();
    let first = ranks.first().filter(|_| crosses != Some(false))?;
    let by = match log.value(first, Aspect::Provider).filter(|_| log.value(first, Aspect::Network) != Some("Socket")) {
        Some(provider) => format!("libfabric's provider is {provider}"),
        None => "the network is Socket".to_owned(),
    };
    let observation = Observation::new("network", format!("NCCL uses TCP sockets in {}", log.who(&ranks)))
        .line(by)
        .lines(quoted(log, log.clues(ranks, &[PluginAbsent, PluginUnloadable, NoVerbs, NoDevice])))
        .lines(settings(log, &["NCCL_NET", "NCCL_NET_PLUGIN", "NCCL_IB_DISABLE", "NCCL_IB_HCA"]))
        .lines(
            crosses.is_none().then(|| Evidence::line("the log does not show whether the job has more than one node")),
        );
    Some(observation.at_most(Severity::Warning, crosses.is_none()))
}

fn through_host_memory(log: &Log) -> Option<Observation> {
    let is_off = |rank: &&Rank| log.value(rank, Aspect::Gpudirect) == Some("off") && !log.uses_tcp(rank);
    let ranks: Vec<&Rank> = log.ranks.iter().filter(is_off).collect();
    ranks.first().filter(|_| log.crosses_nodes() == Some(true))?;
    let observation = Observation::new("gpudirect", format!("GPUDirect RDMA is off in {}", log.who(&ranks)))
        .line("none of their channels ends in /GDRDMA")
        .lines(quoted(log, log.clues(ranks, &[ClueKind::NoGpudirect])));
    Some(observation.lines(settings(log, &["NCCL_NET_GDR_LEVEL", "NCCL_DMABUF_ENABLE"])))
}

/// What differs in the same ranks has one cause, and is one finding.
fn differences(log: &Log) -> Vec<Observation> {
    let aspects = Aspect::ALL.iter().map(|(aspect, title)| (*title, VITAL.contains(aspect), log.groups(*aspect)));
    let variables = log.variables().into_iter().filter(|(name, _)| !Glob::any(&DATA.own_variables, name));
    let mut all: Vec<_> = aspects.chain(variables.map(|(name, groups)| (name, false, groups))).collect();
    all.retain(|(.., groups)| groups.len() > 1);
    all.sort_by_key(|(_, is_vital, _)| !is_vital);
    let mut found = indexmap::IndexMap::<String, Observation>::new();
    for (title, is_vital, groups) in all {
        let odd: Vec<&Rank> = groups[1..].iter().flat_map(|group| group.ranks.iter().copied()).collect();
        let who = log.who(&odd);
        let message = format!("{title} is {} in {who}, and {} in the rest", groups[1].value, groups[0].value);
        let message =
            if groups.len() == 2 { message } else { format!("the ranks have {} values for {title}", groups.len()) };
        let rows =
            groups.iter().take(SHOWN).map(|it| Evidence::row(title, format!("{}  ({})", it.value, log.who(&it.ranks))));
        let first = || Observation::new(title, message).at_most(Severity::Warning, !is_vital);
        found.entry(who).or_insert_with(first).evidence.extend(rows);
    }
    found.into_values().collect()
}

fn warnings(log: &Log) -> Option<Observation> {
    let clues = Some(log.clues(&log.ranks, &[ClueKind::Warning])).filter(|clues| !clues.is_empty())?;
    let message = format!("NCCL wrote {}", counted(clues.len(), "different warning"));
    Some(Observation::new("warnings", message).lines(quoted(log, clues)))
}
