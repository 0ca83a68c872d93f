//! Loading each compiled module of an environment as its package would.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::data::{DATA, Supplier};
use super::entries::{Entry, Group, variant_of};

use super::order::{self, Loaded, OrderConflict};
use super::packages::Packages;
use super::shadowing::Shadowed;
use crate::base::doubt::Doubt;
use crate::base::path;
use crate::excerpt::Need;
use crate::inventory::PythonEnv;
use crate::loader::{Fault, Load, Mode, Process};
use crate::stack::{Stack, import_torch, open_with_wheels};

const MODULE_LIMIT: usize = 20_000;
/// Libraries may need each other in a circle.
const CAUSE_DEPTH: usize = 4;

/// Why a module does not load. Modules with equal causes have one fault.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// It is built for this Python.
    OtherPython(String),
    /// It, or a library of this name, is missing or damaged.
    Library(String),
    /// The library of this name lacks a symbol version.
    Version(String),
    /// No library has a symbol. It should have come from this package.
    Symbols(String),
    /// The wrong copy of this library wins.
    Shadowed(String),
}

/// What a module's failure does to its package. Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    Breaks,
    /// No import that always runs leads to it, and it does not look optional either.
    MayBreak,
    /// It is optional, or another build of it loads.
    None,
}

pub struct Module {
    pub package: String,
    pub path: String,
    /// `None` when Python would not even try the file.
    pub load: Option<Load>,
    pub failure: Option<(Cause, Harm)>,
    pub doubts: Vec<Doubt>,
}

#[derive(Default)]
pub struct Imports {
    /// Without those that build on a torch which does not load.
    pub modules: Vec<Module>,
    /// One for each library's name.
    pub shadowed: Vec<Shadowed>,
    pub conflicts: Vec<OrderConflict>,
}

impl Imports {
    /// Each package is imported in a process of its own.
    pub fn of(stack: &Stack, packages: &Packages) -> Self {
        let Some(python) = stack.python.as_deref().filter(|python| python.interpreter.is_some()) else {
            return Self::default();
        };
        let doubts = &stack.files().doubts;
        let groups = Group::all(stack, packages);
        if let Some(program) =
            python.interpreter.as_ref().filter(|_| !stack.start.guess().is_ok() && !groups.is_empty())
        {
            doubts.raise(format!("the packages in {} need {program}, which does not start", python.name));
            return Self::default();
        }
        let mut importer = Importer { stack, python, packages, torch: None, shadowed: Vec::new() };
        let mut tried: Vec<(&Group, &Entry, Module)> = Vec::new();
        for group in &groups {
            if tried.len() + group.entries.len() > MODULE_LIMIT {
                doubts.raise(format!("{} has more than the limit of {MODULE_LIMIT} compiled modules", python.name));
                break;
            }
            tried.extend(importer.import(group).into_iter().map(|(entry, module)| (group, entry, module)));
        }
        weigh(stack, packages, &mut tried);
        let loaded =
            tried.iter().filter(|(_, _, module)| module.failure.is_none()).filter_map(|(group, entry, module)| {
                let is_required = Box::new(|| group.need(stack.files(), entry) == Some(Need::Required));
                Some(Loaded { package: &module.package, load: module.load.as_ref()?, is_required })
            });
        let conflicts = order::conflicts(python, &loaded.collect::<Vec<_>>());
        Self {
            modules: tried.into_iter().map(|(_, _, module)| module).collect(),
            shadowed: importer.shadowed,
            conflicts,
        }
    }

    /// The modules whose failure may be felt.
    pub fn failing(&self) -> impl Iterator<Item = (&Module, &Cause, Harm)> {
        self.modules.iter().filter_map(|module| match &module.failure {
            Some((cause, harm)) if *harm < Harm::None => Some((module, cause, *harm)),
            _ => None,
        })
    }
}

struct Importer<'a> {
    stack: &'a Stack,
    python: &'a PythonEnv,
    packages: &'a Packages,
    /// The outcome of `import torch`, once that has been tried.
    torch: Option<Load>,
    shadowed: Vec<Shadowed>,
}

