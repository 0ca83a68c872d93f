//! Loading a run's rules and places from the options and the config file.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::book::Policy;
use super::config::ConfigFile;
use super::severity::{FailOn, Threshold};
use super::waiver::Waivers;
use crate::base::explained::Explained;
use crate::base::version::Version;
use crate::target::{Pin, Place};

/// The rules and places of a run.
pub struct Rules {
    pub policy: Policy,
    pub waivers: Waivers,
    pub places: Vec<Place>,
    pub threshold: Threshold,
}

/// Where they come from. Each field but `targets` adds to the config file's, or overrides it.
#[derive(Clone, Debug, Default)]
pub struct RuleSources {
    pub config: Option<PathBuf>,
    /// Without `config`, take the nearest `imglint.toml`.
    pub seeks_config: bool,
    /// Rule files, and folders of them.
    pub rules: Vec<PathBuf>,
    /// They replace the config file's.
    pub targets: Vec<String>,
    pub pins: Vec<Pin>,
    /// It replaces that of each place.
    pub driver: Option<Version>,
    pub fail_on: Option<FailOn>,
    pub fail_on_unknown: bool,
}

impl Rules {
    /// A target may be a file, which then stands for the targets that it defines.
    pub fn load(sources: &RuleSources) -> Result<Self> {
        let targets = &sources.targets;
        let path = sources
            .config
            .clone()
            .or_else(|| ConfigFile::find(&std::env::current_dir().ok()?).filter(|_| sources.seeks_config));
        let mut config = path.as_deref().map(ConfigFile::read).transpose()?.unwrap_or_default();
        let from_config = targets.is_empty();
        let lists: Vec<String> = if from_config {
            config.targets.iter().map(|list| list.get_ref().clone()).collect()
        } else {
            targets.to_vec()
        };
        let names = |list: &str| -> Vec<String> {
            list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
        };
        let files: Vec<String> = lists
            .iter()
            .flat_map(|list| names(list))
            .filter(|name| name.ends_with(".toml") || name.contains('/'))
            .collect();
        let target_paths =
            files.iter().map(|file| if from_config { config.resolve(Path::new(file)) } else { PathBuf::from(file) });
        let (mut policy, defined) = Policy::load(
            &target_paths.chain(config.rule_paths()).chain(sources.rules.iter().cloned()).collect::<Vec<_>>(),
        )?;
        let waivers = config.apply(&mut policy)?;
        policy.targets.driver_version.clone_from(&sources.driver);
        let place = |list: &String| {
            let mut expanded = Vec::new();
            for name in names(list) {
                let in_file = files.iter().position(|file| *file == name).map(|at| defined[at].clone());
                ensure!(in_file.as_ref().is_none_or(|targets| !targets.is_empty()), "{name} defines no [[target]]");
                expanded.extend(in_file.unwrap_or_else(|| vec![name]));
            }
            policy.targets.place(&expanded)
        };
        let located = |(at, list)| {
            place(list).map_err(|error| {
                if from_config {
                    config.error(&config.targets[at], &Explained::of(error.as_ref()).one_line())
                } else {
                    error
                }
            })
        };
        let mut places: Vec<Place> = lists.iter().enumerate().map(located).collect::<Result<_>>()?;
        if places.is_empty() {
            places.push(policy.targets.place(&[])?);
        }
        policy.pin(sources.pins.clone())?;
        let threshold = Threshold {
            level: sources.fail_on.or(config.fail_on).unwrap_or_default(),
            counts_unknown: sources.fail_on_unknown || config.fail_on_unknown,
        };
        Ok(Self { policy, waivers, places, threshold })
    }
}
