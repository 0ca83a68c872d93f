//! The artifact that carries an image's report and layer indexes in its registry.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tracing::debug;

use super::indexer::{MEMORY, Recent, recent};
use super::{LayerIndex, published};
use crate::base::explained::Explained;
use crate::image::{Blob, Digest, Image, Verified};
use crate::registry::{Attachment, Repository};

const ARTIFACT: &str = "application/vnd.imglint.artifact.v1";
const REPORT: &str = "application/vnd.imglint.report.v1+json";
const LAYER_INDEX: &str = "application/vnd.imglint.layer-index.v1.jsonl+zstd";
const DESCRIBES: &str = "imglint.layer";
const TITLE: &str = "org.opencontainers.image.title";

/// Returns the artifact's digest, and whether it is new. Publishing the same thing twice writes nothing.
pub fn publish(
    repository: &Repository,
    image: &Image,
    indexes: &[Arc<LayerIndex>],
    report: &[u8],
) -> Result<(Digest, bool)> {
    let mut files =
        vec![Attachment { media_type: REPORT, bytes: report.into(), annotations: json!({ TITLE: "report.json" }) }];
    for (layer, index) in image.layers.iter().map(|layer| &layer.blob.digest).zip(indexes) {
        if files.iter().all(|file| file.annotations[DESCRIBES] != layer.as_str()) {
            let annotations = json!({ DESCRIBES: layer.as_str(), TITLE: format!("{}.jsonl.zst", layer.hex()) });
            files.push(Attachment {
                media_type: LAYER_INDEX,
                bytes: published::encode(layer, index)?.into(),
                annotations,
            });
        }
    }
    match newest(repository, image) {
        Ok(Some((digest, listed))) if listed.iter().cloned().eq(files.iter().map(Attachment::descriptor)) => {
            Ok((digest, false))
        }
        _ => Ok((repository.attach(image, ARTIFACT, &files)?, true)),
    }
}

/// Its digest, and its files' descriptors.
fn newest(repository: &Repository, image: &Image) -> Result<Option<(Digest, Vec<Value>)>> {
    let Some(digest) = repository.referrers(&image.digest, ARTIFACT)?.into_iter().next() else { return Ok(None) };
    let raw = repository.manifest(digest.as_str())?;
    digest.verify(&raw)?;
    let manifest: Value = serde_json::from_slice(&raw)?;
    ensure!(manifest["subject"]["digest"] == image.digest.as_str(), "it is about another image");
    Ok(Some((digest, manifest["layers"].as_array().cloned().unwrap_or_default())))
}

/// Indexes that others published. Nothing vouches for them, so they never enter the cache of verified ones, and are kept
/// under their own digests, not their layers'.
pub struct Published(Recent);

impl Default for Published {
    fn default() -> Self {
        Self::within(MEMORY)
    }
}

impl Published {
    pub fn within(memory: u64) -> Self {
        Self(recent(memory))
    }

    /// Fills the gaps in `known` as far as the image's artifact goes.
    pub fn fill(
        &self,
        repository: &Arc<Repository>,
        image: &Image,
        known: &mut [Option<Arc<LayerIndex>>],
    ) -> Result<()> {
        let Some((_, files)) = newest(repository, image)? else { return Ok(()) };
        for (layer, slot) in
            image.layers.iter().map(|layer| &layer.blob.digest).zip(known).filter(|(_, slot)| slot.is_none())
        {
            let describes =
                |file: &&Value| file["mediaType"] == LAYER_INDEX && file["annotations"][DESCRIBES] == layer.as_str();
            let Some(file) = files.iter().find(describes) else { continue };
            let blob =
                Blob::described_by(file["digest"].as_str().unwrap_or_default(), file["size"].as_i64().unwrap_or(-1))?;
            debug!("layer {}: taking its published index", layer.short());
            let fetch = || {
                published::decode(layer, Verified::new(repository.blob(&blob), &blob.digest, blob.size)).map(Arc::new)
            };
            let index =
                self.0.try_get_with_by_ref(&blob.digest, fetch).map_err(|error| Explained::of(&**error).into_error());
            *slot = Some(index.with_context(|| format!("layer {}", layer.short()))?);
        }
        Ok(())
    }
}
