//! The transports that a stack has, each in the process that would use it.

use super::data::{DATA, Signs};
use super::devices::{is_named, linked};
use super::gap::{Gap, Lost, Model, Need};
use super::mixed::{Mixed, mixed_up};
use super::nixl::Nixl;
use super::nvshmem::Nvshmem;
use super::open_mpi::OpenMpi;
use super::ucx::Ucx;
use crate::base::doubt::Answer;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::inventory::{self, Component, ComponentFile};
use crate::launch::Settings;
use crate::loader::{Load, Mode, Process};
use crate::python::{Packages, visible_libraries};
use crate::stack::{Stack, open_with_wheels};

/// Each component with the stem of its main library, in the order in which a process starts them.
const KINDS: [(&str, &str); 4] =
    [("openmpi", "libmpi"), ("nvshmem", "libnvshmem_host"), ("nixl", "libnixl"), ("ucx", "libucp")];
const USER_LIMIT: usize = 256;

/// How sure it is that a job uses a transport. Least first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    Idle,
    /// With the reason, in words.
    Likely(String),
    Asked(String),
}

pub struct Transport {
    pub copy: ComponentFile,
    pub usage: Usage,
    /// One that is used runs on it, and answers for it.
    pub is_below_another: bool,
    /// Or the load of its library, which failed.
    model: Answer<Result<Box<dyn Model>, Box<Load>>>,
}

pub struct Transports {
    pub all: Vec<Transport>,
    /// With the modules of those that are used.
    pub process: Process,
    /// The place of NIXL's library in it, if that is used.
    nixl: Option<usize>,
}

impl Transport {
    pub fn falls_back_to_tcp(&self) -> bool {
        self.copy.component.name != "nvshmem"
    }

    pub fn gaps(&self, stack: &Stack, need: Need) -> Vec<Gap> {
        match &*self.model {
            Ok(model) => model.gaps(stack, need),
            Err(load) => vec![Gap::unloaded(Lost::Everything, path::file_name(&load.request.name), Load::clone(load))],
        }
    }
}

impl Transports {
    /// `started` is the process once its framework has been imported.
    pub fn of(stack: &Stack, packages: &Packages, started: &Process) -> Self {
        let doubts = &stack.files().doubts;
        let mut found = Self { all: Vec::new(), process: started.clone(), nixl: None };
        // With the modules of the idle ones too.
        let mut widest = started.clone();
        for (name, stem) in KINDS.into_iter().filter(|(name, _)| stack.mounted.inventory.of(name).next().is_some()) {
            let Ok(component) = Component::named(name) else { continue };
            let users = users(stack, packages, component);
            let reached = doubts.answer(|| reach(stack, component, stem, &users, &found.process, &widest));
            let Some((load, library)) = reached.guess() else { continue };
            let Some(copy) = ComponentFile::of(stack.files(), &load.process.objects[*library]) else { continue };
            let usage = usage(stack, packages, &DATA.signs[name], &copy, &users);
            let has_it = |process: &Process| process.objects.iter().any(|object| object.path == copy.path);
            let is_below_another = has_it(&found.process) && (found.nixl.is_some() || !has_it(started));
            let model = doubts.answer(|| {
                reached.rely();
                let model = load.is_ok().then(|| model(stack, packages, name, &load.process, *library)).flatten();
                model.ok_or_else(|| Box::new(load.clone()))
            });
            match model.guess() {
                Ok(model) if usage > Usage::Idle => {
                    found.process = model.process().clone();
                    found.nixl = found.nixl.or((name == "nixl").then_some(*library));
                }
                Ok(model) => widest = model.process().clone(),
                // The files are not a whole installation, such as a library that only has its name.
                Err(load) if load.is_ok() => {
                    doubts.raise_all(model.doubts.iter().filter(|_| usage > Usage::Idle));
                    continue;
                }
                Err(_) => {}
            }
            found.all.push(Transport { copy, usage, is_below_another, model });
        }
        found
    }

    pub fn include(component: &str) -> bool {
        KINDS.iter().any(|(name, _)| *name == component)
    }

    pub fn used(&self) -> impl Iterator<Item = &Transport> {
        self.all.iter().filter(|it| it.usage > Usage::Idle)
    }

    /// The files that were built against one copy of a component, and get another.
    pub fn mixed_up(&self, stack: &Stack, component: &str) -> Vec<Mixed> {
        match (component, self.nixl) {
            (super::LIBFABRIC, Some(library)) => {
                let load = Nixl::of(stack, &self.process, library).open_libfabric(stack);
                mixed_up(&load.process, load.object, component)
            }
            (super::LIBFABRIC, None) => Vec::new(),
            _ => mixed_up(&self.process, 0..self.process.objects.len(), component),
        }
    }
}