impl Importer<'_> {
    fn import<'g>(&mut self, group: &'g Group) -> Vec<(&'g Entry, Module)> {
        let own_version = self.packages.python_version.as_ref();
        let other_python = |entry: &Entry| entry.only_for().filter(|it| own_version.is_some_and(|own| own != it));
        let usable: HashSet<&str> =
            group.entries.iter().filter(|it| other_python(it).is_none()).map(Entry::stem).collect();
        let mut process = self.stack.start.guess().process.clone();
        let mut has_torch = false;
        let mut modules = Vec::new();
        for entry in &group.entries {
            let module = |load, cause: Option<Cause>, doubts| {
                let failure = cause.map(|cause| (cause, Harm::None));
                (entry, Module { package: group.name.clone(), path: entry.path.clone(), load, failure, doubts })
            };
            if let Some(version) = other_python(entry) {
                let is_only_build = !usable.contains(entry.stem());
                modules.extend(is_only_build.then(|| module(None, Some(Cause::OtherPython(version)), Vec::new())));
                continue;
            }
            match self.torch.as_ref().filter(|_| entry.needs_torch() && !has_torch) {
                Some(torch) if !torch.is_ok() => continue,
                Some(torch) => (process, has_torch) = (torch.process.clone(), true),
                None => {}
            }
            let ((load, cause), doubts) = self.stack.files().doubts.during(|| {
                self.stack.start.rely();
                let load = self.open(group, entry, &process);
                let cause = self.cause(group, &load, process.objects.len());
                (load, cause)
            });
            if load.is_ok() {
                process = load.process.clone();
            }
            modules.push(module(Some(load), cause, doubts));
        }
        modules
    }

    /// Python code is not run. So where it may load a library first, it is taken to load the one that is needed.
    fn open(&mut self, group: &Group, entry: &Entry, process: &Process) -> Load {
        if entry.relative.starts_with("torch/_C.") {
            let sites: Vec<&str> = self.packages.sites.iter().map(String::as_str).collect();
            let load = import_torch(self.python, &sites, process, path::parent(&entry.path), &entry.path);
            return self.torch.insert(load).clone();
        }
        let files = self.stack.files();
        let plain = process.open(&entry.path, 0, Mode::Local);
        let may_preload =
            || entry.is_listed || group.reach(files).opens_libraries || group.need(files, entry).is_none();
        let is_own = |library: &str| {
            self.packages.owners.get(library).map_or_else(|| group.holds(library), |owner| *owner == group.name)
        };
        let mut load = match plain.faults.first() {
            Some(Fault::Unloadable(search)) => match self.python.library(&search.name) {
                Some(library) if !is_own(library) || may_preload() => self.open_preloading(process, &entry.path),
                _ => return plain,
            },
            _ => plain,
        };
        if matches!(load.faults.first(), Some(Fault::Symbols { .. })) && may_preload() {
            let own =
                self.python.libraries.iter().filter(|it| is_own(it)).filter_map(|it| files.elf(it)).map(|(_, elf)| elf);
            let elsewhere: Vec<_> = own.chain(load.process.objects.iter().map(|object| object.elf.clone())).collect();
            load.faults.retain_mut(|fault| {
                let Fault::Symbols { names, .. } = fault else { return true };
                *names = names.iter().filter(|name| !elsewhere.iter().any(|elf| elf.exports(name))).cloned().collect();
                !names.is_empty()
            });
        }
        load
    }

    /// If a library that would be opened first fails itself, that failure is the cause.
    fn open_preloading(&self, process: &Process, file: &str) -> Load {
        let open = |file: &str| open_with_wheels(self.python, process, file);
        let deeper = |load: &Load| match load.faults.first()? {
            Fault::Unloadable(search) if search.decisive().is_none() => {
                Some(open(self.python.library(&search.name)?)).filter(|it| !it.is_ok())
            }
            _ => None,
        };
        let mut load = open(file);
        for _ in 0..CAUSE_DEPTH {
            let Some(cause) = deeper(&load) else { break };
            load = cause;
        }
        load
    }

    /// Also notes the shadowed libraries among the objects from `first_new` on.
    fn cause(&mut self, group: &Group, load: &Load, first_new: usize) -> Option<Cause> {
        let process = &load.process;
        for shadowed in Shadowed::all(self.python, process, first_new) {
            if self.shadowed.iter().all(|known| known.name() != shadowed.name()) {
                self.shadowed.push(shadowed);
            }
        }
        let fault = load.faults.first()?;
        let would_mend = |shadowed: &&Shadowed| {
            let own = || process.loader.files.elf(&shadowed.own).map(|(_, elf)| elf);
            match fault {
                Fault::Version { provider, .. } => *provider == shadowed.loaded.path,
                Fault::Symbols { object, .. } if *object == shadowed.loaded.path => true,
                Fault::Symbols { names, .. } => own().is_some_and(|elf| names.iter().any(|name| elf.exports(name))),
                Fault::Unloadable(search) => search.requester == shadowed.loaded.path,
            }
        };
        if let Some(shadowed) = self.shadowed.iter().find(would_mend) {
            return Some(Cause::Shadowed(shadowed.name().to_owned()));
        }
        Some(match fault {
            Fault::Unloadable(search) => Cause::Library(path::file_name(&search.name).to_owned()),
            Fault::Version { needed_as, .. } => Cause::Version(needed_as.clone()),
            Fault::Symbols { object, names } => Cause::Symbols(self.supplier(group, process, object, names)),
        })
    }

    /// The package that a file should have got these symbols from.
    fn supplier(&self, group: &Group, process: &Process, file: &str, names: &Rc<[String]>) -> String {
        if names.iter().all(|name| name.trim_start_matches('_').starts_with("Py")) {
            return "python".to_owned();
        }
        let needs = process.objects.iter().filter(|it| it.path == file).flat_map(|it| &it.needs);
        let owner = |object: usize| {
            let object = &process.objects[object];
            let listed = || Supplier::of(&object.request.name)?.wheel.as_ref();
            self.packages.owners.get(&path::clean(&object.opened)).or_else(listed)
        };
        let others: Vec<&String> =
            needs.filter_map(|(_, object)| owner((*object)?)).filter(|it| **it != group.name).collect();
        let hinted = others.iter().find(|it| {
            it.starts_with("nvidia-")
                && it
                    .split('-')
                    .nth(1)
                    .is_some_and(|word| names[0].to_lowercase().trim_start_matches('_').starts_with(word))
        });
        hinted.or(others.iter().find(|it| !it.starts_with("nvidia-"))).map_or(&group.name, |it| it).clone()
    }
}

