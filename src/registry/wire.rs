//! HTTP for blocking callers, in which every wait has a timeout and can be stopped.
//!
//! reqwest's own blocking client can do neither for an upload, and nothing interrupts it.

use std::io::{self, Read};
use std::ops::Deref;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Error;
use http_body_util::channel::Channel;
use hyper::body::{Buf, Bytes};
use regex::Regex;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Request, RequestBuilder, Url};
use tokio::runtime::{Builder, Runtime};
use tracing::debug;

use super::failure::{Failure, Unanswered};
use super::pace::{Pace, Stopped};

/// A body that comes slower than this, for this many idle timeouts, would never end.
const TRICKLE_BYTES_PER_SECOND: u64 = 32;
const TRICKLE_TIMEOUTS: u32 = 5;
const UPLOAD_PIECE: u64 = 64 << 10;
/// What may lie in the sockets' buffers, where its progress cannot be seen, and the least rate assumed for it.
const BUFFERED_BYTES: u64 = 6 << 20;
const BUFFERED_BYTES_PER_SECOND: f64 = 200e3;
/// A registry hashes and moves a blob before it answers.
const STORED_BYTES_PER_SECOND: u64 = 20_000_000;

static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("network").enable_all().build());

#[derive(Debug, thiserror::Error)]
pub enum Interruption {
    #[error("timed out after {} s of silence", .0.as_secs())]
    Silence(Duration),
    #[error("timed out, since it trickles at under {TRICKLE_BYTES_PER_SECOND} bytes a second")]
    Trickle,
    #[error(transparent)]
    Stopped(Stopped),
    #[error("cannot start the network's thread: {0}")]
    NoThread(&'static io::Error),
}

impl Interruption {
    /// Whether a read failed in a way that another try would not mend.
    pub fn is_final(error: &io::Error) -> bool {
        error.get_ref().and_then(|cause| cause.downcast_ref()).is_some_and(|it| !matches!(it, Self::Silence(_)))
    }

    fn at(self, host: &str) -> Failure {
        match self {
            Self::Silence(_) => {
                Failure::passing(Unanswered { message: format!("no answer from {host}: {self}"), lacks_tls: false })
            }
            other => Failure::Final(other.into()),
        }
    }
}

#[derive(Clone)]
pub struct Wire {
    pub idle_timeout: Duration,
    pub pace: Pace,
}

/// An upload's content, and its size.
pub type Content<'a> = (&'a mut dyn Read, u64);

impl Wire {
    pub fn within(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    pub fn pause(&self, time: Duration) -> Result<(), Interruption> {
        match self.wait(time, std::future::pending()) {
            Err(Interruption::Silence(_)) => Ok(()),
            other => other,
        }
    }

    pub fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let (client, request) = request.build_split();
        let request = request?;
        let host = request.url().authority().to_owned();
        let answer = self.wait(self.idle_timeout, execute(client, request));
        Ok(self.response(answer.map_err(|cause| cause.at(&host))??))
    }

    /// It may take any time, as long as the server keeps taking bytes.
    pub fn upload(&self, request: RequestBuilder, (content, size): Content) -> Result<Response, Failure> {
        let (mut sender, body) = Channel::<Bytes>::new(2);
        let (client, request) = request.header(CONTENT_LENGTH, size).body(Body::wrap(body)).build_split();
        let request: Request = request?;
        let host = request.url().authority().to_owned();
        let mut answer = pin!(execute(client, request));
        let start = Instant::now();
        let mut sent = 0;
        loop {
            let mut piece = Vec::with_capacity(UPLOAD_PIECE as usize);
            let length = content.take(UPLOAD_PIECE).read_to_end(&mut piece).map_err(Error::from)?;
            if length == 0 {
                break;
            }
            let step = async {
                tokio::select! {
                    biased;
                    early = &mut answer => Some(early),
                    Ok(()) = sender.send_data(piece.into()) => None,
                }
            };
            if let Some(early) = self.wait(self.upload_patience(sent, start), step).map_err(|it| it.at(&host))? {
                return Ok(self.response(early?));
            }
            sent += length as u64;
        }
        drop(sender);
        let patience = self.upload_patience(sent, start) + Duration::from_secs(size / STORED_BYTES_PER_SECOND);
        Ok(self.response(self.wait(patience, answer).map_err(|cause| cause.at(&host))??))
    }

