//! The patched image's config, manifest and index. They are edited as plain JSON, so that unknown fields survive.

use std::io::{self, Cursor};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{ANNOTATION_BASE_IMAGE_DIGEST, ANNOTATION_BASE_IMAGE_NAME};
use serde_json::{Value, json};

use super::Plan;
use crate::base::compression::Compression;
use crate::base::explained::helped;
use crate::image::{
    Blob, DOCKER_CONFIG, DOCKER_GZIP_LAYER, DOCKER_INDEX, DOCKER_LAYER, DOCKER_MANIFEST, Digest, Hasher, Image,
    MANIFEST_TYPES, OCI_CONFIG, OCI_GZIP_LAYER, OCI_INDEX, OCI_LAYER, OCI_MANIFEST, Verified,
};
use crate::source::{BlobReader, Store};

/// Docker's classic store refuses an image with more.
const LAYER_LIMIT: usize = 125;
/// How the history's entry for a fix starts.
pub const HISTORY_MARK: &str = "imglint fix:";
const NESTING_LIMIT: usize = 4;
const ZSTD_LAYER: &str = "application/vnd.oci.image.layer.v1.tar+zstd";
const DOCKER_TO_OCI: [(&str, &str); 6] = [
    (DOCKER_INDEX, OCI_INDEX),
    (DOCKER_MANIFEST, OCI_MANIFEST),
    (DOCKER_CONFIG, OCI_CONFIG),
    (DOCKER_GZIP_LAYER, OCI_GZIP_LAYER),
    (DOCKER_LAYER, OCI_LAYER),
    ("application/vnd.docker.image.rootfs.diff.tar.zstd", ZSTD_LAYER),
];

/// A layer or a config of the new image.
pub struct OutBlob {
    pub blob: Blob,
    /// `None` for one of the base's, which is passed on unchanged.
    pub bytes: Option<Arc<[u8]>>,
}

pub struct OutManifest {
    pub media_type: String,
    pub digest: Digest,
    pub bytes: Vec<u8>,
}

impl OutManifest {
    pub fn descriptor(&self) -> Value {
        json!({ "mediaType": self.media_type, "digest": self.digest.as_str(), "size": self.bytes.len() })
    }
}

/// All that a destination must hold.
pub struct NewImage<'a> {
    pub store: &'a dyn Store,
    pub blobs: Vec<OutBlob>,
    /// Children first. The last is the one that gets the tag.
    pub manifests: Vec<OutManifest>,
    pub base_name: Option<String>,
    /// Give Docker's media types their OCI names.
    pub as_oci: bool,
    /// Platforms that a local index lists without holding them.
    pub left_out: usize,
}

