//! What `rules/imports.toml` knows.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::pattern::{Glob, Regex};
use crate::base::toml_file::built_in;

pub static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/imports.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Data {
    pub required: Vec<Glob>,
    pub variants: Regex,
    pub package_variants: Regex,
    pub torch_libraries: Vec<Glob>,
    pub opens_later: BTreeMap<String, Vec<String>>,
    pub torch_refuses_older: Vec<Glob>,
    supplier: Vec<Supplier>,
    pub in_step: Vec<InStep>,
    pub gpu_variables: Vec<String>,
    pub framework: Vec<Framework>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Supplier {
    libraries: Glob,
    pub wheel: Option<String>,
    pub debian: Option<String>,
}

impl Supplier {
    pub fn of(library: &str) -> Option<&'static Self> {
        DATA.supplier.iter().find(|supplier| supplier.libraries.matches(library))
    }

    /// NVIDIA's wheels may have a CUDA release after their names.
    pub fn is_package(&self, name: &str) -> bool {
        let rest = self.wheel.as_ref().and_then(|wheel| name.strip_prefix(wheel));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("-cu1"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InStep {
    pub package: Glob,
    pub needs: Glob,
    pub refuses: Refuses,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refuses {
    Outside,
    Older,
    Other,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Framework {
    pub name: String,
    pub shown_by: String,
    #[serde(default)]
    pub gpu_files: Vec<String>,
    pub gpu_text: Option<Regex>,
    pub remedy: String,
    #[serde(default)]
    pub may_serve_another: bool,
}
