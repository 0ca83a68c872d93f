//! Facts about where an image will run.

mod gpu;
mod kubernetes;
mod machine;
mod pin;
mod place;
mod placement;
mod signs;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

pub use gpu::{Capability, Gpu};
pub use kubernetes::Destination;
pub use machine::{Machine, PLATFORMS};
pub use pin::Pin;
pub use place::{Place, Targets};
pub use placement::{Devices, Gap, Link, Matters, NodeLabels, Placement, Span};

use crate::base::version::Version;

/// Facts about where an image will run. `--target a,b` combines several into one place.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Target {
    #[schemars(with = "String")]
    pub name: Spanned<String>,
    #[serde(default)]
    pub summary: String,
    /// Other targets whose facts hold too, unless this one or the command line says otherwise.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub implies: Vec<Spanned<String>>,
    pub fabric: Option<Fabric>,
    pub gpu: Option<Gpu>,
    /// The CPU's, `amd64` or `arm64`.
    #[schemars(with = "Option<String>")]
    pub architecture: Option<Spanned<String>>,
    pub instance: Option<Hardware>,
    pub runtime: Option<Runtime>,
    /// The host's GPU driver, such as `570.86.15`.
    pub driver_version: Option<Version>,
    /// Folders that the host mounts, hiding what the image has there.
    #[serde(default)]
    pub mounts: Vec<String>,
    /// Libraries that the host brings.
    #[serde(default)]
    pub library: Vec<HostLibrary>,
    /// How `pod` and `serve` recognise it.
    #[serde(default)]
    kubernetes: signs::Signs,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Fabric {
    /// What rules call it.
    pub name: String,
    /// What reports call it.
    pub title: String,
    /// The components whose net plugin drives it.
    #[serde(default)]
    pub plugins: Vec<String>,
    /// NCCL's built-in `IB` transport drives it, so no plugin is needed.
    #[serde(default)]
    pub built_in: bool,
    /// Verbs providers, of which one must load.
    #[serde(default)]
    pub verbs_providers: Vec<String>,
    pub libfabric_provider: Option<String>,
    /// It has a column in every readiness table.
    #[serde(default)]
    pub always_shown: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hardware {
    pub name: String,
    /// The oldest versions that support it, such as `aws-ofi-nccl>=1.13.0`.
    #[serde(default)]
    pub needs: Vec<Pin>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Runtime {
    pub name: String,
    pub cache: CacheState,
    pub driver: DriverPlacement,
    /// It uses the image's forward-compatibility `libcuda` when the host's is too old.
    #[serde(default)]
    pub adds_compat: bool,
    /// It does not start an image whose `NVIDIA_REQUIRE_*` conditions the driver fails.
    #[serde(default)]
    pub checks_requirements: bool,
    /// A start-up script cannot change the image's files.
    #[serde(default, rename = "read-only")]
    pub is_read_only: bool,
    #[serde(default)]
    pub starter: Starter,
}

/// Whose way of starting a job a runtime has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Starter {
    /// The entrypoint runs as the image's user.
    #[default]
    Oci,
    /// A login shell runs first. `USER` is ignored, and all files are the user's.
    Enroot,
    /// `USER` is ignored, and `LD_LIBRARY_PATH` has a default.
    Apptainer,
}

/// Which `ld.so.cache` a process finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CacheState {
    /// The image's own.
    Shipped,
    /// ldconfig has run again.
    Rebuilt,
    /// ldconfig has run again, with the driver's folder ahead of `ld.so.conf`.
    DriverFirst,
}

/// Where the runtime puts the host's driver libraries.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DriverPlacement {
    /// The image's main library folder.
    SystemFolder,
    /// This folder, which the image must put on its search path.
    Mounted(String),
    /// This folder, which the runtime appends to `LD_LIBRARY_PATH`.
    OnPath(String),
    /// Not known. They are taken to be there.
    Unplaced,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostLibrary {
    /// It may be in any of these. `{triplet}` stands for a name such as `x86_64-linux-gnu`.
    pub folders: Vec<String>,
    pub names: Vec<String>,
    pub component: Option<String>,
    /// The libraries that it needs in turn.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Prefixes of the symbols that it exports.
    #[serde(default)]
    pub symbols: Vec<String>,
}

impl HostLibrary {
    pub fn folders(&self, machine: &Machine) -> impl Iterator<Item = String> {
        self.folders.iter().map(|folder| folder.replace("{triplet}", &machine.triplet))
    }
}
