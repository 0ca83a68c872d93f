//! A part of a blob, read so that it survives a broken connection.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use tracing::info;

use super::repository::Repository;
use super::retry::{self, without_url};
use super::wire::{Interruption, Meter, Response};
use crate::base::explained::{Explained, helped};
use crate::image::Blob;

/// What the parts of one blob share.
pub struct Download {
    pub repository: Arc<Repository>,
    pub blob: Blob,
    /// What was last asked for, and where that was redirected to. Asking there spares the registry a request for each part.
    storage: Mutex<Option<(Url, Url)>>,
}

impl Download {
    pub fn new(repository: &Arc<Repository>, blob: &Blob) -> Arc<Self> {
        Arc::new(Self { repository: Arc::clone(repository), blob: blob.clone(), storage: Mutex::default() })
    }

    fn storage(&self) -> MutexGuard<'_, Option<(Url, Url)>> {
        self.storage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The reply, and the byte at which its body starts.
    fn request(&self, part: &Range<u64>) -> Result<(Response, u64)> {
        let whole = *part == (0..self.blob.size);
        let range = |request: RequestBuilder| {
            if whole { request } else { request.header(RANGE, format!("bytes={}-{}", part.start, part.end - 1)) }
        };
        let response = self.repository.first(false, |client| {
            let url = client.url(&format!("blobs/{}", self.blob.digest))?;
            let storage = self.storage().clone().filter(|(asked, _)| *asked == url);
            // A signed URL expires, and then the registry gives a new one.
            let direct = storage.and_then(|(_, url)| client.send_once(&Method::GET, &url, &range).ok());
            let mut response = match direct.filter(|response| response.status() == StatusCode::PARTIAL_CONTENT) {
                Some(response) => response,
                None => client.send_once(&Method::GET, &url, &range)?,
            };
            if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
                response = client.send_once(&Method::GET, &url, &|request| request)?;
            }
            if response.status() == StatusCode::PARTIAL_CONTENT {
                *self.storage() = (*response.url() != url).then(|| (url, response.url().clone()));
            }
            Ok(client.successful(response)?)
        })?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            return Ok((response, 0));
        }
        let sent = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let first = sent.trim_start_matches("bytes ").split('-').next().and_then(|first| first.parse().ok());
        let first = first.unwrap_or(u64::MAX);
        let start = part.start;
        ensure!(first <= start, "the registry sent the range {sent:?} when asked to go on from byte {start}");
        Ok((response, first))
    }
}

pub struct Resuming {
    download: Arc<Download>,
    unread: Range<u64>,
    /// Whether it goes on to the blob's end when the server ignores `Range`. If not, that is a failure.
    takes_all: bool,
    response: Option<Response>,
    /// Bytes that a server which ignores `Range` sends again.
    to_discard: u64,
    /// Since the last progress.
    failures: usize,
    /// That of the last reply, so that a trickle shows across connections.
    meter: Meter,
}

impl Resuming {
    pub fn new(download: &Arc<Download>, part: Range<u64>, takes_all: bool) -> Self {
        Self {
            download: Arc::clone(download),
            unread: part,
            takes_all,
            response: None,
            to_discard: 0,
            failures: 0,
            meter: Meter::default(),
        }
    }

    fn open(&mut self) -> Result<Response> {
        let (mut response, first) = self.download.request(&self.unread)?;
        response.meter = self.meter;
        if response.status() != StatusCode::PARTIAL_CONTENT || first < self.unread.start {
            ensure!(self.takes_all, "the registry ignores Range");
            self.unread.end = self.download.blob.size;
        }
        self.to_discard = self.unread.start - first;
        Ok(response)
    }
}

impl Read for Resuming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.unread.is_empty() && !buffer.is_empty() {
            let mut response = match self.response.take() {
                Some(response) => response,
                None => self.open().map_err(|error| io::Error::other(Explained::of(error.as_ref()).into_error()))?,
            };
            let discarded =
                io::copy(&mut response.by_ref().take(std::mem::take(&mut self.to_discard)), &mut io::sink());
            let left = self.unread.end - self.unread.start;
            let result = discarded.and_then(|_| response.by_ref().take(left).read(buffer));
            let is_final = result.as_ref().is_err_and(Interruption::is_final);
            self.meter = response.meter;
            let cause = match result {
                Ok(0) => "the body ended early".to_owned(),
                Ok(count) => {
                    self.unread.start += count as u64;
                    (self.response, self.failures) = (Some(response), 0);
                    return Ok(count);
                }
                Err(error) => without_url(error),
            };
            let Download { repository, blob, .. } = &*self.download;
            let broke = format!("the download broke off at byte {} of {} ({cause})", self.unread.start, blob.size);
            if is_final {
                return Err(io::Error::other(broke));
            }
            let Some(pause) = retry::pauses().nth(self.failures) else {
                return Err(io::Error::other(helped(
                    broke,
                    "six tries got no further; the registry's copy may be cut short",
                )));
            };
            info!("  {}: {broke}; resuming", blob.digest.short());
            // The first break after progress is usually a load balancer closing a long connection, and needs no wait.
            if self.failures > 0 {
                *self.download.storage() = None;
                repository.settings.wire().pause(pause).map_err(io::Error::other)?;
            }
            self.failures += 1;
        }
        Ok(0)
    }
}
