//! `imglint serve`

use anyhow::Result;
use clap::Args;

use super::Exit;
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
    pub fn run(self) -> Result<Exit> {
        admission::serve(self.server, &self.lint).map(|()| Exit::Clean)
    }
}
