//! `imglint [lint] IMAGE...`

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};

use super::output::Outputs;
use super::{Command, Common, Exit};
use crate::lint::LintOptions;
use crate::report::{Baseline, Dockerfile, Report};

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
            bail!(
                "{word} is a command, and must come before any option\n  \
                 help: write `imglint {word} ...`, or docker://{word} for an image of that name"
            );
        }
        let linter = self.common.linter()?;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        let dockerfile = self.dockerfile.as_deref().map(Dockerfile::read).transpose()?;
        self.outputs.check(&self.common.inputs().images(&self.images).files(&self.baseline).files(&self.dockerfile))?;
        let mut report = Report::of(&linter, &self.images, self.publish);
        dockerfile
            .iter()
            .for_each(|dockerfile| report.images.iter_mut().for_each(|it| dockerfile.locate(&mut it.findings)));
        baseline.iter().for_each(|baseline| baseline.apply(&mut report));
        self.outputs.deliver(&report, &linter.rules, &repeated_options(&self.common.options))
    }
}

/// The options that `imglint fix` needs to see the same findings. Values of `--env` are left out: they may be secrets.
fn repeated_options(options: &LintOptions) -> String {
    let paths = |flag: &'static str, paths: &[PathBuf]| {
        paths.iter().map(|path| (flag, path.display().to_string())).collect::<Vec<_>>()
    };
    let mut flags: Vec<(&str, String)> = options.targets.iter().map(|target| ("target", target.clone())).collect();
    flags.extend(options.platform.iter().map(|platform| ("platform", platform.to_string())));
    flags.extend(options.pins.iter().map(|pin| ("pin", pin.to_string())));
    flags.extend(
        [
            paths("rules", &options.policy.rules),
            paths("config", options.policy.config.as_slice()),
            paths("env-file", &options.env_file),
        ]
        .concat(),
    );
    flags.extend(
        options
            .mount
            .iter()
            .map(|mount| ("mount", mount.clone()))
            .chain(options.user.clone().map(|user| ("user", user))),
    );
    flags.extend(options.launch.map(|start| ("launch", start.word().to_owned())));
    let quoted = |value: &str| {
        if value.chars().all(|c| c.is_ascii_alphanumeric() || ",-./:_".contains(c)) {
            value.to_owned()
        } else {
            shlex::try_quote(value).unwrap_or_default().into_owned()
        }
    };
    flags.into_iter().map(|(flag, value)| format!(" --{flag} {}", quoted(&value))).collect()
}
