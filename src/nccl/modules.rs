//! The extension modules that a process opens after NCCL.

use std::collections::HashSet;

use super::library::NcclLibrary;
use crate::base::doubt::{Answer, Doubt, Unjudged};
use crate::base::path;
use crate::inventory::{Component, PythonEnv};
use crate::loader::{Fault, Load, Process};
use crate::python::variant_of;
use crate::stack::open_with_wheels;

const MODULE_LIMIT: usize = 1000;
/// The process with an environment's modules in it.
pub struct Imported {
    pub process: Process,
    pub loads: Vec<Answer<Load>>,
    pub unjudged: Vec<Unjudged>,
}

impl Imported {
    pub fn none(process: &Process) -> Self {
        Self { process: process.clone(), loads: Vec::new(), unjudged: Vec::new() }
    }
}

/// Opens the other libraries that link NCCL, verbs, UCX or NVSHMEM.
pub fn modules(python: &PythonEnv, root: &Process) -> Imported {
    let files = &root.loader.files;
    let mut imported = Imported::none(root);
    let mut seen: HashSet<String> = root.objects.iter().map(|object| object.path.clone()).collect();
    for (at, library) in python.communicating.iter().enumerate() {
        if at == MODULE_LIMIT {
            let doubt = Doubt::new(format!(
                "{} has more than the limit of {MODULE_LIMIT} libraries that communicate",
                python.name
            ));
            imported.unjudged.push(doubt.about(format!("{library} and {} more", python.communicating.len() - at - 1)));
            break;
        }
        let Some((real, elf)) = files.elf(library) else { continue };
        if Component::of(&real, &elf).is_some_and(|component| component.brings_modules) || !seen.insert(real) {
            continue;
        }
        let answer = files.doubts.answer(|| open_with_wheels(python, &imported.process, library));
        let load = answer.guess();
        let stem = path::file_name(library).split('.').next().unwrap_or_default();
        // Python's own symbols, or those of a sibling that we did not open, may be all that it lacks.
        let mapped = load.faults.iter().all(|fault| matches!(fault, Fault::Symbols { .. }));
        if mapped {
            imported.process = load.process.clone();
        }
        // Any other library that fails is a backend that nobody may want.
        if mapped || NcclLibrary::is_needed_by(&elf) || elf.exports(&format!("PyInit_{stem}")) {
            imported.loads.push(answer);
        }
    }
    // Of a module's builds for several CUDA or torch releases, one is enough.
    let build = |load: &Load| variant_of(&load.request.name);
    let loading: HashSet<String> =
        imported.loads.iter().map(Answer::guess).filter(|it| it.is_ok()).map(build).collect();
    imported.loads.retain(|load| load.guess().is_ok() || !loading.contains(&build(load.guess())));
    imported
}
