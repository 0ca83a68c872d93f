//! The stores of container engines, whose layers lie unpacked on this machine. Nothing is written there, or locked.

mod bolt;
pub mod containerd;
pub mod containers;
pub mod docker;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::select::{Candidate, Offer};
use super::{BlobReader, Chosen, OpenOptions, Store};
use crate::base::explained::helped;
use crate::base::toml_file::built_in;
use crate::image::{Blob, Config, Digest, Image, read_document};

static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../../rules/stores.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Data {
    containerd_configs: Vec<PathBuf>,
    containerd_roots: Vec<PathBuf>,
    containerd_namespaces: Vec<String>,
    containers_configs: Vec<PathBuf>,
    containers_root: PathBuf,
}

pub type Opened = (Arc<dyn Store>, Chosen);

/// One layer as an engine has unpacked it.
#[derive(Clone)]
pub struct UnpackedLayer {
    /// It has at least the layer's own files.
    pub folder: PathBuf,
    /// The headers of its tar, in the format of tar-split. Without them, the folder must be an overlay's.
    pub headers: Option<PathBuf>,
}

/// A store that has one image, and no blobs.
struct Unpacked(Vec<UnpackedLayer>);

impl Store for Unpacked {
    fn open(&self, _: &Blob) -> Result<BlobReader> {
        bail!(helped(
            "this store keeps its layers unpacked",
            "name the image without the store's folder, so that its engine saves it"
        ))
    }

    fn unpacked(&self, _: &Image) -> Option<Vec<UnpackedLayer>> {
        Some(self.0.clone())
    }
}

/// An image's ID is the digest of its config. `layers` is given the diff IDs, and has each layer with its size.
fn one_image(
    id: &str,
    config_file: &Path,
    options: &OpenOptions,
    layers: impl FnOnce(&[Digest]) -> Result<Vec<(UnpackedLayer, u64)>>,
) -> Result<Opened> {
    let raw_config = read_document(open(config_file)?)?;
    format!("sha256:{id}").parse::<Digest>()?.verify(&raw_config).context("cannot read the config")?;
    let diff_ids = Config::parse(&raw_config)?.diff_ids;
    let (layers, sizes): (Vec<_>, Vec<_>) = layers(&diff_ids)?.into_iter().unzip();
    for layer in &layers {
        layer.folder.read_dir().with_context(|| format!("cannot read {}", layer.folder.display()))?;
        layer.headers.iter().try_for_each(|file| open(file).map(drop))?;
    }
    let blobs =
        diff_ids.into_iter().zip(sizes).map(|(id, size)| Blob { digest_is_unpacked: true, ..Blob::new(id, size) });
    let image = Image::new(None, raw_config, blobs.collect())?;
    let store = Arc::new(Unpacked(layers));
    let offer =
        Offer { candidates: vec![(image.platform.clone(), Candidate::Read(Box::new(image)))], ..Offer::default() };
    let chosen = offer.choose(&*store, options)?;
    Ok((store, chosen))
}

fn open(file: &Path) -> Result<File> {
    File::open(file).with_context(|| format!("cannot read {}", file.display()))
}

/// Each names a layer together with all below it.
fn chain_ids(diff_ids: &[Digest]) -> Vec<Digest> {
    let next = |below: &mut Option<Digest>, own: &Digest| {
        *below = Some(below.as_ref().map_or_else(|| own.clone(), |it| Digest::of(format!("{it} {own}").as_bytes())));
        below.clone()
    };
    diff_ids.iter().scan(None, next).collect()
}

/// Of the names in a store, the one that `wanted` is short for. A locally built image comes first, as for Podman.
fn pick<'a, T>(wanted: &str, names: &'a HashMap<String, T>) -> Result<Option<(&'a String, &'a T)>> {
    let has_tag = wanted.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
    let whole = if has_tag { wanted.to_owned() } else { format!("{wanted}:latest") };
    let mut exact = [wanted.to_owned(), whole.clone(), format!("localhost/{whole}")].into_iter();
    if let Some(found) = exact.find_map(|name| names.get_key_value(&name)) {
        return Ok(Some(found));
    }
    let is_short_for = |name: &str| {
        let path = name.split_once('/').map(|(_, path)| path);
        path == Some(&whole) || name.strip_prefix("docker.io/library/") == Some(whole.trim_start_matches("docker.io/"))
    };
    let mut found: Vec<_> = names.iter().filter(|(name, _)| is_short_for(name)).collect();
    found.sort_by_key(|(name, _)| *name);
    match found[..] {
        [(one, _), (other, _), ..] => bail!(helped(format!("{wanted} may be {one} or {other}"), "give its whole name")),
        _ => Ok(found.pop()),
    }
}
