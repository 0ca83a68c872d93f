//! Checks on libibverbs and its providers, and on builds that are mixed in one process.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::verdict::Verdict;
use crate::base::path;
use crate::inventory::ComponentFile;
use crate::loader::Fault;
use crate::nccl::{VerbsFault, verbs_fault, with_verbs};
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::{Evidence, describe_fault};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::target::Fabric;
use crate::transport::verbs::Provider;
use crate::transport::{Transports, builds_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verbs {
    /// libibverbs loads.
    Loads,
    /// A provider for the fabric's NIC is there.
    ProviderPresent,
    /// That provider is of libibverbs' own ABI.
    ProviderCompatible,
}

impl Verbs {
    pub fn verdict(self, context: &Context) -> Verdict {
        Verdict::faults(context.fabric().and_then(|fabric| {
            let fault = verbs_fault(context.running()?.0, fabric).map(|fault| describe_verbs(context, fabric, fault));
            Some(fault.filter(|(check, _)| *check == self).map(|(_, observation)| observation))
        }))
    }
}

fn describe_verbs(context: &Context, fabric: &Fabric, fault: VerbsFault) -> (Verbs, Observation) {
    let mounted = context.mounted;
    let observation = |cause: String| {
        Observation::new("verbs", format!("on {}, NCCL will fall back to TCP sockets: {cause}", fabric.title))
    };
    let (verbs, name, failure) = match fault {
        VerbsFault::Library(load) => {
            return (
                Verbs::Loads,
                observation("libibverbs does not load".into())
                    .lines(describe_fault(mounted, &load))
                    .hint(FixHint::Open(load.request.name.clone())),
            );
        }
        VerbsFault::Provider { verbs, name, failure } => (verbs, name, failure),
    };
    let absent = observation(format!("libibverbs has no {name} provider"))
        .at(&verbs)
        .line(format!("libibverbs is {}", context.files().with_origin(&verbs)));
    let stem = format!("lib{name}-rdmav");
    let mut copies = mounted.inventory.paths_starting(&stem);
    let load = match failure {
        Provider::Fails(load) => load,
        Provider::NotNamed { folder } => {
            let file =
                Action::WriteFile { path: format!("{folder}/{name}.driver"), content: format!("driver {name}\n") };
            // Naming a provider helps only if the image has it.
            let fixes = if copies.next().is_some() { vec![Fix::new([file])] } else { Vec::new() };
            let observation = absent.line(format!("no file in {folder} says \"driver {name}\""));
            return (Verbs::ProviderPresent, observation.hint(FixHint::Ready(fixes)));
        }
        Provider::Loads(_) => return (Verbs::ProviderPresent, absent),
    };
    let wanted = path::file_name(&load.request.name);
    let other_abi = copies.find(|other| path::file_name(other) != wanted && context.files().exists(other));
    if other_abi.is_none() && !load.faults.iter().any(|fault| matches!(fault, Fault::Version { .. })) {
        return (Verbs::ProviderPresent, absent.lines(describe_fault(mounted, &load)));
    }
    let observation = observation(format!("the {name} provider is from another rdma-core than libibverbs"))
        .at(&verbs)
        .lines(describe_fault(mounted, &load));
    (
        Verbs::ProviderCompatible,
        observation.lines(
            other_abi.map(|other| Evidence::line(format!("the image has {}", context.files().with_origin(other)))),
        ),
    )
}

pub fn mixed_builds(context: &Context, component: &str) -> Option<Option<Observation>> {
    // A wheel's UCX has a libibverbs of its own, which does no harm. So only the transports count those that they open.
    let process = if Transports::include(component) {
        context.facts()?.transports().process.clone()
    } else {
        let (nccl, _) = context.running()?;
        context.fabric().and_then(|fabric| with_verbs(nccl, fabric)?.ok()).unwrap_or_else(|| nccl.running().clone())
    };
    let describe = |(first, builds): (ComponentFile, Vec<ComponentFile>)| {
        let lines = builds.iter().map(|it| Evidence::line(format!("{it}: {}", context.files().with_origin(&it.path))));
        Observation::new(component, format!("one process loads {} builds of {}", builds.len(), first.component.title()))
            .at(&first.path)
            .lines(lines)
    };
    Some(builds_in(&process, component).filter(|(_, builds)| builds.len() > 1).map(describe))
}
