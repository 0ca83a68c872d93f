//! Gets each layer's index: from memory, from the cache, or by reading the layer.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Once, OnceLock};

use anyhow::{Context, Result, ensure};
use moka::policy::EvictionPolicy;
use tracing::{debug, info, warn};

use super::cache::Cache;
use super::claim::Claimed;
use super::scan::{check_room, is_over_limit, scan, scan_within};
use super::{LayerIndex, Wanted};
use crate::base::explained::Explained;
use crate::base::text::{byte_size, counted};
use crate::base::{parallel, progress};
use crate::image::{Blob, Digest, Hasher, Verified};
use crate::registry::{Pace, STRIDE};
use crate::source::Store;

/// Indexes that no running job holds are dropped beyond this many bytes. The disk still has them.
pub const MEMORY: u64 = 192 << 20;
const IMAGE_ENTRY_LIMIT: usize = 10_000_000;

/// What an indexer may take.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The bytes of the indexes that no running job holds.
    pub recent: u64,
    /// The bytes of one image's indexes.
    pub image: usize,
    pub layers_at_once: usize,
}

pub struct Indexer {
    pub cache: Cache,
    recent: Recent,
    bounds: Bounds,
    cache_warning: Once,
}

/// The indexes that were used last, by digest.
pub type Recent = moka::sync::Cache<Digest, Arc<LayerIndex>>;

pub fn recent(memory: u64) -> Recent {
    let weight = |_: &Digest, index: &Arc<LayerIndex>| index.weight().try_into().unwrap_or(u32::MAX);
    Recent::builder().max_capacity(memory).weigher(weight).eviction_policy(EvictionPolicy::lru()).build()
}

/// Of all the layers of one image.
pub fn check_entry_count(count: usize) -> Result<()> {
    ensure!(count <= IMAGE_ENTRY_LIMIT, "its layers have more than the limit of {IMAGE_ENTRY_LIMIT} entries in all");
    Ok(())
}

impl Indexer {
    pub fn new(cache: Cache) -> Self {
        let bounds = Bounds { recent: MEMORY, image: usize::MAX, layers_at_once: 8 };
        Self { cache, recent: recent(MEMORY), bounds, cache_warning: Once::new() }
    }

    pub fn limit(&mut self, bounds: Bounds) {
        self.recent = recent(bounds.recent);
        self.bounds = bounds;
    }

    /// The indexes that need no reading, in the order of the blobs.
    pub fn cached(&self, blobs: &[&Blob]) -> Vec<Option<Arc<LayerIndex>>> {
        let indexes = parallel::map(blobs, parallel::cores(), |blob| self.lookup(&blob.digest));
        for (blob, index) in blobs.iter().zip(&indexes) {
            debug!(
                "layer {}: {}",
                blob.digest.short(),
                if index.is_some() { "in the cache" } else { "not in the cache" }
            );
        }
        indexes
    }

    /// Reads the layers for which `known` has no index. A blob that occurs twice is read once.
    pub fn complete(
        &self,
        store: &dyn Store,
        blobs: &[&Blob],
        known: Vec<Option<Arc<LayerIndex>>>,
    ) -> Result<Vec<Arc<LayerIndex>>> {
        let mut missing: Vec<&Blob> =
            blobs.iter().zip(&known).filter(|(_, index)| index.is_none()).map(|(blob, _)| *blob).collect();
        let cached = blobs.len() - missing.len();
        missing.sort_by_key(|blob| (std::cmp::Reverse(blob.size), &blob.digest));
        missing.dedup_by_key(|blob| &blob.digest);
        if !missing.is_empty() {
            let verb = if store.repository().is_some() { "download" } else { "read" };
            let size = byte_size(missing.iter().map(|blob| blob.size).sum());
            info!("{size} to {verb} in {} ({cached} cached)", counted(missing.len(), "layer"));
        }
        let read =
            self.read_all(store, &missing.into_iter().map(|blob| (blob, Wanted::default())).collect::<Vec<_>>())?;
        let index = |(blob, known): (&&Blob, Option<_>)| {
            known.or_else(|| read.get(&blob.digest).cloned()).context("a layer was not indexed")
        };
        let all: Vec<Arc<LayerIndex>> = blobs.iter().zip(known).map(index).collect::<Result<_>>()?;
        if self.bounds.image < usize::MAX {
            check_room(all.iter().map(|index| index.weight()).sum(), self.bounds.image)?;
        }
        Ok(all)
    }

    /// Reads layers again, once each, for what their indexes lack.
    pub fn deepen(&self, store: &dyn Store, wishes: &[(&Blob, Wanted)]) -> Result<HashMap<Digest, Arc<LayerIndex>>> {
        for (blob, wanted) in wishes {
            let first = wanted.contents.iter().chain(wanted.ranges.keys()).next().cloned().unwrap_or_default();
            info!("reading layer {} again, for {first}", blob.digest.short());
        }
        self.read_all(store, wishes)
    }

    /// Indexes a blob of a stream on the chance that it is a layer. If it is one and this fails, reading it again
    /// reports why.
    pub fn passing(&self, claimed: Option<&Blob>, reader: &mut (dyn Read + Send)) {
        match claimed {
            Some(blob) if self.lookup(&blob.digest).is_some() => {}
            Some(blob) => {
                drop(self.read(blob, progress::watch(reader, blob.digest.short(), blob.size), Wanted::default()))
            }
            None => {
                let mut hasher = Hasher::default();
                if let Ok(index) = scan(reader, Wanted::default(), Some(&mut hasher))
                    && self.lookup(&hasher.digest()).is_none()
                {
                    self.remember(&hasher.digest(), index);
                }
            }
        }
    }

