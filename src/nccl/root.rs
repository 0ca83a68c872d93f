//! How NCCL comes into a process.

use super::library::NcclLibrary;
use crate::base::path;

use crate::inventory::{Component, DATA, PythonEnv};
use crate::loader::{Environment, Load, Mode, PRELOAD, Process};
use crate::rootfs::User;
use crate::stack::{Stack, import_torch, open_with_wheels, python_path};

/// `None` when the stack has no use for NCCL.
pub fn open_root(Stack { mounted, python, env, start, .. }: &Stack) -> Option<Load> {
    let doubts = &mounted.files().doubts;
    doubts.raise_all(python.iter().flat_map(|python| &python.doubts));
    let root = match python {
        Some(python) => python_root(python, start.guess(), env)?,
        None => Some(open_by_name(&start.guess().process))
            .filter(|load| load.request.decisive().is_some() || load.request.denied().is_some())?,
    };
    doubts.raise_all(&mounted.doubts);
    // A preload that is not known matters if there is another NCCL for it to name.
    let copies = mounted.inventory.installed.iter().filter(|it| it.component.collectives.is_some()).count();
    if copies > 1 || mounted.loader.copies.is_none() {
        env.read(PRELOAD, doubts);
    }
    Some(if start.is_ok() { root } else { Load::clone(start) })
}

/// NCCL as a plain program asks for it, or else RCCL.
fn open_by_name(process: &Process) -> Load {
    let names = Component::all()
        .iter()
        .filter(|component| component.collectives.is_some())
        .filter_map(|component| component.library.as_ref());
    let mut loads: Vec<Load> = names.map(|name| process.open(name, 0, Mode::Global)).collect();
    loads.swap_remove(loads.iter().position(|load| load.request.decisive().is_some()).unwrap_or(0))
}

/// The load that brings NCCL: torch's library, else the first library that needs it, else NCCL itself.
fn python_root(python: &PythonEnv, started: &Load, env: &Environment) -> Option<Load> {
    let process = &started.process;
    let files = &started.process.loader.files;
    // What is installed does not depend on who may read it.
    let as_root = files.with_user(User::root());
    let extra = python_path(env.get("PYTHONPATH").map(String::as_str));
    let sys_path: Vec<&str> = extra.chain(python.sites.iter().map(String::as_str)).collect();
    let in_sites = |relative: &'static String| python.sites.iter().map(move |site| path::join(site, relative));
    if let Some(torch) = DATA.torch.roots.iter().flat_map(in_sites).find(|root| {
        as_root.elf(root).is_some_and(|(real, elf)| {
            NcclLibrary::is_needed_by(&elf) || NcclLibrary::linked_into(&as_root, &real, &elf).is_some()
        })
    }) {
        return Some(import_torch(python, &sys_path, process, path::parent(path::parent(&torch)), &torch));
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
    nccl_wheel(python)
        .map(|wheel| process.open(wheel, 0, Mode::Local))
        .or_else(|| by_name().filter(|load| load.object.is_some()))
}

pub fn second_copy(python: &PythonEnv, process: &Process, env: &Environment) -> Option<Load> {
    let installed = |name: &str| python.packages.iter().any(|package| package.name == name);
    let library =
        DATA.second_copy.iter().filter(|copy| installed(&copy.package)).find_map(|copy| {
            env.read(&copy.variable, &process.loader.files.doubts).filter(|value| !value.is_empty())
        })?;
    Some(process.open(library, 0, Mode::Local))
}

/// The NCCL that a wheel brings.
pub fn nccl_wheel(python: &PythonEnv) -> Option<&str> {
    let is_nccl = |library: &&str| NcclLibrary::is_named(path::file_name(library));
    let copies = || python.libraries.iter().map(String::as_str).filter(is_nccl);
    copies()
        .find(|library| library.contains("/nvidia/"))
        .or_else(|| copies().find(|library| library.contains("/torch/lib/")))
}
