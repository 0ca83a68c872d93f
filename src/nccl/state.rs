//! All that is predicted of NCCL in one stack.

use std::rc::Rc;

use super::library::{NcclLibrary, PluginKind};
use super::modules::{Imported, modules};
use super::net::{self, Net, Outcome};
use super::root::{open_root, second_copy};
use super::settings::NcclSettings;
use crate::base::doubt::{Answer, Unjudged};
use crate::base::version::Version;
use crate::inventory::{Component, ComponentFile};
use crate::loader::{Environment, Load, Object, Process};
use crate::mount::MountedImage;
use crate::stack::Stack;

/// NCCL in one stack. Each fact has the doubts of those that it rests on.
pub struct Nccl {
    pub stack: Rc<Stack>,
    /// The load that brings NCCL, or the step before it that failed.
    pub root: Answer<Load>,
    /// Extension modules that link NCCL, verbs, UCX or NVSHMEM, opened after the root.
    pub modules: Vec<Answer<Load>>,
    /// With the root and the modules that loaded.
    pub process: Answer<Process>,
    pub library: Answer<Option<NcclLibrary>>,
    /// One that a package opens beside the first, by a variable.
    pub second_nccl: Answer<Option<Load>>,
    pub settings: NcclSettings,
    pub net: Answer<Net>,
    pub outcome: Answer<Outcome>,
    /// Modules that were not opened.
    pub unjudged: Vec<Unjudged>,
}

impl Nccl {
    /// `None` when such a process has no use for NCCL. If it may have, that raises a doubt.
    pub fn of(stack: &Rc<Stack>) -> Option<Self> {
        let Stack { mounted, python, env, .. } = &**stack;
        let python = python.as_deref();
        let doubts = &mounted.files().doubts;
        let found = doubts.answer(|| open_root(stack));
        let Some(load) = found.guess().clone() else {
            found.rely();
            return None;
        };
        let library = doubts.answer(|| found.as_ref().and_then(NcclLibrary::of));
        let root = doubts.answer(|| {
            found.rely();
            load
        });
        let settings = NcclSettings::read(mounted.files(), env, library.guess().as_ref());
        let imported = match python.filter(|_| root.guess().is_ok()) {
            Some(python) => modules(python, &root.guess().process),
            None => Imported::none(&root.guess().process),
        };
        let process = doubts.answer(|| {
            root.rely();
            imported.process
        });
        let second_nccl = doubts.answer(|| python.and_then(|python| second_copy(python, process.guess(), env)));
        let running = || library.as_ref().filter(|_| root.is_ok());
        let mut net = doubts
            .answer(|| running().map(|library| Net::select(mounted, &process, library, &settings)).unwrap_or_default());
        let fabric = mounted.scenario.place.fabric.as_ref();
        let has_builtin = doubts.answer(|| {
            running().is_some_and(|library| {
                net.selected().is_none() && net::allows_builtin(&process, library, &settings, fabric)
            })
        });
        net.guess_mut().has_builtin = *has_builtin.guess();
        let outcome = doubts.answer(|| {
            has_builtin.rely();
            net.outcome()
        });
        Some(Self {
            stack: Rc::clone(stack),
            root,
            modules: imported.loads,
            process,
            library,
            second_nccl,
            settings,
            net,
            outcome,
            unjudged: imported.unjudged,
        })
    }

    /// In the same kind of process, with another image or other variables.
    pub fn replayed(&self, mounted: &MountedImage, env: &Environment) -> Option<Self> {
        Self::of(&self.stack.restarted(mounted, env))
    }

    /// The paths of its NCCL and of the plugin that is selected, and the outcome. It raises no doubt.
    pub fn choice(&self) -> (Option<&str>, Option<&str>, Outcome) {
        let library = self.library.guess().as_ref().map(|library| library.installed.path.as_str());
        (library, self.net.guess().selected().map(|plugin| plugin.path.as_str()), *self.outcome.guess())
    }

    /// Each `dlopen` that it makes for a plugin of this kind.
    pub fn open_plugins(&self, kind: PluginKind) -> Vec<Load> {
        let Some(library) = self.library.as_ref() else { return Vec::new() };
        let entries = library.names(kind, self.settings.get(kind.variable()));
        entries.iter().flat_map(|names| library.open(self.running(), kind, names)).collect()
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
        linked.or_else(|| self.stack.python.as_ref()?.cuda_version(&self.process.loader.files))
    }

    /// The loaded files of a component.
    pub fn loaded(&self, component: &str) -> Vec<ComponentFile> {
        match self.library.as_ref().filter(|library| library.installed.component.name == component) {
            // A second copy may be mapped beside the one that symbols bind to.
            Some(library) => [library.installed.clone()]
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
