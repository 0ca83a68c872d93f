//! What one kind of process loads.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::assess::Column;
use crate::inventory::ComponentFile;
use crate::nccl::{self, Nccl, Readiness};

/// What one kind of process loads.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stack {
    /// `system`, or a Python environment's prefix.
    pub name: String,
    /// `None` when the process finds none.
    pub nccl: Option<Library>,
    /// What NCCL selects.
    pub outcome: Outcome,
    /// Set when the outcome is [`Outcome::Plugin`].
    pub plugin: Option<Library>,
    /// By target, in the order of the image's `fabrics`.
    pub(crate) readiness: IndexMap<String, Readiness>,
}

impl Stack {
    pub(crate) fn new(nccl: &Nccl, columns: &[Column], at: usize) -> Self {
        let outcome = match nccl.outcome.guess() {
            _ if !nccl.outcome.doubts.is_empty() => Outcome::Unknown,
            nccl::Outcome::Plugin => Outcome::Plugin,
            nccl::Outcome::Builtin => Outcome::Builtin,
            nccl::Outcome::Fails => Outcome::Fails,
        };
        let plugin = nccl.net.selected().filter(|_| outcome == Outcome::Plugin);
        Self {
            name: nccl.stack.name.clone(),
            nccl: nccl.library.as_ref().map(|it| Library::new(&it.installed.path, Some(&it.installed))),
            outcome,
            plugin: plugin.map(|plugin| Library::new(&plugin.path, plugin.installed.as_ref())),
            readiness: columns.iter().map(|column| (column.target.clone(), column.cells[at])).collect(),
        }
    }

    pub(crate) fn nccl_version(&self) -> &str {
        self.nccl.as_ref().map_or("none", |nccl| nccl.version.as_deref().unwrap_or("unknown"))
    }
}

/// A file that loads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Library {
    /// `None` when it cannot be read.
    pub version: Option<String>,
    /// With symlinks resolved.
    pub path: String,
    /// Such as `nccl` or `aws-ofi-nccl`. `None` for a plugin of no known family.
    pub component: Option<String>,
}

impl Library {
    pub(super) fn new(path: &str, installed: Option<&ComponentFile>) -> Self {
        let version = installed.and_then(|installed| installed.version.as_ref()).map(ToString::to_string);
        Self { version, path: path.to_owned(), component: installed.map(|installed| installed.component.name.clone()) }
    }
}

/// What NCCL selects, supposing that a plugin which loads and accepts its settings finds its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// An external net plugin.
    Plugin,
    /// Built-in `IB` or `Socket`.
    Builtin,
    /// The process cannot load NCCL, or NCCL refuses to start.
    Fails,
    /// Something outside the image decides.
    Unknown,
}

impl Outcome {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Plugin => "plugin",
            Self::Builtin => "builtin",
            Self::Fails => "fails",
            Self::Unknown => "unknown",
        }
    }
}
