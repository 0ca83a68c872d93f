//! What the indexer keeps, from `rules/index.toml`.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use globset::{GlobBuilder, GlobSet};
use serde::Deserialize;

use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;

pub const SOURCE: &str = include_str!("../../rules/index.toml");

/// The keep-list takes files up to this size, and stops at the budget. The rest is read on demand.
pub const LISTED_FILE_LIMIT: u64 = 4 << 20;
pub const LISTED_LAYER_BUDGET: u64 = 32 << 20;
/// Any shell script may turn out to be the entrypoint, or to be sourced. They have a budget of their own.
pub const SCRIPT_LIMIT: u64 = 64 << 10;
pub const SCRIPT_LAYER_BUDGET: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Data {
    keep: Vec<String>,
    pub shells: Vec<String>,
    pub strings: Vec<String>,
    pub words: Vec<String>,
    pub searched: Vec<Glob>,
    pub searched_last: Vec<Glob>,
    pub labelled_tables: String,
}

pub struct Keep {
    pub files: GlobSet,
    /// The strings' needles, then the words'.
    pub needles: AhoCorasick,
    pub string_needles: usize,
}

pub static DATA: LazyLock<Data> = LazyLock::new(|| built_in(SOURCE));

pub static KEEP: LazyLock<Keep> = LazyLock::new(|| {
    let data = &*DATA;
    let globs = data
        .keep
        .iter()
        .map(|glob| GlobBuilder::new(glob).literal_separator(true).build().expect("valid in rules/index.toml"));
    // Leftmost-first matching is what lets the crate use its SIMD searcher.
    let needles =
        AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(data.strings.iter().chain(&data.words));
    Keep {
        files: GlobSet::new(globs).expect("valid in rules/index.toml"),
        needles: needles.expect("few and short"),
        string_needles: data.strings.len(),
    }
});
