//! What `rules/variable-names.toml` knows: who reads each variable, and which stop a plugin.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::settings::NcclSettings;
use crate::base::pattern::Glob;
use crate::base::text::UNKNOWN;
use crate::base::toml_file::built_in;
use crate::base::version::Range;
use crate::inventory::ComponentFile;

static NAMES: LazyLock<KnownNames> = LazyLock::new(|| built_in(include_str!("../../rules/variable-names.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KnownNames {
    foreign: Vec<Glob>,
    fatal: Vec<Fatal>,
    /// By component, then by name: its type, and the releases that read it.
    read: BTreeMap<String, BTreeMap<String, (ValueType, Range)>>,
}

/// A good name that belongs to a plugin, a framework, a build or an image's metadata.
pub fn is_foreign(name: &str) -> bool {
    Glob::any(&NAMES.foreign, name)
}

pub fn known_names() -> impl Iterator<Item = &'static str> {
    NAMES.read.values().flat_map(|names| names.keys()).map(String::as_str)
}

/// The component that reads a variable, its type, and in which releases.
pub fn reader_of(name: &str) -> Option<(&'static str, ValueType, &'static Range)> {
    let mut components = NAMES.read.iter();
    components
        .find_map(|(component, names)| names.get(name).map(|(kind, releases)| (component.as_str(), *kind, releases)))
}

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
struct Fatal {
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
        NAMES.read.get(&loaded.component.name).into_iter().flatten().filter(|(_, (_, releases))| loaded.is(releases))
    };
    let mut found: Vec<FatalSetting> = Vec::new();
    for fatal in
        NAMES.fatal.iter().filter(|fatal| fatal.component == loaded.component.name && loaded.is(&fatal.releases))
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
