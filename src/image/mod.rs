//! What an image is made of: references, digests, platforms, manifests and configs.

mod config;
mod digest;
mod manifest;
mod media_types;
mod platform;
mod reference;

use anyhow::{Result, ensure};
use oci_spec::image::Descriptor;

pub use config::Config;
pub use digest::{Digest, Hasher, Verified};
pub use manifest::{DOCUMENT_LIMIT, Document, NoImage, read_document};
pub use media_types::{
    DOCKER_CONFIG, DOCKER_GZIP_LAYER, DOCKER_INDEX, DOCKER_LAYER, DOCKER_MANIFEST, MANIFEST_TYPES, OCI_CONFIG,
    OCI_GZIP_LAYER, OCI_INDEX, OCI_LAYER, OCI_MANIFEST,
};
pub use platform::{Platform, PlatformChoice, USUAL_ARCHITECTURE};
pub use reference::{Engine, Location, Reference};

use crate::base::explained::helped;

/// One platform's image. Raw bytes stand beside the parsed view, because digests are facts about bytes.
#[derive(Clone, Debug)]
pub struct Image {
    /// Of the manifest; of the config in a `docker save` archive that has none.
    pub digest: Digest,
    pub platform: Platform,
    pub raw_manifest: Option<Vec<u8>>,
    pub raw_config: Vec<u8>,
    pub config: Config,
    /// Lowest first.
    pub layers: Vec<Layer>,
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub blob: Blob,
    /// The build step that made it, where the history tells.
    pub step: Option<String>,
}

/// Stored bytes, and how to find and verify them.
#[derive(Clone, Debug)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
    /// Its path in a layout or archive.
    pub member: String,
    /// The digest is a diff ID: it covers the bytes after decompression.
    pub digest_is_unpacked: bool,
}

impl Blob {
    pub fn new(digest: Digest, size: u64) -> Self {
        Self { member: digest.layout_path(), digest, size, digest_is_unpacked: false }
    }

    pub fn of(descriptor: &Descriptor) -> Result<Self> {
        Ok(Self::new(descriptor.digest().as_ref().parse()?, descriptor.size()))
    }

    pub fn described_by(digest: &str, size: i64) -> Result<Self> {
        ensure!(size >= 0, "the manifest gives {digest} a negative size");
        Ok(Self::new(digest.parse()?, size.unsigned_abs()))
    }
}

impl Image {
    pub fn new(raw_manifest: Option<Vec<u8>>, raw_config: Vec<u8>, blobs: Vec<Blob>) -> Result<Self> {
        let config = Config::parse(&raw_config)?;
        let listed = blobs.len();
        let expected = config.diff_ids.len();
        ensure!(
            listed == expected,
            helped(
                format!("the manifest lists {listed} layers and the config {expected}"),
                "the image is malformed; build or copy it again"
            )
        );
        let mut steps = config.layer_steps.clone().into_iter();
        Ok(Self {
            digest: Digest::of(raw_manifest.as_ref().unwrap_or(&raw_config)),
            platform: config.platform.clone(),
            layers: blobs.into_iter().map(|blob| Layer { blob, step: steps.next().flatten() }).collect(),
            raw_manifest,
            raw_config,
            config,
        })
    }
}
