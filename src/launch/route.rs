//! The names of the ways in which a job starts.

use serde::{Deserialize, Serialize};

use crate::mount::Start;

/// What runs before the job. Each route is a kind of direct start, or of shell start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    /// Nothing.
    #[default]
    Direct,
    /// Root's login shell. pyxis leaves the entrypoint out.
    Pyxis,
    /// The same with `/bin/sh`, which a user gets whom the image does not know.
    PyxisAsUser,
    /// A command that is known in full, such as a pod's.
    Command,
    /// What an MPI launcher starts on a worker.
    Ranks,
    /// A login shell, then the entrypoint.
    Login,
    EnrootStart,
    EnrootStartAsUser,
    Entrypoint,
}

impl Route {
    pub fn start(self) -> Start {
        if self <= Self::PyxisAsUser { Start::Direct } else { Start::Shell }
    }

    /// Whether it is the start that the user described. `None` stands for any.
    pub fn is_meant_by(self, start: Option<Start>) -> bool {
        start.is_none_or(|start| start == self.start() && self != Self::Entrypoint)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Direct => "a direct start",
            Self::Pyxis => "pyxis",
            Self::PyxisAsUser => "pyxis with sh",
            Self::Command => "its command",
            Self::Ranks => "the ranks that the launcher starts",
            Self::Login => "a login shell",
            Self::EnrootStart => "enroot start",
            Self::EnrootStartAsUser => "enroot start with sh",
            Self::Entrypoint => "the entrypoint",
        }
    }
}
