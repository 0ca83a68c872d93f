//! `imglint serve`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::Exit;
use super::options::LintOptions;
use super::verbosity::Verbosity;
use crate::admission::{self, Answer, Listen, Mode, ServeOptions};
use crate::image::Reference;

#[derive(Args)]
#[command(after_help = "Routes: POST /validate, POST /events, GET /healthz, GET /metrics.")]
pub struct Serve {
    #[command(flatten)]
    lint: LintOptions,
    #[command(flatten)]
    server: ServerFlags,
}

impl Serve {
    pub fn run(self, verbosity: Verbosity) -> Result<Exit> {
        let _log = admission::start_log(verbosity.filter());
        admission::serve(self.server.options(), self.lint.run_options()?).map(|()| Exit::Clean)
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

#[derive(Args)]
#[command(next_help_heading = "Server")]
struct ServerFlags {
    /// Such as 10.0.0.5:8443. With no host, as in :8443, every address of IPv4 and IPv6
    #[arg(long, value_name = "ADDRESS", default_value = ":8443", value_parser = address)]
    listen: Listen,
    /// The certificate chain, in PEM. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert: PathBuf,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: PathBuf,
    /// A registry that may be contacted. Images from any other are unknown
    #[arg(long = "registry", value_name = "HOST", required = true, num_args = 1.., value_delimiter = ',')]
    #[arg(value_parser = Reference::host_named)]
    registries: Vec<String>,
    /// What happens to a pod that fails
    #[arg(long, value_enum, default_value = "warn")]
    mode: ModeFlag,
    /// For a pod whose image is still being read
    #[arg(long, value_enum, value_name = "ANSWER", default_value = "allow")]
    on_pending: AnswerFlag,
    /// For a pod whose image cannot be read [default: allow, or deny with --fail-on-unknown]
    #[arg(long, value_enum, value_name = "ANSWER")]
    on_unknown: Option<AnswerFlag>,
    /// Also judge pods that ask for no GPU
    #[arg(long)]
    all_pods: bool,
    /// Answer POST /mutate, which gives new pods the variables that are proved to mend them
    #[arg(long)]
    mutate: bool,
    /// How long a review may wait for a verdict. The API server's own deadline shortens it
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    wait: Duration,
    /// How long a tag is taken to stay at its digest, and a ConfigMap or Secret to stay the same
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    remember: Duration,
    /// How many verdicts may be waiting, and how many push events of each registry
    #[arg(long, value_name = "N", default_value_t = 128)]
    queue: usize,
    /// How many images may be read at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    readers: u8,
    /// An image whose layer indexes are larger is unknown. The default is enough for a few hundred thousand files
    #[arg(long, value_name = "MIB", default_value_t = 128)]
    index_size: u16,
    /// Drop the least recently used indexes beyond this size
    #[arg(long, value_name = "MEGABYTES", default_value_t = 2000)]
    cache_size: u32,
    /// Holds the secret that push events must bring. IMGLINT_EVENTS_SECRET may give it instead
    #[arg(long, value_name = "FILE")]
    events_secret_file: Option<PathBuf>,
    /// Attach the report and the layer indexes to each image that is pushed
    #[arg(long)]
    publish: bool,
    /// The folder with the token and ca.crt for the API server that KUBERNETES_SERVICE_HOST names
    #[arg(long, value_name = "DIR", default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    service_account: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeFlag {
    /// It is admitted, and only the logs tell
    Audit,
    /// It is admitted, with a warning to the client
    Warn,
    /// It is denied
    Enforce,
}

#[derive(Clone, Copy, ValueEnum)]
enum AnswerFlag {
    Allow,
    Deny,
}

impl ServerFlags {
    fn options(self) -> ServeOptions {
        let answer = |flag| match flag {
            AnswerFlag::Allow => Answer::Allow,
            AnswerFlag::Deny => Answer::Deny,
        };
        ServeOptions {
            mode: match self.mode {
                ModeFlag::Audit => Mode::Audit,
                ModeFlag::Warn => Mode::Warn,
                ModeFlag::Enforce => Mode::Enforce,
            },
            on_pending: answer(self.on_pending),
            on_unknown: self.on_unknown.map(answer),
            listen: self.listen,
            tls_cert: self.tls_cert,
            tls_key: self.tls_key,
            registries: self.registries,
            all_pods: self.all_pods,
            mutate: self.mutate,
            wait: self.wait,
            remember: self.remember,
            queue: self.queue,
            readers: self.readers,
            index_size: self.index_size,
            cache_size: self.cache_size,
            events_secret_file: self.events_secret_file,
            publish: self.publish,
            service_account: self.service_account,
        }
    }
}
