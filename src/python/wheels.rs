//! Wheels that overwrite each other's libraries, and wheels whose libraries lose to other copies.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::data::DATA;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::version::Version;
use crate::inventory::{Component, Package, PythonEnv};
use crate::loader::{Load, Mode, Object, Process};
use crate::stack::Stack;

/// Wheels that install the same files.
pub struct Collision {
    /// Each as `name-version`.
    pub wheels: Vec<String>,
    pub files: Vec<String>,
    /// That of the first file, as the last wheel left it.
    pub on_disk: Option<Version>,
}

pub fn collisions(stack: &Stack) -> Vec<Collision> {
    let packages = stack.python.iter().flat_map(|python| &python.packages);
    let mut owners = BTreeMap::<String, Vec<&Package>>::new();
    for package in packages.filter(|package| Glob::any(PythonEnv::library_wheels(), &package.name)) {
        let record = stack.files().text(&path::join(&package.info, "RECORD")).unwrap_or_default();
        let listed = record.lines().filter_map(|line| line.split(',').next());
        for file in listed.filter(|file| path::file_name(file).contains(".so")) {
            owners.entry(path::join(path::parent(&package.info), file)).or_default().push(package);
        }
    }
    let mut shared = BTreeMap::<Vec<String>, Vec<String>>::new();
    for (file, packages) in owners {
        if packages.iter().any(|other| other.info != packages[0].info) {
            let name = |package: &&Package| path::file_name(&package.info).trim_end_matches(".dist-info").to_owned();
            shared.entry(packages.iter().map(name).collect()).or_default().push(file);
        }
    }
    let collision = |(wheels, files): (Vec<String>, Vec<String>)| {
        let on_disk = stack.files().elf(&files[0]).and_then(|(real, elf)| Component::of(&real, &elf)?.version_in(&elf));
        Collision { wheels, files, on_disk }
    };
    shared.into_iter().map(collision).collect()
}

/// A library that is loaded in place of a wheel's, and has less.
pub struct Replaced<'a> {
    pub component: &'static Component,
    pub loaded: &'a Object,
    pub wheels_file: String,
    pub lacking_symbols: usize,
}

/// The first for each component whose wheel must win.
pub fn replaced_libraries<'a>(python: &PythonEnv, process: &'a Process) -> Vec<Replaced<'a>> {
    let mut found: Vec<Replaced> = Vec::new();
    for loaded in &process.objects {
        let is_new = |it: &&Component| it.wheel_must_win && found.iter().all(|known| known.component.name != it.name);
        let Some(component) = Component::of(&loaded.path, &loaded.elf).filter(is_new) else { continue };
        let own = loaded.elf.soname.as_ref().and_then(|soname| process.loader.files.elf(python.library(soname)?));
        let Some((wheels_file, elf)) = own.filter(|(real, _)| *real != loaded.path) else { continue };
        let lacking_symbols =
            elf.exports.iter().filter(|export| loaded.elf.exports_with(export.hash).next().is_none()).count();
        if lacking_symbols > 0 {
            found.push(Replaced { component, loaded, wheels_file, lacking_symbols });
        }
    }
    found
}

/// A part that a wheel's library opens by name, gets from elsewhere, and cannot load.
pub struct BrokenPart {
    pub component: &'static Component,
    pub load: Load,
    pub wheels_file: String,
}

pub fn broken_parts(python: &PythonEnv, process: &Process) -> Vec<BrokenPart> {
    let files = &process.loader.files;
    let of_library = |(at, library): (usize, &Rc<Object>)| {
        let soname = library.elf.soname.as_ref().filter(|name| DATA.opens_later.contains_key(*name))?;
        let component = Component::by_file_name(soname)?;
        let folder = path::parent(python.library(soname)?);
        let is_part = |name: &String| Component::by_file_name(name).is_some_and(|it| it.name == component.name);
        files.list(folder).into_iter().filter(is_part).find_map(|name| {
            let wheels_file = files.real_path(&path::join(folder, &name))?;
            let load = process.open(&name, at, Mode::Local);
            (!load.is_ok() && load.found()?.path != wheels_file).then_some(BrokenPart { component, load, wheels_file })
        })
    };
    process.objects.iter().enumerate().filter_map(of_library).collect()
}
