//! Loading a run's rules and places from the options and the config file.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::book::Policy;
use super::config::ConfigFile;
use super::severity::FailOn;
use super::waiver::Waivers;
use crate::base::explained::Explained;
use crate::lint::{FailOptions, PolicyOptions};
use crate::target::Place;

/// The rules and places of a run.
pub struct Rules {
    pub policy: Policy,
    pub waivers: Waivers,
    pub places: Vec<Place>,
    pub fail_on: FailOn,
    pub fail_on_unknown: bool,
}

impl Rules {
    pub fn failing(self, options: &FailOptions) -> Self {
        Self {
            fail_on: options.fail_on.unwrap_or(self.fail_on),
            fail_on_unknown: self.fail_on_unknown || options.fail_on_unknown,
            ..self
        }
    }

    /// A target may be a file, which then stands for the targets that it defines.
    pub fn load(options: &PolicyOptions, targets: &[String]) -> Result<Self> {
        let path = options
            .config
            .clone()
            .or_else(|| ConfigFile::find(&std::env::current_dir().ok()?).filter(|_| !options.no_config));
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
            &target_paths.chain(config.rule_paths()).chain(options.rules.iter().cloned()).collect::<Vec<_>>(),
        )?;
        let waivers = config.apply(&mut policy)?;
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
        Ok(Self {
            policy,
            waivers,
            places,
            fail_on: config.fail_on.unwrap_or_default(),
            fail_on_unknown: config.fail_on_unknown,
        })
    }
}
