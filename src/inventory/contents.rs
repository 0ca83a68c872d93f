//! Finding the components and Python environments of a tree.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::component::Component;
use super::component_file::ComponentFile;
use super::python_env::PythonEnv;
use crate::base::doubt::{Doubt, Doubts, Unjudged};
use crate::base::path;
use crate::loader::Copies;
use crate::rootfs::{Files, Unread, User, holds_no_library};

#[derive(Default)]
pub struct Inventory {
    /// One for each real file. A verdict must take them from [`Inventory::of`] or [`Inventory::plugins`].
    pub installed: Vec<ComponentFile>,
    pub pythons: Vec<Rc<PythonEnv>>,
    pub libraries: Rc<Copies>,
    /// No folder was left out.
    pub is_whole: bool,
    /// The paths that lead to each installed file.
    aliases: BTreeMap<String, Vec<String>>,
    /// Files that may be components, and could not be read. One with no name stands for a folder.
    unread: Vec<(Option<String>, Doubt)>,
    collector: Doubts,
}

fn is_in_place(found: &str) -> bool {
    !found.match_indices('/').any(|(end, _)| holds_no_library(&found[..end]))
}

impl Inventory {
    /// Taken as root. What the user cannot read shows when it is loaded.
    pub fn take(files: &Files) -> Self {
        let files = &files.with_user(User::root());
        let is_site = |name: &str| name == "site-packages" || name == "dist-packages";
        let is_library = |name: &str| name.ends_with(".so") || name.contains(".so.");
        let found =
            files.tree.find("/", &|name| is_library(name) || is_site(name)).into_iter().filter(|it| is_in_place(it));
        let (sites, paths): (Vec<_>, Vec<_>) = found.partition(|found| is_site(path::file_name(found)));
        let mut inventory = Self { collector: files.doubts.clone(), ..Self::default() };
        let mut libraries = Copies::new();
        for found in &paths {
            let name = path::file_name(found);
            libraries.entry(name.to_owned()).or_default().push(found.clone());
            if Component::may_be(name) {
                let ((), doubts) = files.doubts.during(|| inventory.add(files, found));
                inventory.unread.extend(doubts.into_iter().map(|doubt| (Some(found.clone()), doubt)));
            }
        }
        let gaps = files.tree.gaps();
        inventory.is_whole = gaps.is_empty();
        inventory.unread.extend(gaps.into_iter().map(|Unread(why)| (None, Doubt::new(why))));
        Self { pythons: PythonEnv::discover(files, &sites, &paths), libraries: Rc::new(libraries), ..inventory }
    }

    fn add(&mut self, files: &Files, found: &str) {
        let Some((real, elf)) = files.elf(found) else { return };
        if !self.aliases.contains_key(&real) {
            self.installed.extend(ComponentFile::at(files, &real, &elf));
        }
        self.aliases.entry(real).or_default().push(found.to_owned());
    }

    /// `by_name` is given the component that an unread file's name points to. A plugin's points to none.
    fn doubt_unread(&self, by_name: impl Fn(Option<&Component>) -> bool) {
        let may_be = |file: &Option<String>| {
            file.as_ref().is_none_or(|file| by_name(Component::by_file_name(path::file_name(file))))
        };
        self.collector.raise_all(self.unread.iter().filter(|(file, _)| may_be(file)).map(|(_, doubt)| doubt));
    }

    pub fn of<'a>(&'a self, component: &'a str) -> impl Iterator<Item = &'a ComponentFile> {
        let is_plugin = || Component::named(component).is_ok_and(|it| it.plugin.is_some());
        self.doubt_unread(|named| named.map_or_else(is_plugin, |named| named.name == component));
        self.installed.iter().filter(move |installed| installed.component.name == component)
    }

    pub fn plugins(&self) -> impl Iterator<Item = &ComponentFile> {
        self.doubt_unread(|named| named.is_none());
        self.installed.iter().filter(|installed| installed.component.plugin.is_some())
    }

    /// The files that could not be read.
    pub fn unjudged(&self) -> impl Iterator<Item = Unjudged> {
        let own = self.unread.iter().map(|(file, doubt)| doubt.clone().about(file.as_deref().unwrap_or("a folder")));
        own.chain(self.pythons.iter().flat_map(|python| python.unread.iter().cloned()))
    }

    pub fn paths_named(&self, file_name: &str) -> &[String] {
        self.libraries.get(file_name).map_or(&[], Vec::as_slice)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.libraries.keys().map(String::as_str)
    }

    pub fn paths_starting(&self, prefix: &str) -> impl Iterator<Item = &String> + use<'_> {
        let prefix = prefix.to_owned();
        self.libraries
            .range(prefix.clone()..)
            .take_while(move |(name, _)| name.starts_with(&prefix))
            .flat_map(|(_, paths)| paths)
    }

    /// The file itself and the symlinks to it.
    pub fn aliases(&self, real_path: &str) -> &[String] {
        self.aliases.get(real_path).map_or(&[], Vec::as_slice)
    }
}
