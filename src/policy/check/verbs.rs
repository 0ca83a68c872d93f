//! Checks on libibverbs and its providers, and on builds that are mixed in one process.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Verdict;
use crate::base::path;
use crate::loader::{Fault, Load, Process};
use crate::policy::action::{Action, Fix};
use crate::policy::context::Context;
use crate::policy::cure::FixHint;
use crate::policy::evidence::{Evidence, describe_fault};
use crate::policy::finding::Observation;
use crate::stack::verbs::{self, Provider};
use crate::stack::{ComponentFile, Stack};
use crate::target::Fabric;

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

pub enum VerbsFault {
    Library(Load),
    /// For the first of the fabric's providers that got furthest.
    Provider {
        verbs: String,
        name: String,
        failure: Provider,
    },
}

/// The process with verbs and a provider loaded. `None` when NCCL has no use for verbs here.
fn with_verbs(stack: &Stack, fabric: &Fabric) -> Option<Result<Process, Box<VerbsFault>>> {
    let nccl = stack.nccl.as_ref().filter(|_| stack.root.is_ok() && !fabric.verbs_providers.is_empty())?;
    let running = stack.running();
    let serves = stack.net.selected().is_some_and(|plugin| plugin.serves(fabric) == Some(true));
    let (process, library) = match verbs::loaded(running).filter(|_| serves) {
        Some(library) => (running.clone(), library),
        None if !fabric.built_in => return None,
        None => match verbs::open(running, nccl, &stack.settings) {
            Load { process, object: Some(library), faults, .. } if faults.is_empty() => (process, library),
            failed => return Some(Err(Box::new(VerbsFault::Library(failed)))),
        },
    };
    let mut failures = Vec::new();
    for name in &fabric.verbs_providers {
        match verbs::provider(&process, library, name, &stack.settings) {
            Provider::Loads(process) => return Some(Ok(*process)),
            failure => failures.push((name.clone(), failure)),
        }
    }
    let (name, failure) = failures
        .swap_remove(failures.iter().position(|(_, failure)| matches!(failure, Provider::Fails(_))).unwrap_or(0));
    Some(Err(Box::new(VerbsFault::Provider { verbs: process.objects[library].path.clone(), name, failure })))
}

pub fn verbs_fault(stack: &Stack, fabric: &Fabric) -> Option<VerbsFault> {
    with_verbs(stack, fabric)?.err().map(|fault| *fault)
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
    let (stack, _) = context.running()?;
    let process =
        context.fabric().and_then(|fabric| with_verbs(stack, fabric)?.ok()).unwrap_or_else(|| stack.running().clone());
    let loaded = ComponentFile::among(context.files(), process.objects.iter().map(|object| &**object), component);
    // Versions tell builds apart where all have one. Otherwise folders do.
    let by_version = loaded.iter().all(|it| it.version.is_some());
    let build = |it: &ComponentFile| {
        it.version
            .as_ref()
            .filter(|_| by_version)
            .map_or_else(|| path::parent(&it.path).to_owned(), ToString::to_string)
    };
    let builds: BTreeMap<String, &ComponentFile> = loaded.iter().rev().map(|it| (build(it), it)).collect();
    let first = loaded.first().filter(|_| builds.len() > 1);
    let lines = builds.values().map(|it| Evidence::line(format!("{it}: {}", context.files().with_origin(&it.path))));
    Some(first.map(|first| {
        Observation::new(component, format!("one process loads {} builds of {}", builds.len(), first.component.title()))
            .at(&first.path)
            .lines(lines)
    }))
}
