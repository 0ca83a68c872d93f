//! An image of whose zstd:chunked layers only the parts that a model asks for are fetched.

use std::io;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use oci_spec::image::ImageManifest;
use tracing::{info, warn};

use super::listed::Contents;
use super::merged::Merged;
use crate::base::explained::helped;
use crate::base::text::counted;
use crate::elf::{Binary, Reading, summarise_at};
use crate::image::Image;
use crate::index::{ChunkedLayer, LayerIndex, RecentChunks, TablePosition};
use crate::registry::Repository;
use crate::rootfs::{Summaries, Tree, Unread, content};

/// It outlives the rounds in which other layers are read again, so that nothing is fetched twice.
#[derive(Default)]
pub struct Chunked {
    /// One for each layer.
    layers: Vec<Option<ChunkedLayer>>,
    summaries: Summaries,
    failure: OnceLock<String>,
}

impl Chunked {
    /// Gives each layer that has a table of contents, and no index yet, an index with its names.
    pub fn open(repository: &Arc<Repository>, image: &Image, indexes: &mut [Option<Arc<LayerIndex>>]) -> Result<Self> {
        let manifest: ImageManifest = serde_json::from_slice(image.raw_manifest.as_deref().unwrap_or_default())?;
        let recent = RecentChunks::default();
        let mut layers = Vec::new();
        for ((descriptor, layer), index) in manifest.layers().iter().zip(&image.layers).zip(indexes) {
            let short = layer.blob.digest.short();
            let opened = TablePosition::of(descriptor).filter(|_| index.is_none()).and_then(|table| {
                ChunkedLayer::open(repository, &layer.blob, &table, recent.clone())
                    .inspect_err(|error| {
                        warn!("cannot use the table of contents of {short}: {error:#}; reading it all")
                    })
                    .ok()
            });
            *index = index.take().or_else(|| opened.as_ref().map(|it| Arc::clone(&it.names)));
            layers.push(opened);
        }
        info!("reading {} by a table of contents", counted(layers.iter().flatten().count(), "layer"));
        Ok(Self { layers, ..Self::default() })
    }

    /// A part that could not be fetched ends the run, as a whole layer would.
    pub fn check(&self) -> Result<()> {
        match self.failure.get() {
            Some(failure) => bail!(helped(failure.clone(), "try again without --partial")),
            None => Ok(()),
        }
    }

    /// `None` for a file of another layer.
    fn reader(&self, names: &Merged, file: &str) -> Option<impl Fn(u64, &mut [u8]) -> io::Result<()>> {
        let (layer, entry) = names.file(file).ok()?;
        let (layer, failure) = (self.layers.get(layer)?.as_ref()?, &self.failure);
        Some(move |offset, buffer: &mut [u8]| {
            if failure.get().is_none()
                && let Err(error) = layer.read_at(&entry.path, offset, buffer)
            {
                failure.get_or_init(|| format!("cannot fetch {}: {error:#}", entry.path));
            }
            failure.get().map_or(Ok(()), |failure| Err(io::Error::other(failure.clone())))
        })
    }
}

impl Contents for Chunked {
    fn read(&self, names: &Merged, file: &str) -> Result<Arc<[u8]>, Unread> {
        let Some((node, read_at)) = names.stat(file).zip(self.reader(names, file)) else { return names.read(file) };
        content(file, node.size, || {
            let mut bytes = vec![0; node.size as usize];
            read_at(0, &mut bytes).map(|()| bytes)
        })
    }

    fn binary(&self, names: &Merged, file: &str, reading: Reading) -> Result<Binary, Unread> {
        let Some((node, read_at)) = names.stat(file).zip(self.reader(names, file)) else {
            return names.binary(file, reading);
        };
        self.summaries.get(file, node.inode, reading, || summarise_at(&read_at, node.size, reading))
    }

    fn is_indexed(&self, names: &Merged, file: &str) -> bool {
        self.reader(names, file).is_none()
    }
}
