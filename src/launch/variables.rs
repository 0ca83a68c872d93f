//! What `rules/variables.toml` and `rules/variable-names.toml` know.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;
use crate::base::version::Range;
use crate::nccl::{Fatal, ValueType};

pub static VARIABLES: LazyLock<Variables> = LazyLock::new(|| {
    built_in(concat!(include_str!("../../rules/variables.toml"), include_str!("../../rules/variable-names.toml")))
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variables {
    pub relevant: Vec<Glob>,
    pub deciding: Vec<String>,
    pub paths: Vec<Glob>,
    pub foreign: Vec<Glob>,
    pub fatal: Vec<Fatal>,
    /// By component, then by name: its type, and the releases that read it.
    pub read: BTreeMap<String, BTreeMap<String, (ValueType, Range)>>,
}

pub fn is_relevant(name: &str) -> bool {
    Glob::any(&VARIABLES.relevant, name)
}
