//! `imglint pod FILE...`

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::output::Outputs;
use super::{Common, Exit};
use crate::report::{Baseline, Report};
use crate::workload::Manifests;

#[derive(Args)]
pub struct Pod {
    /// Manifests in YAML or JSON, or folders of them. With none, or -, they are read from stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read IMAGE where a manifest names NAME, as for an image that is not pushed yet
    #[arg(long, value_name = "NAME=IMAGE", value_parser = stand_in)]
    image: Vec<(String, String)>,
    #[command(flatten)]
    outputs: Outputs,
    /// An earlier JSON report. Only findings that it lacks fail the run
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

fn stand_in(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, image)| (name.to_owned(), image.to_owned())).ok_or("expected NAME=IMAGE")
}

impl Pod {
    pub fn run(mut self) -> Result<Exit> {
        let linter = self.common.linter()?;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        if self.files.is_empty() {
            ensure!(
                !io::stdin().is_terminal(),
                "name a manifest, or pipe one in\n  help: helm template CHART | imglint pod"
            );
            self.files.push("-".into());
        }
        let inputs = self.common.inputs().paths(&self.files, &["yaml", "yml", "json"]).files(&self.baseline);
        self.outputs.check(&inputs.images(self.image.iter().map(|(_, image)| image)))?;
        let mut manifests = Manifests::default();
        for path in &self.files {
            if path == Path::new("-") {
                manifests.read("stdin", io::stdin())?;
                continue;
            }
            for file in manifest_files(path)? {
                let name = file.display().to_string();
                manifests.read(&name, File::open(&file).with_context(|| format!("cannot read {name}"))?)?;
            }
        }
        let mut report = Report::of_manifests(&linter, &manifests, &self.image);
        if report.pods.is_empty() && report.errors.is_empty() {
            linter.settings.progress.warn("no object in the input has a pod template, so nothing was judged");
        }
        baseline.iter().for_each(|baseline| baseline.apply(&mut report));
        self.outputs.deliver(&report, &linter.rules, "")
    }
}

/// A folder stands for the manifests directly in it, as for `kubectl apply -f`.
fn manifest_files(path: &Path) -> Result<Vec<PathBuf>> {
    let Ok(entries) = path.read_dir() else { return Ok(vec![path.to_owned()]) };
    let is_manifest =
        |file: &PathBuf| file.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|it| end == *it));
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(is_manifest).collect();
    ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json file", path.display());
    files.sort();
    Ok(files)
}