fn model(stack: &Stack, packages: &Packages, name: &str, process: &Process, at: usize) -> Option<Box<dyn Model>> {
    Some(match name {
        "openmpi" => Box::new(OpenMpi::of(stack, process, at)?),
        "nvshmem" => Box::new(Nvshmem::of(stack, packages, process, at)),
        "nixl" => Box::new(Nixl::of(stack, process, at)),
        _ => Box::new(Ucx::of(stack, process, at)?),
    })
}

/// An environment's files that link a component. Of builds for several CUDA releases, that of its torch comes first.
fn users<'a>(stack: &'a Stack, packages: &'a Packages, component: &Component) -> Vec<&'a str> {
    let Some(python) = &stack.python else { return Vec::new() };
    let is_it = |name: &str| Component::by_file_name(name).is_some_and(|it| it.name == component.name);
    let links = |file: &&str| {
        let name = path::file_name(file);
        // The inventory reports a library that cannot be read.
        let elf = stack.files().doubts.during(|| stack.files().elf(file)).0;
        elf.is_some_and(|(_, elf)| elf.needed.iter().any(|it| is_it(it)))
            && !is_it(name)
            && !Glob::any(&inventory::DATA.optional, name)
    };
    let mut users: Vec<&str> =
        visible_libraries(stack, packages).into_iter().map(|(_, file)| file).filter(links).collect();
    let own_cuda = python.cuda_version(stack.files()).map(|it| format!("cu{}", it.major()));
    users.reverse();
    users.sort_by_key(|file| !own_cuda.as_ref().is_some_and(|it| file.contains(it)));
    users
}

/// The load that brings a transport's library, and that library's place.
fn reach(
    stack: &Stack,
    component: &Component,
    stem: &str,
    users: &[&str],
    used: &Process,
    widest: &Process,
) -> Option<(Load, usize)> {
    let with_library = |load: Load| linked(&load.process, load.object?, stem).map(|library| (load, library));
    let loaded_in = |process: &Process| {
        let library = process.objects.iter().find(|it| is_named(&it.path, stem))?;
        with_library(process.open(&library.opened, 0, Mode::Lazy))
    };
    let Some(python) = &stack.python else {
        let by_launcher = || with_library(used.open(&launched_copy(stack, component)?.path, 0, Mode::Lazy));
        return by_launcher().or_else(|| with_library(used.open(component.library.as_ref()?, 0, Mode::Lazy)));
    };
    // One that does not load is the business of the rules on imports.
    let loads = users.iter().take(USER_LIMIT).map(|user| open_with_wheels(python, used, user)).filter(Load::is_ok);
    loaded_in(used).or_else(|| loads.filter_map(with_library).next()).or_else(|| loaded_in(widest))
}

/// The Open MPI whose launcher is on `PATH`.
fn launched_copy<'a>(stack: &'a Stack, component: &'a Component) -> Option<&'a ComponentFile> {
    let launcher = stack.files().doubts.during(|| stack.which("mpirun").or_else(|| stack.which("ompi_info"))).0;
    let real = stack.files().real_path(&launcher.filter(|_| component.name == "openmpi")?)?;
    let libraries = path::join(path::parent(path::parent(&real)), "lib");
    stack
        .mounted
        .inventory
        .of(&component.name)
        .filter(|it| it.path.starts_with(&libraries))
        .min_by_key(|it| it.path.len())
}

fn usage(stack: &Stack, packages: &Packages, signs: &Signs, copy: &ComponentFile, users: &[&str]) -> Usage {
    let installed = |names: &[Glob]| packages.wheels.keys().find(|name| Glob::any(names, name));
    let by_variable =
        signs.variables.iter().find(|name| stack.env.contains_key(*name)).map(|it| format!("{it} is set"));
    let by_command = || {
        let mounted = &stack.mounted;
        let command = mounted.scenario.invocation.command.clone().unwrap_or_default().words(&mounted.view.config);
        let command = command.join(" ").to_lowercase();
        signs.words.iter().find(|word| command.contains(*word)).map(|word| format!("the command names {word}"))
    };
    let by_package = || Some(format!("{} needs it", packages.label(installed(&signs.packages)?)));
    // What an environment has of it is the system's business only if that has no Python to use it.
    let is_own =
        stack.python.is_some() || copy.component.name == "openmpi" || stack.mounted.inventory.pythons.is_empty();
    if let Some(reason) = by_variable.or_else(by_command).filter(|_| is_own).or_else(by_package) {
        return Usage::Asked(reason);
    }
    if launched_copy(stack, copy.component).is_some_and(|it| it.path == copy.path) {
        return Usage::Likely("its programs are on PATH".to_owned());
    }
    let is_stock =
        installed(&signs.optional_for).is_some() || DATA.stock_variables.iter().any(|it| stack.value(it).is_some());
    let user = users.iter().map(|it| path::file_name(it)).filter(|name| !Glob::any(&signs.linked_by, name)).min();
    user.filter(|_| !is_stock).map_or(Usage::Idle, |user| Usage::Likely(format!("{user} links it")))
}
