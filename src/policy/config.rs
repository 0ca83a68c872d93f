//! `imglint.toml`: a team's targets, pins, severities, rule files and waivers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::book::{CONFIG_FILE, Policy, parse_versioned};
use super::check::validate_pin;
use super::severity::{FailOn, Severity};
use super::waiver::{Waiver, Waivers};
use crate::base::toml_file::TomlFile;
use crate::target::Pin;

/// imglint's config file. Paths in it are relative to the file.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ConfigFile {
    /// The version of this format. The default is 1.
    #[serde(rename = "schema")]
    _schema: Option<u32>,
    /// The places to judge for, each as `--target` takes it. That flag replaces them.
    #[schemars(with = "Vec<String>")]
    pub targets: Vec<Spanned<String>>,
    /// `--pin` replaces the pin of its component.
    #[schemars(with = "Vec<Pin>")]
    pins: Vec<Spanned<Pin>>,
    /// Rule files, or folders of them.
    rules: Vec<PathBuf>,
    pub fail_on: Option<FailOn>,
    pub fail_on_unknown: bool,
    /// By rule id, or by the name of a set of built-in rules, such as `python`.
    #[schemars(with = "BTreeMap<String, Level>")]
    severity: BTreeMap<Spanned<String>, Level>,
    waiver: Vec<Waiver>,
    #[serde(skip)]
    file: Option<TomlFile>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Level {
    Off,
    Note,
    Warning,
    Error,
}

impl ConfigFile {
    /// The nearest one, from `folder` upward.
    pub fn find(folder: &Path) -> Option<PathBuf> {
        folder.ancestors().map(|folder| folder.join(CONFIG_FILE)).find(|file| file.is_file())
    }

    pub fn read(path: &Path) -> Result<Self> {
        let file = TomlFile::read(path)?;
        let config = Self { file: None, ..parse_versioned(&file)? };
        Ok(Self { file: Some(file), ..config })
    }

    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.file.as_ref().and_then(|file| Path::new(&file.name).parent()).unwrap_or(Path::new("")).join(path)
    }

    pub fn rule_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.rules.iter().map(|path| self.resolve(path))
    }

    pub fn error<T>(&self, at: &Spanned<T>, message: &str) -> anyhow::Error {
        self.file.as_ref().map_or_else(|| anyhow::anyhow!("{message}"), |file| file.error(at.span(), message))
    }

    /// Sets its pins and severities on `policy`, and returns its waivers.
    pub fn apply(&mut self, policy: &mut Policy) -> Result<Waivers> {
        self.pins
            .iter()
            .try_for_each(|pin| validate_pin(pin.get_ref()).map_err(|unknown| self.error(pin, &unknown)))?;
        self.file.iter().for_each(|file| policy.fingerprint = file.hash_onto(policy.fingerprint));
        policy.pin(self.pins.iter().map(|pin| pin.get_ref().clone()).collect())?;
        let is_set = |name: &str| policy.rules.iter().any(|rule| rule.set.as_deref() == Some(name));
        for id in self
            .severity
            .keys()
            .filter(|name| !is_set(name.get_ref()))
            .chain(self.waiver.iter().map(|waiver| &waiver.rule))
        {
            policy.rule(id.get_ref()).map_err(|unknown| self.error(id, &unknown))?;
        }
        if let Some(waiver) = self.waiver.iter().find(|waiver| waiver.reason.trim().is_empty()) {
            return Err(self.error(&waiver.rule, "a waiver needs a reason"));
        }
        for rule in policy.rules.iter_mut().filter_map(Arc::get_mut) {
            rule.severity = match self.severity.get(rule.id()).or_else(|| self.severity.get(rule.set.as_deref()?)) {
                None => continue,
                Some(Level::Off) => {
                    policy.disabled.push(rule.id().to_owned());
                    continue;
                }
                Some(Level::Note) => Severity::Note,
                Some(Level::Warning) => Severity::Warning,
                Some(Level::Error) => Severity::Error,
            };
            rule.severity_is_fixed = true;
        }
        let place =
            |waiver: &Waiver| self.file.as_ref().map(|file| file.place(&waiver.rule.span())).unwrap_or_default();
        Ok(Waivers(std::mem::take(&mut self.waiver).into_iter().map(|waiver| (place(&waiver), waiver)).collect()))
    }
}
