//! One pass over a layer into a small index, and the cache of those.

mod artifact;
mod cache;
mod chunked;
mod claim;
mod contents_table;
mod indexer;
mod keep;
mod published;
mod read_ahead;
mod scan;
mod tar_stream;
mod unpacked;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use artifact::{Published, publish};
pub use cache::{Cache, CachedLayer};
pub use chunked::{ChunkedLayer, RecentChunks};
pub use contents_table::TablePosition;
pub use indexer::{Bounds, Indexer, check_entry_count};
#[cfg(any(test, fuzzing))]
pub use scan::scan;
pub use unpacked::list_unpacked;

use crate::elf::{Binary, Summary};
use crate::rootfs::{FolderExtras, Ownership};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LayerIndex {
    /// In tar order.
    pub entries: Vec<Entry>,
    /// What earlier runs asked for beyond the keep-list.
    pub wanted: Wanted,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Absolute and clean.
    pub path: String,
    pub owner: Ownership,
    pub kind: EntryKind,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum EntryKind {
    Folder(FolderExtras),
    File {
        size: u64,
        content: Option<Box<Content>>,
    },
    Symlink(String),
    Hardlink(String),
    /// A device or a pipe.
    Special,
}

/// Present only for the few files of which something was kept.
#[derive(Debug, Serialize, Deserialize)]
pub struct Content {
    pub bytes: Option<Arc<[u8]>>,
    pub excerpt: Option<Arc<str>>,
    pub summary: Summary,
}

/// What a further pass over a layer should keep, by entry path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub contents: BTreeSet<String>,
    pub ranges: BTreeMap<String, Vec<Range<u64>>>,
}

impl LayerIndex {
    /// Roughly its size in memory.
    fn weight(&self) -> usize {
        let content = |content: &Content| {
            let elf = if let Summary::Known(Binary::Elf(elf)) = &content.summary { elf.weight() } else { 0 };
            size_of::<Content>()
                + elf
                + content.excerpt.as_ref().map_or(0, |text| text.len())
                + content.bytes.as_ref().map_or(0, |bytes| bytes.len())
        };
        let entry = |entry: &Entry| match &entry.kind {
            EntryKind::File { content: Some(kept), .. } => content(kept),
            _ => 0,
        };
        self.entries.iter().map(|it| size_of::<Entry>() + it.path.len() + entry(it)).sum()
    }
}

impl Wanted {
    pub fn covers(&self, other: &Self) -> bool {
        let has = |(path, ranges): (&String, &Vec<Range<u64>>)| {
            ranges.iter().all(|range| self.ranges.get(path).is_some_and(|own| own.contains(range)))
        };
        self.contents.is_superset(&other.contents) && other.ranges.iter().all(has)
    }

    pub fn add(&mut self, other: &Self) {
        self.contents.extend(other.contents.iter().cloned());
        for (path, ranges) in &other.ranges {
            self.ranges.entry(path.clone()).or_default().extend(ranges.iter().cloned());
        }
    }
}
