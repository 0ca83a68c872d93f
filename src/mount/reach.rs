//! The folders of a running system that are worth walking: what the loader can reach, and what `rules/` lists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

use super::mounted::MountedImage;
use crate::base::path;
use crate::base::toml_file::built_in;
use crate::loader::{Environment, LIBRARY_PATH, conf_entries};
use crate::rootfs::{Files, Kind};

/// Wheels keep their libraries near the top.
const PACKAGE_DEPTH: usize = 8;

static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/running.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Data {
    libraries: Vec<String>,
    subfolders: Vec<String>,
    library_variables: Vec<String>,
    pythons: Vec<String>,
}

/// Real paths, each with the depth to walk it to. `mapped` are the files that the process has open already.
pub fn reach(mounted: &MountedImage, env: &Environment, mapped: &BTreeSet<String>) -> Vec<(String, usize)> {
    let (files, list) =
        (mounted.files(), |name: &str| env.get(name).into_iter().flat_map(|list| list.split([':', ';', ' ', ','])));
    let named = DATA.library_variables.iter().flat_map(|name| list(name)).filter(|file| file.contains('/'));
    let known = mounted.loader.cache.entries.iter().map(|entry| entry.path.as_str()).chain(named);
    let libraries: BTreeSet<String> = (known
        .chain(mapped.iter().map(String::as_str).filter(|file| file.contains(".so"))))
    .map(|file| path::parent(file).to_owned())
    .chain(env.get(LIBRARY_PATH).into_iter().flat_map(|list| list.split([':', ';'])).map(str::to_owned))
    .chain(conf_entries(files).into_iter().map(|entry| entry.folder))
    .chain(mounted.loader.libc(None).default_folders.clone())
    .chain(DATA.libraries.iter().flat_map(|pattern| expand(files, env, pattern)))
    .collect();
    let with_modules = |folder: &String| {
        DATA.subfolders.iter().map(|name| path::join(folder, name)).chain([folder.clone()]).collect::<Vec<_>>()
    };
    let shallow =
        libraries.iter().filter(|folder| folder.starts_with('/')).flat_map(with_modules).map(|folder| (folder, 1));

    let on_path = list("PATH").filter(|folder| folder.starts_with('/') && files.exists(&path::join(folder, "python3")));
    let prefixes = on_path
        .map(|folder| path::parent(folder.trim_end_matches('/')).to_owned())
        .chain(DATA.pythons.iter().flat_map(|it| expand(files, env, it)));
    let in_use = list("PYTHONPATH")
        .chain(mapped.iter().map(String::as_str))
        .filter_map(|file| Some(file[..file.find("-packages")? + "-packages".len()].to_owned()));
    let sites: BTreeSet<String> = prefixes
        .flat_map(|prefix| below(files, &prefix, "lib{,64}/python3*/{site,dist}-packages"))
        .chain(in_use)
        .collect();
    // uv's environments are links into its cache.
    let is_link =
        |entry: &String| files.resolve_link(entry).is_ok_and(|found| matches!(found.node.kind, Kind::Symlink(_)));
    let linked: Vec<String> = sites
        .iter()
        .flat_map(|site| [below(files, site, "*"), below(files, site, "nvidia/*")].concat())
        .filter(is_link)
        .collect();
    // A folder on PYTHONPATH may be a whole home, so only its packages are walked.
    let on_python_path = list("PYTHONPATH").filter(|folder| folder.starts_with('/'));
    let packages = on_python_path.clone().flat_map(|folder| below(files, folder, "*/__init__.py"));
    let bundled = on_python_path.clone().flat_map(|folder| below(files, folder, "{,.}*.libs"));
    let packages = packages.map(|file| path::parent(&file).to_owned()).chain(bundled);
    let deep = sites.into_iter().chain(linked).chain(packages).map(|folder| (folder, PACKAGE_DEPTH));

    let real = shallow
        .chain(on_python_path.map(|folder| (folder.to_owned(), 1)))
        .chain(deep)
        .filter(|(folder, _)| files.is_folder(folder))
        .filter_map(|(folder, depth)| Some((files.real_path(&folder)?, depth)));
    real.collect::<BTreeMap<_, _>>().into_iter().collect()
}

fn expand(files: &Files, env: &Environment, pattern: &str) -> Vec<String> {
    let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
    match first.strip_prefix('$').map(|name| env.get(name).filter(|value| value.starts_with('/'))) {
        Some(Some(folder)) => below(files, folder, rest),
        Some(None) => Vec::new(),
        None => below(files, "/", rest),
    }
}

/// Names with no wildcard are looked up, so that a large folder is listed only for a `*`.
fn below(files: &Files, folder: &str, pattern: &str) -> Vec<String> {
    if let Some((before, (choices, after))) =
        pattern.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        return choices
            .split(',')
            .flat_map(|choice| below(files, folder, &format!("{before}{choice}{after}")))
            .collect();
    }
    let mut inside = files.clone();
    inside.working_folder = folder.to_owned();
    inside.glob(pattern)
}
