//! Two builds of one library: both in a process, or one that a file was built against and another that it gets.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::nvshmem::nvshmem_release;
use crate::base::path;
use crate::base::version::Version;
use crate::inventory::{Component, ComponentFile};
use crate::loader::{Object, Process};

pub struct Mixed {
    pub user: String,
    pub title: &'static str,
    /// The copy that its own search path leads to, which is where the linker found one.
    pub own: String,
    pub given: Rc<Object>,
    /// Of those two.
    pub versions: [Version; 2],
}

pub fn mixed_up(process: &Process, users: impl IntoIterator<Item = usize>, component: &str) -> Vec<Mixed> {
    let files = &process.loader.files;
    let is_it = |file: &str| Component::by_file_name(path::file_name(file)).is_some_and(|it| it.name == component);
    let version = |file: &str| {
        let (real, elf) = files.elf(file)?;
        ComponentFile::at(files, &real, &elf)?.version.or_else(|| nvshmem_release(files, file))
    };
    let title = Component::named(component).map_or("", |it| it.title());
    let mixed = |user: &Rc<Object>| {
        let (search, given) = user.needs.iter().find(|(search, _)| is_it(&search.name))?;
        let given = &process.objects[(*given)?];
        let list = user.with_origin_expanded(user.elf.runpath.as_ref().or(user.elf.rpath.as_ref())?);
        let own = list.split(':').find_map(|folder| files.real_path(&path::join(folder, &search.name)))?;
        let versions =
            if own == given.path || is_it(&user.path) { return None } else { [version(&own)?, version(&given.path)?] };
        (versions[0] != versions[1]).then(|| Mixed {
            user: user.path.clone(),
            title,
            own,
            given: Rc::clone(given),
            versions,
        })
    };
    users.into_iter().filter_map(|user| mixed(&process.objects[user])).collect()
}

/// The first file of a component that a process has, and one file of each of its builds.
pub fn builds_in(process: &Process, component: &str) -> Option<(ComponentFile, Vec<ComponentFile>)> {
    let loaded = ComponentFile::among(&process.loader.files, process.objects.iter().map(|object| &**object), component);
    // Versions tell builds apart where all have one. Otherwise folders do.
    let by_version = loaded.iter().all(|it| it.version.is_some());
    let build = |it: &ComponentFile| match &it.version {
        Some(version) if by_version => version.to_string(),
        _ => path::parent(&it.path).to_owned(),
    };
    let builds: BTreeMap<String, ComponentFile> = loaded.iter().rev().map(|it| (build(it), it.clone())).collect();
    Some((loaded.into_iter().next()?, builds.into_values().collect()))
}
