//! What a process gets: its launch, its Python environment, NCCL, and the plugins and libraries behind that.

mod component;
mod inventory;
mod invocation;
mod launch;
mod nccl;
mod net;
mod observed;
mod programs;
mod python;
mod python_import;
mod python_layout;
mod reach;
mod requirement;
mod routes;
mod settings;
mod shell;
mod site;
mod stored_env;
mod ucc;
mod variables;
pub mod verbs;

use std::rc::Rc;

pub use component::{Component, ComponentFile};
pub use inventory::Inventory;
pub use invocation::{Command, ImageStart, Invocation, Mount, MpiLauncher, Ranks, Running};
pub use launch::{Launch, Route, Start};
pub use nccl::{NcclLibrary, PluginKind};
pub use net::{NET_NAME, Plugin, PluginRejection};
pub use observed::Observed;
pub use programs::is_mpi;
pub use python::{Package, PythonEnv};
pub use reach::reach;
pub use requirement::{DISABLE_REQUIRE, Met, REQUIRE_PREFIX, cuda_of, is_met};
pub use settings::{NcclSettings, Setting};
pub use shell::command;
pub use site::{Ground, MountedImage};
pub use stored_env::{APPTAINER_ENV, ENROOT_START, read_apptainer, read_enroot};
pub use ucc::{MPI_PREFIX, Ucc, list_allows, tune_wants};
pub use variables::{Effect, VARIABLES, ValueType, is_relevant};

use crate::base::doubt::{Answer, Unjudged};
use crate::base::version::Version;
use crate::loader::{Environment, Load, Mode, Object, PRELOAD, Process};
use net::Net;

pub const SYSTEM: &str = "system";

/// What NCCL selects, supposing that a plugin which loads and accepts its settings finds its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Plugin,
    Builtin,
    Fails,
}

/// What one kind of process loads. Each fact has the doubts of those that it rests on.
pub struct Stack {
    pub name: String,
    pub python: Option<Rc<PythonEnv>>,
    /// The load that brings NCCL, or the step before it that failed.
    pub root: Answer<Load>,
    /// Extension modules that link NCCL, verbs, UCX or NVSHMEM, opened after the root.
    pub modules: Vec<Answer<Load>>,
    /// With the root and the modules that loaded.
    pub process: Answer<Process>,
    pub nccl: Answer<Option<NcclLibrary>>,
    /// One that a package opens beside the first, by a variable.
    pub second_nccl: Answer<Option<Load>>,
    pub settings: NcclSettings,
    pub net: Answer<Net>,
    pub outcome: Answer<Outcome>,
    /// Modules that were not opened.
    pub unjudged: Vec<Unjudged>,
}

impl Stack {
    /// `None` when such a process has no use for NCCL. If it may have, that raises a doubt.
    fn analyse(mounted: &MountedImage, python: Option<&Rc<PythonEnv>>, env: &Environment) -> Option<Self> {
        let doubts = &mounted.files().doubts;
        let found = doubts.answer(|| open_root(mounted, python.map(|python| &**python), env));
        let Some(load) = found.guess().clone() else {
            found.rely();
            return None;
        };
        let nccl = doubts.answer(|| found.as_ref().and_then(NcclLibrary::of));
        let root = doubts.answer(|| {
            found.rely();
            load
        });
        let settings = NcclSettings::read(mounted.files(), env, nccl.guess().as_ref());
        let imported = match python.filter(|_| root.guess().is_ok()) {
            Some(python) => python_import::modules(python, &root.guess().process),
            None => python_import::Imported::none(&root.guess().process),
        };
        let process = doubts.answer(|| {
            root.rely();
            imported.process
        });
        let second_nccl =
            doubts.answer(|| python.and_then(|python| python_import::second_copy(python, process.guess(), env)));
        let running = || nccl.as_ref().filter(|_| root.is_ok());
        let mut net =
            doubts.answer(|| running().map(|nccl| Net::select(mounted, &process, nccl, &settings)).unwrap_or_default());
        let fabric = mounted.place.fabric.as_ref();
        let has_builtin = doubts.answer(|| {
            running()
                .is_some_and(|nccl| net.selected().is_none() && net::allows_builtin(&process, nccl, &settings, fabric))
        });
        net.guess_mut().has_builtin = *has_builtin.guess();
        let outcome = doubts.answer(|| {
            has_builtin.rely();
            net.outcome()
        });
        Some(Self {
            name: python.map_or(SYSTEM, |python| &python.name).to_owned(),
            python: python.cloned(),
            root,
            modules: imported.loads,
            process,
            nccl,
            second_nccl,
            settings,
            net,
            outcome,
            unjudged: imported.unjudged,
        })
    }

    /// The process once NCCL has opened its net plugin.
    pub fn running(&self) -> &Process {
        self.net.guess().plugin().map_or(&*self.process, |plugin| &plugin.load.process)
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
    pub fn loaded(&self, component: &str) -> Vec<ComponentFile> {
        match self.nccl.as_ref().filter(|nccl| nccl.installed.component.name == component) {
            // A second copy may be mapped beside the one that symbols bind to.
            Some(nccl) => [nccl.installed.clone()]
                .into_iter()
                .chain(
                    self.second_nccl
                        .iter()
                        .filter_map(|load| ComponentFile::of(&load.process.loader.files, load.found()?)),
                )
                .collect(),
            None => {
                let files = &self.process.loader.files;
                let before_plugin =
                    ComponentFile::among(files, self.process.objects.iter().map(|object| &**object), component);
                let may_come_with_plugin =
                    Component::named(component).is_ok_and(|it| it.plugin.is_some() || it.comes_with_plugin);
                if before_plugin.is_empty() && may_come_with_plugin {
                    self.net.rely();
                }
                ComponentFile::among(files, self.objects(), component)
            }
        }
    }
}

fn open_root(mounted: &MountedImage, python: Option<&PythonEnv>, env: &Environment) -> Option<Load> {
    let doubts = &mounted.files().doubts;
    let started =
        doubts.answer(|| Process::start(&mounted.loader, python.and_then(|python| python.interpreter.as_deref()), env));
    doubts.raise_all(python.iter().flat_map(|python| &python.doubts));
    let root = match python {
        Some(python) => python_import::root(python, started.guess(), env)?,
        None => Some(open_by_name(&started.guess().process))
            .filter(|load| load.request.decisive().is_some() || load.request.denied().is_some())?,
    };
    doubts.raise_all(&mounted.doubts);
    // A preload that is not known matters if there is another NCCL for it to name.
    let copies = mounted.inventory.installed.iter().filter(|it| it.component.collectives.is_some()).count();
    if copies > 1 || mounted.loader.copies.is_none() {
        env.read(PRELOAD, doubts);
    }
    Some(if started.is_ok() { root } else { started.into_value() })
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
