//! How NCCL reaches a NIC through libibverbs.

use super::library::{DATA, NcclLibrary};
use super::settings::NcclSettings;
use super::state::Stack;
use crate::loader::{Load, Mode, Process};
use crate::target::Fabric;
use crate::transport::verbs::{self, LIBRARY, Provider};

/// As NCCL opens it for its built-in `IB` transport. A failure is that of the last name.
pub fn open_verbs(process: &Process, nccl: &NcclLibrary, settings: &NcclSettings) -> Load {
    let named = settings.get("NCCL_IBVERBS_LIB").filter(|_| nccl.is(&DATA.config.verbs_variable));
    let open = |name| process.open(name, nccl.object, Mode::Local);
    named.into_iter().chain(["libibverbs.so"]).map(open).find(Load::is_ok).unwrap_or_else(|| open(LIBRARY))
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
pub fn with_verbs(stack: &Stack, fabric: &Fabric) -> Option<Result<Process, Box<VerbsFault>>> {
    let nccl = stack.nccl.as_ref().filter(|_| stack.root.is_ok() && !fabric.verbs_providers.is_empty())?;
    let running = stack.running();
    let serves = stack.net.selected().is_some_and(|plugin| plugin.serves(fabric) == Some(true));
    let (process, library) = match verbs::loaded(running).filter(|_| serves) {
        Some(library) => (running.clone(), library),
        None if !fabric.built_in => return None,
        None => match open_verbs(running, nccl, &stack.settings) {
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
