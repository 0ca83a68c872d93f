//! The architectures and C libraries of `rules/platforms.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;
use crate::base::version::{Range, Version};
use crate::image::Platform;

pub static PLATFORMS: LazyLock<Platforms> = LazyLock::new(|| built_in(include_str!("../../rules/platforms.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Platforms {
    pub machine: Vec<Machine>,
    pub glibc: Glibc,
    pub musl: Musl,
    pub driver: Driver,
    pub host: HostPaths,
}

/// Where a running container has more than its image.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct HostPaths {
    pub kernel: Vec<String>,
    pub always: Vec<String>,
    pub on_clusters: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Machine {
    pub architecture: String,
    pub elf_machine: u16,
    pub triplet: String,
    pub cache_flags: u32,
    pub glibc_loader: String,
    pub musl_loader: String,
    /// Best first.
    pub hwcaps: Vec<String>,
    /// Outermost first.
    pub legacy_subfolders: Vec<LegacySubfolder>,
    pub stack_is_executable_by_default: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LegacySubfolder {
    pub name: String,
    /// In a cache entry's hwcap field.
    pub bit: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Glibc {
    pub unstated_version: Version,
    pub searches_hwcaps: Range,
    pub searches_legacy_subfolders: Range,
    pub refuses_programs: Range,
    pub refuses_executable_stacks: Range,
    pub aborts_without_version_table: Range,
    pub gives_up_list_at_a_file: Range,
    pub skips_package_leftovers: Range,
    pub runtime: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Musl {
    pub default_folders: Vec<String>,
    pub built_in: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Driver {
    pub names: Vec<Glob>,
    pub symbols: Vec<String>,
    /// The first is the CUDA driver itself.
    pub injected: Vec<String>,
    pub programs: Vec<String>,
    /// By major release.
    pub oldest_for_cuda: BTreeMap<String, Version>,
    pub cuda_of_branch: Vec<(u64, Version)>,
    pub brands: Vec<String>,
    pub compat: String,
}

impl Machine {
    pub fn of(platform: &Platform) -> Option<&'static Self> {
        PLATFORMS.machine.iter().find(|machine| platform.os == "linux" && machine.architecture == platform.architecture)
    }
}
