//! What `rules/gpu-code.toml` knows.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::pattern::{Glob, Regex};
use crate::base::toml_file::built_in;

pub static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/gpu-code.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Data {
    pub main_files: Vec<Glob>,
    pub ignored_files: Vec<Glob>,
    pub variants: Regex,
    pub vendor_packages: Vec<Glob>,
    pub specialists: Vec<Specialists>,
    pub generic_code: BTreeMap<String, Vec<Glob>>,
    pub ptx: Ptx,
    /// Each variable, with what it does.
    pub debugging: BTreeMap<String, String>,
    pub devices: Devices,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Specialists {
    pub packages: Vec<Glob>,
    pub capabilities: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Ptx {
    pub forced_by: Vec<String>,
    pub forbidden_by: Vec<String>,
    /// Major, minor and branch, oldest first.
    pub first_driver: Vec<(u16, u16, u64)>,
    pub cuda_major: BTreeMap<String, u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Devices {
    pub chosen_by: Vec<String>,
}
