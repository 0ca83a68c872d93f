//! Libraries that win over the copy which the asking file was shipped with.

use std::rc::Rc;

use super::data::DATA;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::elf::Elf;
use crate::inventory::{Component, ComponentFile, PythonEnv};
use crate::loader::{Load, Mode, Object, Process, Via};
use crate::rootfs::Files;

#[derive(Clone)]
pub struct Shadowed {
    pub loaded: Rc<Object>,
    /// The copy in the environment that the asking file's `DT_RUNPATH` leads to.
    pub own: String,
    /// The winner is an earlier release, or has fewer symbols.
    pub is_older: bool,
    pub is_refused_by_torch: bool,
}

impl Shadowed {
    /// NCCL is left out, since it has a rule of its own.
    fn of(python: &PythonEnv, process: &Process, loaded: &Rc<Object>) -> Option<Self> {
        let search = &loaded.request;
        search.decisive().filter(|step| step.via == Via::LibraryPath)?;
        let files = &process.loader.files;
        let asking = process.objects.iter().find(|object| object.path == search.requester)?;

        let folders = asking.elf.runpath.as_ref()?.split(':').map(|it| asking.with_origin_expanded(it));
        let mut copies = folders.map(|folder| path::clean(&path::join(&folder, &search.name)));
        let (own, (real, elf)) = copies.find_map(|copy| Some((copy.clone(), files.elf(&copy)?)))?;
        let is_inside = python.sites.iter().chain([&python.prefix]).any(|it| it != "/usr" && path::is_within(&own, it));
        let component = Component::of(&real, &elf);
        if !is_inside || real == loaded.path || component.is_some_and(|it| it.collectives.is_some()) {
            return None;
        }
        let version = |file: &str, elf| ComponentFile::at(files, file, elf)?.version;
        let is_older = match version(&loaded.path, &loaded.elf).zip(version(&real, &elf)) {
            Some((theirs, ours)) if theirs != ours => theirs < ours,
            _ => {
                lacks_symbols(&loaded.elf, &elf)
                    || component.is_some_and(|it| parts_lack_symbols(files, it, &loaded.opened, &own))
            }
        };
        let has_torch = process.objects.iter().any(|it| Glob::any(&DATA.torch_libraries, path::file_name(&it.path)));
        let is_refused_by_torch = is_older && has_torch && Glob::any(&DATA.torch_refuses_older, &search.name);
        Some(Self { loaded: Rc::clone(loaded), own, is_older, is_refused_by_torch })
    }

    /// Among the objects from `first_new` on, and the parts that those open later.
    pub fn all(python: &PythonEnv, process: &Process, first_new: usize) -> Vec<Self> {
        let mut found = Vec::new();
        for (at, object) in process.objects.iter().enumerate().skip(first_new) {
            found.extend(Self::of(python, process, object));
            for part in object.elf.soname.iter().filter_map(|name| DATA.opens_later.get(name)).flatten() {
                let Load { process, object, .. } = process.open(part, at, Mode::Lazy);
                found.extend(object.and_then(|object| Self::of(python, &process, &process.objects[object])));
            }
        }
        found
    }

    pub fn name(&self) -> &str {
        &self.loaded.request.name
    }
}

fn lacks_symbols(theirs: &Elf, ours: &Elf) -> bool {
    theirs.exports.len() < ours.exports.len()
}

/// cuDNN's main library keeps its symbols from release to release, and the parts beside it do not.
fn parts_lack_symbols(files: &Files, component: &Component, theirs: &str, ours: &str) -> bool {
    let is_part = |name: &String| Component::by_file_name(name).is_some_and(|it| it.name == component.name);
    let mut gained = 0;
    let mut lost = 0;
    for name in files.list(path::parent(ours)).into_iter().filter(is_part) {
        let count =
            |beside: &str| files.elf(&path::join(path::parent(beside), &name)).map(|(_, elf)| elf.exports.len());
        if let Some((theirs, ours)) = count(theirs).zip(count(ours)) {
            gained += usize::from(theirs > ours);
            lost += usize::from(theirs < ours);
        }
    }
    lost > gained
}
