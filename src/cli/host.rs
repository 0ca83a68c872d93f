//! `imglint host`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tracing::warn;

use super::inputs::Inputs;
use super::options::{FailOptions, PolicyOptions};
use super::output::Outputs;
use super::{Exit, print_exactly};
use crate::base::explained::helped;
use crate::host::{Node, Probe};
use crate::lint::lint_hosts;
use crate::policy::Rules;
use crate::render::Repeated;
use crate::report::Baseline;

#[derive(Args)]
pub struct Host {
    /// Judge captures, or folders laid out like /, in place of this machine. Of several, the odd one is named
    #[arg(long, value_name = "PATH", num_args = 1..)]
    sysroot: Vec<PathBuf>,
    /// Also save all that was read, for --sysroot
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// In place of the report, write a target file for nodes like this one, to FILE or stdout
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    emit_target: Option<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
    /// An earlier JSON report. Only findings that it lacks fail the run
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyOptions,
    #[command(flatten)]
    fail: FailOptions,
}

impl Host {
    pub fn run(self) -> Result<Exit> {
        let rules = Rules::load(&self.policy.failing(&self.fail))?;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        let written = self.capture.iter().chain(&self.emit_target).map(PathBuf::as_path);
        let inputs = Inputs::of_policy(&self.policy, &[]).paths(&self.sysroot, &[]).files(&self.baseline);
        self.outputs.check_with(&Vec::from_iter(written.filter(|file| *file != Path::new("-"))), &inputs)?;
        ensure!(
            self.sysroot.len() < 2 || self.capture.is_none() && self.emit_target.is_none(),
            "--capture and --emit-target are for one node"
        );
        let mut probes: Vec<Probe> = self.sysroot.iter().map(|path| Probe::of_sysroot(path)).collect::<Result<_>>()?;
        if probes.is_empty() {
            ensure!(
                Path::new("/sys/kernel").exists() || Path::new("/proc/self").exists(),
                helped(
                    "this machine has no sysfs or procfs",
                    "run it on a Linux node, or judge a capture with --sysroot"
                )
            );
            probes.push(Probe::of_this_machine());
        }
        let mut nodes: Vec<(Node, Probe)> = probes.into_iter().map(|probe| (Node::read(&probe), probe)).collect();
        // Captures that were taken in containers, or of one node at two times, share a name.
        let names: Vec<String> = nodes.iter().map(|(node, _)| node.name.clone()).collect();
        for ((node, _), path) in nodes
            .iter_mut()
            .zip(&self.sysroot)
            .filter(|((node, _), _)| names.iter().filter(|name| **name == node.name).count() > 1)
        {
            node.name = format!("{} ({})", node.name, path.display());
        }
        let mut report = lint_hosts(&rules, &nodes);
        report.skipped.extend(nodes.iter().flat_map(|(node, _)| node.skipped()));
        // After the rules, since a user's may have asked for more files.
        self.capture.iter().try_for_each(|file| write(file, &nodes[0].1.capture()?))?;
        if let Some(file) = &self.emit_target {
            let node = &nodes[0].0;
            node.doubts_about_target().for_each(|doubt| warn!("{doubt}"));
            return write(file, &node.target_file(&rules.policy.targets)?).map(|()| Exit::Clean);
        } else if self.capture.as_deref() == Some(Path::new("-")) {
            return Ok(Exit::Clean);
        }
        baseline.iter().for_each(|baseline| baseline.apply(&mut report));
        self.outputs.deliver(&report, &rules, &Repeated::default())
    }
}

fn write(file: &Path, text: &str) -> Result<()> {
    if file == Path::new("-") {
        print_exactly(text)
    } else {
        fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
    }
}
