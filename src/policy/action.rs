//! Fixes, as data.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::path;
use crate::loader::{Environment, PRELOAD};

/// One change to an image.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub enum Action {
    EnvSet {
        name: String,
        value: String,
    },
    EnvUnset {
        name: String,
    },
    /// Sets it only if it is unset or empty.
    EnvDefault {
        name: String,
        value: String,
    },
    /// Adds the items that a `,` list lacks.
    EnvInclude {
        name: String,
        value: String,
    },
    /// Puts entries at the front of a `:` list. Those that it has already move there.
    EnvPrepend {
        name: String,
        value: String,
    },
    /// Puts entries at the end of a `:` list, unless it has them already.
    EnvAppend {
        name: String,
        value: String,
    },
    /// Takes entries out of a `:` list.
    EnvRemove {
        name: String,
        value: String,
    },
    Symlink {
        path: String,
        target: String,
    },
    WriteFile {
        path: String,
        content: String,
    },
    /// Makes `name=value` the one line for that name in a config file. Without a value, takes the name out.
    SetLine {
        path: String,
        name: String,
        value: Option<String>,
    },
    /// Takes one line out of a file, counting from 1.
    #[serde(skip)]
    DropLine {
        path: String,
        number: usize,
    },
    /// Deletes a file, a link or a folder.
    Remove {
        path: String,
    },
    /// Regenerates `ld.so.cache` and its links.
    Ldconfig {},
}

impl Action {
    pub fn set(name: &str, value: &str) -> Self {
        Self::EnvSet { name: name.into(), value: value.into() }
    }

    pub fn unset(name: &str) -> Self {
        Self::EnvUnset { name: name.into() }
    }

    pub fn prepend(name: &str, entries: &[String]) -> Self {
        Self::EnvPrepend { name: name.into(), value: entries.join(":") }
    }

    pub fn append(name: &str, entries: &[String]) -> Self {
        Self::EnvAppend { name: name.into(), value: entries.join(":") }
    }

    pub fn remove_entries(name: &str, entries: &[String]) -> Self {
        Self::EnvRemove { name: name.into(), value: entries.join(":") }
    }

    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::EnvSet { name, .. }
            | Self::EnvUnset { name }
            | Self::EnvDefault { name, .. }
            | Self::EnvInclude { name, .. }
            | Self::EnvPrepend { name, .. }
            | Self::EnvAppend { name, .. }
            | Self::EnvRemove { name, .. } => Some(name),
            _ => None,
        }
    }

    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Symlink { path, .. }
            | Self::WriteFile { path, .. }
            | Self::SetLine { path, .. }
            | Self::DropLine { path, .. }
            | Self::Remove { path } => Some(path),
            _ => None,
        }
    }

    /// Whether it points anything at this folder, or at something below it.
    pub fn names_path_within(&self, folder: &str) -> bool {
        let named = match self {
            Self::EnvSet { value, .. }
            | Self::EnvDefault { value, .. }
            | Self::EnvInclude { value, .. }
            | Self::EnvPrepend { value, .. }
            | Self::EnvAppend { value, .. }
            | Self::SetLine { value: Some(value), .. }
            | Self::Symlink { target: value, .. } => value,
            _ => return false,
        };
        named.split([':', ',']).any(|entry| path::is_within(entry, folder))
    }

    /// An edited list keeps no empty element, which would search the working folder.
    pub fn apply_to_env(&self, env: &mut Environment) {
        let Some(name) = self.variable() else { return };
        let separator = if matches!(self, Self::EnvInclude { .. }) { ',' } else { ':' };
        let split = |list: &str| -> Vec<String> {
            list.split(|c| c == separator || c == ' ' && name == PRELOAD)
                .filter(|entry| !entry.is_empty())
                .map(str::to_owned)
                .collect()
        };
        let old = split(env.get(name).map_or("", String::as_str));
        let without = |list: &[String], others: &[String]| -> Vec<String> {
            list.iter()
                .filter(|entry| !others.iter().any(|other| other.trim_end_matches('/') == entry.trim_end_matches('/')))
                .cloned()
                .collect()
        };
        let value = match self {
            Self::EnvSet { value, .. } => value.clone(),
            Self::EnvPrepend { value, .. } => [split(value), without(&old, &split(value))].concat().join(":"),
            Self::EnvDefault { value, .. } => env.get(name).filter(|old| !old.is_empty()).unwrap_or(value).clone(),
            Self::EnvAppend { value, .. } | Self::EnvInclude { value, .. } => {
                [old.clone(), without(&split(value), &old)].concat().join(&separator.to_string())
            }
            Self::EnvRemove { value, .. } if env.contains_key(name) => without(&old, &split(value)).join(":"),
            _ => return env.settle(name, None),
        };
        if matches!(self, Self::EnvSet { .. }) {
            env.settle(name, None);
        }
        env.insert(name.to_owned(), value);
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EnvSet { name, value } => write!(out, "set {name}={value}"),
            Self::EnvDefault { name, value } => write!(out, "set {name}={value}, unless it has a value"),
            Self::EnvInclude { name, value } => write!(out, "add {value} to {name}"),
            Self::EnvUnset { name } => write!(out, "unset {name}"),
            Self::EnvPrepend { name, value } => write!(out, "put {value} at the front of {name}"),
            Self::EnvAppend { name, value } => write!(out, "put {value} at the end of {name}"),
            Self::EnvRemove { name, value } => write!(out, "take {value} out of {name}"),
            Self::Symlink { path, target } => write!(out, "link {path} to {target}"),
            Self::WriteFile { path, .. } => write!(out, "write {path}"),
            Self::SetLine { path, name, value: Some(value) } => write!(out, "set {name}={value} in {path}"),
            Self::SetLine { path, name, value: None } => write!(out, "take {name} out of {path}"),
            Self::DropLine { path, number } => write!(out, "take line {number} out of {path}"),
            Self::Remove { path } => write!(out, "remove {path}"),
            Self::Ldconfig {} => out.write_str("regenerate ld.so.cache"),
        }
    }
}

/// One way to mend one finding.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fix {
    pub actions: Vec<Action>,
    /// Components and library names that it means to make resolve differently. Any other must stay as it is.
    pub moves: Vec<String>,
    /// A rule spells it out, so the libraries in the folders that it names are meant too.
    pub is_literal: bool,
    /// It changes which NCCL runs, or undoes what may be deliberate.
    pub is_unsafe: bool,
}

impl Fix {
    pub fn new(actions: impl Into<Vec<Action>>) -> Self {
        Self { actions: actions.into(), ..Self::default() }
    }

    pub fn of_rule(actions: Vec<Action>) -> Self {
        Self { is_literal: true, ..Self::new(actions) }
    }

    pub fn moving(self, moves: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { moves: moves.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn changes_files(&self) -> bool {
        self.actions.iter().any(|action| action.variable().is_none())
    }

    pub fn applied_to(&self, env: &Environment) -> Environment {
        let mut env = env.clone();
        self.actions.iter().for_each(|action| action.apply_to_env(&mut env));
        env
    }
}
