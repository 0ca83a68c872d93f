//! All that is predicted of NCCL in one kind of process.

use std::rc::Rc;

use super::library::NcclLibrary;
use super::modules::{Imported, modules};
use super::net::{self, Net, Outcome};
use super::root::{open_root, second_copy};
use super::settings::NcclSettings;
use crate::base::doubt::{Answer, Unjudged};
use crate::base::version::Version;
use crate::inventory::{Component, ComponentFile, PythonEnv};
use crate::loader::{Environment, Load, Object, Process};
use crate::mount::MountedImage;
use crate::stack::SYSTEM;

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
            Some(python) => modules(python, &root.guess().process),
            None => Imported::none(&root.guess().process),
        };
        let process = doubts.answer(|| {
            root.rely();
            imported.process
        });
        let second_nccl = doubts.answer(|| python.and_then(|python| second_copy(python, process.guess(), env)));
        let running = || nccl.as_ref().filter(|_| root.is_ok());
        let mut net =
            doubts.answer(|| running().map(|nccl| Net::select(mounted, &process, nccl, &settings)).unwrap_or_default());
        let fabric = mounted.scenario.place.fabric.as_ref();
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

impl MountedImage {
    /// `system` first, then each Python environment that uses NCCL.
    pub fn stacks(&self, env: &Environment) -> Vec<Stack> {
        [None]
            .into_iter()
            .chain(self.inventory.pythons.iter().map(Some))
            .filter_map(|python| Stack::analyse(self, python, env))
            .collect()
    }

    /// The same kind of process as `like`, here and with this environment.
    pub fn replay(&self, like: &Stack, env: &Environment) -> Option<Stack> {
        Stack::analyse(self, like.python.as_ref(), env)
    }
}
