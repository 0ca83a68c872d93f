//! What imglint could not know, and so did not judge.

use serde::{Deserialize, Serialize};

/// Why an answer may be wrong.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Doubt {
    pub why: String,
    /// What would settle it, such as a flag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
}

impl Doubt {
    pub fn new(why: impl Into<String>) -> Self {
        Self { why: why.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn about(self, what: impl Into<String>) -> Unjudged {
        Unjudged { what: what.into(), doubt: self, finding: None }
    }
}

/// Something that a report has no verdict on. It is an entry of `unjudged` or `skipped` in the JSON.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Unjudged {
    pub what: String,
    #[serde(flatten)]
    pub doubt: Doubt,
    /// The fingerprint of the unknown finding that tells of it too. Waiving that finding sets this aside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<String>,
}
