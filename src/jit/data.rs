//! What `rules/jit.toml` knows. That file explains the keys.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;
use crate::base::version::Range;

pub static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/jit.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Data {
    pub known_by: BTreeMap<String, Range>,
    pub cuda: Cuda,
    pub ptxas: Vec<Ptxas>,
    pub triton: Triton,
    pub compiler: Vec<Compiler>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Cuda {
    pub home_variables: Vec<String>,
    pub usual_home: String,
    pub other_homes: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ptxas {
    pub triton: Range,
    pub capabilities: Vec<Glob>,
    pub variable: String,
    pub own: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Triton {
    pub packages: Vec<String>,
    pub links_by_soname: Range,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Compiler {
    pub name: String,
    pub shown_by: Vec<String>,
    pub used_by: Vec<String>,
    pub wanted_by: Vec<String>,
    pub only_if_wanted: bool,
    pub optional_for: Vec<String>,
    pub prebuilt_by: Vec<String>,
    pub capabilities: Option<Vec<Glob>>,
    pub needs: Vec<Need>,
    pub nvcc_variable: Option<String>,
    pub nvcc_versions: Option<Range>,
    pub cache: Vec<CachePlace>,
    pub no_cache_with: Option<String>,
    pub always_caches_with: Option<String>,
    pub builds_in_temporary_folder: bool,
    pub needs_user_name: Option<Releases>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    CCompiler,
    CxxCompiler,
    PythonHeaders,
    Ninja,
    Nvcc,
    Nvrtc,
    DriverForTriton,
    PtxasForTriton,
    AssemblerForXla,
    Libdevice,
}

impl Need {
    pub fn is_cuda_compiler(self) -> bool {
        matches!(self, Self::PtxasForTriton | Self::Nvcc | Self::Nvrtc | Self::AssemblerForXla)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CachePlace {
    pub variable: Option<String>,
    pub below: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Releases {
    pub package: String,
    pub versions: Range,
}
