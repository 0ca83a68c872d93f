//! Reading manifests and blobs.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use reqwest::Method;
use reqwest::header::ACCEPT;

use super::Repository;
use super::ranged::Ranged;
use super::resuming::Download;
use super::retry::{Failure, retrying, without_url};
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
        Ranged::new(Download::new(self, blob))
    }
}