    /// The buffers get time to drain at half the rate that was seen.
    fn upload_patience(&self, sent: u64, start: Instant) -> Duration {
        let buffered = sent.min(BUFFERED_BYTES);
        let rate = (sent - buffered) as f64 / start.elapsed().as_secs_f64() / 2.0;
        self.idle_timeout * 2 + Duration::from_secs_f64(buffered as f64 / rate.max(BUFFERED_BYTES_PER_SECOND))
    }

    fn response(&self, inner: reqwest::Response) -> Response {
        Response { inner, wire: self.clone(), unread: Bytes::new(), meter: Meter::default() }
    }

    fn wait<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Result<T, Interruption> {
        let _context = RUNTIME.as_ref().map_err(Interruption::NoThread)?.enter();
        let _waiting = self.pace.waiting();
        let first = async {
            tokio::select! {
                biased;
                done = work, if !self.pace.is_stopped() => Ok(done),
                () = self.pace.stopped() => Err(Interruption::Stopped(Stopped)),
                () = tokio::time::sleep(limit) => Err(Interruption::Silence(limit)),
            }
        };
        // The caller may be inside a task of another runtime, whose budget must not apply here.
        pollster::block_on(tokio::task::unconstrained(first))
    }
}

/// The bytes of a body against the time spent waiting for them.
#[derive(Clone, Copy, Default)]
pub struct Meter {
    bytes: u64,
    waited: Duration,
}

pub struct Response {
    inner: reqwest::Response,
    wire: Wire,
    unread: Bytes,
    /// A resumed download takes over the last one's.
    pub meter: Meter,
}

impl Response {
    pub fn remember(&mut self, value: impl Clone + Send + Sync + 'static) {
        self.inner.extensions_mut().insert(value);
    }

    fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        if self.meter.waited > self.wire.idle_timeout * TRICKLE_TIMEOUTS {
            let Meter { bytes, waited } = std::mem::take(&mut self.meter);
            // With no byte at all it is silence, which has its own count of tries.
            if (1..waited.as_secs() * TRICKLE_BYTES_PER_SECOND).contains(&bytes) {
                return Err(io::Error::other(Interruption::Trickle));
            }
        }
        let start = Instant::now();
        let chunk = self.wire.wait(self.wire.idle_timeout, self.inner.chunk());
        self.meter.waited += start.elapsed();
        let chunk = chunk.map_err(io::Error::other)?.map_err(io::Error::other)?;
        let length = chunk.as_ref().map_or(0, Bytes::len) as u64;
        self.meter.bytes += length;
        self.wire.pace.count(length);
        Ok(chunk)
    }
}

impl Deref for Response {
    type Target = reqwest::Response;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(chunk) = self.next_chunk()? else { return Ok(0) };
            self.unread = chunk;
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

async fn execute(client: reqwest::Client, request: Request) -> reqwest::Result<reqwest::Response> {
    let shown =
        tracing::enabled!(tracing::Level::DEBUG).then(|| format!("{} {}", request.method(), shown(request.url())));
    let answer = client.execute(request).await;
    let status = answer.as_ref().map(reqwest::Response::status);
    debug!("{}: {}", shown.unwrap_or_default(), status.map_or("no answer".into(), |status| status.to_string()));
    answer
}

/// A signature may be in a URL's query or in its path, so only the paths of the registry's own API are shown.
fn shown(url: &Url) -> String {
    static OF_API: LazyLock<Regex> = LazyLock::new(|| {
        let below_repository = r"manifests/[^/]+|(blobs|referrers)/sha[0-9]+:[0-9a-f]+|blobs/uploads/|tags/list";
        Regex::new(&format!(r"^/v2/(_catalog|.+/({below_repository}))?$")).expect("valid")
    });
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let path = if OF_API.is_match(url.path()) { url.path() } else { "/…" };
    format!("{}://{}{port}{path}", url.scheme(), url.host_str().unwrap_or_default())
}
