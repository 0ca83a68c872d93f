//! The table of contents of a zstd:chunked layer: its names, and where each file's chunks are stored.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::Descriptor;
use serde::Deserialize;

use super::tar_stream::PATH_LIMIT;
use super::{Entry, EntryKind, LayerIndex};
use crate::base::compression::decompress;
use crate::base::path;
use crate::image::Digest;
use crate::rootfs::{FolderExtras, Ownership};

/// Newer writers use the first.
const ANNOTATIONS: [&str; 2] = ["io.github.containers.zstd-chunked.manifest", "io.containers.zstd-chunked.manifest"];
const TABLE_LIMIT: u64 = 128 << 20;
const CHUNK_LIMIT: u64 = 32 << 20;

/// Where the manifest says that a layer's table is.
pub struct TablePosition {
    pub stored: Range<u64>,
    digest: Digest,
}

pub struct Chunk {
    /// In its file.
    pub bytes: Range<u64>,
    /// In the layer.
    pub stored: Range<u64>,
    /// Of the inflated bytes. `None` for a run of zeros.
    pub digest: Option<Digest>,
}

/// By entry path. A file's chunks follow one another, in the file and in the layer.
pub type Chunks = HashMap<String, Vec<Chunk>>;

#[derive(Deserialize)]
struct Table {
    version: u32,
    /// Null in an empty layer.
    entries: Option<Vec<Row>>,
}

/// A file's own row describes its first chunk, and a row of the type `chunk` follows for each other one.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Row {
    #[serde(rename = "type")]
    kind: String,
    name: String,
    link_name: String,
    mode: u32,
    uid: u32,
    gid: u32,
    size: u64,
    digest: String,
    offset: u64,
    end_offset: u64,
    chunk_offset: u64,
    chunk_digest: String,
    chunk_type: String,
}

impl TablePosition {
    /// `None` for a layer of another kind.
    pub fn of(layer: &Descriptor) -> Option<Self> {
        let annotations = layer.annotations().as_ref()?;
        let value = |end: &str| ANNOTATIONS.iter().find_map(|start| annotations.get(&format!("{start}-{end}")));
        let mut numbers = value("position")?.split(':').map(|number| number.parse::<u64>().ok());
        let (start, length) = (numbers.next()??, numbers.next()??);
        let end = start.checked_add(length).filter(|end| *end <= layer.size() && length <= TABLE_LIMIT)?;
        Some(Self { stored: start..end, digest: value("checksum")?.parse().ok()? })
    }

    /// The index's files have no content.
    pub fn read(&self, stored: &[u8]) -> Result<(LayerIndex, Chunks)> {
        self.digest.verify(stored)?;
        let table: Table = serde_json::from_reader(BufReader::new(decompress(stored)?.take(TABLE_LIMIT)))
            .with_context(|| format!("it is malformed, or over the limit of {} MiB", TABLE_LIMIT >> 20))?;
        ensure!(table.version == 1, "it has version {}", table.version);
        let (mut index, mut chunks) = (LayerIndex::default(), Chunks::new());
        for rows in table.entries.unwrap_or_default().chunk_by(|_, next| next.kind == "chunk") {
            let entry = rows[0].entry()?;
            if matches!(entry.kind, EntryKind::File { size: 1.., .. }) {
                let own = self.chunks(rows).with_context(|| format!("the chunks of {} do not fit", entry.path))?;
                ensure!(chunks.insert(entry.path.clone(), own).is_none(), "it lists {} twice", entry.path);
            }
            index.entries.push(entry);
        }
        Ok((index, chunks))
    }

    fn chunks(&self, rows: &[Row]) -> Option<Vec<Chunk>> {
        let file = rows.first().filter(|it| it.chunk_offset == 0 && it.end_offset <= self.stored.start)?;
        let ends = rows[1..].iter().map(|next| (next.chunk_offset, next.offset)).chain([(file.size, file.end_offset)]);
        let chunk = |(row, (end, stored_end)): (&Row, (u64, u64))| {
            let longest = end.checked_sub(row.chunk_offset)?.max(stored_end.checked_sub(row.offset)?);
            let digest = match row.chunk_type.as_str() {
                "zeros" => None,
                _ if longest > CHUNK_LIMIT => return None,
                _ => Some(if rows.len() == 1 { &row.digest } else { &row.chunk_digest }.parse().ok()?),
            };
            Some(Chunk { bytes: row.chunk_offset..end, stored: row.offset..stored_end, digest })
        };
        rows.iter().zip(ends).map(chunk).collect()
    }
}

impl Row {
    fn entry(&self) -> Result<Entry> {
        ensure!(self.name.len().max(self.link_name.len()) <= PATH_LIMIT, "a path is over {PATH_LIMIT} bytes");
        let kind = match self.kind.as_str() {
            "reg" => EntryKind::File { size: self.size, content: None },
            "dir" => EntryKind::Folder(FolderExtras::default()),
            "symlink" => EntryKind::Symlink(self.link_name.clone()),
            "hardlink" => EntryKind::Hardlink(path::clean(&self.link_name)),
            "char" | "block" | "fifo" => EntryKind::Special,
            other => bail!("it has an entry of the type {other:?}"),
        };
        let owner = Ownership { mode: self.mode & 0o7777, uid: self.uid, gid: self.gid };
        Ok(Entry { path: path::clean(&self.name), owner, kind })
    }
}
