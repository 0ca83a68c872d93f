//! Gets each layer's index: from memory, from the cache, or by reading the layer.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use anyhow::{Context, Result, anyhow};

use super::scan::{is_over_limit, scan};
use super::{Cache, LayerIndex, Wanted};
use crate::base::parallel;
use crate::base::progress::Progress;
use crate::base::text::{byte_size, counted};
use crate::image::{Blob, Digest, Hasher, Verified};
use crate::source::Store;

pub struct Indexer {
    cache: Cache,
    progress: Progress,
    known: Mutex<HashMap<Digest, Arc<LayerIndex>>>,
    cache_warning: Once,
}

impl Indexer {
    pub fn new(cache: Cache, progress: Progress) -> Self {
        Self { cache, progress, known: Mutex::default(), cache_warning: Once::new() }
    }

    /// One index for each blob, in their order. A blob that occurs twice is read once.
    pub fn index_all(&self, store: &dyn Store, blobs: &[&Blob]) -> Result<Vec<Arc<LayerIndex>>> {
        parallel::try_each(blobs, parallel::cores(), |blob| {
            self.lookup(&blob.digest);
            Ok(())
        })?;
        let mut missing: Vec<&Blob> =
            blobs.iter().copied().filter(|blob| !self.known().contains_key(&blob.digest)).collect();
        let cached = blobs.len() - missing.len();
        missing.sort_by_key(|blob| (std::cmp::Reverse(blob.size), &blob.digest));
        missing.dedup_by_key(|blob| &blob.digest);
        if !missing.is_empty() {
            let (verb, size) = (
                if store.is_remote() { "download" } else { "read" },
                byte_size(missing.iter().map(|blob| blob.size).sum()),
            );
            self.progress.say(&format!("{size} to {verb} in {} ({cached} cached)", counted(missing.len(), "layer")));
        }
        self.read_all(store, &missing.into_iter().map(|blob| (blob, Wanted::default())).collect::<Vec<_>>())?;
        blobs.iter().map(|blob| self.lookup(&blob.digest).context("a layer was not indexed")).collect()
    }

    /// Reads layers again, once each, for what their indexes lack.
    pub fn deepen(&self, store: &dyn Store, mut wishes: Vec<(&Blob, Wanted)>) -> Result<()> {
        for (blob, wanted) in &mut wishes {
            let first = wanted.contents.iter().chain(wanted.ranges.keys()).next().cloned().unwrap_or_default();
            self.progress.say(&format!("reading layer {} again, for {first}", blob.digest.short()));
            self.lookup(&blob.digest).inspect(|index| wanted.add(&index.wanted));
        }
        self.read_all(store, &wishes)
    }

    /// Indexes a blob of a stream on the chance that it is a layer. If it is one and this fails, reading it again
    /// reports why.
    pub fn passing(&self, claimed: Option<&Blob>, reader: &mut (dyn Read + Send)) {
        match claimed {
            Some(blob) if self.lookup(&blob.digest).is_some() => {}
            Some(blob) => {
                drop(self.read(blob, self.progress.watch(reader, blob.digest.short(), blob.size), Wanted::default()))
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

    /// Frees the memory of the indexes read so far.
    pub fn forget(&self) {
        self.known().clear();
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Digest, Arc<LayerIndex>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lookup(&self, digest: &Digest) -> Option<Arc<LayerIndex>> {
        if let Some(index) = self.known().get(digest) {
            return Some(Arc::clone(index));
        }
        let index = Arc::new(self.cache.get(digest)?);
        self.known().insert(digest.clone(), Arc::clone(&index));
        Some(index)
    }

    fn remember(&self, digest: &Digest, index: LayerIndex) {
        if let Err(error) = self.cache.put(digest, &index) {
            let warning =
                format!("cannot write the cache in {}: {error}; going on without it", self.cache.folder().display());
            self.cache_warning.call_once(|| self.progress.warn(&warning));
        }
        self.known().insert(digest.clone(), Arc::new(index));
    }

    fn read_all(&self, store: &dyn Store, jobs: &[(&Blob, Wanted)]) -> Result<()> {
        let threads = parallel::cores().clamp(if store.is_remote() { 3 } else { 1 }, 8);
        let (first_failure, failed) = (Mutex::new(None), AtomicBool::new(false));
        parallel::try_each(jobs, threads, |(blob, wanted)| {
            let reader = |opened| Cancellable {
                reader: self.progress.watch(opened, blob.digest.short(), blob.size),
                cancelled: &failed,
            };
            if let Err(error) = store.open(blob).and_then(|opened| self.read(blob, reader(opened), wanted.clone()))
                && !failed.swap(true, Ordering::Relaxed)
            {
                *first_failure.lock().unwrap_or_else(PoisonError::into_inner) =
                    Some(error.context(format!("cannot read layer {}", blob.digest)));
            }
            Ok(())
        })?;
        first_failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }

    /// Nothing is remembered until the digest has been checked at the blob's true end.
    fn read(&self, blob: &Blob, reader: impl Read + Send, wanted: Wanted) -> Result<()> {
        let index = if blob.digest_is_unpacked {
            let mut hasher = blob.digest.hasher();
            let index = scan(reader, wanted, Some(&mut hasher)).map_err(damaged)?;
            blob.digest.expect(&hasher.digest())?;
            index
        } else {
            let mut verified = Latched { reader: Verified::new(reader, &blob.digest, blob.size), failure: None };
            match scan(&mut verified, wanted, None) {
                Ok(index) => index,
                Err(error) if is_over_limit(&error) => return Err(error),
                // Altered bytes upset the decoder before the digest is due, and the digest is the better witness.
                Err(error) => {
                    return Err(io::copy(&mut verified, &mut io::sink()).map_or_else(Into::into, |_| damaged(error)));
                }
            }
        };
        self.remember(&blob.digest, index);
        Ok(())
    }
}

fn damaged(error: anyhow::Error) -> anyhow::Error {
    if is_over_limit(&error) {
        error
    } else {
        anyhow!("it is damaged: {error:#}\n  help: build or save the image again")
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
    failure: Option<String>,
}

impl<R: Read> Read for Latched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.failure {
            Some(failure) => Err(io::Error::other(failure.clone())),
            None => self.reader.read(buffer).inspect_err(|error| self.failure = Some(error.to_string())),
        }
    }
}
