//! Which folders each Python of an image takes packages from (CPython's `Lib/site.py`).

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::python_data::DATA;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::version::Version;
use crate::rootfs::Files;

/// The folder of a distribution's packages that serve every version, as Debian has it.
const ANY_VERSION: &str = "python3";
/// Where `pip install --user` puts things, below a home.
const USER_BASE: &str = "/.local";
const SYSTEM_PREFIXES: [&str; 2] = ["/usr/local", "/usr"];

/// One version of Python in one prefix.
pub struct Layout {
    pub name: String,
    pub prefix: String,
    /// Such as `python3.12`.
    pub version: String,
    own_sites: Vec<String>,
}

impl Layout {
    pub fn all(files: &Files, sites: &[String]) -> Vec<Self> {
        let mut prefixes = BTreeMap::<&str, BTreeMap<&str, Vec<String>>>::new();
        for site in sites.iter().filter(|site| files.is_folder(site)) {
            if let Some(prefix) = prefix_of(site).filter(|prefix| !Glob::any(&DATA.not_environments, prefix)) {
                prefixes
                    .entry(prefix)
                    .or_default()
                    .entry(path::file_name(path::parent(site)))
                    .or_default()
                    .push(site.clone());
            }
        }
        prefixes.into_iter().flat_map(|(prefix, versions)| Self::in_prefix(files, prefix, versions)).collect()
    }

    fn in_prefix(files: &Files, prefix: &str, mut versions: BTreeMap<&str, Vec<String>>) -> Vec<Self> {
        let shared = if versions.len() > 1 { versions.remove(ANY_VERSION) } else { None };
        let layout = |(version, mut own_sites): (&str, Vec<String>)| {
            // pip's folder comes before the distribution's.
            own_sites.sort_by_key(|site| !site.starts_with("/usr/local/"));
            own_sites.extend(shared.iter().flatten().cloned());
            Self {
                name: format!("{prefix} ({version})"),
                prefix: prefix.to_owned(),
                version: version.to_owned(),
                own_sites,
            }
        };
        let mut layouts: Vec<Self> = versions.into_iter().map(layout).collect();
        // The prefix alone names the one that `python3` starts, or else the newest that has packages of its own.
        let default = files.real_path(&path::join(prefix, "bin/python3"));
        layouts.sort_by_cached_key(|layout| {
            let has_packages = !files.list(&layout.own_sites[0]).is_empty();
            let is_default = default.as_deref().map(path::file_name) == Some(&layout.version);
            std::cmp::Reverse((has_packages, is_default, Version::parse(layout.version.trim_start_matches("python"))))
        });
        layouts[0].name = prefix.to_owned();
        layouts
    }

    pub fn interpreter(&self, files: &Files) -> Option<String> {
        let prefixes = || [self.prefix.as_str()].into_iter().chain(SYSTEM_PREFIXES);
        let candidates = prefixes().flat_map(|prefix| {
            [&self.version, "python3", "python"].map(|name| path::join(prefix, &format!("bin/{name}")))
        });
        candidates.into_iter().find(|candidate| files.elf(candidate).is_some())
    }

    /// Its own sites, then those of the Python that it is built on, each with what its `.pth` files add.
    pub fn sys_path(&self, files: &Files, all: &[Self]) -> Vec<String> {
        let config = files.text(&path::join(&self.prefix, "pyvenv.cfg")).unwrap_or_default();
        let setting = |key: &str| {
            let mut pairs = config.lines().filter_map(|line| line.split_once('='));
            pairs.rfind(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
        };
        let inherits = setting("include-system-site-packages").is_none_or(|value| value.eq_ignore_ascii_case("true"));
        let interpreter = || self.interpreter(files).filter(|_| self.prefix.ends_with(USER_BASE));
        let home = setting("home")
            .filter(|_| inherits)
            .map(str::to_owned)
            .or_else(|| Some(path::parent(&interpreter()?).to_owned()));
        let in_base = |version: &str| {
            all.iter().find(|it| Some(it.prefix.as_str()) == home.as_deref().map(path::parent) && it.version == version)
        };
        let base = in_base(&self.version).or_else(|| in_base(ANY_VERSION));
        let sites = self.own_sites.iter().chain(base.iter().flat_map(|base| &base.own_sites));
        sites.flat_map(|site| with_pth_entries(files, site)).collect::<IndexSet<_>>().into_iter().collect()
    }
}

/// For `<prefix>/lib/python3.X/site-packages`. Debian's interpreter in `/usr` also owns the `dist-packages` in
/// `/usr/local`.
fn prefix_of(site: &str) -> Option<&str> {
    let python = path::parent(site);
    let lib = path::parent(python);
    let prefix = (path::file_name(python).starts_with("python3") && ["lib", "lib64"].contains(&path::file_name(lib)))
        .then(|| path::parent(lib))?;
    Some(if prefix == "/usr/local" && site.ends_with("dist-packages") { "/usr" } else { prefix })
}

/// A site, then the folders that its `.pth` files add. A line that is not absolute is relative to the site.
fn with_pth_entries(files: &Files, site: &str) -> Vec<String> {
    let names = files.list(site).into_iter().filter(|name| name.ends_with(".pth") && !name.starts_with('.'));
    let mut folders = vec![site.to_owned()];
    for text in names.filter_map(|name| files.text(&path::join(site, &name))) {
        let is_path = |line: &&str| {
            !line.trim().is_empty() && !["#", "import ", "import\t"].iter().any(|start| line.starts_with(start))
        };
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).filter(is_path).map(str::trim_end);
        let listed = lines
            .map(|line| path::clean(&if line.starts_with('/') { line.to_owned() } else { path::join(site, line) }));
        folders.extend(listed.filter(|folder| files.is_folder(folder)));
    }
    folders
}
