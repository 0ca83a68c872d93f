//! `imglint pod FILE...`

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use tracing::warn;

use super::output::{Outputs, deliver_aside};
use super::{Common, Exit, print_exactly};
use crate::base::doubt::Doubt;
use crate::base::explained::helped;
use crate::lint::{lint_manifests, mend_manifests};
use crate::render::Repeated;
use crate::report::Baseline;
use crate::workload::Manifests;

#[derive(Args)]
pub struct Pod {
    /// Manifests in YAML or JSON, or folders of them. With none, or -, they are read from stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read IMAGE where a manifest names NAME, as for an image that is not pushed yet
    #[arg(long, value_name = "NAME=IMAGE", value_parser = stand_in)]
    image: Vec<(String, String)>,
    /// Print the manifests with the variables that are proved to mend them. What remains is reported on stderr
    #[arg(long, value_name = "FORM", num_args = 0..=1, require_equals = true, default_missing_value = "manifests")]
    #[arg(conflicts_with = "formats")]
    fix: Option<FixForm>,
    /// With --fix, also change which NCCL runs, and undo settings that may be deliberate
    #[arg(long = "unsafe", requires = "fix")]
    allow_unsafe: bool,
    #[command(flatten)]
    outputs: Outputs,
    /// An earlier JSON report. Only findings that it lacks fail the run
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, ValueEnum)]
enum FixForm {
    /// The input, with its order and comments
    Manifests,
    /// The `patches` of a kustomization.yaml, each a JSON patch
    Kustomize,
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
                helped("name a manifest, or pipe one in", "helm template CHART | imglint pod")
            );
            self.files.push("-".into());
        }
        let inputs = self.common.inputs().paths(&self.files, &["yaml", "yml", "json"]).files(&self.baseline);
        self.outputs.check(&inputs.images(self.image.iter().map(|(_, image)| image)))?;
        let mut manifests = Manifests::default();
        let mut subfolders = Vec::new();
        for path in &self.files {
            if path == Path::new("-") {
                manifests.read("stdin", io::stdin())?;
                continue;
            }
            let (files, folders) = manifest_files(path)?;
            subfolders.extend(folders.into_iter().filter(|folder| !self.files.contains(folder)));
            for file in files {
                let name = file.display().to_string();
                manifests.read(&name, File::open(&file).with_context(|| format!("cannot read {name}"))?)?;
            }
        }
        let mending =
            self.fix.map(|_| mend_manifests(&linter, &manifests, &self.image, self.allow_unsafe)).transpose()?;
        let mut report = lint_manifests(&linter, mending.as_ref().map_or(&manifests, |it| &it.manifests), &self.image);
        if report.pods.is_empty() && report.errors.is_empty() {
            warn!("no object in the input has a pod template, so nothing was judged");
        }
        let in_subfolder = Doubt::new("of a folder, only the files directly in it are read").help("name it too");
        report.skipped.extend(subfolders.iter().map(|folder| in_subfolder.clone().about(folder.display().to_string())));
        baseline.iter().for_each(|baseline| baseline.apply(&mut report));
        let Some((form, mending)) = self.fix.zip(mending) else {
            return self.outputs.deliver(&report, &linter.rules, &Repeated::default());
        };
        print_exactly(&match form {
            FixForm::Manifests => mending.text(&manifests)?,
            FixForm::Kustomize => mending.patches()?,
        })?;
        Ok(deliver_aside(&report, &linter.rules))
    }
}

/// A folder stands for the manifests directly in it, as for `kubectl apply -f`. Its subfolders are returned too.
fn manifest_files(path: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    if !path.is_dir() {
        return Ok((vec![path.to_owned()], Vec::new()));
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
    entries.sort();
    let (mut folders, mut files): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.is_dir());
    files.retain(|file| file.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|it| end == *it)));
    folders.retain(|folder| folder.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json file", path.display());
    Ok((files, folders))
}
