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
}

impl Subject {
    pub fn word(self) -> &'static str {
        ["image", "pod", "host"][self as usize]
    }
}
