//! The variables that `mpirun` gives its ranks, beside those that they have anyway.

use super::step::Step;
use super::text::{is_known, is_spread};

/// What Open MPI's and Hydra's options ask for.
#[derive(Default)]
pub struct Passing {
    /// Each with the value that the option gives. Without one, it has mpirun's own.
    pub named: Vec<(String, Option<String>)>,
    /// Hydra passes all variables on unless it is told not to.
    pub only_named: bool,
    /// An option is not known, so it may name any variable.
    pub is_open: bool,
}

impl Passing {
    /// `options` are the words between the program and its command.
    pub fn of(options: &[String]) -> Self {
        let mut passing = Self::default();
        for (at, word) in options.iter().enumerate() {
            let next = |offset: usize| options.get(at + offset).map_or("", String::as_str);
            // Both take one hyphen or two.
            match word.strip_prefix('-').map(|name| name.trim_start_matches('-')) {
                Some("x") => passing.add(next(1)),
                Some("genv" | "env") if next(1).contains('=') => passing.add(next(1)),
                Some("genv" | "env") => passing.add(&format!("{}={}", next(1), next(2))),
                Some("genvlist" | "envlist") => {
                    passing.only_named = true;
                    next(1).split(',').for_each(|name| passing.add(name));
                }
                Some("genvnone" | "envnone") => passing.only_named = true,
                Some("mca" | "gmca") if next(1) == "mca_base_env_list" => passing.add_list(next(2)),
                Some("mca" | "gmca") => passing.add(&format!("OMPI_MCA_{}={}", next(1), next(2))),
                Some("tune" | "am" | "app" | "configfile") => passing.is_open = true,
                None if is_spread(word) && !options[..at].last().is_some_and(|before| before.starts_with('-')) => {
                    passing.is_open = true
                }
                _ => {}
            }
        }
        passing
    }

    pub fn add_list(&mut self, list: &str) {
        list.split(';').filter(|setting| !setting.is_empty()).for_each(|setting| self.add(setting));
    }

    fn add(&mut self, setting: &str) {
        let (name, value) =
            setting.split_once('=').map_or((setting, None), |(name, value)| (name, Some(value.to_owned())));
        if is_known(name) { self.named.push((name.to_owned(), value)) } else { self.is_open = true }
    }

    /// Ranks on mpirun's own node have all of its variables.
    pub fn set_locally(&self, step: &mut Step) {
        if self.is_open {
            step.taint("gives mpirun options that are not in the image");
        }
        for (name, value) in &self.named {
            value.iter().for_each(|value| step.export(name, value));
        }
    }
}