/// Decides how much each failure matters.
fn weigh<'g>(stack: &Stack, packages: &Packages, tried: &mut [(&'g Group, &Entry, Module)]) {
    let all_builds: Vec<String> = tried.iter().map(|(_, entry, _)| variant_of(&entry.relative)).collect();
    let loading = tried.iter().zip(&all_builds).filter(|((.., module), _)| module.failure.is_none());
    let builds: HashSet<(&String, &str)> = loading.map(|((group, ..), build)| (build, &*group.name)).collect();
    let working: HashSet<&str> = builds.iter().map(|(_, package)| *package).collect();
    let mut counts = HashMap::<&str, usize>::new();
    all_builds.iter().for_each(|build| *counts.entry(build).or_default() += 1);
    let loading_builds: HashSet<&String> = builds.iter().map(|(build, _)| *build).collect();
    let was_removed = |library: &str, package: &str| {
        let mut recorded =
            packages.owners.iter().filter(|(file, owner)| *owner == package && path::file_name(file) == library);
        recorded.any(|(file, _)| !stack.files().exists(file))
    };
    let harm = |at: usize, cause: &Cause| {
        let (group, entry, _) = &tried[at];
        let build = &all_builds[at];
        // nixl-cu12 beside nixl-cu13: only one of the two packages is ever imported.
        let is_for_one_platform = DATA.package_variants.0.is_match(path::parent(&entry.relative));
        if is_for_one_platform && loading_builds.contains(build) && !builds.contains(&(build, &group.name)) {
            return Harm::None;
        }
        match (group.need(stack.files(), entry), cause) {
            (Some(Need::Required), _) => Harm::Breaks,
            (Some(Need::Optional), _) => Harm::None,
            (None, _) if counts[build.as_str()] > 1 => Harm::None,
            (None, Cause::Symbols(supplier)) if supplier == "torch" => Harm::Breaks,
            (None, _) if !entry.is_module => Harm::None,
            (None, Cause::OtherPython(_)) if !working.contains(group.name.as_str()) => Harm::Breaks,
            (None, Cause::Version(_) | Cause::Shadowed(_)) => Harm::MayBreak,
            (None, Cause::Library(name)) if was_removed(name, &group.name) => Harm::MayBreak,
            (None, _) if !working.contains(group.name.as_str()) => Harm::MayBreak,
            (None, _) => Harm::None,
        }
    };
    let weighed = |at: usize| stack.files().doubts.during(|| Some(harm(at, &tried[at].2.failure.as_ref()?.0)));
    let harms: Vec<_> = (0..tried.len()).map(weighed).collect();
    for ((_, _, module), (harm, doubts)) in tried.iter_mut().zip(harms) {
        module.failure = module.failure.take().zip(harm).map(|((cause, _), harm)| (cause, harm));
        module.doubts.extend(doubts);
    }
    // In a package that is broken anyway, what may be a second fault is most likely the first one's doing.
    let breaks = |module: &Module| matches!(module.failure, Some((_, Harm::Breaks)));
    let broken: HashSet<&'g str> =
        tried.iter().filter(|(.., module)| breaks(module)).map(|(group, ..)| &*group.name).collect();
    for (_, _, module) in tried.iter_mut().filter(|(group, _, module)| broken.contains(&*group.name) && !breaks(module))
    {
        module.failure = module.failure.take().map(|(cause, _)| (cause, Harm::None));
    }
}
