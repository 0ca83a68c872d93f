//! The server's settings. The comments here are the command line's help.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::memo::Limits;
use crate::image::Reference;

/// For the small answers of one kind.
const MEMO_MEMORY: u64 = 4 << 20;

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ServeOptions {
    /// Such as 10.0.0.5:8443. With no host, as in :8443, every address of IPv4 and IPv6
    #[arg(long, value_name = "ADDRESS", default_value = ":8443", value_parser = address)]
    pub listen: Listen,
    /// The certificate chain, in PEM. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    pub tls_cert: PathBuf,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_key: PathBuf,
    /// A registry that may be contacted. Images from any other are unknown
    #[arg(long = "registry", value_name = "HOST", required = true, num_args = 1.., value_delimiter = ',')]
    #[arg(value_parser = Reference::host_named)]
    pub registries: Vec<String>,
    /// What happens to a pod that fails
    #[arg(long, value_enum, default_value = "warn")]
    pub mode: Mode,
    /// For a pod whose image is still being read
    #[arg(long, value_enum, value_name = "ANSWER", default_value = "allow")]
    pub on_pending: Answer,
    /// For a pod whose image cannot be read [default: allow, or deny with --fail-on-unknown]
    #[arg(long, value_enum, value_name = "ANSWER")]
    pub on_unknown: Option<Answer>,
    /// Also judge pods that ask for no GPU
    #[arg(long)]
    pub all_pods: bool,
    /// How long a review may wait for a verdict. The API server's own deadline shortens it
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    pub wait: Duration,
    /// How long a tag is taken to stay at its digest, and a ConfigMap or Secret to stay the same
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    pub remember: Duration,
    /// How many verdicts may be waiting, and how many push events of each registry
    #[arg(long, value_name = "N", default_value_t = 128)]
    pub queue: usize,
    /// How many images may be read at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    pub readers: u8,
    /// An image whose layer indexes are larger is unknown. The default is enough for about a million files
    #[arg(long, value_name = "MIB", default_value_t = 128)]
    pub index_size: u16,
    /// Drop the least recently used indexes beyond this size
    #[arg(long, value_name = "MEGABYTES", default_value_t = 2000)]
    pub cache_size: u32,
    /// Holds the secret that push events must bring. IMGLINT_EVENTS_SECRET may give it instead
    #[arg(long, value_name = "FILE")]
    pub events_secret_file: Option<PathBuf>,
    /// Attach the report and the layer indexes to each image that is pushed
    #[arg(long)]
    pub publish: bool,
    /// The folder with the token and ca.crt for the API server that KUBERNETES_SERVICE_HOST names
    #[arg(long, value_name = "DIR", default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    pub service_account: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// It is admitted, and only the logs tell
    Audit,
    /// It is admitted, with a warning to the client
    Warn,
    /// It is denied
    Enforce,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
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

fn address(text: &str) -> Result<Listen, &'static str> {
    let parsed = match text.strip_prefix(':') {
        Some(port) => port.parse().ok().map(Listen::Everywhere),
        None => text.replacen("localhost:", "127.0.0.1:", 1).parse().ok().map(Listen::At),
    };
    parsed.ok_or("expected an address and a port, such as :8443 or 0.0.0.0:8443")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim_end_matches('s').parse().ok().filter(|seconds| (0.0..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds, up to a day")
}
