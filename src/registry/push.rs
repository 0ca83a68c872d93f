//! Writing blobs and manifests.

use std::cell::Cell;
use std::io::Read;
use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::blocking::{Body, RequestBuilder, Response};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Method, StatusCode, Url};

use super::Repository;
use super::client::location;
use super::retry::{Failure, retrying};
use crate::image::Digest;

/// An upload is one request, so its time limit grows with its size.
const SLOWEST_BYTES_PER_SECOND: u64 = 200_000;

impl Repository {
    /// Gets the blob into this repository without sending it, if it is there or can be mounted from `source`.
    pub fn has_or_mounts(&self, digest: &Digest, source: Option<&str>) -> Result<bool> {
        if self.send(&Method::HEAD, &self.url(&format!("blobs/{digest}"))?, |request| request)?.status().is_success() {
            return Ok(true);
        }
        let Some(source) = source else { return Ok(false) };
        let mut url = self.url("blobs/uploads/")?;
        url.query_pairs_mut().append_pair("mount", digest.as_str()).append_pair("from", source);
        // Some registries refuse a mount outright, and an upload still works there.
        let Ok(response) = self.send(&Method::POST, &url, empty) else { return Ok(false) };
        if let (StatusCode::ACCEPTED, Ok(opened)) = (response.status(), location(&response)) {
            // 202 opened an upload instead. If this fails, the registry drops it in time.
            let _ = self.send_once(&Method::DELETE, &opened, &|request| request);
        }
        Ok(response.status() == StatusCode::CREATED)
    }

    /// One POST and one PUT, since several registries refuse chunks. `open` is called once for each try.
    pub fn upload(&self, digest: &Digest, size: u64, open: &dyn Fn() -> Result<Box<dyn Read + Send>>) -> Result<()> {
        retrying(&self.settings.progress, || {
            let mut url: Url =
                location(&self.successful(self.send_once(&Method::POST, &self.url("blobs/uploads/")?, &empty)?)?)?;
            url.query_pairs_mut().append_pair("digest", digest.as_str());
            let body = Cell::new(Some(open()?));
            let limit = self.settings.idle_timeout * 5 + Duration::from_secs(size / SLOWEST_BYTES_PER_SECOND);
            let was_spent = Cell::new(false);
            let fill = |request: RequestBuilder| match body.take() {
                Some(body) => request
                    .header(CONTENT_TYPE, "application/octet-stream")
                    .timeout(limit)
                    .body(Body::sized(body, size)),
                None => {
                    was_spent.set(true);
                    empty(request)
                }
            };
            let response = self.send_once(&Method::PUT, &url, &fill)?;
            // The body is spent if a login or a redirect came between. The next try has the new token.
            if was_spent.get() && !response.status().is_success() {
                return Err(Failure::Passing {
                    cause: self.successful(response).err().unwrap_or(anyhow!("the upload was refused")),
                    wait: None,
                });
            }
            Ok(self.successful(response).map(drop)?)
        })
    }

    pub fn put_manifest(&self, selector: &str, media_type: &str, bytes: &[u8]) -> Result<Response> {
        let url = self.url(&format!("manifests/{selector}"))?;
        self.successful(
            self.send(&Method::PUT, &url, |request| request.header(CONTENT_TYPE, media_type).body(bytes.to_vec()))?,
        )
    }
}

fn empty(request: RequestBuilder) -> RequestBuilder {
    request.header(CONTENT_LENGTH, 0)
}
