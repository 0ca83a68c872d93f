//! `imglint completions SHELL` and `imglint man`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, CommandFactory};

use super::{Cli, Exit, print_exactly};

#[derive(Args)]
pub struct Completions {
    #[arg(value_enum)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "imglint", &mut script);
        print_exactly(&String::from_utf8(script)?).map(|()| Exit::Clean)
    }
}

#[derive(Args)]
pub struct Man {
    /// Write imglint.1, and a page for each command, into this folder
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

impl Man {
    pub fn run(self) -> Result<Exit> {
        let command = Cli::command().disable_help_subcommand(true);
        if let Some(folder) = self.output {
            std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(command, &folder))
                .with_context(|| format!("cannot write in {}", folder.display()))?;
            return Ok(Exit::Clean);
        }
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page)?;
        print_exactly(&String::from_utf8(page)?).map(|()| Exit::Clean)
    }
}
