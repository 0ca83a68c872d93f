//! What a check may look at.

use std::cell::OnceCell;
use std::rc::Rc;

use super::advisory::Advisory;
use super::scope::Scope;
use crate::base::doubt::{Doubt, Doubts};
use crate::base::text::shortened;
use crate::inventory::{Component, ComponentFile};
use crate::launch::{Launch, Setting};
use crate::loader::{Environment, Process};
use crate::mount::MountedImage;
use crate::nccl::{Nccl, NcclLibrary, NcclSettings};
use crate::policy::action::Action;
use crate::policy::facts::{Facts, nccl_stacks};
use crate::policy::observation::Observation;
use crate::rootfs::{Files, User};
use crate::stack::Stack;
use crate::target::{CacheState, Fabric, Pin};

/// The same image with one thing changed. Each is built when a check first asks for it.
#[derive(Default)]
pub struct Variants {
    caches: [OnceCell<Rc<MountedImage>>; 3],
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
    /// One for each stack. The first is that of a plain program.
    pub all_facts: &'a [Facts],
    /// Why more of them may use NCCL.
    pub doubts: &'a [Doubt],
    /// For doubts that may hide a fault, and that do not bear on those which were found.
    pub aside: Doubts,
    /// The place in `all_facts` of the stack that is judged. `None` when the image is judged as a whole.
    pub current: Option<usize>,
}

impl<'a> Context<'a> {
    pub fn for_stack(&self, current: Option<usize>) -> Self {
        Self { current, ..self.clone() }
    }

    /// A context for each time that a check of this scope is asked. There is at least one.
    pub fn each_in(&self, scope: Scope) -> impl Iterator<Item = Self> {
        let is_asked = |at: &usize| match scope {
            Scope::Image => false,
            Scope::NcclStack => self.all_facts[*at].nccl.guess().is_some(),
            Scope::Stack => true,
        };
        let mut places: Vec<_> = (0..self.all_facts.len()).filter(is_asked).map(Some).collect();
        places.resize(places.len().max(1), None);
        places.into_iter().map(|current| self.for_stack(current))
    }

    pub fn facts(&self) -> Option<&'a Facts> {
        self.all_facts.get(self.current?)
    }

    /// The one that is judged, or else a plain program.
    pub fn stack(&self) -> &'a Stack {
        &self.all_facts[self.current.unwrap_or(0)].stack
    }

    pub fn nccl(&self) -> Option<&'a Nccl> {
        self.facts()?.nccl.guess().as_ref()
    }

    pub fn nccl_stacks(&self) -> impl Iterator<Item = &'a Nccl> + Clone + use<'a> {
        nccl_stacks(self.all_facts)
    }

    /// The stack's NCCL and its library, if it gets as far as running that.
    pub fn running(&self) -> Option<(&'a Nccl, &'a NcclLibrary)> {
        let nccl = self.nccl().filter(|nccl| nccl.root.is_ok())?;
        Some((nccl, nccl.library.as_ref()?))
    }

    /// With NCCL and its plugin, if the stack uses them.
    pub fn process(&self) -> Process {
        self.nccl().map_or_else(|| &self.stack().start.process, Nccl::running).clone()
    }

    pub fn settings(&self) -> NcclSettings {
        self.nccl().map_or_else(|| NcclSettings::read(self.files(), self.env(), None), |nccl| nccl.settings.clone())
    }

    /// The copies of a component that this stack runs with: those it has loaded, or else the one that it would get.
    pub fn live(&self, component: &Component) -> Vec<ComponentFile> {
        let nccl = self.nccl();
        let loaded = self.files().doubts.answer(|| nccl.map(|nccl| nccl.loaded(&component.name)).unwrap_or_default());
        if !loaded.guess().is_empty() || component.collectives.is_some() && nccl.is_some() {
            return loaded.into_value();
        }
        // What the image does not have cannot load, however unsure the search is.
        if self.mounted.inventory.of(&component.name).next().is_none() {
            return Vec::new();
        }
        loaded.rely();
        Vec::from_iter(self.stack().would_get(component, || self.process()))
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

    pub fn files(&self) -> &'a Files {
        self.mounted.files()
    }

    pub fn env(&self) -> &'a Environment {
        &self.launch.env
    }

    pub fn fabric(&self) -> Option<&'a Fabric> {
        self.mounted.scenario.place.fabric.as_ref()
    }

    pub fn with_cache(&self, cache: CacheState) -> &'a Rc<MountedImage> {
        self.variants.caches[cache as usize].get_or_init(|| Rc::new(self.mounted.with_cache(cache)))
    }

    pub fn mounted_as_root(&self) -> &'a MountedImage {
        self.variants
            .as_root
            .get_or_init(|| self.mounted.with_user(User { home: self.files().user.home.clone(), ..User::root() }))
    }

    /// `NCCL_NET=efa  (ENV)`
    pub fn quote(&self, name: &str, setting: &Setting) -> String {
        let source = setting.line.as_ref().map_or_else(|| self.launch.source(name), |line| line.place());
        format!("{name}={}  ({source})", shortened(&setting.value, 160))
    }

    pub fn quote_env(&self, name: &str) -> String {
        self.env().get(name).map_or_else(
            || format!("{name} is not set"),
            |value| self.quote(name, &Setting { value: value.clone(), line: None }),
        )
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