impl NewImage<'_> {
    /// Fails before its last byte if the content is not what the digest says.
    pub fn open(&self, out: &OutBlob) -> Result<BlobReader> {
        Ok(match &out.bytes {
            Some(bytes) => Box::new(Cursor::new(Arc::clone(bytes))),
            None => Box::new(Verified::new(self.store.open(&out.blob)?, &out.blob.digest, out.blob.size)),
        })
    }

    /// Adds one platform's image, and returns its descriptor.
    pub fn add_image(&mut self, image: &Image, plan: &Plan) -> Result<Value> {
        let mut manifest: Value = match &image.raw_manifest {
            Some(raw) => serde_json::from_slice(raw)?,
            None => self.manifest_for(image)?,
        };
        if plan.is_empty() {
            self.add_own(image.raw_config.clone());
        } else {
            let is_docker = manifest["config"]["mediaType"] == DOCKER_CONFIG;
            let config = self.add_own(serde_json::to_vec(&patched_config(image, plan)?)?);
            point_at(&mut manifest["config"], &config);
            if let Some(layer) = &plan.layer {
                ensure!(
                    image.layers.len() < LAYER_LIMIT,
                    helped(
                        format!("it has {} layers, and Docker refuses more than {LAYER_LIMIT}", image.layers.len()),
                        "squash the image first"
                    )
                );
                // CRI-O and Podman refuse an OCI layer type in a Docker manifest.
                let media_type = if is_docker { DOCKER_GZIP_LAYER } else { OCI_GZIP_LAYER };
                let mut descriptor = json!({ "mediaType": media_type });
                point_at(&mut descriptor, &self.add_own(Arc::clone(&layer.gzip)));
                push(&mut manifest["layers"], descriptor);
            }
            self.record_base(&mut manifest, &image.digest);
        }
        self.add_manifest(manifest, image.raw_manifest.as_deref())
    }

    /// Adds an index with `patched` in place of their bases, and every other platform as it is.
    pub fn add_index(&mut self, raw: &[u8], patched: &[(&Image, &Plan)], depth: usize) -> Result<Value> {
        let mut document: Value = serde_json::from_slice(raw)?;
        let Some(entries) = document.get("manifests").and_then(Value::as_array).cloned() else {
            return self.add_manifest(document, Some(raw));
        };
        ensure!(depth < NESTING_LIMIT, "its indexes nest deeper than the limit of {NESTING_LIMIT}");
        let plan_for = |digest: &Value| patched.iter().find(|(image, _)| digest == image.digest.as_str());
        let mut kept = Vec::new();
        for mut entry in entries {
            let blob = described(&entry)?;
            let descriptor = match plan_for(&entry["digest"]) {
                Some((image, plan)) => self.add_image(image, plan)?,
                // An attestation of the old image says nothing true of the new one.
                None if plan_for(&entry["annotations"]["vnd.docker.reference.digest"])
                    .is_some_and(|(_, plan)| !plan.is_empty()) =>
                {
                    continue;
                }
                None if self.store.repository().is_none() && self.store.member_size(&blob.member).is_none() => {
                    self.left_out += 1;
                    continue;
                }
                None if MANIFEST_TYPES.iter().any(|known| entry["mediaType"] == *known) => {
                    let child = self.store.manifest(&blob)?;
                    blob.digest.verify(&child)?;
                    self.add_index(&child, patched, depth + 1)?
                }
                None => {
                    self.add_base(blob);
                    entry.clone()
                }
            };
            if descriptor["digest"] != entry["digest"] {
                point_at(&mut entry, &described(&descriptor)?);
            }
            kept.push(entry);
        }
        if document["manifests"].as_array() != Some(&kept) {
            document["manifests"] = kept.into();
            self.record_base(&mut document, &Digest::of(raw));
        }
        self.add_manifest(document, Some(raw))
    }

    fn record_base(&self, document: &mut Value, digest: &Digest) {
        let mut annotations = document["annotations"].as_object().cloned().unwrap_or_default();
        annotations.insert(ANNOTATION_BASE_IMAGE_DIGEST.into(), digest.as_str().into());
        _ = match &self.base_name {
            Some(name) => annotations.insert(ANNOTATION_BASE_IMAGE_NAME.into(), name.as_str().into()),
            None => annotations.shift_remove(ANNOTATION_BASE_IMAGE_NAME),
        };
        document["annotations"] = annotations.into();
    }

    /// A document that has not changed keeps its bytes, and so its digest.
    fn add_manifest(&mut self, mut document: Value, original: Option<&[u8]>) -> Result<Value> {
        for descriptor in document.get("config").into_iter().chain(document["layers"].as_array().into_iter().flatten())
        {
            let is_foreign = descriptor["mediaType"]
                .as_str()
                .is_some_and(|kind| kind.contains("foreign") || kind.contains("nondistributable"));
            if !is_foreign || descriptor["urls"].is_null() {
                self.add_base(described(descriptor)?);
            }
        }
        if self.as_oci {
            to_oci(&mut document);
        }
        let unchanged =
            original.filter(|raw| serde_json::from_slice::<Value>(raw).is_ok_and(|parsed| parsed == document));
        let bytes = unchanged.map_or_else(|| serde_json::to_vec(&document), |raw| Ok(raw.to_vec()))?;
        let by_shape = if document.get("manifests").is_some() { OCI_INDEX } else { OCI_MANIFEST };
        let manifest = OutManifest {
            media_type: document["mediaType"].as_str().unwrap_or(by_shape).to_owned(),
            digest: Digest::of(&bytes),
            bytes,
        };
        let descriptor = manifest.descriptor();
        self.manifests.push(manifest);
        Ok(descriptor)
    }

    fn add_base(&mut self, blob: Blob) {
        if self.blobs.iter().all(|known| known.blob.digest != blob.digest) {
            self.blobs.push(OutBlob { blob, bytes: None });
        }
    }

    fn add_own(&mut self, bytes: impl Into<Arc<[u8]>>) -> Blob {
        let bytes = bytes.into();
        let blob = Blob::new(Digest::of(&bytes), bytes.len() as u64);
        self.blobs.retain(|known| known.blob.digest != blob.digest);
        self.blobs.push(OutBlob { blob: blob.clone(), bytes: Some(bytes) });
        blob
    }

    /// `docker save` may write no manifest, and name a compressed layer only by its diff ID.
    fn manifest_for(&mut self, image: &Image) -> Result<Value> {
        let mut layers = Vec::new();
        for layer in &image.layers {
            let (compression, mut stored) = Compression::sniff(self.store.open(&layer.blob)?)?;
            let mut blob = Blob { digest_is_unpacked: false, ..layer.blob.clone() };
            if layer.blob.digest_is_unpacked && compression != Compression::None {
                let mut hasher = Hasher::default();
                io::copy(&mut stored, &mut hasher)?;
                blob.digest = hasher.digest();
            }
            let media_type = match compression {
                Compression::None => OCI_LAYER,
                Compression::Gzip => OCI_GZIP_LAYER,
                Compression::Zstd => ZSTD_LAYER,
                other => bail!(helped(
                    format!("layer {} is stored as {other:?}, which no manifest can describe", blob.digest),
                    "load the archive and save it again"
                )),
            };
            layers.push(json!({ "mediaType": media_type, "digest": blob.digest.as_str(), "size": blob.size }));
            self.add_base(blob);
        }
        let mut config = json!({ "mediaType": OCI_CONFIG });
        point_at(&mut config, &Blob::new(Digest::of(&image.raw_config), image.raw_config.len() as u64));
        Ok(json!({ "schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config, "layers": layers }))
    }
}

fn described(descriptor: &Value) -> Result<Blob> {
    Blob::described_by(
        descriptor["digest"].as_str().context("a descriptor has no digest")?,
        descriptor["size"].as_i64().context("a descriptor has no size")?,
    )
}

/// Inline `data` would still be the old content.
fn point_at(descriptor: &mut Value, blob: &Blob) {
    if let Some(fields) = descriptor.as_object_mut() {
        fields.extend([("digest".to_owned(), blob.digest.as_str().into()), ("size".to_owned(), blob.size.into())]);
        fields.shift_remove("data");
    }
}

/// The list may be absent or `null`.
fn push(list: &mut Value, item: Value) {
    *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
}

fn to_oci(value: &mut Value) {
    if let Some((_, oci)) = DOCKER_TO_OCI.iter().find(|(docker, _)| value["mediaType"] == *docker) {
        value["mediaType"] = (*oci).into();
    }
    value.get_mut("config").into_iter().for_each(to_oci);
    for list in ["layers", "manifests"] {
        value.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(to_oci);
    }
}

fn patched_config(image: &Image, plan: &Plan) -> Result<Value> {
    let mut config: Value = serde_json::from_slice(&image.raw_config)?;
    ensure!(
        config.is_object() && config["rootfs"].is_object() && !config["config"].is_array(),
        "its config is not a JSON object"
    );
    let mut env: Vec<String> = config["config"]["Env"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|entry| Some(entry.as_str()?.to_owned()))
        .collect();
    for (name, value) in &plan.variables {
        let is_it = |entry: &String| entry.split('=').next() == Some(name);
        let at = env.iter().position(is_it).unwrap_or(env.len());
        env.retain(|entry| !is_it(entry));
        value.iter().for_each(|value| env.insert(at, format!("{name}={value}")));
    }
    if !plan.variables.is_empty() {
        config["config"]["Env"] = env.into();
    }
    // Entries pair with layers in order, so a short history is padded before ours is added.
    let described =
        config["history"].as_array().into_iter().flatten().filter(|entry| entry["empty_layer"] != true).count();
    (described..image.layers.len()).for_each(|_| push(&mut config["history"], json!({})));
    let mut rules: Vec<&str> = plan.steps.iter().map(|step| step.rule.as_str()).collect();
    rules.dedup();
    let mut entry = json!({ "created_by": format!("{HISTORY_MARK} {}", rules.join(", ")) });
    // The base's own time keeps the result reproducible. Podman's history needs one.
    if let Some(created) = config.get("created").filter(|created| created.is_string()) {
        entry["created"] = created.clone();
    }
    match &plan.layer {
        Some(layer) => push(&mut config["rootfs"]["diff_ids"], layer.diff_id.as_str().into()),
        None => entry["empty_layer"] = true.into(),
    }
    push(&mut config["history"], entry);
    Ok(config)
}
