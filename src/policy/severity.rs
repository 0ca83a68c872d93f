//! How much a finding matters, and how much fails a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// Worth knowing, or not decidable from the image.
    Note,
    /// Likely to hurt.
    Warning,
    /// Will hurt.
    Error,
}

impl Severity {
    pub(crate) fn word(self) -> &'static str {
        ["note", "warning", "error"][self as usize]
    }
}

/// The least severity that fails a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FailOn {
    #[default]
    Error,
    Warning,
    Note,
    Never,
}

impl FailOn {
    pub fn fails(self, severity: Severity) -> bool {
        match self {
            Self::Error => severity >= Severity::Error,
            Self::Warning => severity >= Severity::Warning,
            Self::Note => true,
            Self::Never => false,
        }
    }
}

/// What makes a run fail.
#[derive(Clone, Copy, Debug, Default)]
pub struct Threshold {
    pub level: FailOn,
    /// So does whatever could not be judged.
    pub counts_unknown: bool,
}
