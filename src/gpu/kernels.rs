//! The packages of a stack that hold GPU code.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::data::DATA;
use crate::base::doubt::Doubt;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::elf::{Code, Elf, GpuCode};
use crate::inventory::Component;
use crate::loader::{Object, Process};
use crate::python::{Imports, Library, Packages};
use crate::stack::Stack;

/// How much a file matters to its package. Least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Nothing loads it, or no job depends on its kernels.
    Unused,
    /// Something may open it by name.
    Openable,
    Loaded,
    Main,
}

pub struct KernelFile {
    pub path: String,
    pub role: Role,
    /// The same for builds of one file for different GPUs.
    pub variant: String,
    /// The major version of the CUDA release that built it, where something shows that.
    pub cuda: Option<u64>,
    pub code: GpuCode,
}

pub struct KernelPackage {
    pub name: String,
    /// With its version.
    pub label: String,
    pub files: Vec<KernelFile>,
}

#[derive(Default)]
pub struct Kernels {
    /// Frameworks first.
    pub packages: Vec<KernelPackage>,
    /// Why a file's code could not be listed.
    pub unread: Vec<Doubt>,
}

impl Kernels {
    /// For a Python environment, its packages and what they load. Otherwise the image's command and the system's NCCL.
    pub fn of(stack: &Stack, packages: &Packages, imports: &Imports) -> Self {
        let mut finder = Finder { stack, packages, seen: HashSet::new(), found: BTreeMap::new(), unread: Vec::new() };
        let ((), doubts) = stack.files().doubts.during(|| match stack.python {
            Some(_) => finder.add_environment(imports),
            None => finder.add_system(),
        });
        let package = |(name, files): (String, _)| KernelPackage { label: packages.label(&name), name, files };
        let mut packages: Vec<_> = finder.found.into_iter().map(package).collect();
        packages.sort_by_key(|package| (package.role() != Role::Main, package.name != "torch"));
        Self { packages, unread: [finder.unread, doubts].concat() }
    }

    pub fn used(&self) -> impl Iterator<Item = &KernelPackage> {
        self.packages.iter().filter(|package| package.role() > Role::Unused)
    }

    /// Whether its framework, or else all of it, is built for AMD's GPUs.
    pub fn is_for_amd(&self) -> bool {
        let is_amds = |file: &KernelFile| file.code.all().iter().all(|code| code.sm().is_none());
        self.used().next().is_some_and(|package| package.used().all(is_amds))
    }
}

impl KernelPackage {
    pub fn role(&self) -> Role {
        self.files.iter().map(|file| file.role).max().unwrap_or(Role::Unused)
    }

    pub fn used(&self) -> impl Iterator<Item = &KernelFile> {
        self.files.iter().filter(|file| file.role > Role::Unused)
    }

    /// The builds of each of its files.
    pub fn variants(&self) -> Vec<Vec<&KernelFile>> {
        let mut variants = BTreeMap::<&str, Vec<_>>::new();
        self.used().for_each(|file| variants.entry(&file.variant).or_default().push(file));
        variants.into_values().collect()
    }

    /// One of NVIDIA's libraries, which comes with a framework.
    pub fn is_vendors(&self) -> bool {
        Glob::any(&DATA.vendor_packages, &self.name) || self.files.iter().all(|file| file.variant.starts_with('/'))
    }

    /// The only GPUs that it is used on.
    pub fn speciality(&self) -> Option<&'static [Glob]> {
        DATA.specialists.iter().find(|it| Glob::any(&it.packages, &self.name)).map(|it| &it.capabilities[..])
    }
}

struct Finder<'a> {
    stack: &'a Stack,
    packages: &'a Packages,
    /// Real paths.
    seen: HashSet<String>,
    found: BTreeMap<String, Vec<KernelFile>>,
    unread: Vec<Doubt>,
}

