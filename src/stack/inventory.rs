//! What a tree holds, whether or not anything loads it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Component, Installed, Python};
use crate::base::path;
use crate::rootfs::{Files, User};

#[derive(Default)]
pub struct Inventory {
    /// One for each real file.
    pub installed: Vec<Installed>,
    pub pythons: Vec<Rc<Python>>,
    /// Every path that is named like a shared library, by that name.
    libraries: BTreeMap<String, Vec<String>>,
    /// The paths that lead to each installed file.
    aliases: BTreeMap<String, Vec<String>>,
}

impl Inventory {
    /// Taken as root. What the user cannot read shows when it is loaded.
    pub fn take(files: &Files) -> Self {
        let files = &files.with_user(User::root());
        let is_site = |name: &str| name == "site-packages" || name == "dist-packages";
        let is_library = |name: &str| name.ends_with(".so") || name.contains(".so.");
        let (sites, paths): (Vec<_>, Vec<_>) = files
            .tree
            .find("/", &|name| is_library(name) || is_site(name))
            .into_iter()
            .partition(|found| is_site(path::file_name(found)));
        let (mut installed, mut libraries, mut aliases) =
            (Vec::new(), BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for found in &paths {
            let name = path::file_name(found);
            libraries.entry(name.to_owned()).or_default().push(found.clone());
            if let Some((real, elf)) = Component::may_be(name).then(|| files.elf(found)).flatten() {
                if !aliases.contains_key(&real) {
                    installed.extend(Installed::at(files, &real, &elf));
                }
                aliases.entry(real).or_default().push(found.clone());
            }
        }
        Self { pythons: Python::discover(files, &sites, &paths), installed, libraries, aliases }
    }

    pub fn of<'a>(&'a self, component: &'a str) -> impl Iterator<Item = &'a Installed> {
        self.installed.iter().filter(move |installed| installed.component.name == component)
    }

    pub fn paths_named(&self, file_name: &str) -> &[String] {
        self.libraries.get(file_name).map_or(&[], Vec::as_slice)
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
