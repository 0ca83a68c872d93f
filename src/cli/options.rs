//! The flags that several commands share. The comments here are the command line's help.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::base::version::Version;
use crate::image::{PlatformChoice, Reference};
use crate::index::Cache;
use crate::lint::RunOptions;
use crate::mount::Start;
use crate::policy::{FailOn, RuleSources};
use crate::registry::NetworkOptions;
use crate::target::Pin;

#[derive(Args, Clone, Debug, Default)]
pub struct PolicyOptions {
    /// A file of rules, targets or advisories, or a folder of them
    #[arg(long, value_name = "PATH", help_heading = "Policy")]
    pub rules: Vec<PathBuf>,
    /// The config file [default: the nearest imglint.toml]
    #[arg(long, value_name = "FILE", help_heading = "Policy")]
    pub config: Option<PathBuf>,
    /// Do not look for an imglint.toml
    #[arg(long, conflicts_with = "config", help_heading = "Policy")]
    pub no_config: bool,
}

#[derive(Args, Clone, Debug, Default)]
pub struct FailOptions {
    /// The least severity that gives exit code 1 [default: error]
    #[arg(long, value_name = "LEVEL", help_heading = "Policy")]
    pub fail_on: Option<Level>,
    /// Also fail on what cannot be decided from the image
    #[arg(long, help_heading = "Policy")]
    pub fail_on_unknown: bool,
}

#[derive(Args, Clone, Debug, Default)]
pub struct CacheOptions {
    /// Where layer indexes are kept [default: ~/.cache/imglint]
    #[arg(long, env = "IMGLINT_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<std::ffi::OsString>,
}

impl CacheOptions {
    fn folder(&self) -> Option<PathBuf> {
        self.cache_dir.as_ref().filter(|folder| !folder.is_empty()).map(PathBuf::from)
    }

    pub fn open(&self) -> Cache {
        Cache::new(self.folder().as_deref())
    }
}

#[derive(Args, Clone, Debug, Default)]
pub struct LintOptions {
    /// Where the image will run, such as aws-efa,gb300,enroot or a target file. Repeat it for several places
    #[arg(long = "target", value_name = "T,...")]
    pub targets: Vec<String>,
    /// The version of the host's NVIDIA driver, such as 580.95.05
    #[arg(long, value_name = "VERSION", value_parser = driver_version)]
    pub driver: Option<Version>,
    /// The platform to take from a multi-platform image, or all [default: the target's, else linux/amd64 or the only one]
    #[arg(long, value_name = "P")]
    pub platform: Option<PlatformChoice>,
    #[command(flatten)]
    pub cache: CacheOptions,
    /// The versions that a component may have, such as 'nccl==2.29.7' or 'libfabric>=1.22'
    #[arg(long = "pin", value_name = "PIN", help_heading = "Policy")]
    pub pins: Vec<Pin>,
    #[command(flatten)]
    pub policy: PolicyOptions,
    #[command(flatten)]
    pub fail: FailOptions,
    /// Set a variable, as docker run -e does
    #[arg(long, value_name = "K=V", help_heading = "Launch")]
    pub env: Vec<String>,
    /// Read variables from a file, as docker run --env-file does
    #[arg(long, value_name = "FILE", help_heading = "Launch")]
    pub env_file: Vec<PathBuf>,
    /// Mount a folder or file of this machine into the image
    #[arg(long, value_name = "FOLDER:PATH", help_heading = "Launch")]
    pub mount: Vec<String>,
    /// Run as this USER[:GROUP] in place of the image's
    #[arg(long, value_name = "U", help_heading = "Launch")]
    pub user: Option<String>,
    /// The root file system cannot be written, as with docker run --read-only
    #[arg(long, help_heading = "Launch")]
    pub read_only: bool,
    /// How the process starts. Faults of the other start are then notes [default: judge both, and report direct]
    #[arg(long, value_name = "START", help_heading = "Launch")]
    pub launch: Option<StartFlag>,
    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Registry")]
    pub ca_file: Vec<PathBuf>,
    /// Speak plain HTTP to this HOST[:PORT]. Loopback needs no flag
    #[arg(long, value_name = "HOST", help_heading = "Registry")]
    pub plain_http: Vec<String>,
    /// Take layer indexes that were published in this registry, in place of reading the layers. Whoever can push there
    /// can make an image look healthy
    #[arg(long, value_name = "HOST", value_parser = Reference::host_named, help_heading = "Registry")]
    pub trust_index: Vec<String>,
    /// Of zstd:chunked layers, fetch only the parts that are needed. That moves fewer bytes in far more requests, and
    /// takes each layer's table of contents on trust
    #[arg(long, help_heading = "Registry")]
    pub partial: bool,
    /// Retry a connection that is silent for this long [default: 60]
    #[arg(long, value_name = "SECONDS", help_heading = "Registry")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub idle_timeout: Option<u64>,
    /// When the network is what holds a large layer up, fetch this many ranges at once. Each takes 3 MiB [default: 8]
    #[arg(long, value_name = "N", help_heading = "Registry", value_parser = clap::value_parser!(u8).range(1..=64))]
    pub ranges: Option<u8>,
}

fn driver_version(text: &str) -> Result<Version, String> {
    let is_dotted = text.split('.').all(|part| part.parse::<u32>().is_ok());
    // A CUDA release, such as 12.8, is what nvidia-smi shows beside it.
    let version = Version::parse(text).filter(|version| is_dotted && version.major() >= 100);
    version.ok_or_else(|| "give the driver's version as nvidia-smi shows it, such as 580.95.05".to_owned())
}

impl LintOptions {
    pub fn run_options(&self) -> Result<RunOptions> {
        let rules = RuleSources {
            targets: self.targets.clone(),
            pins: self.pins.clone(),
            driver: self.driver.clone(),
            ..self.policy.failing(&self.fail)
        };
        let network = NetworkOptions {
            ca_files: self.ca_file.clone(),
            plain_http: self.plain_http.clone(),
            idle_timeout: self.idle_timeout.map(Duration::from_secs),
            ranges: self.ranges,
        };
        Ok(RunOptions {
            rules,
            platform: self.platform.clone().unwrap_or_default(),
            invocation: self.invocation()?,
            cache_folder: self.cache.folder(),
            network,
            trusted: self.trust_index.clone(),
            partial: self.partial,
        })
    }
}

impl PolicyOptions {
    pub fn sources(&self) -> RuleSources {
        RuleSources {
            config: self.config.clone(),
            seeks_config: !self.no_config,
            rules: self.rules.clone(),
            ..RuleSources::default()
        }
    }

    pub fn failing(&self, fail: &FailOptions) -> RuleSources {
        let level = |level| match level {
            Level::Error => FailOn::Error,
            Level::Warning => FailOn::Warning,
            Level::Note => FailOn::Note,
            Level::Never => FailOn::Never,
        };
        RuleSources { fail_on: fail.fail_on.map(level), fail_on_unknown: fail.fail_on_unknown, ..self.sources() }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Level {
    Error,
    Warning,
    Note,
    Never,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum StartFlag {
    /// The runtime starts the program itself, with the image's ENV
    Direct,
    /// A login shell reads the profile scripts and BASH_ENV, and then runs the entrypoint
    Shell,
}

impl From<StartFlag> for Start {
    fn from(flag: StartFlag) -> Self {
        match flag {
            StartFlag::Direct => Self::Direct,
            StartFlag::Shell => Self::Shell,
        }
    }
}
