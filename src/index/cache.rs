//! Layer indexes on disk. One file each, published by rename, so readers need no lock.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::claim::Claim;
use super::{LayerIndex, keep};
use crate::elf::NEEDLES_SOURCE;
use crate::image::Digest;

/// Raise it when the index's types or their meaning change.
const FORMAT: u64 = 5;
const EXTENSION: &str = "index";
const JOURNAL: &str = "journal";
const PARTIAL: &str = "partial";

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    /// The default folder is the user's alone, since an index holds config files of private images.
    private: bool,
}

pub struct CachedLayer {
    pub file: PathBuf,
    pub size: u64,
    pub last_used: SystemTime,
    /// False for another version's files, and for those of an interrupted run.
    pub usable: bool,
    /// Being written, or left by an interrupted run.
    pub partial: bool,
}

impl Cache {
    pub fn new(folder: Option<&Path>) -> Self {
        let usual = || {
            etcetera::choose_base_strategy()
                .map_or_else(|_| std::env::temp_dir(), |folders| folders.cache_dir())
                .join("imglint")
        };
        Self { root: folder.map_or_else(usual, Path::to_owned), private: folder.is_none() }
    }

    pub fn folder(&self) -> &Path {
        &self.root
    }

    fn suffix() -> String {
        format!(".{:016x}.{EXTENSION}", xxh3_64_with_seed([keep::SOURCE, NEEDLES_SOURCE].concat().as_bytes(), FORMAT))
    }

    fn file(&self, digest: &Digest) -> PathBuf {
        self.root.join("layers").join(format!("{}{}", digest.hex(), Self::suffix()))
    }

    /// The checksum covers the digest too, so that a renamed file is no hit.
    fn checksum(digest: &Digest, payload: &[u8]) -> [u8; 8] {
        xxh3_64_with_seed(payload, xxh3_64(digest.as_str().as_bytes())).to_le_bytes()
    }

    /// A damaged file is a miss.
    pub fn get(&self, digest: &Digest) -> Option<LayerIndex> {
        let file = self.file(digest);
        let bytes = fs::read(&file).ok()?;
        let (payload, _) =
            bytes.split_last_chunk().filter(|(payload, checksum)| **checksum == Self::checksum(digest, payload))?;
        // The time only guides pruning, and a read-only cache is still a cache.
        let _ = File::open(&file).and_then(|file| file.set_modified(SystemTime::now()));
        postcard::from_bytes(payload).ok()
    }

    pub fn put(&self, digest: &Digest, index: &LayerIndex) -> Result<()> {
        let folder = self.subfolder("layers")?;
        let payload = postcard::to_stdvec(index)?;
        let mut file = tempfile::Builder::new()
            .suffix(&format!(".{PARTIAL}"))
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&folder)?;
        file.write_all(&payload)?;
        file.write_all(&Self::checksum(digest, &payload))?;
        file.persist(self.file(digest))?;
        Ok(())
    }

    /// Makes it if need be.
    fn subfolder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.root.join(name);
        DirBuilder::new().recursive(true).mode(if self.private { 0o700 } else { 0o777 }).create(&folder)?;
        Ok(folder)
    }

    /// Where a scan keeps its results so far.
    pub fn journal(&self, scan: &Digest) -> io::Result<PathBuf> {
        Ok(self.subfolder("scans")?.join(format!("{}.{JOURNAL}", scan.hex())))
    }

    /// Drops the least recently used indexes beyond this size, as far as it can.
    pub fn trim(&self, most_bytes: u64) {
        let mut size = 0;
        for layer in self.list().unwrap_or_default().iter().filter(|layer| !layer.partial) {
            size += layer.size;
            if size > most_bytes {
                let _ = fs::remove_file(&layer.file);
            }
        }
    }

    /// See [`Claim::await_turn`].
    pub fn claim(&self, digest: &Digest, origin: &str, keeps_waiting: impl FnMut(bool) -> bool) -> Option<Claim> {
        Claim::await_turn(self.subfolder("claims").ok()?.join(digest.hex()), origin, keeps_waiting)
    }

    /// Only files that imglint wrote, most recently used first.
    pub fn list(&self) -> Result<Vec<CachedLayer>> {
        let describe = |entry: fs::DirEntry| {
            let file = entry.path();
            let metadata = entry.metadata().ok()?;
            let extension = file
                .extension()
                .filter(|extension| [EXTENSION, PARTIAL, JOURNAL].iter().any(|known| extension == known))?;
            let usable = entry.file_name().to_string_lossy().ends_with(&Self::suffix());
            let partial = extension != EXTENSION;
            Some(CachedLayer { size: metadata.len(), last_used: metadata.modified().ok()?, usable, partial, file })
        };
        let mut layers = Vec::new();
        for folder in ["layers", "scans"].map(|name| self.root.join(name)).iter().filter(|folder| folder.exists()) {
            layers.extend(
                fs::read_dir(folder)
                    .with_context(|| format!("cannot read {}", folder.display()))?
                    .flatten()
                    .filter_map(describe),
            );
        }
        layers.sort_by_key(|layer| std::cmp::Reverse(layer.last_used));
        Ok(layers)
    }
}
