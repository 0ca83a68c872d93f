//! Writing blobs and manifests.

use std::io::Read;

use anyhow::Result;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, StatusCode};

use super::client::location;
use super::failure::Failure;
use super::repository::Repository;
use super::retry::retrying;
use crate::base::explained::Explained;
use crate::image::Digest;

impl Repository {
    /// Gets the blob into this repository without sending it, if it is there or can be mounted from `source`.
    pub fn has_or_mounts(&self, digest: &Digest, source: Option<&str>) -> Result<bool> {
        let origin = &self.origin;
        if origin.send(&Method::HEAD, &format!("blobs/{digest}"), &|request| request)?.status().is_success() {
            return Ok(true);
        }
        let Some(source) = source else { return Ok(false) };
        let mut url = origin.url("blobs/uploads/")?;
        url.query_pairs_mut().append_pair("mount", digest.as_str()).append_pair("from", source);
        // Some registries refuse a mount outright, and an upload still works there.
        let Ok(response) = retrying(&self.settings.wire(), || origin.send_once(&Method::POST, &url, &empty)) else {
            return Ok(false);
        };
        if let (StatusCode::ACCEPTED, Ok(opened)) = (response.status(), location(&response)) {
            // 202 opened an upload instead. If this fails, the registry drops it in time.
            let _ = origin.send_once(&Method::DELETE, &opened, &|request| request);
        }
        Ok(response.status() == StatusCode::CREATED)
    }

    /// One POST and one PUT, since several registries refuse chunks. `open` is called each time that the body is sent.
    pub fn upload(&self, digest: &Digest, size: u64, open: &dyn Fn() -> Result<Box<dyn Read + Send>>) -> Result<()> {
        let origin = &self.origin;
        retrying(&self.settings.wire(), || {
            let opened = origin.send_once(&Method::POST, &origin.url("blobs/uploads/")?, &empty)?;
            let mut url = location(&origin.successful(opened)?)?;
            url.query_pairs_mut().append_pair("digest", digest.as_str());
            let mut sendings = 0;
            let response = origin.exchange(&Method::PUT, &url, &mut |request| {
                sendings += 1;
                let request = request.header(CONTENT_TYPE, "application/octet-stream");
                self.settings.wire().upload(request, (&mut open()?, size))
            })?;
            match origin.successful(response) {
                // A login or a redirect came between, and the upload may not have outlived that.
                Err(cause) if sendings > 1 => Err(Failure::passing(Explained::of(cause.as_ref()).into_error())),
                result => Ok(result.map(drop)?),
            }
        })
    }

    /// Returns whether the registry lists the manifest as a referrer of its subject.
    pub fn put_manifest(&self, selector: &str, media_type: &str, bytes: &[u8]) -> Result<bool> {
        let fill = |request: RequestBuilder| request.header(CONTENT_TYPE, media_type).body(bytes.to_vec());
        let response = self.origin.send(&Method::PUT, &format!("manifests/{selector}"), &fill)?;
        Ok(self.origin.successful(response)?.headers().contains_key("oci-subject"))
    }
}

fn empty(request: RequestBuilder) -> RequestBuilder {
    request.header(CONTENT_LENGTH, 0)
}
