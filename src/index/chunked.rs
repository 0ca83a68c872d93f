//! Reading parts of a zstd:chunked layer's files from a registry.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::LayerIndex;
use super::contents_table::{Chunk, Chunks, TablePosition};
use crate::image::{Blob, Digest};
use crate::registry::{Parts, Repository};

/// Headers are read in small steps, and most steps land in the chunk of the one before.
const RECENT_BYTES: u64 = 32 << 20;

/// Inflated chunks, by their digest. The layers of an image share one.
#[derive(Clone)]
pub struct RecentChunks(Cache<Digest, Arc<Vec<u8>>>);

impl Default for RecentChunks {
    fn default() -> Self {
        let weight = |_: &Digest, bytes: &Arc<Vec<u8>>| bytes.len() as u32;
        Self(Cache::builder().max_capacity(RECENT_BYTES).weigher(weight).eviction_policy(EvictionPolicy::lru()).build())
    }
}

pub struct ChunkedLayer {
    pub names: Arc<LayerIndex>,
    chunks: Chunks,
    parts: Parts,
    recent: RecentChunks,
}

impl ChunkedLayer {
    pub fn open(
        repository: &Arc<Repository>,
        blob: &Blob,
        table: &TablePosition,
        recent: RecentChunks,
    ) -> Result<Self> {
        let parts = repository.parts(blob);
        let mut stored = Vec::new();
        parts.open(table.stored.clone()).read_to_end(&mut stored)?;
        let (names, chunks) = table.read(&stored)?;
        Ok(Self { names: Arc::new(names), chunks, parts, recent })
    }

    /// Fills `buffer`, which must lie inside the file. Chunks that follow one another come in one request.
    pub fn read_at(&self, file: &str, offset: u64, buffer: &mut [u8]) -> Result<()> {
        buffer.fill(0);
        let end = offset + buffer.len() as u64;
        let all = self.chunks.get(file).map_or(&[][..], Vec::as_slice);
        let needed = all[all.partition_point(|it| it.bytes.end <= offset)..].iter();
        let needed = needed.take_while(|it| it.bytes.start < end && offset < end);
        let needed: Vec<_> =
            needed.filter_map(|it| it.digest.as_ref().map(|digest| (it, digest, self.recent.0.get(digest)))).collect();
        let last = needed.iter().rfind(|(_, _, known)| known.is_none()).map_or(0, |(it, ..)| it.stored.end);
        let mut download = None;
        for (chunk, digest, known) in needed {
            let bytes = match known {
                Some(bytes) => bytes,
                None => {
                    let start = chunk.stored.start;
                    let (reader, at) = download.get_or_insert_with(|| (self.parts.open(start..last), start));
                    io::copy(&mut reader.take(start - *at), &mut io::sink())?;
                    *at = chunk.stored.end;
                    let bytes = Arc::new(inflate(reader, chunk, digest)?);
                    self.recent.0.insert(digest.clone(), Arc::clone(&bytes));
                    bytes
                }
            };
            ensure!(bytes.len() as u64 == chunk.bytes.end - chunk.bytes.start, "a chunk is not of its listed size");
            let (from, to) = (offset.max(chunk.bytes.start), end.min(chunk.bytes.end));
            let since = |start: u64| (from - start) as usize..(to - start) as usize;
            buffer[since(offset)].copy_from_slice(&bytes[since(chunk.bytes.start)]);
        }
        Ok(())
    }
}

fn inflate(reader: impl Read, chunk: &Chunk, digest: &Digest) -> Result<Vec<u8>> {
    let mut stored = Vec::new();
    reader.take(chunk.stored.end - chunk.stored.start).read_to_end(&mut stored)?;
    let size = (chunk.bytes.end - chunk.bytes.start) as usize;
    let bytes = zstd::bulk::decompress(&stored, size).context("a chunk is damaged")?;
    digest.verify(&bytes).context("a chunk is damaged")?;
    Ok(bytes)
}
