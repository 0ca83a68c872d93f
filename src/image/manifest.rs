//! Telling manifests from indexes, and images from other artifacts.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use oci_client::manifest as oci;
use oci_client::manifest::{ImageIndexEntry, OciImageManifest};
use serde_json::Value;

use crate::base::explained::helped;

pub const MANIFEST_TYPES: [&str; 4] = [
    oci::OCI_IMAGE_INDEX_MEDIA_TYPE,
    oci::OCI_IMAGE_MEDIA_TYPE,
    oci::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    oci::IMAGE_MANIFEST_MEDIA_TYPE,
];

/// The largest manifest, index or config. Registries stop at 4 MiB for manifests.
pub const DOCUMENT_LIMIT: u64 = 16 << 20;

const LAYER_LIMIT: usize = 1000;

pub fn read_document(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(DOCUMENT_LIMIT + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= DOCUMENT_LIMIT,
        "a manifest or config is over the limit of {} MiB",
        DOCUMENT_LIMIT >> 20
    );
    Ok(bytes)
}

/// A signature, a chart or the like, which a registry keeps beside its images.
#[derive(Debug, thiserror::Error)]
#[error("not a supported image: {why}")]
pub struct NoImage {
    pub why: String,
    pub media_types: Vec<String>,
    /// It has an image's config, or it is an index's entry for a real platform.
    pub looks_like_one: bool,
}

pub enum Document {
    Index(Vec<ImageIndexEntry>),
    Manifest(Box<OciImageManifest>),
}

impl Document {
    /// Goes by shape, since `mediaType` may be absent.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut json: Value =
            serde_json::from_slice(bytes).context("not a supported image: its manifest is not JSON")?;
        if json.get("fsLayers").is_some() {
            bail!(helped(
                "not a supported image: it has a schema 1 manifest",
                "push it again with a current Docker or skopeo"
            ));
        }
        if let Some(entries) = json.get_mut("manifests") {
            let entries: Option<_> = serde_json::from_value(entries.take()).context("its index is malformed")?;
            return Ok(Self::Index(entries.unwrap_or_default()));
        }
        if let Some(layers @ Value::Null) = json.get_mut("layers") {
            *layers = Value::Array(Vec::new());
        }
        Ok(Self::Manifest(serde_json::from_value(json).context("not a supported image: its manifest is malformed")?))
    }

    pub fn ensure_image(manifest: &OciImageManifest) -> Result<()> {
        let config_type = &manifest.config.media_type;
        let foreign_config =
            ![oci::IMAGE_CONFIG_MEDIA_TYPE, oci::IMAGE_DOCKER_CONFIG_MEDIA_TYPE].contains(&config_type.as_str());
        let foreign_layer = manifest.layers.iter().map(|layer| &layer.media_type).find(|kind| !kind.contains(".tar"));
        let encrypted = manifest.layers.iter().map(|layer| &layer.media_type).find(|kind| kind.ends_with("+encrypted"));
        encrypted.map_or(Ok(()), |kind| bail!("not a supported image: it has an encrypted layer, of type {kind:?}"))?;
        if let Some(kind) =
            foreign_config.then(|| manifest.artifact_type.as_ref().unwrap_or(config_type)).or(foreign_layer)
        {
            let parts = manifest.layers.iter().map(|layer| &layer.media_type).chain([config_type]);
            let artifact = NoImage {
                why: format!("it is an artifact of type {kind:?}"),
                media_types: parts.chain(&manifest.artifact_type).cloned().collect(),
                looks_like_one: !foreign_config && manifest.artifact_type.is_none(),
            };
            return Err(helped(artifact, "name a container image"));
        }
        ensure!(manifest.layers.len() <= LAYER_LIMIT, "it has more than the limit of {LAYER_LIMIT} layers");
        Ok(())
    }
}
