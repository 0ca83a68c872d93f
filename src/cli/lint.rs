//! `imglint [lint] IMAGE...`

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};

use super::options::LintOptions;
use super::output::Outputs;
use super::{Command, Common, Exit};
use crate::base::explained::helped;
use crate::launch::is_relevant;
use crate::lint::lint_images;
use crate::mount::Start;
use crate::render::{Repeated, word};
use crate::report::{Baseline, Dockerfile};

#[derive(Args)]
pub struct Lint {
    /// The images to judge
    #[arg(required_unless_present = "pid", value_name = "IMAGE")]
    images: Vec<String>,
    /// Judge this running process, by its own root and environment, and show what it has really loaded
    #[arg(long, value_name = "N")]
    pid: Vec<u32>,
    #[command(flatten)]
    outputs: Outputs,
    /// The Dockerfile that built the image. Each finding is then placed at its line
    #[arg(long, value_name = "FILE")]
    dockerfile: Option<PathBuf>,
    /// An earlier JSON report. Only findings that it lacks fail the run
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Attach the report and the layer indexes to the image, in its registry
    #[arg(long)]
    publish: bool,
    #[command(flatten)]
    common: Common,
}

impl Lint {
    pub fn run(mut self) -> Result<Exit> {
        self.images.retain(|image| self.pid.is_empty() || image != "/");
        self.images.extend(self.pid.iter().map(|pid| format!("/proc/{pid}/root")));
        if let Some(word) = self.images.iter().find(|image| Command::has_subcommand(image)) {
            bail!(helped(
                format!("{word} is a command, and must come before any option"),
                format!("write `imglint {word} ...`, or docker://{word} for an image of that name")
            ));
        }
        let linter = self.common.linter()?;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        let dockerfile = self.dockerfile.as_deref().map(Dockerfile::read).transpose()?;
        self.outputs.check(&self.common.inputs().images(&self.images).files(&self.baseline).files(&self.dockerfile))?;
        let mut report = lint_images(&linter, &self.images, self.publish);
        dockerfile
            .iter()
            .for_each(|dockerfile| report.images.iter_mut().for_each(|it| dockerfile.locate(&mut it.findings)));
        baseline.iter().for_each(|baseline| baseline.apply(&mut report));
        self.outputs.deliver(&report, &linter.rules, &repeated_options(&self.common.options))
    }
}

/// The options that `imglint fix` needs to see the same findings.
pub fn repeated_options(options: &LintOptions) -> Repeated {
    fn each<T: Display>(flag: &str, values: impl IntoIterator<Item = T>) -> String {
        values.into_iter().map(|value| format!(" --{flag} {}", word(&value.to_string()))).collect()
    }
    let paths = |flag: &str, paths: &[PathBuf]| each(flag, paths.iter().map(|path| path.display()));
    // Any other value may be a secret. A bare name takes the one that the user's shell has.
    let settings = options.env.iter().map(|setting| match setting.split_once('=') {
        Some((name, _)) if !is_relevant(name) => name,
        _ => setting,
    });
    let others = [
        each("platform", &options.platform),
        each("driver", &options.driver),
        each("pin", &options.pins),
        paths("rules", &options.policy.rules),
        paths("config", options.policy.config.as_slice()),
        if options.policy.no_config { " --no-config".into() } else { String::new() },
        paths("env-file", &options.env_file),
        each("env", settings),
        each("mount", &options.mount),
        each("user", &options.user),
        if options.read_only { " --read-only".into() } else { String::new() },
        each("launch", options.launch.map(|flag| Start::from(flag).word())),
        paths("ca-file", &options.ca_file),
        each("plain-http", &options.plain_http),
    ];
    Repeated { targets: each("target", &options.targets), others: others.concat() }
}
