//! Releases with a documented regression, hang or corruption.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::Check;
use crate::base::version::Range;
use crate::policy::severity::Severity;

/// Releases of a component that are known to be bad. The rule `version-known-bad` reports them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Advisory {
    #[schemars(with = "String")]
    pub component: Spanned<String>,
    pub versions: Range,
    /// What happens, and under which conditions.
    pub effect: String,
    /// The conditions that can be checked.
    pub when: Option<Check>,
    /// The first good release, or what to do instead.
    pub fixed: Option<String>,
    pub source: String,
    pub certainty: Certainty,
    /// `note` suits one that depends on the workload. The default is that of the rule.
    pub severity: Option<Severity>,
    /// It applies to vendors' builds too, such as `1.18.1amzn1.0`, which have their own patch levels.
    #[serde(default)]
    pub vendor_builds: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Certainty {
    /// The project's own notes or a maintainer state it.
    Confirmed,
    /// Another project measured it or worked around it.
    Downstream,
    /// One report, or disputed.
    Reported,
}

impl Certainty {
    pub fn words(self) -> &'static str {
        ["confirmed upstream", "seen downstream", "one report"][self as usize]
    }
}
