//! `imglint serve`: the admission webhook, and the receiver of registries' push events.

mod cluster;
mod containers;
mod events;
mod images;
mod kinds;
mod log;
mod logins;
mod lookups;
mod memo;
mod memory;
mod metrics;
mod mutation;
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

pub use log::start_log;
pub use options::{Answer, Listen, Mode, ServeOptions};

use crate::index::Bounds;
use crate::lint::{Linter, RunOptions};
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
}

/// Runs until SIGTERM or SIGINT.
pub fn serve(options: ServeOptions, run: RunOptions) -> Result<()> {
    let mut linter = Linter::new(run)?;
    let image = usize::from(options.index_size) << 20;
    linter.reader.layers.limit(Bounds { recent: INDEX_MEMORY, image, layers_at_once: LAYERS_AT_ONCE });
    let room = Arc::default();
    let gate = Gate {
        linter,
        cluster: Cluster::find(&options.service_account, options.limits(), &room)?,
        images: Images::new(&options),
        pushes: Pushes::new(&options)?,
        room,
        metrics: Metrics::default(),
        options,
    };
    server::run(&Arc::new(gate))
}
