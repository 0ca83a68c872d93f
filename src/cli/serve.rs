//! `imglint serve`

use anyhow::Result;
use clap::Args;

use super::Exit;
use super::verbosity::Verbosity;
use crate::admission::{self, ServeOptions};
use crate::lint::LintOptions;

#[derive(Args)]
#[command(after_help = "Routes: POST /validate, POST /events, GET /healthz, GET /metrics.")]
pub struct Serve {
    #[command(flatten)]
    lint: LintOptions,
    #[command(flatten)]
    server: ServeOptions,
}

impl Serve {
    pub fn run(self, verbosity: Verbosity) -> Result<Exit> {
        let _log = admission::start_log(verbosity.filter());
        admission::serve(self.server, &self.lint).map(|()| Exit::Clean)
    }
}
