//! Reading manifests and blobs.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use reqwest::header::ACCEPT;
use reqwest::{Method, RequestBuilder, StatusCode};

use super::client::Client;
use super::failure::Failure;
use super::ranged::Ranged;
use super::repository::Repository;
use super::resuming::{Download, Resuming};
use super::retry::document;
use crate::image::{Blob, Digest, MANIFEST_TYPES};

pub fn accepting_manifests(request: RequestBuilder) -> RequestBuilder {
    request.header(ACCEPT, MANIFEST_TYPES.join(", "))
}

impl Repository {
    /// The bytes as they were received. `selector` is a tag, or a digest that they are held to.
    pub fn manifest(&self, selector: &str) -> Result<Vec<u8>> {
        self.first(selector.parse::<Digest>().is_err(), |client| client.manifest(selector))
    }

    /// The digest that a tag has now. It asks by `HEAD`, which Docker Hub does not count as a pull.
    pub fn resolve(&self, selector: &str) -> Result<Digest> {
        self.first(selector.parse::<Digest>().is_err(), |client| {
            let url = client.url(&format!("manifests/{selector}"))?;
            let response = client.send_once(&Method::HEAD, &url, &accepting_manifests)?;
            let stated = response.headers().get("docker-content-digest").filter(|_| response.status().is_success());
            match stated.and_then(|digest| digest.to_str().ok()?.parse().ok()) {
                Some(digest) => Ok(digest),
                None => client.manifest(selector).map(|bytes| Digest::of(&bytes)),
            }
        })
    }

    /// Whether the registry itself has the tag.
    pub fn has_tag(&self, tag: &str) -> Result<bool> {
        let response = self.origin.send(&Method::HEAD, &format!("manifests/{tag}"), &accepting_manifests)?;
        // Some registries deny what they do not have. If the login is at fault, the push will say so.
        let is_absent =
            [StatusCode::NOT_FOUND, StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status());
        Ok(!is_absent && self.origin.successful(response).map(|_| true)?)
    }

    /// The stored bytes, unverified.
    pub fn blob(self: &Arc<Self>, blob: &Blob) -> impl Read + Send + use<> {
        Ranged::new(Download::new(self, blob))
    }

    pub fn parts(self: &Arc<Self>, blob: &Blob) -> Parts {
        Parts(Download::new(self, blob))
    }
}

/// A blob that is read here and there.
pub struct Parts(Arc<Download>);

impl Parts {
    /// The stored bytes, unverified. Reading fails if the registry ignores `Range`.
    pub fn open(&self, part: Range<u64>) -> impl Read + use<> {
        Resuming::new(&self.0, part, false)
    }
}

impl Client {
    fn manifest(&self, selector: &str) -> Result<Vec<u8>, Failure> {
        let url = self.url(&format!("manifests/{selector}"))?;
        let bytes = document(self.successful(self.send_once(&Method::GET, &url, &accepting_manifests)?)?, "manifest")?;
        if let Ok(digest) = selector.parse::<Digest>() {
            digest.verify(&bytes).context("cannot read the manifest")?;
        }
        Ok(bytes)
    }
}
