//! One search of the loader: the file that it gives, and why the other copies lost.

use std::collections::HashSet;

use serde::Serialize;

use crate::base::doubt::Doubt;
use crate::base::path;
use crate::inventory::ComponentFile;
use crate::loader::{Load, Process, Step, Tried, Via};
use crate::mount::MountedImage;

#[derive(Clone, Debug, Serialize)]
pub struct SearchReport {
    pub name: String,
    pub requester: String,
    pub path: Option<String>,
    pub component: Option<String>,
    pub origin: Option<String>,
    /// Why it does not load.
    pub faults: Vec<String>,
    pub tried: Vec<Place>,
    pub lost: Vec<Loser>,
    pub dependencies: Vec<Dependency>,
    /// Why the answer may be wrong.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown: Vec<Doubt>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub via: String,
    pub path: String,
    pub result: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Loser {
    pub path: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Dependency {
    /// 0 for the library's own.
    pub depth: usize,
    pub name: String,
    pub path: Option<String>,
    pub via: Option<String>,
}

pub fn answer(mounted: &MountedImage, name: &str, load: &Load) -> SearchReport {
    let files = mounted.files();
    let request = &load.request;
    let found = load.found();
    let place = |step: &Step| Place {
        via: step.via.to_string(),
        path: step.path.clone(),
        result: if step.path.is_empty() { "no entry".into() } else { step.result.to_string() },
    };
    let mut seen: HashSet<String> = found.map(|found| found.path.clone()).into_iter().collect();
    let copies = mounted
        .inventory
        .paths_named(path::file_name(&request.name))
        .iter()
        .filter(|copy| seen.insert(files.real_path(copy).unwrap_or_else(|| (*copy).clone())));
    let mut dependencies = Vec::new();
    load.object
        .into_iter()
        .for_each(|object| descend(&load.process, object, 0, &mut HashSet::from([object]), &mut dependencies));
    SearchReport {
        name: name.to_owned(),
        requester: request.requester.clone(),
        path: found.map(|found| found.path.clone()),
        component: found.and_then(|found| ComponentFile::of(files, found)).map(|installed| installed.to_string()),
        origin: found.and_then(|found| files.tree.origin(&found.path)),
        faults: load.faults.iter().map(ToString::to_string).collect(),
        tried: request.steps.iter().map(place).collect(),
        lost: copies.map(|copy| Loser { path: copy.clone(), reason: why_lost(mounted, load, copy) }).collect(),
        dependencies,
        unknown: Vec::new(),
    }
}

fn why_lost(mounted: &MountedImage, load: &Load, copy: &str) -> String {
    let files = mounted.files();
    let request = &load.request;
    let real_folder = |file: &str| files.real_path(path::parent(file));
    if let Some(step) = request.steps.iter().find(|step| {
        step.result != Tried::Absent && !step.path.is_empty() && real_folder(&step.path) == real_folder(copy)
    }) {
        return step.result.to_string();
    }
    let is_here = |folder: &str| files.real_path(folder).is_some() && files.real_path(folder) == real_folder(copy);
    let requester = load.process.objects.iter().find(|object| object.path == request.requester);
    let own_paths = requester
        .into_iter()
        .flat_map(|it| it.elf.runpath.iter().chain(&it.elf.rpath).map(|list| it.with_origin_expanded(list)));
    let later = [
        (load.process.library_path.split([':', ';']).any(is_here), "LD_LIBRARY_PATH"),
        (own_paths.collect::<Vec<_>>().join(":").split(':').any(is_here), "the requester's own search path"),
        (
            mounted
                .loader
                .cache
                .entries
                .iter()
                .any(|entry| entry.key == request.name && is_here(path::parent(&entry.path))),
            "ld.so.cache",
        ),
        (load.process.libc.default_folders.iter().any(|folder| is_here(folder)), "the default folders"),
    ];
    let component = files
        .elf(copy)
        .and_then(|(real, elf)| ComponentFile::at(files, &real, &elf))
        .map(|installed| format!("{installed}; "))
        .unwrap_or_default();
    let reason = match (request.decisive().map(|step| &step.via), later.iter().find(|(is_in, _)| *is_in)) {
        (Some(Via::Path), _) => "the winner was opened by its path".to_owned(),
        (Some(_), Some((_, mechanism))) => format!("it is in {mechanism}, and the search ended before it got there"),
        _ => "its folder is on no search path".to_owned(),
    };
    component + &reason
}

/// Each library's own needs are shown once.
fn descend(process: &Process, object: usize, depth: usize, shown: &mut HashSet<usize>, rows: &mut Vec<Dependency>) {
    let needs = &process.objects[object].needs;
    let first_here: Vec<bool> =
        needs.iter().map(|(_, needed)| needed.is_none_or(|needed| shown.insert(needed))).collect();
    for ((request, needed), _) in needs.iter().zip(first_here).filter(|(_, is_first)| *is_first) {
        let found = needed.map(|needed| &process.objects[needed]);
        let via = found.and_then(|found| found.request.decisive()).map(|step| step.via.to_string());
        rows.push(Dependency { depth, name: request.name.clone(), path: found.map(|found| found.path.clone()), via });
        if let Some(needed) = *needed {
            stacker::maybe_grow(64 << 10, 1 << 20, || descend(process, needed, depth + 1, shown, rows));
        }
    }
}
