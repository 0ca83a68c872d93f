//! `imglint serve`: the admission webhook, and the receiver of registries' push events.

mod cluster;
mod events;
mod images;
mod memo;
mod metrics;
mod options;
mod review;
mod routes;
mod server;
mod tls;

use std::sync::Arc;

use anyhow::Result;

pub use options::ServeOptions;

use crate::base::log::Log;
use crate::base::progress::Progress;
use crate::lint::{LintOptions, Linter};
use cluster::Cluster;
use events::Pushes;
use images::Images;
use metrics::Metrics;

/// All that the handlers share. None of it must outlive the process or be the same in two replicas.
struct Gate {
    options: ServeOptions,
    linter: Linter,
    /// `None` outside a cluster.
    cluster: Option<Cluster>,
    images: Images,
    /// `None` when no secret was given.
    pushes: Option<Pushes>,
    metrics: Metrics,
    log: Log,
}

/// Runs until SIGTERM or SIGINT.
pub fn serve(options: ServeOptions, lint: &LintOptions) -> Result<()> {
    let (log, _flusher) = Log::start();
    let gate = Gate {
        linter: Linter::new(lint, Progress::Log(log.clone()))?,
        cluster: Cluster::find(&options.service_account, options.limits())?,
        images: Images::new(&options),
        pushes: Pushes::new(&options)?,
        metrics: Metrics::default(),
        options,
        log,
    };
    server::run(&Arc::new(gate))
}
