//! What a check may look at.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use super::advisory::Advisory;
use crate::base::doubt::{Doubt, Doubts};
use crate::base::path;
use crate::base::text::shortened;
use crate::inventory::{Component, ComponentFile};
use crate::launch::{Launch, Setting};
use crate::loader::{Environment, Mode, Process};
use crate::mount::MountedImage;
use crate::nccl::{NcclLibrary, NcclSettings, Stack};
use crate::policy::action::Action;
use crate::policy::observation::Observation;
use crate::rootfs::{Files, User};
use crate::target::{CacheState, Fabric, Pin};

/// The same site with one thing changed. Each is built when a check first asks for it.
#[derive(Default)]
pub struct Variants {
    caches: [OnceCell<MountedImage>; 3],
    as_root: OnceCell<MountedImage>,
}

#[derive(Clone)]
pub struct Context<'a> {
    pub pins: &'a [Pin],
    pub advisories: &'a [Advisory],

    pub mounted: &'a MountedImage,
    pub variants: &'a Variants,
    pub launch: &'a Launch,
    /// The launch that the user described. Rules on ENV judge this one, whatever a profile script does to `PATH`.
    pub described: &'a Launch,
    /// Before any script has run.
    pub direct: &'a Launch,
    pub stacks: &'a [Stack],
    /// Why a stack may be missing from them.
    pub doubts: &'a [Doubt],
    /// For doubts that may hide a fault, and that do not bear on those which were found.
    pub aside: Doubts,
    pub current: usize,
    /// Whether the check has looked at the stack, so that its answer is about that stack alone.
    pub asked: Rc<Cell<bool>>,
}

impl<'a> Context<'a> {
    pub fn for_stack(&self, current: usize) -> Self {
        Self { current, asked: Rc::default(), ..self.clone() }
    }

    pub fn stack(&self) -> Option<&'a Stack> {
        self.asked.set(true);
        self.stacks.get(self.current)
    }

    pub fn stack_if_asked(&self) -> Option<&'a Stack> {
        self.stacks.get(self.current).filter(|_| self.asked.get())
    }

    /// Judges things one by one, so that a doubt about one does not touch the others.
    pub fn each<T>(
        &self,
        things: impl IntoIterator<Item = T>,
        judge: impl Fn(T) -> Option<Observation>,
    ) -> Vec<Observation> {
        let one = |thing: T| {
            let (fault, doubts) = self.files().doubts.during(|| judge(thing));
            self.aside.raise_all(doubts.iter().filter(|_| fault.is_none()));
            fault.map(|fault| Observation { doubts, ..fault })
        };
        things.into_iter().filter_map(one).collect()
    }

    /// The stack and its NCCL, if it gets as far as running that.
    pub fn running(&self) -> Option<(&'a Stack, &'a NcclLibrary)> {
        let stack = self.stack().filter(|stack| stack.root.is_ok())?;
        Some((stack, stack.nccl.as_ref()?))
    }

    pub fn files(&self) -> &'a Files {
        self.mounted.files()
    }

    pub fn env(&self) -> &'a Environment {
        &self.launch.env
    }

    pub fn fabric(&self) -> Option<&'a Fabric> {
        self.mounted.scenario.place.fabric.as_ref()
    }

    pub fn plain_process(&self) -> Process {
        Process::start(&self.mounted.loader, None, self.env()).process
    }

    /// The stack's process, or a plain program's in an image with no stack.
    pub fn process(&self) -> Process {
        self.stack().map_or_else(|| self.plain_process(), |stack| stack.running().clone())
    }

    pub fn settings(&self) -> NcclSettings {
        self.stack().map_or_else(|| NcclSettings::read(self.files(), self.env(), None), |stack| stack.settings.clone())
    }

    pub fn with_cache(&self, cache: CacheState) -> &'a MountedImage {
        self.variants.caches[cache as usize].get_or_init(|| self.mounted.with_cache(cache))
    }

    pub fn mounted_as_root(&self) -> &'a MountedImage {
        self.variants
            .as_root
            .get_or_init(|| self.mounted.with_user(User { home: self.files().user.home.clone(), ..User::root() }))
    }

    /// `NCCL_NET=efa  (ENV)`
    pub fn quote(&self, name: &str, setting: &Setting) -> String {
        let source = setting.line.as_ref().map_or_else(|| self.launch.source(name).to_owned(), |line| line.place());
        format!("{name}={}  ({source})", shortened(&setting.value, 160))
    }

    pub fn quote_env(&self, name: &str) -> String {
        self.env().get(name).map_or_else(
            || format!("{name} is not set"),
            |value| self.quote(name, &Setting { value: value.clone(), line: None }),
        )
    }

    /// The copies of a component that this stack runs with: those it has loaded, or else the one that it would get.
    pub fn live(&self, component: &Component) -> Vec<ComponentFile> {
        let stack = self.stack();
        let loaded =
            self.files().doubts.answer(|| stack.map(|stack| stack.loaded(&component.name)).unwrap_or_default());
        if !loaded.guess().is_empty() || component.collectives.is_some() && stack.is_some() {
            return loaded.into_value();
        }
        // What the image does not have cannot load, however unsure the search is.
        if self.mounted.inventory.of(&component.name).next().is_none() {
            return Vec::new();
        }
        loaded.rely();
        let python = stack.and_then(|stack| stack.python.as_ref());
        let in_wheel = python
            .into_iter()
            .flat_map(|python| &python.libraries)
            .filter(|library| Component::may_be(path::file_name(library)));
        let in_wheel = in_wheel
            .filter_map(|library| self.files().real_path(library))
            .find_map(|real| self.mounted.inventory.of(&component.name).find(|installed| installed.path == real));
        let by_name = || {
            ComponentFile::of(self.files(), self.process().open(component.library.as_ref()?, 0, Mode::Lazy).found()?)
        };
        in_wheel.cloned().or_else(by_name).into_iter().collect()
    }
}

impl Setting {
    /// Changes or removes it where it is set.
    pub fn change(&self, name: &str, value: Option<&str>) -> Action {
        match (&self.line, value) {
            (Some(line), _) => {
                Action::SetLine { path: line.file.clone(), name: name.to_owned(), value: value.map(str::to_owned) }
            }
            (None, Some(value)) => Action::set(name, value),
            (None, None) => Action::unset(name),
        }
    }
}
