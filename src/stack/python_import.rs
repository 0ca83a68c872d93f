//! What importing an environment's packages makes the loader do.

use std::collections::HashSet;

use super::python::DATA;
use super::{Component, Python, open_by_name};
use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::index::elf::Elf;
use crate::loader::{Environment, Fault, Load, Mode, Process};
use crate::rootfs::User;

const MODULE_LIMIT: usize = 200;

fn is_collectives(name: &str) -> bool {
    name.contains("ccl") && Component::by_file_name(name).is_some_and(|component| component.collectives.is_some())
}

fn needs_nccl(elf: &Elf) -> bool {
    elf.needed.iter().any(|name| is_collectives(name))
}

/// The load that brings NCCL: torch's library, else the first library that needs it, else NCCL itself.
pub fn root(python: &Python, started: &Load, env: &Environment) -> Option<Load> {
    let (process, files) = (&started.process, &started.process.loader.files);
    // What is installed does not depend on who may read it.
    let as_root = files.with_user(User::root());
    let extra = env
        .get("PYTHONPATH")
        .into_iter()
        .flat_map(|list| list.split(':'))
        .filter(|folder| folder.starts_with('/') && !folder.contains(UNKNOWN));
    let sys_path: Vec<&str> = extra.chain(python.sites.iter().map(String::as_str)).collect();
    let in_sites = |relative: &'static String| python.sites.iter().map(move |site| path::join(site, relative));
    let embeds_nccl = |elf: &Elf| {
        Component::all().iter().any(|component| component.collectives.is_some() && component.version_in(elf).is_some())
    };
    if let Some(torch) = DATA
        .torch
        .roots
        .iter()
        .flat_map(in_sites)
        .find(|root| as_root.elf(root).is_some_and(|(_, elf)| needs_nccl(&elf) || embeds_nccl(&elf)))
    {
        return Some(import_torch(python, &sys_path, process, &torch));
    }
    if let Some(first) =
        python.communicating.iter().find(|library| as_root.elf(library).is_some_and(|(_, elf)| needs_nccl(&elf)))
    {
        return Some(open_with_wheels(python, process, first));
    }
    let by_name = || {
        DATA.open_by_name
            .iter()
            .flat_map(in_sites)
            .any(|pattern| !as_root.glob(&pattern).is_empty())
            .then(|| open_by_name(process))
    };
    python
        .nccl_wheel()
        .map(|wheel| process.open(wheel, 0, Mode::Local))
        .or_else(|| by_name().filter(|load| load.object.is_some()))
}

/// Replays `_load_global_deps` from torch's own `__init__.py`, then opens its CUDA library.
fn import_torch(python: &Python, sys_path: &[&str], started: &Process, root: &str) -> Load {
    let (files, torch) = (&started.loader.files, &DATA.torch);
    let package = path::parent(path::parent(root));
    let first = path::join(package, &torch.opened_first);
    if !files.exists(&first) {
        return started.open(root, 0, Mode::Local);
    }
    let script = files.text(&path::join(package, "__init__.py")).unwrap_or_default();
    let cuda = python.cuda_version(files).map_or(0, |version| version.major());
    let preload = |mut process: Process| {
        for found in torch.preload_list.0.captures_iter(&script).take(64) {
            let (wheel, name) = (&found[1], &found[2]);
            let patterns = sys_path.iter().flat_map(|site| {
                [
                    format!("{site}/nvidia/{wheel}/lib/{name}"),
                    format!("{site}/nvidia/cu{cuda}/lib/{name}"),
                    format!("{site}/{wheel}/lib/{name}"),
                ]
            });
            match patterns
                .flat_map(|pattern| files.glob(&pattern))
                .next()
                .map(|library| process.open(&library, 0, Mode::Local))
            {
                Some(load) if load.is_ok() => process = load.process,
                None if torch.skips_missing.0.is_match(&script) => {}
                _ => break,
            }
        }
        process
    };
    let mut load = started.open(&first, 0, Mode::Global);
    if !load.is_ok() {
        load = preload(started.clone()).open(&first, 0, Mode::Global);
    } else if torch.always_preloads.0.is_match(&script)
        && load.process.objects.iter().any(|object| object.path.contains("libcudart.so"))
    {
        load.process = preload(load.process);
    }
    if load.is_ok() { load.process.open(root, 0, Mode::Local) } else { load }
}

/// Packages often open a wheel's library by path before their own, in Python code that we do not run. So a missing
/// library that the environment has is taken to be opened that way.
fn open_with_wheels(python: &Python, process: &Process, library: &str) -> Load {
    fn open(python: &Python, process: &Process, library: &str, budget: &mut usize) -> Load {
        let mut process = process.clone();
        loop {
            let load = process.open(library, 0, Mode::Local);
            let supplied = load.faults.iter().find_map(|fault| match fault {
                Fault::Unloadable(request) if request.decisive().is_none() => python.library(&request.name),
                _ => None,
            });
            let Some(wheel) = supplied.filter(|_| *budget > 0) else { return load };
            *budget -= 1;
            match open(python, &process, wheel, budget) {
                opened if opened.is_ok() => process = opened.process,
                _ => return load,
            }
        }
    }
    open(python, process, library, &mut 32)
}

/// Opens the other libraries that link NCCL, verbs, UCX or NVSHMEM. Returns the process with those that loaded.
pub fn modules(python: &Python, root: &Process) -> (Process, Vec<Load>) {
    let (mut process, mut loads, files) = (root.clone(), Vec::new(), &root.loader.files);
    let mut seen: HashSet<String> = root.objects.iter().map(|object| object.path.clone()).collect();
    for library in python.communicating.iter().take(MODULE_LIMIT) {
        let Some((real, elf)) = files.elf(library) else { continue };
        if Component::of(&real, &elf).is_some_and(|component| component.brings_modules) || !seen.insert(real) {
            continue;
        }
        let load = open_with_wheels(python, &process, library);
        let stem = path::file_name(library).split('.').next().unwrap_or_default();
        // Python's own symbols, or those of a sibling that we did not open, may be all that it lacks.
        let mapped = load.faults.iter().all(|fault| matches!(fault, Fault::Symbols { .. }));
        if mapped {
            process = load.process.clone();
        }
        // Any other library that fails is a backend that nobody may want.
        if mapped || needs_nccl(&elf) || elf.exports(&format!("PyInit_{stem}")) {
            loads.push(load);
        }
    }
    (process, loads)
}

pub fn second_copy(python: &Python, process: &Process, env: &Environment) -> Option<Load> {
    let installed = |name: &str| python.packages.iter().any(|package| package.name == name);
    let library = DATA
        .second_copy
        .iter()
        .filter(|copy| installed(&copy.package))
        .find_map(|copy| env.get(&copy.variable).filter(|value| !value.is_empty()))?;
    Some(process.open(library, 0, Mode::Local))
}
