//! `imglint log FILE`

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::lint::repeated_options;
use super::output::Outputs;
use super::{Common, Exit};
use crate::lint::lint_log;
use crate::log;

#[derive(Args)]
pub struct Log {
    /// The output of a job that ran with NCCL_DEBUG=INFO, which may be compressed, or - for stdin
    file: PathBuf,
    /// The image that the job ran. The log is held against what is predicted of it
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    common: Common,
}

impl Log {
    pub fn run(self) -> Result<Exit> {
        let linter = self.common.linter()?;
        ensure!(self.common.options.targets.len() < 2, "a job ran at one place, so give --target once");
        self.outputs.check(&self.common.inputs().images(&self.image).files([&self.file]))?;
        let (name, log) = if self.file == Path::new("-") {
            ("stdin".to_owned(), log::read(BufReader::new(io::stdin())))
        } else {
            let file = File::open(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
            (self.file.display().to_string(), log::read(BufReader::with_capacity(64 << 10, file)))
        };
        let report = lint_log(&linter, &name, &log.with_context(|| name.clone())?, self.image.as_deref())?;
        self.outputs.deliver(&report, &linter.rules, &repeated_options(&self.common.options))
    }
}
