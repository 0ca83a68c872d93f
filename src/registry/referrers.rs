//! Artifacts that refer to an image: through the referrers API, or the tag that stands in for it.

use std::io::Cursor;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::client::Client;
use super::failure::Failure;
use super::pull::accepting_manifests;
use super::repository::Repository;
use super::retry::{document, retrying};
use crate::image::{Digest, Image, OCI_INDEX, OCI_MANIFEST};

const CREATED: &str = "org.opencontainers.image.created";
const TAG_TRIES: usize = 5;

/// One file of an artifact.
pub struct Attachment {
    pub media_type: &'static str,
    pub bytes: Arc<[u8]>,
    pub annotations: Value,
}

impl Attachment {
    pub fn descriptor(&self) -> Value {
        let digest = Digest::of(&self.bytes);
        json!({ "mediaType": self.media_type, "digest": digest.as_str(), "size": self.bytes.len(), "annotations": self.annotations })
    }
}

impl Repository {
    /// The digests of their manifests, newest first.
    pub fn referrers(&self, subject: &Digest, artifact_type: &str) -> Result<Vec<Digest>> {
        let mut listed = self.first(true, |client| {
            let mut url = client.url(&format!("referrers/{subject}"))?;
            url.query_pairs_mut().append_pair("artifactType", artifact_type);
            // A registry without the API may answer anything, so there is one try.
            client.pages(&url, "manifests", true).map_or_else(|_| client.tagged_referrers(subject), |(all, _)| Ok(all))
        })?;
        listed.retain(|entry| entry["artifactType"] == artifact_type);
        listed.sort_by_key(|entry| {
            entry["annotations"][CREATED].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok())
        });
        Ok(listed.iter().rev().filter_map(|entry| entry["digest"].as_str()?.parse().ok()).collect())
    }

    /// Returns the artifact's digest.
    pub fn attach(&self, subject: &Image, artifact_type: &str, files: &[Attachment]) -> Result<Digest> {
        let config = Attachment {
            media_type: "application/vnd.oci.empty.v1+json",
            bytes: Arc::from(*b"{}"),
            annotations: json!({}),
        };
        for file in files.iter().chain([&config]) {
            let digest = Digest::of(&file.bytes);
            if !self.has_or_mounts(&digest, None)? {
                self.upload(&digest, file.bytes.len() as u64, &|| Ok(Box::new(Cursor::new(Arc::clone(&file.bytes)))))?;
            }
        }
        let raw = subject.raw_manifest.as_deref().unwrap_or_default();
        let media_type = serde_json::from_slice::<Value>(raw)?["mediaType"].as_str().unwrap_or(OCI_MANIFEST).to_owned();
        let annotations = json!({ CREATED: jiff::Timestamp::now() });
        let manifest = serde_json::to_vec(&json!({
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "artifactType": artifact_type,
            "config": config.descriptor(),
            "layers": files.iter().map(Attachment::descriptor).collect::<Value>(),
            "subject": { "mediaType": media_type, "digest": subject.digest.as_str(), "size": raw.len() },
            "annotations": annotations,
        }))?;
        let digest = Digest::of(&manifest);
        if !self.put_manifest(digest.as_str(), OCI_MANIFEST, &manifest)? {
            let mut entry = Attachment { media_type: OCI_MANIFEST, bytes: manifest.into(), annotations }.descriptor();
            entry["artifactType"] = artifact_type.into();
            self.list_under_tag(&subject.digest, &entry)?;
        }
        Ok(digest)
    }

    /// Another writer may replace the tag at the same moment, so it is read back.
    fn list_under_tag(&self, subject: &Digest, entry: &Value) -> Result<()> {
        for _ in 0..TAG_TRIES {
            let mut listed = retrying(&self.settings.wire(), || self.origin.tagged_referrers(subject))?;
            if listed.iter().any(|known| known["digest"] == entry["digest"]) {
                return Ok(());
            }
            listed.push(entry.clone());
            let index = json!({ "schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": listed });
            self.put_manifest(&fallback_tag(subject), OCI_INDEX, &serde_json::to_vec(&index)?)?;
        }
        bail!("{} has no referrers API, and does not keep the tag {}", self.reference.host, fallback_tag(subject))
    }
}

impl Client {
    fn tagged_referrers(&self, subject: &Digest) -> Result<Vec<Value>, Failure> {
        let url = self.url(&format!("manifests/{}", fallback_tag(subject)))?;
        let response = self.send_once(&Method::GET, &url, &accepting_manifests)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(Vec::new());
        }
        let index = document(self.successful(response)?, "list")?;
        let index: Value = serde_json::from_slice(&index).context("its list of referrers is not JSON")?;
        // GitLab may answer with the subject itself, which lists no manifests.
        Ok(index["manifests"].as_array().cloned().unwrap_or_default())
    }
}

fn fallback_tag(subject: &Digest) -> String {
    subject.as_str().replace(':', "-")
}
