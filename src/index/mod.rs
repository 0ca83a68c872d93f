//! One pass over a layer into a small index, and the cache of those.

mod artifact;
mod cache;
mod claim;
mod elf;
mod indexer;
mod keep;
mod published;
mod read_ahead;
mod scan;
mod tar_stream;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use artifact::{Published, publish};
pub use cache::{Cache, CachedLayer};
#[cfg(any(test, fuzzing))]
pub use elf::Summariser;
pub use elf::{
    Binary, Elf, HIGHEST_ABI, Import, MORE_MARKERS, OVER_LIMIT, Reading, is_shell, is_shell_script, summarise,
    summarise_at, symbol_hash,
};
pub use indexer::{Bounds, Indexer, check_entry_count};
pub use keep::CONTENT_LIMIT;
#[cfg(any(test, fuzzing))]
pub use scan::scan;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

impl Ownership {
    pub const fn root(mode: u32) -> Self {
        Self { mode, uid: 0, gid: 0 }
    }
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

/// What a patch layer must repeat for a folder that it passes through.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FolderExtras {
    pub mtime: u64,
    pub xattrs: Vec<(String, Vec<u8>)>,
}

/// Present only for the few files of which something was kept.
#[derive(Debug, Serialize, Deserialize)]
pub struct Content {
    pub bytes: Option<Arc<[u8]>>,
    pub summary: Summary,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Summary {
    Known(elf::Binary),
    /// An ELF file whose tables lie outside what the pass kept. A second pass needs these ranges.
    Needs(Vec<Range<u64>>),
    /// Stored with holes, which we do not put together.
    Sparse,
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
            let elf = if let Summary::Known(elf::Binary::Elf(elf)) = &content.summary { elf.weight() } else { 0 };
            elf + content.bytes.as_ref().map_or(0, |bytes| bytes.len())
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
