//! What a check is about.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    #[default]
    Image,
    /// A container's own spec.
    Pod,
    /// A node.
    Host,
    /// A job's NCCL log.
    Log,
}

impl Subject {
    pub fn word(self) -> &'static str {
        ["image", "pod", "host", "log"][self as usize]
    }
}

/// How often a check on an image is asked. A rule has the widest scope of its checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Once.
    Image,
    /// For each stack that uses NCCL, or once if none does.
    NcclStack,
    /// For each stack.
    Stack,
}
