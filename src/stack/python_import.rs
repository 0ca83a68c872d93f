//! What importing an environment's packages makes the loader do.

use std::collections::HashSet;

use super::component::Component;
use super::nccl::NcclLibrary;
use super::open_by_name;
use super::python::{DATA, PythonEnv};
use crate::base::doubt::{Answer, Doubt, Unjudged};
use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::loader::{Environment, Fault, Load, Mode, Process};
use crate::rootfs::User;

const MODULE_LIMIT: usize = 1000;
const WHEEL_LIMIT: usize = 64;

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

/// The load that brings NCCL: torch's library, else the first library that needs it, else NCCL itself.
pub fn root(python: &PythonEnv, started: &Load, env: &Environment) -> Option<Load> {
    let process = &started.process;
    let files = &started.process.loader.files;
    // What is installed does not depend on who may read it.
    let as_root = files.with_user(User::root());
    let extra = env
        .get("PYTHONPATH")
        .into_iter()
        .flat_map(|list| list.split(':'))
        .filter(|folder| folder.starts_with('/') && !folder.contains(UNKNOWN));
    let sys_path: Vec<&str> = extra.chain(python.sites.iter().map(String::as_str)).collect();
    let in_sites = |relative: &'static String| python.sites.iter().map(move |site| path::join(site, relative));
    if let Some(torch) = DATA.torch.roots.iter().flat_map(in_sites).find(|root| {
        as_root.elf(root).is_some_and(|(real, elf)| {
            NcclLibrary::is_needed_by(&elf) || NcclLibrary::linked_into(&as_root, &real, &elf).is_some()
        })
    }) {
        return Some(import_torch(python, &sys_path, process, &torch));
    }
    if let Some(first) = python
        .communicating
        .iter()
        .find(|library| as_root.elf(library).is_some_and(|(_, elf)| NcclLibrary::is_needed_by(&elf)))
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
fn import_torch(python: &PythonEnv, sys_path: &[&str], started: &Process, root: &str) -> Load {
    let files = &started.loader.files;
    let torch = &DATA.torch;
    let package = path::parent(path::parent(root));
    let first = path::join(package, &torch.opened_first);
    if !files.exists(&first) {
        return started.open(root, 0, Mode::Local);
    }
    let script = files.text(&path::join(package, "__init__.py")).unwrap_or_default();
    let cuda = python.cuda_version(files).map_or(0, |version| version.major());
    let preload = |mut process: Process| {
        let mut seen = HashSet::new();
        for found in torch.preload_list.0.captures_iter(&script) {
            let wheel = &found[1];
            let name = &found[2];
            if seen.insert(found[0].to_owned()) && seen.len() > WHEEL_LIMIT {
                files.doubt(format!("torch preloads more than the limit of {WHEEL_LIMIT} libraries"));
                break;
            }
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
fn open_with_wheels(python: &PythonEnv, process: &Process, library: &str) -> Load {
    fn open(python: &PythonEnv, process: &Process, library: &str, budget: &mut usize) -> Load {
        let mut process = process.clone();
        loop {
            let load = process.open(library, 0, Mode::Local);
            let supplied = load.faults.iter().find_map(|fault| match fault {
                Fault::Unloadable(request) if request.decisive().is_none() => python.library(&request.name),
                _ => None,
            });
            let Some(wheel) = supplied else { return load };
            if *budget == 0 {
                process
                    .loader
                    .files
                    .doubt(format!("{library} needs more than the limit of {WHEEL_LIMIT} wheels' libraries"));
                return load;
            }
            *budget -= 1;
            match open(python, &process, wheel, budget) {
                opened if opened.is_ok() => process = opened.process,
                _ => return load,
            }
        }
    }
    let mut budget = WHEEL_LIMIT;
    open(python, process, library, &mut budget)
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
    imported
}

pub fn second_copy(python: &PythonEnv, process: &Process, env: &Environment) -> Option<Load> {
    let installed = |name: &str| python.packages.iter().any(|package| package.name == name);
    let library =
        DATA.second_copy.iter().filter(|copy| installed(&copy.package)).find_map(|copy| {
            env.read(&copy.variable, &process.loader.files.doubts).filter(|value| !value.is_empty())
        })?;
    Some(process.open(library, 0, Mode::Local))
}