impl Finder<'_> {
    fn add_environment(&mut self, imports: &Imports) {
        let files = self.stack.files();
        let loads = imports.modules.iter().filter_map(|module| module.load.as_ref()).filter(|load| load.is_ok());
        let loaded: BTreeMap<&str, &Object> =
            loads.flat_map(|load| load.closure()).map(|object| (object.path.as_str(), object)).collect();
        let mut opens_libraries = BTreeMap::new();
        for library in Library::all(self.stack, self.packages) {
            let Some((real, elf)) = files.elf(&library.path) else { continue };
            let role = || {
                let may_open = || library.package_opens_libraries(files, self.packages);
                if library.is_entry || loaded.contains_key(real.as_str()) {
                    Role::Loaded
                } else if Glob::any(&DATA.vendor_packages, &library.package)
                    || *opens_libraries.entry(library.package.clone()).or_insert_with(may_open)
                {
                    Role::Openable
                } else {
                    Role::Unused
                }
            };
            self.add(&library.package, &library.relative, &real, &elf, role);
        }
        loaded.into_values().for_each(|object| self.add_outside(&object.path, &object.elf, Role::Loaded));
    }

    fn add_system(&mut self) {
        let mounted = &self.stack.mounted;
        let doubts = &self.stack.files().doubts;
        let command = mounted.scenario.invocation.command.clone().unwrap_or_default().words(&mounted.view.config);
        let program = doubts.during(|| self.stack.which(command.first()?)).0;
        // The rules on loading tell of what is unsure in these searches.
        let (start, _) = doubts.during(|| Process::start(&mounted.loader, program.as_deref(), &self.stack.env));
        start.closure().for_each(|object| self.add_outside(&object.path, &object.elf, Role::Loaded));
        let collectives = Component::all().iter().filter(|component| component.collectives.is_some());
        for component in collectives {
            let (copy, _) = doubts.during(|| self.stack.would_get(component, || start.process.clone()));
            copy.into_iter().for_each(|copy| self.add_outside(&copy.path, &copy.elf, Role::Openable));
        }
    }

    /// A file that no Python package has stands for itself.
    fn add_outside(&mut self, real: &str, elf: &Arc<Elf>, role: Role) {
        let name = path::file_name(real);
        let stem = name.split_once(".so").map_or(name, |(stem, _)| stem);
        self.add(Component::by_file_name(name).map_or(stem, |it| it.title()), real, real, elf, || role);
    }

    fn add(&mut self, package: &str, name: &str, real: &str, elf: &Arc<Elf>, role: impl FnOnce() -> Role) {
        let has_none = elf.gpu_code.as_ref().is_some_and(GpuCode::is_empty);
        if has_none || !self.stack.files().exists(real) || !self.seen.insert(real.to_owned()) {
            return;
        }
        let role = match () {
            () if Glob::any(&DATA.main_files, name) => Role::Main,
            () if Glob::any(&DATA.ignored_files, name) => Role::Unused,
            () => role(),
        };
        let place = &self.stack.mounted.scenario.place;
        // The table alone is not worth fetching a layer for.
        if role > Role::Unused && elf.gpu_code.is_none() && place.gpu.is_none() && place.driver_version.is_none() {
            return self.unread.push(Doubt::new(format!("the published index does not list the GPU code of {real}")));
        }
        let read =
            if role == Role::Unused { Some(Arc::clone(elf)) } else { self.stack.files().with_gpu_code(real, elf) };
        let Some(code) = read.and_then(|elf| elf.gpu_code.clone()).filter(|code| !code.is_empty()) else { return };
        if code.is_damaged {
            let why = format!("the GPU code in {real} is damaged, or over imglint's limits");
            return self.unread.extend((role > Role::Unused).then(|| Doubt::new(why)));
        }
        let variant = DATA.variants.0.replace_all(name, "#").into_owned();
        let file = KernelFile { path: real.to_owned(), role, variant, cuda: self.cuda(package, elf, &code), code };
        self.found.entry(package.to_owned()).or_default().push(file);
    }

    fn cuda(&self, package: &str, elf: &Elf, code: &GpuCode) -> Option<u64> {
        let major =
            |name: &String| name.strip_prefix("libcudart")?.split_once(".so.")?.1.split('.').next()?.parse().ok();
        let of_ptx = |code: &Code| match code {
            Code::Ptx(_, isa) => DATA.ptx.cuda_major.get(&isa.0.to_string()).copied(),
            _ => None,
        };
        let of_torch = || self.stack.python.as_ref().filter(|_| package == "torch")?.cuda_version(self.stack.files());
        let linked = elf.needed.iter().find_map(major).or_else(|| Some(of_torch()?.major()));
        linked.or_else(|| code.all().into_iter().filter_map(of_ptx).max())
    }
}
