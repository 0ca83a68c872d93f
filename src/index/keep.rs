//! The files that the indexer keeps, from `rules/index.toml`.

use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet};
use serde::Deserialize;

use crate::base::toml_file::built_in;

pub const SOURCE: &str = include_str!("../../rules/index.toml");

/// The keep-list takes files up to this size, and stops at the budget. The rest is read on demand.
pub const LISTED_FILE_LIMIT: u64 = 4 << 20;
pub const LISTED_LAYER_BUDGET: u64 = 32 << 20;
/// Any shell script may turn out to be the entrypoint, or to be sourced. They have a budget of their own.
pub const SCRIPT_LIMIT: u64 = 64 << 10;
pub const SCRIPT_LAYER_BUDGET: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Data {
    keep: Vec<String>,
}

pub static KEEP: LazyLock<GlobSet> = LazyLock::new(|| {
    let Data { keep } = built_in(SOURCE);
    let globs = keep
        .iter()
        .map(|glob| GlobBuilder::new(glob).literal_separator(true).build().expect("valid in rules/index.toml"));
    GlobSet::new(globs).expect("valid in rules/index.toml")
});
