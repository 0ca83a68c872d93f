//! How a process starts, and the environment that it gets that way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Site;
use super::shell::Shell;
use super::variables::is_relevant;
use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::image::Config;
use crate::loader::{Environment, LIBRARY_PATH};
use crate::target::DriverPlacement;

/// How the process in a container is started.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Start {
    /// The runtime starts the program itself, with the image's ENV
    #[default]
    Direct,
    /// A shell reads the profile scripts, BASH_ENV, ENV and the entrypoint first
    Shell,
}

impl Start {
    pub fn word(self) -> &'static str {
        if self == Self::Direct { "direct" } else { "shell" }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub start: Start,
    pub env: Environment,
    /// For variables that are not the image's ENV: the flag or the script line that set them.
    pub sources: BTreeMap<String, String>,
    /// Script lines whose outcome cannot be decided, and which this launch takes one way.
    pub guesses: Vec<String>,
    /// Script lines that may change anything, such as an `eval` of a command's output.
    pub opaque: Vec<String>,
}

impl Launch {
    const BY_USER: &str = "the launch's own setting";
    const BY_PROCESS: &str = "the environment";
    const BY_POD: &str = "the pod";

    pub fn direct(site: &Site, image_env: &[(String, String)]) -> Self {
        let overrides = &site.ground.invocation.env;
        let source = if site.ground.invocation.is_pod { Self::BY_POD } else { Self::BY_USER };
        let mut env: Environment = image_env.iter().chain(overrides).cloned().collect();
        env.entry("HOME".into()).or_insert_with(|| site.files().user.home.clone().unwrap_or_else(|| "/".into()));
        if let DriverPlacement::OnPath(folder) = &site.place.runtime.driver {
            let before = env.remove(LIBRARY_PATH).filter(|list| !list.is_empty());
            env.insert(LIBRARY_PATH.into(), before.map_or_else(|| folder.clone(), |list| format!("{list}:{folder}")));
        }
        let of_process = image_env
            .iter()
            .filter(|_| site.ground.invocation.running.is_some())
            .map(|(name, _)| (name, Self::BY_PROCESS));
        let sources = of_process.chain(overrides.iter().map(|(name, _)| (name, source)));
        Self {
            env,
            sources: sources.map(|(name, source)| (name.clone(), source.to_owned())).collect(),
            ..Self::default()
        }
    }

    /// One launch for each way that the scripts can go. The first leaves out all that is undecidable.
    pub fn through_shell(&self, site: &Site, config: &Config) -> Vec<Self> {
        let mut shell = Shell::new(site, self);
        if let Some(command) = &site.ground.invocation.command {
            return shell.job_launches(&command.words(config));
        }
        shell.log_in();
        shell.source_variable("BASH_ENV");
        shell.source_variable("ENV");
        shell.start(
            if config.entrypoint.is_empty() { &config.command } else { &config.entrypoint },
            !config.entrypoint.is_empty(),
        );
        shell.launches()
    }

    /// sshd drops the image's ENV. Its sessions get `/etc/environment` and the shell's own files.
    pub fn over_ssh(&self, site: &Site) -> Vec<Self> {
        let text = site.files().text("/etc/environment").unwrap_or_default();
        let pairs = text.lines().filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
        let mut env: Environment =
            pairs.map(|(name, value)| (name.to_owned(), value.trim_matches(['"', '\'']).to_owned())).collect();
        let home = site.files().user.home.clone().unwrap_or_else(|| "/".into());
        env.insert("HOME".into(), home.clone());
        let mut shell = Shell::new(site, &Self { env, ..Self::default() });
        shell.log_in();
        shell.source_once("/etc/bash.bashrc");
        shell.source_once(&path::join(&home, ".bashrc"));
        shell.launches()
    }

    pub fn relevant(&self) -> impl Iterator<Item = (&String, &String)> {
        self.env.iter().filter(|(name, _)| is_relevant(name))
    }

    /// For each relevant variable whose value cannot be known, the line that made it so.
    pub fn unknown_values(&self) -> impl Iterator<Item = String> {
        self.relevant()
            .filter(|(_, value)| value.contains(UNKNOWN))
            .map(|(name, _)| format!("{} gives {name} a value that is not in the image", self.source(name)))
    }

    /// Whoever starts the container sets it, and neither the image's ENV nor a script.
    pub fn is_given(&self, name: &str) -> bool {
        [Self::BY_USER, Self::BY_PROCESS, Self::BY_POD].contains(&self.source(name))
    }

    /// Where a variable's value came from.
    pub fn source(&self, name: &str) -> &str {
        self.sources.get(name).map_or("ENV", String::as_str)
    }
}
