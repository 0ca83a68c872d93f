//! What `rules/python.toml` knows.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::pattern::{Glob, Regex};
use crate::base::toml_file::built_in;

pub static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/python.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Data {
    pub not_environments: Vec<Glob>,
    pub optional: Vec<Glob>,
    pub library_wheels: Vec<Glob>,
    pub open_by_name: Vec<String>,
    pub second_copy: Vec<SecondCopy>,
    pub preload: Vec<Preload>,
    pub torch: Torch,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecondCopy {
    pub package: String,
    pub variable: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Torch {
    pub roots: Vec<String>,
    pub opened_first: String,
    pub preload_list: Regex,
    pub always_preloads: Regex,
    pub skips_missing: Regex,
    pub cuda_version: Regex,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Preload {
    pub package: String,
    pub record: String,
    pub wheel_first: String,
}
