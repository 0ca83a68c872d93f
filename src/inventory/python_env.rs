//! Finding Python environments: venvs, conda environments and the system interpreter.

use std::rc::Rc;

use super::component::Component;
use super::package::Package;
use super::python_data::DATA;
use super::python_layout::Layout;
use crate::base::doubt::{Doubt, Unjudged};
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::version::Version;
use crate::rootfs::{Files, Kind};

#[derive(Debug)]
pub struct PythonEnv {
    /// Its prefix. Where a prefix has several versions of Python, all but the first have that added.
    pub name: String,
    pub prefix: String,
    /// The folder of its packages below `lib`, such as `python3.12`.
    pub version: String,
    pub interpreter: Option<String>,
    /// The package folders on `sys.path`, in order.
    pub sites: Vec<String>,
    pub packages: Vec<Package>,
    /// Shared libraries below the sites, by the paths that Python sees. In uv's farms those are symlinks.
    pub libraries: Vec<String>,
    /// Those of them that link NCCL, verbs, UCX or NVSHMEM.
    pub communicating: Vec<String>,
    /// Why `sites` may lack a folder.
    pub doubts: Vec<Doubt>,
    /// Libraries that could not be read.
    pub unread: Vec<Unjudged>,
}

impl PythonEnv {
    /// `sites` are all folders named `site-packages` or `dist-packages`. `libraries` must be sorted.
    pub fn discover(files: &Files, sites: &[String], libraries: &[String]) -> Vec<Rc<Self>> {
        let layouts = files.doubts.during(|| Layout::all(files, sites)).0;
        let environment = |layout: &Layout| {
            let ((sites, interpreter), doubts) =
                files.doubts.during(|| (layout.sys_path(files, &layouts), layout.interpreter(files)));
            let mut python = Self {
                name: layout.name.clone(),
                prefix: layout.prefix.clone(),
                version: layout.version.clone(),
                interpreter,
                sites,
                packages: Vec::new(),
                libraries: Vec::new(),
                communicating: Vec::new(),
                doubts,
                unread: Vec::new(),
            };
            python.look_into_sites(files, libraries);
            Rc::new(python)
        };
        layouts.iter().map(environment).collect()
    }

    fn look_into_sites(&mut self, files: &Files, libraries: &[String]) {
        let ((), doubts) = files.doubts.during(|| {
            self.packages = self.sites.iter().flat_map(|site| Package::all_in(files, site)).collect();
            self.libraries = self.sites.iter().flat_map(|site| libraries_below(files, site, libraries)).collect();
        });
        self.doubts.extend(doubts);
        for library in &self.libraries {
            let (does, doubts) = files.doubts.during(|| communicates(files, library));
            self.communicating.extend(does.then(|| library.clone()));
            self.unread.extend(doubts.into_iter().map(|doubt| doubt.about(library)));
        }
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
