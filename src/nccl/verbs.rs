//! How NCCL reaches a NIC through libibverbs.

use super::net::open_verbs;
use super::state::Nccl;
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