    fn lookup(&self, digest: &Digest) -> Option<Arc<LayerIndex>> {
        self.recent.optionally_get_with_by_ref(digest, || self.cache.get(digest).map(Arc::new))
    }

    fn remember(&self, digest: &Digest, index: LayerIndex) -> Arc<LayerIndex> {
        debug!("layer {}: indexed, with {} entries", digest.short(), index.entries.len());
        if let Err(error) = self.cache.put(digest, &index) {
            let warning =
                format!("cannot write the cache in {}: {error}; going on without it", self.cache.folder().display());
            self.cache_warning.call_once(|| warn!("{warning}"));
        }
        let index = Arc::new(index);
        self.recent.insert(digest.clone(), Arc::clone(&index));
        index
    }

    fn read_all(&self, store: &dyn Store, jobs: &[(&Blob, Wanted)]) -> Result<HashMap<Digest, Arc<LayerIndex>>> {
        let threads = parallel::cores()
            .clamp(if store.repository().is_some() { 3 } else { 1 }, 8)
            .min(self.bounds.layers_at_once);
        let first_failure = OnceLock::new();
        let failed = AtomicBool::new(false);
        let entries = AtomicUsize::new(0);
        let weight = AtomicUsize::new(0);
        let counted = |index: Arc<LayerIndex>| {
            let own = index.weight();
            check_room(weight.fetch_add(own, Ordering::Relaxed) + own, self.bounds.image)?;
            check_entry_count(entries.fetch_add(index.entries.len(), Ordering::Relaxed) + index.entries.len())
                .map(|()| index)
        };
        let read = parallel::map(jobs, threads, |(blob, wanted)| {
            match self.read_once(store, blob, wanted.clone(), &failed).and_then(counted) {
                Ok(index) => Some((blob.digest.clone(), index)),
                Err(error) => {
                    first_failure.get_or_init(|| error.context(format!("cannot read layer {}", blob.digest)));
                    failed.store(true, Ordering::Relaxed);
                    None
                }
            }
        });
        first_failure.into_inner().map_or_else(|| Ok(read.into_iter().flatten().collect()), Err)
    }

    /// Of all the threads and runs that share the cache, one reads a layer and the others take its index.
    fn read_once(
        &self,
        store: &dyn Store,
        blob: &Blob,
        mut wanted: Wanted,
        cancelled: &AtomicBool,
    ) -> Result<Arc<LayerIndex>> {
        ensure!(!cancelled.load(Ordering::Relaxed), "cancelled");
        let repository = store.repository();
        let origin = repository.map(|it| format!("{}/{}", it.reference.host, it.reference.repository));
        let mut waiting = None;
        let claim = self.cache.claim(&blob.digest, &origin.unwrap_or_default(), |has_advanced| {
            if waiting.is_none() {
                info!("  {}: waiting for another job that is reading it", blob.digest.short());
            }
            let pace = repository.map(|it| it.pace());
            waiting.get_or_insert_with(|| pace.map(Pace::waiting));
            pace.filter(|_| has_advanced).into_iter().for_each(|pace| pace.count(STRIDE));
            !cancelled.load(Ordering::Relaxed) && !pace.is_some_and(Pace::is_stopped)
        });
        drop(waiting);
        if let Some(index) = self.cache.get(&blob.digest).map(Arc::new).or_else(|| self.recent.get(&blob.digest)) {
            if index.wanted.covers(&wanted) {
                self.recent.insert(blob.digest.clone(), Arc::clone(&index));
                return Ok(index);
            }
            wanted.add(&index.wanted);
        }
        let reader = progress::watch(store.open(blob)?, blob.digest.short(), blob.size);
        self.read(blob, Cancellable { reader: Claimed::new(reader, claim.as_ref()), cancelled }, wanted)
    }

    /// Nothing is remembered until the digest has been checked at the blob's true end.
    fn read(&self, blob: &Blob, reader: impl Read + Send, wanted: Wanted) -> Result<Arc<LayerIndex>> {
        let index = if blob.digest_is_unpacked {
            let mut hasher = blob.digest.hasher();
            let index = scan_within(self.bounds.image, reader, wanted, Some(&mut hasher)).map_err(damaged)?;
            blob.digest.expect(&hasher.digest())?;
            index
        } else {
            let mut verified = Latched { reader: Verified::new(reader, &blob.digest, blob.size), failure: None };
            match scan_within(self.bounds.image, &mut verified, wanted, None) {
                Ok(index) => index,
                Err(error) if is_over_limit(&error) => return Err(error),
                // Altered bytes upset the decoder before the digest is due, and the digest is the better witness.
                Err(error) => {
                    return Err(io::copy(&mut verified, &mut io::sink()).map_or_else(Into::into, |_| damaged(error)));
                }
            }
        };
        Ok(self.remember(&blob.digest, index))
    }
}

fn damaged(error: anyhow::Error) -> anyhow::Error {
    if is_over_limit(&error) {
        error
    } else {
        Explained::of(error.context("it is damaged").as_ref()).help("build or save the image again").into_error()
    }
}

/// Lets the other layers stop when one has failed.
struct Cancellable<'a, R> {
    reader: R,
    cancelled: &'a AtomicBool,
}

impl<R: Read> Read for Cancellable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.cancelled.load(Ordering::Relaxed) {
            Err(io::Error::other("cancelled"))
        } else {
            self.reader.read(buffer)
        }
    }
}

/// Repeats its first failure, so that draining a broken download does not start the retries over.
struct Latched<R> {
    reader: R,
    failure: Option<Explained>,
}

impl<R: Read> Read for Latched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.failure {
            Some(failure) => Err(io::Error::other(failure.clone().into_error())),
            None => self.reader.read(buffer).inspect_err(|error| self.failure = Some(Explained::of(error))),
        }
    }
}
