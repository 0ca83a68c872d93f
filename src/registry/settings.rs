//! How a run talks to registries.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::credentials::Credentials;
use super::lanes::Lanes;
use super::pace::Pace;
use super::pool::Pool;
use super::wire::Wire;

#[derive(Clone)]
pub struct Settings {
    /// PEM files with roots to trust beside the usual ones.
    pub ca_files: Vec<PathBuf>,
    /// Hosts that speak HTTP although they are not on loopback.
    pub plain_http: Vec<String>,
    /// How long a connection may stay silent. A whole request has no time limit: a layer can take an hour.
    pub idle_timeout: Duration,

    /// To use in place of this machine's own, as a pod's pull secret is.
    pub credentials: Option<Arc<Credentials>>,
    pub pool: Pool,
    pub lanes: Lanes,
    pub pace: Pace,
}

/// What the user says of it.
#[derive(Clone, Debug, Default)]
pub struct NetworkOptions {
    pub ca_files: Vec<PathBuf>,
    pub plain_http: Vec<String>,
    pub idle_timeout: Option<Duration>,
    /// How many ranges of one layer to fetch at once.
    pub ranges: Option<u8>,
}

impl Settings {
    pub fn new(options: NetworkOptions) -> Self {
        Self {
            ca_files: options.ca_files,
            plain_http: options.plain_http,
            idle_timeout: options.idle_timeout.unwrap_or(Duration::from_secs(60)),
            credentials: None,
            pool: Pool::default(),
            lanes: Lanes::new(options.ranges.unwrap_or(8).into()),
            pace: Pace::default(),
        }
    }

    pub(super) fn wire(&self) -> Wire {
        Wire { idle_timeout: self.idle_timeout, pace: self.pace.clone() }
    }
}
