//! The compiled files that Python code may load, grouped by their packages.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::data::DATA;
use super::packages::{Packages, normalised};
use super::sources::Reach;
use crate::base::doubt::Answer;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::elf::{Binary, Elf};
use crate::excerpt::Need;

use crate::rootfs::Files;
use crate::stack::Stack;

pub struct Entry {
    pub path: String,
    /// Below its site.
    pub relative: String,
    /// `None` for a file that is damaged.
    pub elf: Option<Arc<Elf>>,
    /// `import` can load it. Otherwise it is a library that Python code opens by its path.
    pub is_module: bool,
    /// `rules/imports.toml` says that its package needs it.
    pub is_listed: bool,
}

/// One package's entries.
pub struct Group {
    pub name: String,
    pub entries: Vec<Entry>,
    top_packages: Vec<String>,
    reach: OnceCell<Answer<Reach>>,
}

/// What builds of one file for different platforms have in common.
pub fn variant_of(file: &str) -> String {
    DATA.variants.0.replace_all(file, "#").into_owned()
}

impl Entry {
    pub fn at(files: &Files, site: &str, file: &str) -> Option<Self> {
        let relative = file.strip_prefix(site)?.strip_prefix('/')?;
        let (folders, name) = relative.rsplit_once('/').unwrap_or(("", relative));
        // No import leads into a folder such as `numpy.libs`.
        if !name.ends_with(".so") || folders.contains(['.', '-']) {
            return None;
        }
        let elf = match files.binary(&files.resolve(file).ok()?)? {
            Binary::Elf(elf) => Some(elf),
            _ => None,
        };
        let stem = name.split('.').next()?;
        let has_init =
            |elf: &Arc<Elf>| ["PyInit_", "PyModExport_"].iter().any(|start| elf.exports(&format!("{start}{stem}")));
        let is_module = elf.as_ref().map_or(name.contains(".cpython-") || name.contains(".abi3."), has_init);
        let is_listed = Glob::any(&DATA.required, relative);
        let entry = Self { path: file.to_owned(), relative: relative.to_owned(), elf, is_module, is_listed };
        (is_module || is_listed || entry.needs_torch() && !relative.starts_with("torch/")).then_some(entry)
    }

    pub fn needs_torch(&self) -> bool {
        self.elf.iter().flat_map(|elf| &elf.needed).any(|name| Glob::any(&DATA.torch_libraries, name))
    }

    /// Its path without the suffixes.
    pub fn stem(&self) -> &str {
        let name = path::file_name(&self.path);
        &self.path[..self.path.len() - name.len() + name.find('.').unwrap_or(name.len())]
    }

    /// The Python that its name restricts it to, such as `3.12` for `x.cpython-312-x86_64-linux-gnu.so`.
    pub fn only_for(&self) -> Option<String> {
        let tag = path::file_name(&self.path).split_once(".cpython-")?.1.split(['-', '.']).next()?;
        tag.split_at_checked(1).map(|(major, rest)| format!("{major}.{}", rest.trim_end_matches('m')))
    }
}

/// The name that `import` knows a file's package by.
fn top_of(relative: &str) -> &str {
    relative.split(['/', '.']).next().unwrap_or_default()
}

pub fn package_of(packages: &Packages, file: &str, relative: &str) -> String {
    packages.owners.get(file).cloned().unwrap_or_else(|| normalised(top_of(relative)))
}

/// Those that its wheel records, or else the one that holds this file of it.
pub fn top_packages(packages: &Packages, name: &str, file: &str, relative: &str) -> Vec<String> {
    let recorded = packages.wheels.get(name).map(|wheel| wheel.top_packages.clone());
    let site = &file[..file.len() - relative.len()];
    recorded.filter(|it| !it.is_empty()).unwrap_or_else(|| vec![format!("{site}{}", top_of(relative))])
}

/// Each with its site. A package hides those of its name in later sites.
pub fn visible_libraries<'a>(stack: &'a Stack, packages: &'a Packages) -> Vec<(&'a str, &'a str)> {
    let Some(python) = &stack.python else { return Vec::new() };
    let mut visible = Vec::new();
    let mut hidden = HashSet::new();
    for site in &packages.sites {
        let is_own = python.sites.contains(site);
        let others = (!is_own).then(|| stack.mounted.inventory.paths_starting("")).into_iter().flatten();
        let is_visible = |file: &&String| {
            let relative = file.strip_prefix(site).and_then(|it| it.strip_prefix('/'));
            relative.is_some_and(|relative| !hidden.contains(top_of(relative)))
        };
        let libraries = python.libraries.iter().filter(|_| is_own).chain(others).filter(is_visible);
        visible.extend(libraries.map(|file| (site.as_str(), file.as_str())));
        if Some(site) != packages.sites.last() {
            let is_package = |name: &String| stack.files().exists(&format!("{site}/{name}/__init__.py"));
            hidden.extend(stack.files().list(site).into_iter().filter(is_package));
        }
    }
    visible
}

impl Group {
    /// torch comes first, since others build on it.
    pub fn all(stack: &Stack, packages: &Packages) -> Vec<Self> {
        let mut groups = BTreeMap::<String, Self>::new();
        for (site, file) in visible_libraries(stack, packages) {
            // The inventory reports a library that cannot be read.
            let (Some(entry), _) = stack.files().doubts.during(|| Entry::at(stack.files(), site, file)) else {
                continue;
            };
            let name = package_of(packages, file, &entry.relative);
            let group = groups.entry(name.clone()).or_insert_with(|| {
                let top_packages = top_packages(packages, &name, file, &entry.relative);
                Self { name, entries: Vec::new(), top_packages, reach: OnceCell::new() }
            });
            group.entries.push(entry);
        }
        let mut groups: Vec<Self> = groups.into_values().collect();
        groups.iter_mut().for_each(|group| group.entries.sort_by_key(|entry| !entry.is_listed));
        groups.sort_by_key(|group| !group.entries.iter().any(|entry| top_of(&entry.relative) == "torch"));
        groups
    }

    pub fn holds(&self, file: &str) -> bool {
        self.top_packages.iter().any(|folder| path::is_within(file, folder))
    }

    /// The sources are read only when a module fails.
    pub fn reach(&self, files: &Files) -> &Reach {
        self.reach.get_or_init(|| files.doubts.answer(|| Reach::of(files, &self.top_packages)))
    }

    /// `None` when no import that always runs leads to it.
    pub fn need(&self, files: &Files, entry: &Entry) -> Option<Need> {
        if entry.is_listed || entry.is_module && !entry.relative.contains('/') {
            return Some(Need::Required);
        }
        entry.is_module.then(|| self.reach(files).inside.get(entry.stem()).copied()).flatten()
    }
}
