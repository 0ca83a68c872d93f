//! The server's settings. `imglint serve --help` explains each.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::memo::Limits;

/// For the small answers of one kind.
const MEMO_MEMORY: u64 = 4 << 20;

pub struct ServeOptions {
    pub listen: Listen,
    pub tls_cert: PathBuf,
    pub tls_key: PathBuf,
    pub registries: Vec<String>,
    pub mode: Mode,
    pub on_pending: Answer,
    pub on_unknown: Option<Answer>,
    pub all_pods: bool,
    pub mutate: bool,
    pub wait: Duration,
    pub remember: Duration,
    pub queue: usize,
    /// How many images may be read at once.
    pub readers: u8,
    /// In MiB.
    pub index_size: u16,
    /// In megabytes.
    pub cache_size: u32,
    pub events_secret_file: Option<PathBuf>,
    pub publish: bool,
    pub service_account: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Audit,
    Warn,
    Enforce,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Allow,
    Deny,
}

#[derive(Clone, Copy)]
pub enum Listen {
    At(SocketAddr),
    /// On this port, in every address family that the machine has.
    Everywhere(u16),
}

impl ServeOptions {
    pub(super) fn limits(&self) -> Limits {
        Limits { lifetime: self.remember, failure_lifetime: self.remember, flights: self.queue, memory: MEMO_MEMORY }
    }

    /// The host as the settings spell it, if they list it.
    pub(super) fn listed(&self, host: &str) -> Option<&String> {
        self.registries.iter().find(|listed| listed.eq_ignore_ascii_case(host))
    }
}
