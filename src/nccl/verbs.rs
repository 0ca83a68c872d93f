//! How NCCL reaches a NIC through libibverbs.

use std::collections::BTreeMap;

use super::net::open_verbs;
use super::state::Nccl;
use crate::base::path;
use crate::inventory::ComponentFile;
use crate::loader::{Load, Process};
use crate::target::Fabric;
use crate::transport::verbs::{self, Provider};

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
pub fn with_verbs(nccl: &Nccl, fabric: &Fabric) -> Option<Result<Process, Box<VerbsFault>>> {
    let caller = nccl.library.as_ref().filter(|_| nccl.root.is_ok() && !fabric.verbs_providers.is_empty())?;
    let running = nccl.running();
    let serves = nccl.net.selected().is_some_and(|plugin| plugin.serves(fabric) == Some(true));
    let (process, library) = match verbs::loaded(running).filter(|_| serves) {
        Some(library) => (running.clone(), library),
        None if !fabric.built_in => return None,
        None => match open_verbs(running, caller, &nccl.settings) {
            Load { process, object: Some(library), faults, .. } if faults.is_empty() => (process, library),
            failed => return Some(Err(Box::new(VerbsFault::Library(failed)))),
        },
    };
    let mut failures = Vec::new();
    for name in &fabric.verbs_providers {
        match verbs::provider(&process, library, name, &nccl.settings) {
            Provider::Loads(process) => return Some(Ok(*process)),
            failure => failures.push((name.clone(), failure)),
        }
    }
    let (name, failure) = failures
        .swap_remove(failures.iter().position(|(_, failure)| matches!(failure, Provider::Fails(_))).unwrap_or(0));
    Some(Err(Box::new(VerbsFault::Provider { verbs: process.objects[library].path.clone(), name, failure })))
}

pub fn verbs_fault(nccl: &Nccl, fabric: &Fabric) -> Option<VerbsFault> {
    with_verbs(nccl, fabric)?.err().map(|fault| *fault)
}

/// One file of each build of a component that the process has once verbs are loaded too, and the first file of all.
pub fn builds_of(nccl: &Nccl, fabric: Option<&Fabric>, component: &str) -> Option<(ComponentFile, Vec<ComponentFile>)> {
    let process = fabric.and_then(|fabric| with_verbs(nccl, fabric)?.ok()).unwrap_or_else(|| nccl.running().clone());
    let loaded = ComponentFile::among(nccl.stack.files(), process.objects.iter().map(|object| &**object), component);
    // Versions tell builds apart where all have one. Otherwise folders do.
    let by_version = loaded.iter().all(|it| it.version.is_some());
    let build = |it: &ComponentFile| match &it.version {
        Some(version) if by_version => version.to_string(),
        _ => path::parent(&it.path).to_owned(),
    };
    let builds: BTreeMap<String, ComponentFile> = loaded.iter().rev().map(|it| (build(it), it.clone())).collect();
    Some((loaded.into_iter().next()?, builds.into_values().collect()))
}
