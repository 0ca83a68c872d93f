//! Every shared library of an environment, with its package.

use super::entries::{Entry, package_of, top_packages, visible_libraries};
use super::packages::Packages;
use super::sources::Reach;
use crate::rootfs::Files;
use crate::stack::Stack;

pub struct Library {
    pub package: String,
    pub path: String,
    /// Below its site.
    pub relative: String,
    /// It is a module, or a library that is known to be opened by its path.
    pub is_entry: bool,
}

impl Library {
    /// Without the modules for another Python.
    pub fn all(stack: &Stack, packages: &Packages) -> Vec<Self> {
        let library = |(site, file): (&str, &str)| {
            let (entry, _) = stack.files().doubts.during(|| Entry::at(stack.files(), site, file));
            let only_for = entry.as_ref().and_then(Entry::only_for);
            let is_usable =
                only_for.is_none() || packages.python_version.is_none() || only_for == packages.python_version;
            let relative = file[site.len() + 1..].to_owned();
            let package = package_of(packages, file, &relative);
            is_usable.then(|| Self { package, path: file.to_owned(), relative, is_entry: entry.is_some() })
        };
        visible_libraries(stack, packages).into_iter().filter_map(library).collect()
    }

    /// Whether the code that runs on import loads libraries itself.
    pub fn package_opens_libraries(&self, files: &Files, packages: &Packages) -> bool {
        Reach::of(files, &top_packages(packages, &self.package, &self.path, &self.relative)).opens_libraries
    }
}
