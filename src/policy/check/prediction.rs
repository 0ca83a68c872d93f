//! Holding a log against what was predicted from its image.

use super::clues::quoted;
use crate::base::path;
use crate::base::text::listed;
use crate::log::{Aspect, ClueKind, Group, Log};
use crate::nccl::{Nccl, Readiness};
use crate::policy::evidence::Evidence;
use crate::policy::observation::Observation;

const LOST_PATH: &str = "the launch may have lost or replaced LD_LIBRARY_PATH: a pod's env replaces the image's, and ranks that start over ssh get neither";

pub struct Prediction<'a> {
    /// `None` when no environment of the image has one.
    pub nccl: Option<&'a Nccl>,
}

impl<'a> Prediction<'a> {
    /// The stack with the log's release of NCCL. Of several, a Python environment is more likely than a plain program.
    pub fn among(stacks: impl Iterator<Item = &'a Nccl>, log: &Log) -> Self {
        let releases = log.groups(Aspect::Nccl);
        let is_logs = |nccl: &Nccl| releases.first().is_some_and(|it| Some(it.value) == release(nccl).as_deref());
        Self { nccl: stacks.min_by_key(|nccl| (!is_logs(nccl), nccl.stack.python.is_none())) }
    }

    pub(super) fn differences(&self, log: &Log) -> Vec<Observation> {
        let Some(nccl) = self.nccl else {
            let observation = Observation::new("nccl", "the job ran NCCL, and no environment of the image finds one");
            return vec![
                observation.line("it may have run another image, or got NCCL from a mount or from its launch"),
            ];
        };
        if let Some(doubt) = nccl.library.doubts.iter().chain(&nccl.outcome.doubts).next() {
            let observation = Observation::new("image", "the log may differ from the image").line(&doubt.why);
            return vec![Observation { is_unknown: true, ..observation }];
        }
        let network = other_plugin(nccl, log).or_else(|| other_network(nccl, log));
        let of_network = network.map(|observation| observation.lines(set_by_launch(nccl, log)));
        other_release(nccl, log).into_iter().chain(of_network).collect()
    }
}

fn release(nccl: &Nccl) -> Option<String> {
    Some(nccl.library.guess().as_ref()?.installed.version.as_ref()?.to_string())
}

fn differs(log: &Log, group: &Group, what: &str, predicted: &str) -> Observation {
    let message = format!("{what} is {} in {}, and the image gives {predicted}", group.value, log.who(&group.ranks));
    Observation::new(what, message)
}

/// The image's copies of a component with this release, or else where one may have come from.
fn origin(nccl: &Nccl, component: &str, version: &str) -> String {
    let mut copies = nccl.stack.mounted.inventory.of(component);
    match copies.find(|copy| copy.version.as_ref().is_some_and(|it| it.to_string() == version)) {
        Some(copy) => format!(
            "the image has that release in {}, so the launch may have put it on LD_LIBRARY_PATH or LD_PRELOAD",
            path::parent(&copy.path)
        ),
        None => {
            "the image has no such release, so the node mounts it, the job installs it, or the tag has moved".into()
        }
    }
}

fn other_release(nccl: &Nccl, log: &Log) -> Option<Observation> {
    let predicted = release(nccl)?;
    let installed = &nccl.library.guess().as_ref()?.installed;
    let group = log.groups(Aspect::Nccl).into_iter().find(|group| group.value != predicted)?;
    let observation =
        differs(log, &group, "NCCL", &predicted).line(format!("{} loads {}", nccl.stack.name, installed.path));
    Some(observation.line(origin(nccl, &installed.component.name, group.value)))
}

fn other_plugin(nccl: &Nccl, log: &Log) -> Option<Observation> {
    let groups = [Aspect::PluginRelease, Aspect::Plugin, Aspect::PluginFile].map(|aspect| log.groups(aspect));
    let Some(predicted) = nccl.net.guess().plugin() else {
        let group = groups.iter().flatten().find(|group| group.value != "none")?;
        let is_there = nccl.stack.mounted.inventory.plugins().next().is_some();
        return Some(differs(log, group, "the net plugin", "none").line(match is_there {
            true => "the image has a plugin off the search path, so the launch may have added its folder",
            false => "the image has no plugin, so the node mounts one; name a target that says so, or add --mount",
        }));
    };
    if let Some(lost) = groups[1].iter().find(|group| group.value == "none").filter(|_| predicted.rejection.is_none()) {
        let clues = log.clues(lost.ranks.iter().copied(), &[ClueKind::PluginAbsent, ClueKind::PluginUnloadable]);
        let cause = match &predicted.installed {
            Some(installed) if installed.is_from_host() => {
                "the target has the node bring it, so its mount may be missing"
            }
            _ => LOST_PATH,
        };
        return Some(differs(log, lost, "the net plugin", &predicted.title()).lines(quoted(log, clues)).line(cause));
    }
    let installed = predicted.installed.as_ref()?;
    let own = installed.version.as_ref()?.to_string();
    let version = |group: &Group| group.value.rsplit(' ').next().unwrap_or_default().trim_start_matches('v').to_owned();
    let group = groups[0].iter().find(|group| version(group) != own)?;
    let observation = differs(log, group, "the net plugin", &installed.to_string());
    Some(observation.line(origin(nccl, &installed.component.name, &version(group))))
}

fn other_network(nccl: &Nccl, log: &Log) -> Option<Observation> {
    let fabric = nccl.stack.mounted.scenario.place.fabric.as_ref()?;
    let readiness = Readiness::of(nccl, fabric);
    let said = log.ranks.iter().filter(|rank| log.value(rank, Aspect::Network).is_some());
    let (over_tcp, others): (Vec<_>, Vec<_>) = said.partition(|rank| log.uses_tcp(rank));
    if readiness == Readiness::TcpFallback && !others.is_empty() {
        let group = Group { value: log.value(others[0], Aspect::Network)?, ranks: others };
        let cause =
            "the launch or the node supplies what the image lacks, or the job has another fabric than the target's";
        return Some(differs(log, &group, "the network", "TCP").line(cause));
    } else if !readiness.is_ready() || over_tcp.is_empty() || log.crosses_nodes() == Some(false) {
        return None;
    }
    let clues = |kind| log.clues(over_tcp.iter().copied(), &[kind]);
    let (clues, cause) = match (clues(ClueKind::NoVerbs), clues(ClueKind::NoDevice)) {
        (verbs, _) if !verbs.is_empty() => (verbs, LOST_PATH),
        (_, devices) => (
            devices,
            "the container may have no RDMA device: ask for it in the pod or pass /dev/infiniband, and run imglint host on the node",
        ),
    };
    let group = Group { value: "TCP", ranks: over_tcp.clone() };
    Some(differs(log, &group, "the network", &fabric.title).lines(quoted(log, clues)).line(cause))
}

/// NCCL logs the variables that it reads.
fn set_by_launch(nccl: &Nccl, log: &Log) -> Option<Evidence> {
    let bears = |name: &str| ["NCCL_NET", "NCCL_IB_"].iter().any(|start| name.starts_with(start));
    let variables = log.variables();
    let settings = variables.iter().filter(|(name, _)| bears(name)).flat_map(|(name, groups)| {
        let others = groups.iter().filter(|group| nccl.settings.get(name) != Some(group.value));
        others.map(move |group| format!("{name}={}", group.value))
    });
    let settings = Some(settings.collect::<Vec<_>>()).filter(|all| !all.is_empty())?;
    Some(Evidence::line(format!("the launch set {}, which the image does not", listed(settings, 4))))
}
