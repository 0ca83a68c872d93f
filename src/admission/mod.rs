//! `imglint serve`: the admission webhook, and the receiver of registries' push events.

mod cluster;
mod containers;
mod events;
mod images;
mod kinds;
mod logins;
mod lookups;
mod memo;
mod memory;
mod metrics;
mod options;
mod outcome;
mod review;
mod routes;
mod server;
mod submitted;
mod tls;
mod turns;
mod weight;

use std::sync::Arc;

use anyhow::Result;

pub use options::ServeOptions;

use crate::base::log::Log;
use crate::base::progress::Progress;
use crate::index::Bounds;
use crate::lint::{LintOptions, Linter};
use cluster::Cluster;
use events::Pushes;
use images::Images;
use memory::Room;
use metrics::Metrics;

/// For the indexes that were used last, and again for those that were published.
const INDEX_MEMORY: u64 = 32 << 20;
/// For each image that is being read.
const LAYERS_AT_ONCE: usize = 3;

/// All that the handlers share. None of it must outlive the process or be the same in two replicas.
struct Gate {
    options: ServeOptions,
    linter: Linter,
    /// `None` outside a cluster.
    cluster: Option<Cluster>,
    images: Images,
    room: Arc<Room>,
    /// `None` when no secret was given.
    pushes: Option<Pushes>,
    metrics: Metrics,
    log: Log,
}

/// Runs until SIGTERM or SIGINT.
pub fn serve(options: ServeOptions, lint: &LintOptions) -> Result<()> {
    let (log, _flusher) = Log::start();
    let mut linter = Linter::new(lint, Progress::Log(log.clone()))?;
    let image = usize::from(options.index_size) << 20;
    linter.limit(Bounds { recent: INDEX_MEMORY, image, layers_at_once: LAYERS_AT_ONCE });
    let room = Arc::default();
    let gate = Gate {
        linter,
        cluster: Cluster::find(&options.service_account, options.limits(), &room, &log)?,
        images: Images::new(&options, &log),
        pushes: Pushes::new(&options, &log)?,
        room,
        metrics: Metrics::default(),
        options,
        log,
    };
    server::run(&Arc::new(gate))
}
