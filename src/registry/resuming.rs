//! A part of a blob, read so that it survives a broken connection.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{Method, StatusCode, Url};

use super::Repository;
use super::retry::{self, without_url};
use crate::image::Blob;

/// What the parts of one blob share.
pub struct Download {
    pub repository: Arc<Repository>,
    pub blob: Blob,
    /// Where the registry last redirected to. Asking there spares the registry a request for each part.
    storage: Mutex<Option<Url>>,
}

impl Download {
    pub fn new(repository: &Arc<Repository>, blob: &Blob) -> Arc<Self> {
        Arc::new(Self { repository: Arc::clone(repository), blob: blob.clone(), storage: Mutex::default() })
    }

    fn storage(&self) -> MutexGuard<'_, Option<Url>> {
        self.storage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The reply, and the byte at which its body starts.
    fn request(&self, part: &Range<u64>) -> Result<(Response, u64)> {
        let (repository, whole) = (&self.repository, *part == (0..self.blob.size));
        let range = |request: RequestBuilder| {
            if whole { request } else { request.header(RANGE, format!("bytes={}-{}", part.start, part.end - 1)) }
        };
        let (url, storage) = (repository.url(&format!("blobs/{}", self.blob.digest))?, self.storage().clone());
        // A signed URL expires, and then the registry gives a new one.
        let direct = storage.and_then(|url| repository.send_once(&Method::GET, &url, &range).ok());
        let mut response = match direct.filter(|response| response.status() == StatusCode::PARTIAL_CONTENT) {
            Some(response) => response,
            None => repository.send(&Method::GET, &url, range)?,
        };
        if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            response = repository.send(&Method::GET, &url, |request| request)?;
        }
        let response = repository.successful(response)?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            return Ok((response, 0));
        }
        *self.storage() = Some(response.url().clone()).filter(|answered| *answered != url);
        let sent = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let first = sent.trim_start_matches("bytes ").split('-').next().and_then(|first| first.parse().ok());
        let (first, start) = (first.unwrap_or(u64::MAX), part.start);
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
}

impl Resuming {
    pub fn new(download: &Arc<Download>, part: Range<u64>, takes_all: bool) -> Self {
        Self { download: Arc::clone(download), unread: part, takes_all, response: None, to_discard: 0, failures: 0 }
    }

    fn open(&mut self) -> Result<Response> {
        let (response, first) = self.download.request(&self.unread)?;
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
                None => self.open().map_err(|error| io::Error::other(format!("{error:#}")))?,
            };
            let discarded =
                io::copy(&mut response.by_ref().take(std::mem::take(&mut self.to_discard)), &mut io::sink());
            let left = self.unread.end - self.unread.start;
            let cause = match discarded.and_then(|_| response.by_ref().take(left).read(buffer)) {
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
            let Some(pause) = retry::pauses().nth(self.failures) else {
                return Err(io::Error::other(format!(
                    "{broke}\n  help: six tries got no further; the registry's copy may be cut short"
                )));
            };
            repository.settings.progress.say(&format!("  {}: {broke}; resuming", blob.digest.short()));
            // The first break after progress is usually a load balancer closing a long connection, and needs no wait.
            if self.failures > 0 {
                *self.download.storage() = None;
                std::thread::sleep(pause);
            }
            self.failures += 1;
        }
        Ok(0)
    }
}
