//! A few changes on top of another tree: a patch, what a host mounts, or the links that ldconfig makes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::tree::{FolderExtras, Kind, Ownership, Stat, Tree, Unread};
use crate::base::path;
use crate::elf::{Binary, Reading};
use crate::excerpt::Excerpt;

#[derive(Clone, Debug)]
pub enum Change {
    /// A new, empty folder. It hides whatever was here.
    Folder,
    File {
        body: FileBody,
        owner: Ownership,
    },
    Symlink(String),
    Removed,
}

#[derive(Clone, Debug)]
pub struct FileBody {
    pub bytes: Arc<[u8]>,
    pub binary: Binary,
}

impl FileBody {
    pub fn plain(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), binary: Binary::NotElf }
    }
}

#[derive(Clone)]
pub struct Overlay {
    below: Arc<dyn Tree>,
    changes: BTreeMap<String, Change>,
    /// Paths at which something is mounted that we cannot see, and why.
    unknown: BTreeMap<String, String>,
    origin: &'static str,
}

impl Overlay {
    pub fn new(below: Arc<dyn Tree>, origin: &'static str) -> Self {
        Self { below, changes: BTreeMap::new(), unknown: BTreeMap::new(), origin }
    }

    /// `path` must be real. Missing folders above it are made.
    pub fn set(&mut self, path: &str, change: Change) {
        let parent = path::parent(path);
        if self.stat(parent).is_none() {
            self.set(parent, Change::Folder);
        }
        self.changes.extract_if(below(path), |_, _| true).for_each(drop);
        self.changes.insert(path.to_owned(), change);
    }

    pub fn set_unknown(&mut self, path: &str, reason: &str) {
        self.set(path, Change::Folder);
        self.unknown.insert(path.to_owned(), reason.to_owned());
    }

    /// Parents first.
    pub fn changes(&self) -> &BTreeMap<String, Change> {
        &self.changes
    }

    fn shows_through(&self, path: &str) -> bool {
        self.changes.is_empty()
            || !path.match_indices('/').any(|(end, _)| self.changes.contains_key(&path[..end]))
                && !self.changes.contains_key(path)
    }

    fn added_below<'a>(&'a self, folder: &'a str) -> impl Iterator<Item = &'a String> {
        self.changes
            .range(below(folder))
            .filter(move |(path, change)| *path != folder && !matches!(change, Change::Removed))
            .map(|(path, _)| path)
    }

    fn body(&self, file: &str) -> Option<&FileBody> {
        match self.changes.get(file)? {
            Change::File { body, .. } => Some(body),
            _ => None,
        }
    }
}

/// The paths below a folder, in byte order. `0` is the character after `/`.
fn below(folder: &str) -> Range<String> {
    let folder = folder.trim_end_matches('/');
    format!("{folder}/")..format!("{folder}0")
}

impl Tree for Overlay {
    fn stat(&self, path: &str) -> Option<Stat> {
        let Some(change) = self.changes.get(path) else {
            return self.below.stat(path).filter(|_| self.shows_through(path));
        };
        let (kind, owner, size) = match change {
            Change::Folder => {
                (self.unknown.get(path).cloned().map_or(Kind::Folder, Kind::Unknown), Ownership::root(0o755), 0)
            }
            Change::File { body, owner } => (Kind::File, *owner, body.bytes.len() as u64),
            Change::Symlink(target) => (Kind::Symlink(target.clone()), Ownership::root(0o777), 0),
            Change::Removed => return None,
        };
        Some(Stat { kind, owner, size, inode: xxh3_64(path.as_bytes()) })
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Unread> {
        let below = if self.shows_through(folder) { self.below.list(folder)? } else { Vec::new() };
        let mut names: BTreeSet<String> =
            below.into_iter().filter(|name| !self.changes.contains_key(&path::join(folder, name))).collect();
        names.extend(
            self.added_below(folder)
                .filter(|added| path::parent(added) == folder)
                .map(|added| path::file_name(added).to_owned()),
        );
        Ok(names.into_iter().collect())
    }

    fn find(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
        let mut found = self.below.find(folder, wanted);
        found.retain(|path| self.shows_through(path));
        found.extend(self.added_below(folder).filter(|added| wanted(path::file_name(added))).cloned());
        found.sort();
        found
    }

    fn read(&self, file: &str) -> Result<Arc<[u8]>, Unread> {
        self.body(file).map_or_else(|| self.below.read(file), |body| Ok(Arc::clone(&body.bytes)))
    }

    fn excerpt(&self, file: &str, kind: Excerpt) -> Result<Arc<str>, Unread> {
        self.body(file).map_or_else(|| self.below.excerpt(file, kind), |body| Ok(kind.cut(&body.bytes).into()))
    }

    fn binary(&self, file: &str, reading: Reading) -> Result<Binary, Unread> {
        self.body(file).map_or_else(|| self.below.binary(file, reading), |body| Ok(body.binary.clone()))
    }

    fn gaps(&self) -> Vec<Unread> {
        self.below.gaps()
    }

    fn origin(&self, path: &str) -> Option<String> {
        if self.shows_through(path) { self.below.origin(path) } else { Some(self.origin.to_owned()) }
    }

    fn folder_extras(&self, folder: &str) -> FolderExtras {
        if self.shows_through(folder) { self.below.folder_extras(folder) } else { FolderExtras::default() }
    }
}
