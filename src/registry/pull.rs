//! Reading manifests, and blobs that survive a broken connection.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, ensure};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{ACCEPT, CONTENT_RANGE, RANGE};
use reqwest::{Method, StatusCode};

use super::Repository;
use super::retry::{self, Failure, retrying};
use crate::image::{Blob, Digest, MANIFEST_TYPES, read_document};

impl Repository {
    /// The bytes as they were received. `selector` is a tag or a digest.
    pub fn manifest(&self, selector: &str) -> Result<Vec<u8>> {
        let url = self.url(&format!("manifests/{selector}"))?;
        retrying(&self.settings.progress, || {
            let response = self.successful(
                self.send_once(&Method::GET, &url, &|request| request.header(ACCEPT, MANIFEST_TYPES.join(", ")))?,
            )?;
            read_document(response).map_err(|cause| match cause.downcast::<io::Error>() {
                Ok(broken) => {
                    Failure::Passing { cause: anyhow!("the manifest broke off: {}", without_url(broken)), wait: None }
                }
                Err(refused) => Failure::Final(refused),
            })
        })
    }

    /// The digest that a tag has now. It asks by `HEAD`, which Docker Hub does not count as a pull.
    pub fn resolve(&self, selector: &str) -> Result<Digest> {
        let url = self.url(&format!("manifests/{selector}"))?;
        let response = self.send(&Method::HEAD, &url, |request| request.header(ACCEPT, MANIFEST_TYPES.join(", ")))?;
        let stated = response.headers().get("docker-content-digest").filter(|_| response.status().is_success());
        match stated.and_then(|digest| digest.to_str().ok()?.parse().ok()) {
            Some(digest) => Ok(digest),
            None => self.manifest(selector).map(|bytes| Digest::of(&bytes)),
        }
    }

    /// The stored bytes, unverified.
    pub fn blob(self: &Arc<Self>, blob: &Blob) -> impl Read + Send + use<> {
        Resuming {
            repository: Arc::clone(self),
            blob: blob.clone(),
            response: None,
            position: 0,
            to_discard: 0,
            failures: 0,
        }
    }
}

struct Resuming {
    repository: Arc<Repository>,
    blob: Blob,
    response: Option<Response>,
    position: u64,
    /// Bytes that a server which ignores `Range` sends again.
    to_discard: u64,
    /// Since the last progress.
    failures: usize,
}

impl Resuming {
    fn open(&mut self) -> Result<Response> {
        let (start, url) = (self.position, self.repository.url(&format!("blobs/{}", self.blob.digest))?);
        let range = |request: RequestBuilder| {
            if start > 0 {
                request.header(RANGE, format!("bytes={start}-{}", self.blob.size.max(1) - 1))
            } else {
                request
            }
        };
        let mut response = self.repository.send(&Method::GET, &url, range)?;
        if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            response = self.repository.send(&Method::GET, &url, |request| request)?;
        }
        let response = self.repository.successful(response)?;
        let mut first = 0;
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let range = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok()).unwrap_or_default();
            first = range
                .trim_start_matches("bytes ")
                .split('-')
                .next()
                .and_then(|first| first.parse().ok())
                .unwrap_or(u64::MAX);
            ensure!(first <= start, "the registry sent the range {range:?} when asked to go on from byte {start}");
        }
        self.to_discard = start - first;
        Ok(response)
    }
}

impl Read for Resuming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.position < self.blob.size && !buffer.is_empty() {
            let mut response = match self.response.take() {
                Some(response) => response,
                None => self.open().map_err(|error| io::Error::other(format!("{error:#}")))?,
            };
            let discarded =
                io::copy(&mut response.by_ref().take(std::mem::take(&mut self.to_discard)), &mut io::sink());
            let cause = match discarded.and_then(|_| response.read(buffer)) {
                Ok(0) => "the body ended early".to_owned(),
                Ok(count) => {
                    self.position += count as u64;
                    self.response = Some(response);
                    self.failures = 0;
                    return Ok(count);
                }
                Err(error) => without_url(error),
            };
            let broke = format!("the download broke off at byte {} of {} ({cause})", self.position, self.blob.size);
            let Some(pause) = retry::pauses().nth(self.failures) else {
                return Err(io::Error::other(format!(
                    "{broke}\n  help: six tries got no further; the registry's copy may be cut short"
                )));
            };
            self.repository.settings.progress.say(&format!("  {}: {broke}; resuming", self.blob.digest.short()));
            // The first break after progress is usually a load balancer closing a long connection, and needs no wait.
            if self.failures > 0 {
                std::thread::sleep(pause);
            }
            self.failures += 1;
        }
        Ok(0)
    }
}

/// The outer messages of a `reqwest` error quote the URL, whose query may be a signature.
fn without_url(error: io::Error) -> String {
    Error::from(error).root_cause().to_string()
}
