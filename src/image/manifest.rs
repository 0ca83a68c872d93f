//! Telling manifests from indexes, and images from other artifacts.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{Descriptor, ImageManifest};
use serde_json::Value;

use super::media_types::{DOCKER_CONFIG, OCI_CONFIG};
use crate::base::explained::helped;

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
    Index(Vec<Descriptor>),
    Manifest(Box<ImageManifest>),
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

    pub fn ensure_image(manifest: &ImageManifest) -> Result<()> {
        let config_type = manifest.config().media_type().as_ref();
        let artifact_type = manifest.artifact_type().as_ref().map(AsRef::as_ref);
        let layer_types = || manifest.layers().iter().map(|layer| layer.media_type().as_ref());
        if let Some(kind) = layer_types().find(|kind| kind.ends_with("+encrypted")) {
            bail!("not a supported image: it has an encrypted layer, of type {kind:?}");
        }
        let has_foreign_config = ![OCI_CONFIG, DOCKER_CONFIG].contains(&config_type);
        let foreign_layer = layer_types().find(|kind| !kind.contains(".tar"));
        if let Some(kind) = has_foreign_config.then(|| artifact_type.unwrap_or(config_type)).or(foreign_layer) {
            let artifact = NoImage {
                why: format!("it is an artifact of type {kind:?}"),
                media_types: layer_types().chain([config_type]).chain(artifact_type).map(str::to_owned).collect(),
                looks_like_one: !has_foreign_config && artifact_type.is_none(),
            };
            return Err(helped(artifact, "name a container image"));
        }
        ensure!(manifest.layers().len() <= LAYER_LIMIT, "it has more than the limit of {LAYER_LIMIT} layers");
        Ok(())
    }
}
