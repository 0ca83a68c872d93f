//! What `rules/variable-names.toml` knows: who reads each variable, and which stop a plugin.

use serde::Deserialize;

use super::settings::NcclSettings;
use crate::base::text::UNKNOWN;
use crate::base::version::Range;
use crate::inventory::ComponentFile;
use crate::launch::VARIABLES;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ValueType {
    Integer,
    Boolean,
    Text,
}

impl ValueType {
    pub fn parses(self, value: &str) -> bool {
        let digits = value.trim_ascii().trim_start_matches(['+', '-']);
        let (digits, radix) = digits.strip_prefix("0x").map_or((digits, 10), |digits| (digits, 16));
        let integer = !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix));
        match self {
            _ if value.contains(UNKNOWN) => true,
            Self::Integer => integer,
            Self::Boolean => integer || ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word)),
            Self::Text => true,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fatal {
    #[serde(default)]
    names: Vec<String>,
    component: String,
    releases: Range,
    effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// The plugin's `init` fails, and NCCL goes on without it.
    Init,
    Abort,
}

#[derive(Clone, Debug)]
pub struct FatalSetting {
    pub name: String,
    pub effect: Effect,
    pub refused_by: ComponentFile,
    /// The variable is fine, and its value is not.
    pub unparsable: bool,
}

/// The settings that one loaded component cannot start with.
pub fn fatal_settings(loaded: &ComponentFile, settings: &NcclSettings) -> Vec<FatalSetting> {
    let typed = || {
        VARIABLES
            .read
            .get(&loaded.component.name)
            .into_iter()
            .flatten()
            .filter(|(_, (_, releases))| loaded.is(releases))
    };
    let mut found: Vec<FatalSetting> = Vec::new();
    for fatal in
        VARIABLES.fatal.iter().filter(|fatal| fatal.component == loaded.component.name && loaded.is(&fatal.releases))
    {
        let unparsable = fatal.names.is_empty();
        let misspelt = typed()
            .filter(|(name, (kind, _))| {
                unparsable
                    && settings.values.contains_key(*name)
                    && settings.get(name).is_some_and(|value| !kind.parses(value))
            })
            .map(|(name, _)| name);
        for name in fatal.names.iter().filter(|name| settings.get(name).is_some()).chain(misspelt) {
            if found.iter().all(|known| known.name != *name) {
                found.push(FatalSetting {
                    name: name.clone(),
                    effect: fatal.effect,
                    refused_by: loaded.clone(),
                    unparsable,
                });
            }
        }
    }
    found
}
