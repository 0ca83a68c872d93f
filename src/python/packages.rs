//! The packages that an environment's Python sees, as their metadata describes them.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use pep440_rs::{Version, VersionSpecifiers};

use crate::base::doubt::Doubt;
use crate::base::path;

use crate::excerpt::{CondaRecord, Excerpt};
use crate::inventory::PythonEnv;
use crate::loader::DEFAULT_PATH;
use crate::rootfs::Files;
use crate::stack::{Stack, python_path};

/// A package that pip knows.
pub struct Distribution {
    pub version: String,
    /// Its `.dist-info` or `.egg-info`.
    pub info: String,
    /// Its `Requires-Dist` lines.
    pub requires: Vec<String>,
    /// The folders that `import` finds for it.
    pub top_packages: Vec<String>,
}

#[derive(Default)]
pub struct Packages {
    /// `sys.path` without the standard library.
    pub sites: Vec<String>,
    /// Why `PYTHONPATH` may add more.
    pub unseen_sites: Vec<Doubt>,
    /// Such as `3.12`.
    pub python_version: Option<String>,
    /// By [`normalised`] name. Of two, the one that comes first on `sys.path`.
    pub wheels: IndexMap<String, Distribution>,
    /// By name.
    pub conda: BTreeMap<String, CondaRecord>,
    /// Each library's package.
    pub owners: HashMap<String, String>,
    /// Why a package's metadata could not be read.
    pub unread: Vec<Doubt>,
}

/// As PEP 503 compares names.
pub fn normalised(name: &str) -> String {
    name.to_lowercase().split(['-', '_', '.']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
}

impl Packages {
    pub fn of(stack: &Stack) -> Self {
        let Some(python) = &stack.python else { return Self::default() };
        let files = stack.files();
        let (sites, unseen_sites) = files.doubts.during(|| sys_path(stack, python));
        let mut packages =
            Self { sites, unseen_sites, python_version: python_version(files, python), ..Self::default() };
        for site in packages.sites.clone() {
            for entry in files.list(&site) {
                let ((), doubts) = files.doubts.during(|| packages.add_wheel(files, &site, &entry));
                packages.unread.extend(doubts);
            }
        }
        let records = path::join(&python.prefix, "conda-meta");
        for name in files.list(&records).into_iter().filter(|name| name.ends_with(".json")) {
            let file = path::join(&records, &name);
            let (text, _) = files.doubts.during(|| files.excerpt(&file, Excerpt::CondaRecord));
            match text.and_then(|text| serde_json::from_str::<CondaRecord>(&text).ok()) {
                Some(record) => drop(packages.conda.insert(record.name.clone(), record)),
                None => packages.unread.push(Doubt::new(format!("{file} cannot be read as a conda package's record"))),
            }
        }
        packages
    }

    fn add_wheel(&mut self, files: &Files, site: &str, entry: &str) {
        let Some((stem, kind @ ("dist-info" | "egg-info"))) = entry.rsplit_once('.') else { return };
        let info = path::join(site, entry);
        let metadata_file = path::join(&info, if kind == "dist-info" { "METADATA" } else { "PKG-INFO" });
        let metadata = files.excerpt(&metadata_file, Excerpt::Metadata);
        let headers =
            |name: &'static str| metadata.iter().flat_map(|it| it.lines()).filter_map(move |it| it.strip_prefix(name));
        let is_broken = metadata
            .as_ref()
            .map_or_else(|| files.resolve_link(&metadata_file).is_ok(), |_| headers("name:").next().is_none());
        if is_broken {
            files.doubt(format!("{metadata_file} cannot be read as a package's metadata"));
        }
        let mut in_name = stem.split('-');
        let name = normalised(headers("name:").next().or(in_name.next()).unwrap_or_default());
        let version = headers("version:").next().or(in_name.next()).unwrap_or_default().to_owned();
        let mut top_packages = Vec::new();
        for file in files.excerpt(&path::join(&info, "RECORD"), Excerpt::Record).iter().flat_map(|it| it.lines()) {
            match file.strip_suffix("/__init__.py") {
                Some(folder) => top_packages.push(path::join(site, folder)),
                None => drop(self.owners.insert(path::join(site, file), name.clone())),
            }
        }
        let requires = headers("requires-dist:").map(str::to_owned).collect();
        self.wheels.entry(name).or_insert(Distribution { version, info, requires, top_packages });
    }

    /// Of the wheel of that name, or else of the conda package.
    pub fn version_of(&self, name: &str) -> Option<&str> {
        let name = normalised(name);
        let in_conda = || self.conda.values().find(|it| normalised(&it.name) == name).map(|it| it.version.as_str());
        self.wheels.get(&name).map(|wheel| wheel.version.as_str()).or_else(in_conda)
    }

    /// Each by its name, with its version.
    pub fn all(&self) -> BTreeMap<String, String> {
        let of_conda = self.conda.values().map(|it| (normalised(&it.name), it.version.clone()));
        of_conda.chain(self.wheels.iter().map(|(name, it)| (name.clone(), it.version.clone()))).collect()
    }

    /// `torch 2.11.0`
    pub fn label(&self, name: &str) -> String {
        self.version_of(name).map_or_else(|| name.to_owned(), |version| format!("{name} {version}"))
    }
}

/// `PYTHONPATH` reaches every Python, but what it holds was installed for one: the one that `PATH` leads to.
fn sys_path(stack: &Stack, python: &PythonEnv) -> Vec<String> {
    let files = stack.files();
    let is_first_on_path = || {
        let folders = stack.env.get("PATH").map_or(DEFAULT_PATH, String::as_str).split(':');
        let programs = folders.flat_map(|folder| ["python", "python3"].map(|name| path::join(folder, name)));
        let first = files.doubts.during(|| programs.into_iter().find(|it| files.exists(it))).0;
        first.is_some_and(|it| path::parent(path::parent(&it)) == python.name)
    };
    let listed = is_first_on_path().then(|| stack.env.read("PYTHONPATH", &files.doubts)).flatten();
    let extra = python_path(listed).map(path::clean);
    let is_new = |folder: &String| !python.sites.contains(folder) && files.is_folder(folder);
    extra.filter(is_new).chain(python.sites.iter().cloned()).collect()
}

fn python_version(files: &Files, python: &PythonEnv) -> Option<String> {
    let program = python.interpreter.as_ref().and_then(|it| files.real_path(it));
    let mut names = [python.version.as_str()].into_iter().chain(program.as_deref().map(path::file_name));
    names.find_map(|name| name.strip_prefix("python").filter(|it| it.contains('.'))).map(str::to_owned)
}

/// A range of versions with PEP 440's meaning.
#[derive(Debug)]
pub struct PackageRange(VersionSpecifiers);

impl PackageRange {
    /// A bare version, or one after a single `=`, means `==`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix('=').unwrap_or(text).trim_start();
        let text = if bare.starts_with(|c: char| c.is_ascii_digit()) { format!("=={bare}") } else { text.to_owned() };
        text.parse()
            .map(Self)
            .map_err(|_| format!("{text:?} is not a version range of PEP 440, such as ==2.11.* or >=2,<3"))
    }

    /// `None` when the version is none of PEP 440's.
    pub fn contains(&self, version: &str) -> Option<bool> {
        version.parse().ok().map(|version| allows(&self.0, &version))
    }
}

/// A local part such as `+cu128` counts only where the range names one.
pub fn allows(range: &VersionSpecifiers, version: &Version) -> bool {
    let public = version.clone().without_local();
    range.iter().all(|bound| bound.contains(if bound.version().is_local() { version } else { &public }))
}
