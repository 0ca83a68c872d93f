//! What `rules/variables.toml` knows.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;

pub static VARIABLES: LazyLock<Variables> = LazyLock::new(|| built_in(include_str!("../../rules/variables.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variables {
    pub relevant: Vec<Glob>,
    pub deciding: Vec<String>,
    pub paths: Vec<Glob>,
}

pub fn is_relevant(name: &str) -> bool {
    Glob::any(&VARIABLES.relevant, name)
}
