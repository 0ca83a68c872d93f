//! What a process gets: its launch, its Python environment, NCCL, and the plugins and libraries behind that.

mod component;
mod inventory;
mod invocation;
mod launch;
mod nccl;
mod net;
mod observed;
mod python;
mod python_import;
mod reach;
mod settings;
mod shell;
mod site;
mod stored_env;
pub mod ucc;
pub mod variables;
pub mod verbs;

use std::rc::Rc;

pub use component::{Component, Installed};
pub use inventory::Inventory;
pub use invocation::{Command, Invocation, Mount, Running};
pub use launch::{Launch, Start};
pub use nccl::{Nccl, PluginKind};
pub use net::{NET_NAME, Net, Plugin, Refusal};
pub use observed::Observed;
pub use python::{Package, Python};
pub use reach::reach;
pub use settings::{ConfigLine, Setting, Settings};
pub use shell::is_mpi;
pub use site::{Ground, Site};
pub use stored_env::{APPTAINER_ENV, ENROOT_START, read_apptainer, read_enroot};

use crate::base::version::Version;
use crate::loader::{Environment, Load, Mode, Object, Process};

pub const SYSTEM: &str = "system";

/// What NCCL selects, supposing that a plugin which loads and accepts its settings finds its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Plugin,
    Builtin,
    Fails,
    Unknown,
}

/// What one kind of process loads.
pub struct Stack {
    pub name: String,
    pub python: Option<Rc<Python>>,
    /// The load that brings NCCL, or the step before it that failed.
    pub root: Load,
    /// Extension modules that link NCCL, verbs, UCX or NVSHMEM, opened after the root.
    pub modules: Vec<Load>,
    /// With the root and the modules that loaded.
    pub process: Process,
    pub nccl: Option<Nccl>,
    /// One that a package opens beside the first, by a variable.
    pub second_nccl: Option<Load>,
    pub settings: Settings,
    pub net: Net,
    pub outcome: Outcome,
    /// Why the outcome is unknown.
    pub doubts: Vec<String>,
}

impl Stack {
    /// `None` when such a process has no use for NCCL.
    fn analyse(site: &Site, python: Option<&Rc<Python>>, env: &Environment) -> Option<Self> {
        let (stack, mut doubts) = site.files().doubting(|| {
            let started = Process::start(&site.loader, python.and_then(|python| python.interpreter.as_deref()), env);
            let root = match python {
                Some(python) => python_import::root(python, &started, env)?,
                None => Some(open_by_name(&started.process))
                    .filter(|load| load.request.decisive().is_some() || load.request.denied().is_some())?,
            };
            let root = if started.is_ok() { root } else { started };
            let nccl = Nccl::of(&root);
            let settings = Settings::read(site.files(), env, nccl.as_ref());
            let (process, modules) = match python.filter(|_| root.is_ok()) {
                Some(python) => python_import::modules(python, &root.process),
                None => (root.process.clone(), Vec::new()),
            };
            let second_nccl = python.and_then(|python| python_import::second_copy(python, &process, env));
            let running = nccl.as_ref().filter(|_| root.is_ok());
            let net = running
                .map(|nccl| Net::select(&process, nccl, &settings, site.place.fabric.as_ref()))
                .unwrap_or_default();
            let name = python.map_or(SYSTEM, |python| &python.prefix).to_owned();
            Some(Self {
                name,
                python: python.cloned(),
                root,
                modules,
                process,
                nccl,
                second_nccl,
                settings,
                outcome: net.outcome(),
                net,
                doubts: Vec::new(),
            })
        });
        let Some(stack) = stack else {
            // There may be a stack after all, and the caller must know.
            doubts.into_iter().for_each(|doubt| site.files().doubt(doubt));
            return None;
        };
        doubts.splice(..0, site.doubts.iter().cloned());
        Some(Self { outcome: if doubts.is_empty() { stack.outcome } else { Outcome::Unknown }, doubts, ..stack })
    }

    /// The process once NCCL has opened its net plugin.
    pub fn running(&self) -> &Process {
        self.net.plugin().map_or(&self.process, |plugin| &plugin.load.process)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.running().objects.iter().map(|object| &**object)
    }

    /// Without the program and the loader, which no search finds.
    pub fn searched(&self) -> impl Iterator<Item = &Object> {
        self.objects().filter(|object| !object.request.steps.is_empty())
    }

    /// The CUDA release that its framework was built for.
    pub fn framework_cuda(&self) -> Option<Version> {
        let linked =
            self.root.found()?.elf.needed.iter().find_map(|name| Version::parse(name.strip_prefix("libcudart.so.")?));
        linked.or_else(|| self.python.as_ref()?.cuda_version(&self.process.loader.files))
    }

    /// The loaded files of a component.
    pub fn loaded(&self, component: &str) -> Vec<Installed> {
        match self.nccl.as_ref().filter(|nccl| nccl.installed.component.name == component) {
            // A second copy may be mapped beside the one that symbols bind to.
            Some(nccl) => [nccl.installed.clone()]
                .into_iter()
                .chain(
                    self.second_nccl.iter().filter_map(|load| Installed::of(&load.process.loader.files, load.found()?)),
                )
                .collect(),
            None => Installed::among(&self.process.loader.files, self.objects(), component),
        }
    }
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
