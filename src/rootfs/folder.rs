//! A folder of this machine as a tree. Symlinks are never followed here: they resolve inside it, as in a container.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::direct::{Summaries, content, unread};
use super::tree::{CONTENT_LIMIT, Kind, Ownership, Stat, Tree, Unread, holds_no_library};
use crate::base::{path, text};
use crate::elf::{Binary, Reading, summarise_at};

const ENTRY_LIMIT: usize = 5_000_000;

pub struct Folder {
    /// The path in the tree that `source` has.
    at: String,
    source: PathBuf,
    /// When set, a search of the whole tree enters only these folders, each down to this depth.
    pub reach: OnceLock<Vec<(String, usize)>>,
    /// The first thing that a search had to leave out.
    gap: OnceLock<String>,
    summaries: Summaries,
    /// Every path is resolved part by part, so these are asked for again and again.
    folders: RwLock<HashMap<String, Stat>>,
}

impl Folder {
    pub fn new(source: PathBuf) -> Self {
        Self::shown_at("", source)
    }

    pub(super) fn shown_at(at: &str, source: PathBuf) -> Self {
        Self {
            at: at.to_owned(),
            source,
            reach: OnceLock::new(),
            gap: OnceLock::new(),
            summaries: Summaries::default(),
            folders: RwLock::default(),
        }
    }

    fn outside(&self, path: &str) -> PathBuf {
        match path.get(self.at.len()..).unwrap_or_default().trim_start_matches('/') {
            "" => self.source.clone(),
            rest => self.source.join(OsString::from_vec(text::to_name(rest))),
        }
    }

    /// Each name, and whether it is a folder. That comes with the listing, so a network file system is asked once.
    fn entries(&self, folder: &str) -> io::Result<Vec<(String, bool)>> {
        let entry = |entry: io::Result<fs::DirEntry>| {
            entry.map(|entry| {
                (text::from_name(entry.file_name().as_bytes()), entry.file_type().is_ok_and(|kind| kind.is_dir()))
            })
        };
        let entries: Vec<_> =
            fs::read_dir(self.outside(folder))?.take(ENTRY_LIMIT).map(entry).collect::<Result<_, _>>()?;
        if entries.len() == ENTRY_LIMIT {
            return Err(io::Error::other(format!("it has more than the limit of {ENTRY_LIMIT} entries")));
        }
        Ok(entries)
    }

    fn stat_on_disk(&self, path: &str) -> Option<Stat> {
        let outside = self.outside(path);
        // Another process's root is itself a link.
        let node = if outside == self.source { fs::metadata(&outside) } else { fs::symlink_metadata(&outside) }
            .and_then(|metadata| {
                let kind = match metadata.file_type() {
                    kind if kind.is_dir() => Kind::Folder,
                    kind if kind.is_file() => Kind::File,
                    kind if kind.is_symlink() => {
                        Kind::Symlink(text::from_name(fs::read_link(&outside)?.as_os_str().as_bytes()))
                    }
                    _ => Kind::Special,
                };
                let owner = Ownership { mode: metadata.mode() & 0o7777, uid: metadata.uid(), gid: metadata.gid() };
                Ok(Stat {
                    kind,
                    owner,
                    size: metadata.len(),
                    inode: xxh3_64_with_seed(&metadata.ino().to_le_bytes(), metadata.dev()),
                })
            });
        let absent =
            [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::InvalidFilename, ErrorKind::InvalidInput];
        match node {
            Err(error) if absent.contains(&error.kind()) => None,
            Err(error) => Some(Stat {
                kind: Kind::Unknown(unread(path)(error).0),
                owner: Ownership::root(0o755),
                size: 0,
                inode: 0,
            }),
            Ok(node) => Some(node),
        }
    }
}

impl Tree for Folder {
    fn stat(&self, path: &str) -> Option<Stat> {
        if let Some(known) = self.folders.read().unwrap_or_else(PoisonError::into_inner).get(path) {
            return Some(known.clone());
        }
        let node = self.stat_on_disk(path)?;
        if node.kind == Kind::Folder {
            self.folders.write().unwrap_or_else(PoisonError::into_inner).insert(path.to_owned(), node.clone());
        }
        Some(node)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Unread> {
        let mut names: Vec<String> =
            self.entries(folder).map_err(unread(folder))?.into_iter().map(|(name, _)| name).collect();
        names.sort();
        Ok(names)
    }

    fn find(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
        let reach = self.reach.get().filter(|_| folder == "/");
        let mut pending = reach.cloned().unwrap_or_else(|| vec![(folder.to_owned(), usize::MAX)]);
        let starts = reach.into_iter().flatten().map(|(start, _)| start);
        let mut found: BTreeSet<String> = starts.filter(|start| wanted(path::file_name(start))).cloned().collect();
        let mut seen = 0;
        while let Some((folder, depth)) = pending.pop() {
            let entries = self.entries(&folder).unwrap_or_else(|error| {
                // What a running system keeps from us it keeps from the job too.
                let is_closed = reach.is_some() && error.kind() == ErrorKind::PermissionDenied;
                if !is_closed && ![ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) {
                    self.gap.get_or_init(|| unread(&folder)(error).0);
                }
                Vec::new()
            });
            seen += entries.len();
            if seen >= ENTRY_LIMIT {
                self.gap.get_or_init(|| format!("it has more than the limit of {ENTRY_LIMIT} entries"));
                break;
            }
            for (name, is_folder) in entries {
                let child = path::join(&folder, &name);
                found.extend(wanted(&name).then(|| child.clone()));
                if is_folder && depth > 1 && !holds_no_library(&child) {
                    pending.push((child, depth - 1));
                }
            }
        }
        found.into_iter().collect()
    }

    fn read(&self, file: &str) -> Result<Arc<[u8]>, Unread> {
        // sysfs and procfs give sizes that mean nothing.
        content(file, self.stat(file).map_or(0, |node| node.size), || {
            let mut bytes = Vec::new();
            File::open(self.outside(file))?.take(CONTENT_LIMIT).read_to_end(&mut bytes).map(|_| bytes)
        })
    }

    fn binary(&self, file: &str, reading: Reading) -> Result<Binary, Unread> {
        let node = self.stat(file).ok_or_else(|| Unread(format!("{file} is gone")))?;
        self.summaries.get(file, node.inode, reading, || {
            let opened = File::open(self.outside(file))?;
            summarise_at(&|offset, buffer| opened.read_exact_at(buffer, offset), node.size, reading)
        })
    }

    fn gaps(&self) -> Vec<Unread> {
        self.gap.get().cloned().map(Unread).into_iter().collect()
    }

    fn origin(&self, _: &str) -> Option<String> {
        None
    }
}
