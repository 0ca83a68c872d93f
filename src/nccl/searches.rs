//! Finding, among the searches of a stack, the one for a library.

use std::rc::Rc;

use super::state::Nccl;
use crate::base::path;
use crate::loader::{Fault, Load, Mode, Search};

/// The search that the stack really makes for this name. If it makes none, the one that NCCL would.
pub fn load_in(nccl: &Nccl, library: &str) -> Load {
    let net = nccl.net.guess();
    let loads = || {
        net.opened
            .iter()
            .map(|plugin| &plugin.load)
            .chain(&net.failures)
            .chain(nccl.modules.iter().map(|module| module.guess()))
            .chain([nccl.root.guess()])
    };
    let inside = |load: &Load| {
        let objects = &load.process.objects;
        let is_it = |request: &Search| {
            request.name == library || !library.contains('/') && path::file_name(&request.name) == library
        };
        let first = objects
            .iter()
            .position(|object| is_it(&object.request) || object.elf.soname.as_deref() == Some(library))
            .map(|object| (Rc::clone(&objects[object].request), Some(object)));
        let (request, object) = first
            .or_else(|| objects.iter().flat_map(|object| &object.needs).find(|(request, _)| is_it(request)).cloned())?;
        let faults = if object.is_none() { vec![Fault::Unloadable(Rc::clone(&request))] } else { Vec::new() };
        Some(Load { process: load.process.clone(), request, object, faults })
    };
    let asked = || nccl.running().open(library, nccl.library.as_ref().map_or(0, |caller| caller.object), Mode::Local);
    let failed = loads().find(|load| load.request.name == library && !load.is_ok()).cloned();
    let load = failed.or_else(|| loads().find_map(inside)).unwrap_or_else(asked);
    nccl.root.rely();
    if !nccl.root.process.objects.iter().any(|object| Rc::ptr_eq(&object.request, &load.request)) {
        nccl.net.rely();
        nccl.modules.iter().for_each(|module| module.rely());
    }
    load
}
