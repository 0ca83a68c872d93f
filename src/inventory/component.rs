//! Recognising a file as one of the components of `rules/components.toml`, and reading its version.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::package::Package;
use crate::base::path;
use crate::base::pattern::{Glob, Regex};
use crate::base::text::unknown_name;
use crate::base::toml_file::built_in;
use crate::base::version::{Range, Version};
use crate::elf::Elf;
use crate::rootfs::Files;
use crate::target::Pin;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Data {
    in_plugin_names: String,
    component: Vec<Component>,
}

static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/components.toml")));

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Component {
    pub name: String,
    title: Option<String>,
    files: Vec<Glob>,
    paths: Vec<Glob>,
    markers: Vec<String>,
    pub library: Option<String>,
    pub packages: Vec<Glob>,
    version: VersionSources,
    pub collectives: Option<Collectives>,
    pub plugin: Option<PluginFamily>,
    pub floors: Vec<Floor>,
    pub opens: Vec<Opens>,
    pub features: BTreeMap<String, Vec<String>>,
    /// Releases that lack the markers of their features.
    pub unmarked: Option<Range>,
    /// An extension module that links it belongs to the stack.
    pub brings_modules: bool,
    /// A net plugin may be what loads it.
    pub comes_with_plugin: bool,
    /// Its releases share a SONAME and differ in symbols, so another copy is no stand-in for a wheel's.
    pub wheel_must_win: bool,
    /// They mark a vendor's build, to which upstream's advisories do not apply.
    pub vendor_suffixes: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct VersionSources {
    marker: Option<Regex>,
    pkgconfig: Option<String>,
    file: Option<Regex>,
    file_means: BTreeMap<String, Version>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Collectives {
    pub prefix: String,
    pub config: String,
    pub pip: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct PluginFamily {
    pub net_names: Vec<NetName>,
    pub implies_target: Option<String>,
    /// Folders that it is installed in.
    pub homes: Vec<Glob>,
    /// The prefix of the libfabric that it is installed with.
    pub companions: Option<String>,
    pub aws_marker: Option<AwsMarker>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetName {
    pub name: String,
    pub releases: Option<Range>,
    pub nccl: Option<Range>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AwsMarker {
    pub text: String,
    pub releases: Range,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Floor {
    pub releases: Range,
    pub needs: Pin,
    #[serde(default)]
    pub aws_only: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opens {
    pub library: String,
    pub marker: Option<String>,
    pub releases: Option<Range>,
}

impl Component {
    pub fn all() -> &'static [Self] {
        &DATA.component
    }

    pub fn named(name: &str) -> Result<&'static Self, String> {
        let found = Self::all().iter().find(|component| component.name == name);
        found
            .ok_or_else(|| unknown_name("component", name, Self::all().iter().map(|component| component.name.as_str())))
    }

    pub fn title(&self) -> &str {
        self.title.as_deref().unwrap_or(&self.name)
    }

    pub fn by_file_name(name: &str) -> Option<&'static Self> {
        Self::all().iter().find(|component| Glob::any(&component.files, name))
    }

    pub fn may_be_plugin(file_name: &str) -> bool {
        file_name.contains(&DATA.in_plugin_names)
    }

    pub fn may_be(file_name: &str) -> bool {
        file_name.contains(".so") && (Self::may_be_plugin(file_name) || Self::by_file_name(file_name).is_some())
    }

    pub fn of(real_path: &str, elf: &Elf) -> Option<&'static Self> {
        let name = path::file_name(real_path);
        if let Some(stand_in) = &elf.from_host {
            return Self::named(stand_in.component.as_ref()?).ok();
        }
        let as_plugin = || {
            let labelled = |family: &PluginFamily| {
                elf.labels.iter().any(|(_, label)| family.net_names.iter().any(|known| known.name == *label))
            };
            let fits = |component: &&Self| {
                component.markers.iter().any(|marker| elf.has_marker(marker)) || Glob::any(&component.paths, real_path)
            };
            Self::all()
                .iter()
                .find(fits)
                .or_else(|| Self::all().iter().find(|component| component.plugin.as_ref().is_some_and(labelled)))
        };
        let may_be_plugin = Self::may_be_plugin(name)
            || !elf.labels.is_empty()
            || elf.soname.as_ref().is_some_and(|soname| Self::may_be_plugin(soname));
        elf.soname
            .as_deref()
            .and_then(Self::by_file_name)
            .or_else(|| Self::by_file_name(name))
            .or_else(|| may_be_plugin.then(as_plugin).flatten())
    }

    /// The pattern of the string that gives its version.
    pub fn version_marker(&self) -> Option<&str> {
        self.version.marker.as_ref().map(|pattern| pattern.0.as_str())
    }

    pub fn version_in(&self, elf: &Elf) -> Option<Version> {
        let pattern = self.version.marker.as_ref()?;
        elf.markers.iter().find_map(|marker| Version::parse(pattern.capture(marker)?))
    }

    pub fn version_of(&self, files: &Files, real_path: &str, elf: &Elf) -> Option<Version> {
        // Where the binary can tell, nothing else is trusted.
        if self.version.marker.is_some() || elf.from_host.is_some() {
            return self.version_in(elf);
        }
        let in_pkgconfig = || {
            let text = files.text(&format!(
                "{}/pkgconfig/{}.pc",
                path::parent(real_path),
                self.version.pkgconfig.as_ref()?
            ))?;
            Version::parse(text.lines().find_map(|line| line.strip_prefix("Version:"))?.trim())
        };
        let in_name = || {
            let found = self.version.file.as_ref()?.capture(real_path)?;
            if self.version.file_means.is_empty() {
                Version::parse(found)
            } else {
                self.version.file_means.get(found).cloned()
            }
        };
        let of_wheel = || {
            let folders = std::iter::successors(Some(path::parent(real_path)), |folder| Some(path::parent(folder)))
                .take(if self.packages.is_empty() { 0 } else { 4 });
            folders
                .flat_map(|folder| Package::all_in(files, folder))
                .find(|package| Glob::any(&self.packages, &package.name))?
                .version
        };
        in_pkgconfig().or_else(in_name).or_else(of_wheel)
    }
}
