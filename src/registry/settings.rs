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

impl Settings {
    pub(super) fn wire(&self) -> Wire {
        Wire { idle_timeout: self.idle_timeout, pace: self.pace.clone() }
    }
}
