//! The process that one environment starts. Each model is a function of it.

use std::rc::Rc;

use crate::base::doubt::Answer;
use crate::base::path;
use crate::inventory::{Component, ComponentFile, PythonEnv};
use crate::launch::Settings;
use crate::loader::{DEFAULT_PATH, Environment, Load, Mode, Process};
use crate::mount::MountedImage;
use crate::rootfs::{Files, Kind};

pub const SYSTEM: &str = "system";

/// A plain program, or a Python environment's interpreter, as the loader starts it.
pub struct Stack {
    /// [`SYSTEM`], or the Python environment's name.
    pub name: String,
    pub mounted: Rc<MountedImage>,
    pub python: Option<Rc<PythonEnv>>,
    pub env: Rc<Environment>,
    /// The program with its preloads and all that it links, before it has opened anything.
    pub start: Answer<Load>,
}

impl Stack {
    /// `system` first, then one for each Python environment.
    pub fn all(mounted: &Rc<MountedImage>, env: &Environment) -> Vec<Rc<Self>> {
        let env = Rc::new(env.clone());
        let pythons = mounted.inventory.pythons.iter().cloned().map(Some);
        [None].into_iter().chain(pythons).map(|python| Self::start(mounted, python, &env)).collect()
    }

    /// The same kind of process, in another image or with other variables.
    pub fn restarted(&self, mounted: &MountedImage, env: &Environment) -> Rc<Self> {
        Self::start(&Rc::new(mounted.clone()), self.python.clone(), &Rc::new(env.clone()))
    }

    fn start(mounted: &Rc<MountedImage>, python: Option<Rc<PythonEnv>>, env: &Rc<Environment>) -> Rc<Self> {
        let program = python.as_ref().and_then(|python| python.interpreter.as_deref());
        let start = mounted.files().doubts.answer(|| Process::start(&mounted.loader, program, env));
        let name = python.as_ref().map_or(SYSTEM, |python| &python.name).to_owned();
        Rc::new(Self { name, mounted: Rc::clone(mounted), python, env: Rc::clone(env), start })
    }

    pub fn files(&self) -> &Files {
        self.mounted.files()
    }

    /// The program that a name runs. The environment's own `bin` and the image's `PATH` count too, since a job's
    /// Python is started by way of one of them, whatever a profile script does.
    pub fn which(&self, name: &str) -> Option<String> {
        let runs = |file: &String| {
            self.files().resolve(file).is_ok_and(|it| it.node.kind == Kind::File && it.node.owner.mode & 0o111 != 0)
        };
        if name.contains('/') {
            return Some(name.to_owned()).filter(runs);
        }
        let of_image =
            self.mounted.view.config.env.iter().filter(|(name, _)| name == "PATH").map(|(_, list)| list.as_str());
        let lists = [self.env.get("PATH").map_or(DEFAULT_PATH, String::as_str)].into_iter().chain(of_image);
        let own = self.python.as_ref().map(|python| path::join(&python.prefix, "bin"));
        let folders = lists.flat_map(|list| list.split(':')).chain(own.as_deref());
        // A folder that cannot be seen matters only if no other has the program.
        let (found, doubts) = self.files().doubts.during(|| folders.map(|folder| path::join(folder, name)).find(runs));
        self.files().doubts.raise_all(doubts.iter().chain(&self.env.doubts_about("PATH")).filter(|_| found.is_none()));
        found
    }

    /// The copy of a component that it would get by asking for one: its wheel's, or else what `process` finds.
    pub fn would_get(&self, component: &Component, process: impl FnOnce() -> Process) -> Option<ComponentFile> {
        let libraries = self.python.iter().flat_map(|python| &python.libraries);
        let in_wheel = libraries
            .filter(|library| Component::may_be(path::file_name(library)))
            .filter_map(|library| self.files().real_path(library))
            .find_map(|real| self.mounted.inventory.of(&component.name).find(|installed| installed.path == real));
        let by_name = || {
            let name = component.library.as_ref()?;
            ComponentFile::of(self.files(), process().open(name, 0, Mode::Lazy).found()?)
        };
        in_wheel.cloned().or_else(by_name)
    }
}

impl Settings for Stack {
    fn value(&self, name: &str) -> Option<&str> {
        self.env.read(name, &self.files().doubts)
    }
}
