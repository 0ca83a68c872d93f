//! What files are searched for, from `rules/markers.toml`.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use serde::Deserialize;

use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;

pub const NEEDLES_SOURCE: &str = include_str!("../../rules/markers.toml");

pub static NEEDLES: LazyLock<Needles> = LazyLock::new(|| built_in(NEEDLES_SOURCE));

/// For the strings, then the words. Leftmost-first matching is what lets the crate use its SIMD searcher.
pub static SEARCHER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(NEEDLES.all()).expect("few and short")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Needles {
    pub shells: Vec<String>,
    pub labelled_tables: String,
    pub searched_last: Vec<Glob>,
    search: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Group {
    files: Vec<Glob>,
    strings: Vec<String>,
    words: Vec<String>,
}

impl Needles {
    pub fn strings(&self) -> impl Iterator<Item = &String> {
        self.search.iter().flat_map(|group| &group.strings)
    }

    pub fn words(&self) -> impl Iterator<Item = &String> {
        self.search.iter().flat_map(|group| &group.words)
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.strings().chain(self.words())
    }

    /// Those that a file of this name is recognised by.
    pub fn telling(&self, name: &str) -> impl Iterator<Item = &String> {
        let groups = self.search.iter().filter(|group| Glob::any(&group.files, name));
        groups.flat_map(|group| group.strings.iter().chain(&group.words))
    }
}
