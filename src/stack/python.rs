//! Finding Python environments: venvs, conda environments and the system interpreter.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Component;
use crate::base::path;
use crate::base::pattern::{Glob, Regex};
use crate::base::toml_file::built_in;
use crate::base::version::Version;
use crate::rootfs::{Files, Kind};

pub(super) static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/python.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Data {
    not_environments: Vec<Glob>,
    optional: Vec<Glob>,
    library_wheels: Vec<Glob>,
    pub open_by_name: Vec<String>,
    pub second_copy: Vec<SecondCopy>,
    pub torch: Torch,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SecondCopy {
    pub package: String,
    pub variable: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Torch {
    pub roots: Vec<String>,
    pub opened_first: String,
    pub preload_list: Regex,
    pub always_preloads: Regex,
    pub skips_missing: Regex,
    cuda_version: Regex,
}

#[derive(Debug)]
pub struct Python {
    pub prefix: String,
    pub interpreter: Option<String>,
    /// The package folders on `sys.path`, in order.
    pub sites: Vec<String>,
    pub packages: Vec<Package>,
    /// Shared libraries below the sites, by the paths that Python sees. In uv's farms those are symlinks.
    pub libraries: Vec<String>,
    /// Those of them that link NCCL, verbs, UCX or NVSHMEM.
    pub communicating: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Package {
    /// Lower case, with underscores.
    pub name: String,
    pub version: Option<Version>,
    /// Its `.dist-info` folder.
    pub info: String,
}

impl Package {
    pub fn all_in(files: &Files, folder: &str) -> Vec<Self> {
        let package = |entry: &String| {
            let (name, version) = entry.strip_suffix(".dist-info")?.rsplit_once('-')?;
            Some(Self {
                name: name.to_lowercase().replace(['-', '.'], "_"),
                version: Version::parse(version),
                info: path::join(folder, entry),
            })
        };
        files.list(folder).iter().filter_map(package).collect()
    }
}

impl Python {
    /// `sites` are all folders named `site-packages` or `dist-packages`. `libraries` must be sorted.
    pub fn discover(files: &Files, sites: &[String], libraries: &[String]) -> Vec<Rc<Self>> {
        let mut prefixes = BTreeMap::<String, Vec<String>>::new();
        for site in sites.iter().filter(|site| files.is_folder(site)) {
            if let Some(prefix) = prefix_of(site).filter(|prefix| !Glob::any(&DATA.not_environments, prefix)) {
                prefixes.entry(prefix.to_owned()).or_default().push(site.clone());
            }
        }
        // pip's folder comes before the distribution's.
        prefixes.values_mut().for_each(|sites| sites.sort_by_key(|site| !site.starts_with("/usr/local/")));
        let environment = |(prefix, own): (&String, &Vec<String>)| {
            let config = files.text(&path::join(prefix, "pyvenv.cfg")).unwrap_or_default();
            let setting = |key: &str| {
                config
                    .lines()
                    .filter_map(|line| line.split_once('='))
                    .find(|(name, _)| name.trim() == key)
                    .map(|(_, value)| value.trim())
            };
            let inherits =
                setting("include-system-site-packages").is_some_and(|value| value.eq_ignore_ascii_case("true"));
            let base = setting("home").filter(|_| inherits).and_then(|home| prefixes.get(path::parent(home)));
            let mut sites = Vec::new();
            for site in own.iter().chain(base.into_iter().flatten()).flat_map(|site| with_pth_entries(files, site)) {
                if !sites.contains(&site) {
                    sites.push(site);
                }
            }
            let versioned = path::file_name(path::parent(&own[0]));
            let candidates = [prefix.as_str(), "/usr/local", "/usr"].into_iter().flat_map(|prefix| {
                [versioned, "python3", "python"].map(|name| path::join(prefix, &format!("bin/{name}")))
            });
            let libraries: Vec<_> = sites.iter().flat_map(|site| libraries_below(files, site, libraries)).collect();
            Rc::new(Self {
                prefix: prefix.clone(),
                interpreter: candidates.into_iter().find(|candidate| files.elf(candidate).is_some()),
                packages: sites.iter().flat_map(|site| Package::all_in(files, site)).collect(),
                communicating: libraries.iter().filter(|library| communicates(files, library)).cloned().collect(),
                libraries,
                sites,
            })
        };
        prefixes.iter().map(environment).collect()
    }

    pub fn library_wheels() -> &'static [Glob] {
        &DATA.library_wheels
    }

    pub fn package(&self, component: &Component) -> Option<&Package> {
        self.packages.iter().find(|package| Glob::any(&component.packages, &package.name))
    }

    /// Where a wheel has put a library of this name.
    pub fn library(&self, file_name: &str) -> Option<&str> {
        self.libraries.iter().map(String::as_str).find(|library| path::file_name(library) == file_name)
    }

    /// The NCCL that a wheel brings.
    pub fn nccl_wheel(&self) -> Option<&str> {
        let is_nccl = |library: &&str| {
            Component::by_file_name(path::file_name(library)).is_some_and(|component| component.collectives.is_some())
        };
        let copies =
            || self.libraries.iter().map(String::as_str).filter(|library| library.contains("ccl")).filter(is_nccl);
        copies()
            .find(|library| library.contains("/nvidia/"))
            .or_else(|| copies().find(|library| library.contains("/torch/lib/")))
    }

    /// The CUDA release that its torch was built for.
    pub fn cuda_version(&self, files: &Files) -> Option<Version> {
        let text = self.sites.iter().find_map(|site| files.text(&path::join(site, "torch/version.py")))?;
        Version::parse(DATA.torch.cuda_version.capture(&text)?)
    }
}

fn communicates(files: &Files, library: &str) -> bool {
    let tracked =
        |name: &String| Component::by_file_name(name).is_some_and(|it| it.brings_modules || it.collectives.is_some());
    !Glob::any(&DATA.optional, path::file_name(library))
        && files.elf(library).is_some_and(|(_, elf)| elf.shared && elf.needed.iter().any(tracked))
}

/// For `<prefix>/lib/python3.X/site-packages`. Debian's interpreter in `/usr` also owns the `dist-packages` in
/// `/usr/local`.
fn prefix_of(site: &str) -> Option<&str> {
    let (python, lib) = (path::parent(site), path::parent(path::parent(site)));
    let prefix = (path::file_name(python).starts_with("python3") && ["lib", "lib64"].contains(&path::file_name(lib)))
        .then(|| path::parent(lib))?;
    Some(if prefix == "/usr/local" && site.ends_with("dist-packages") { "/usr" } else { prefix })
}

/// A site, then the other sites that its `.pth` files add.
fn with_pth_entries(files: &Files, site: &str) -> Vec<String> {
    let texts = files
        .list(site)
        .into_iter()
        .filter(|name| name.ends_with(".pth"))
        .filter_map(|name| files.text(&path::join(site, &name)));
    let added = texts.flat_map(|text| {
        text.lines().map(str::trim_end).filter(|line| line.starts_with('/')).map(str::to_owned).collect::<Vec<_>>()
    });
    [site.to_owned()].into_iter().chain(added.filter(|folder| files.is_folder(folder)).take(64)).collect()
}

/// Also follows package folders that are symlinks, down to `nvidia/<name>`.
fn libraries_below(files: &Files, site: &str, libraries: &[String]) -> Vec<String> {
    let linked = [site.to_owned(), path::join(site, "nvidia")]
        .into_iter()
        .flat_map(|folder| files.list(&folder).into_iter().map(move |name| path::join(&folder, &name)));
    let linked =
        linked.filter(|entry| files.resolve_link(entry).is_ok_and(|found| matches!(found.node.kind, Kind::Symlink(_))));
    let below = |folder: String| {
        let real = format!("{}/", files.real_path(&folder).unwrap_or_else(|| folder.clone()));
        let inside = libraries[libraries.partition_point(|library| *library < real)..]
            .iter()
            .map_while(|library| library.strip_prefix(&real));
        inside.map(|rest| path::join(&folder, rest)).collect::<Vec<_>>()
    };
    [site.to_owned()].into_iter().chain(linked).flat_map(below).collect()
}
