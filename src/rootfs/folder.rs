//! A folder or file of this machine, mounted over a tree as `--mount` asks.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Change, Kind, Node, Overlay, Tree, Unread};
use crate::base::{path, text};
use crate::index::elf::{Binary, Summariser};
use crate::index::{CONTENT_LIMIT, Ownership};

pub struct Mounted {
    below: Overlay,
    at: String,
    source: PathBuf,
    summaries: Mutex<HashMap<String, Result<Binary, Unread>>>,
}

impl Mounted {
    /// `at` must be a real path of `below`, and `source` a real path of this machine.
    pub fn new(below: Arc<dyn Tree>, at: &str, source: PathBuf) -> Self {
        let mut below = Overlay::new(below, "mounted");
        below.set(at, Change::Folder);
        Self { below, at: at.to_owned(), source, summaries: Mutex::default() }
    }

    /// Symlinks are never followed here. They resolve in the image, as they would in a container.
    fn outside(&self, path: &str) -> Option<PathBuf> {
        let rest = path::is_within(path, &self.at).then(|| path[self.at.len()..].trim_start_matches('/'))?;
        Some(if rest.is_empty() {
            self.source.clone()
        } else {
            self.source.join(OsString::from_vec(text::to_name(rest)))
        })
    }
}

fn unread(path: &str) -> impl Fn(io::Error) -> Unread {
    move |error| Unread(format!("cannot read the mounted {path}: {error}"))
}

impl Tree for Mounted {
    fn stat(&self, path: &str) -> Option<Node> {
        let Some(outside) = self.outside(path) else { return self.below.stat(path) };
        let node = fs::symlink_metadata(&outside).and_then(|metadata| {
            let kind = match metadata.file_type() {
                kind if kind.is_dir() => Kind::Folder,
                kind if kind.is_file() => Kind::File,
                kind if kind.is_symlink() => {
                    Kind::Symlink(text::from_name(fs::read_link(&outside)?.as_os_str().as_bytes()))
                }
                _ => Kind::Special,
            };
            let owner = Ownership { mode: metadata.mode() & 0o7777, uid: metadata.uid(), gid: metadata.gid() };
            Ok(Node { kind, owner, size: metadata.len(), inode: !metadata.ino() })
        });
        match node {
            Err(error)
                if [io::ErrorKind::NotFound, io::ErrorKind::InvalidFilename, io::ErrorKind::InvalidInput]
                    .contains(&error.kind()) =>
            {
                None
            }
            Err(error) => Some(Node {
                kind: Kind::Unknown(unread(path)(error).0),
                owner: Ownership::root(0o755),
                size: 0,
                inode: 0,
            }),
            Ok(node) => Some(node),
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Unread> {
        let Some(outside) = self.outside(folder) else { return self.below.list(folder) };
        let names = fs::read_dir(outside)
            .and_then(|entries| entries.map(|entry| Ok(text::from_name(entry?.file_name().as_bytes()))).collect());
        let mut names: Vec<String> = names.map_err(unread(folder))?;
        names.sort();
        Ok(names)
    }

    fn find(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
        let mut found = self.below.find(folder, wanted);
        let start = [(folder, self.at.as_str()), (&self.at, folder)]
            .into_iter()
            .find(|(inner, outer)| path::is_within(inner, outer));
        let mut folders: Vec<String> = start.map(|(inner, _)| inner.to_owned()).into_iter().collect();
        while let Some(folder) = folders.pop() {
            for name in self.list(&folder).unwrap_or_default() {
                let child = path::join(&folder, &name);
                found.extend(wanted(&name).then(|| child.clone()));
                folders.extend(self.stat(&child).filter(|node| node.kind == Kind::Folder).map(|_| child));
            }
        }
        found.sort();
        found
    }

    fn read(&self, file: &str) -> Result<Arc<[u8]>, Unread> {
        let Some(outside) = self.outside(file) else { return self.below.read(file) };
        if self.stat(file).is_some_and(|node| node.size > CONTENT_LIMIT) {
            return Err(Unread(format!("{file} is over the limit of {} MiB", CONTENT_LIMIT >> 20)));
        }
        fs::read(outside).map(Arc::from).map_err(unread(file))
    }

    fn binary(&self, file: &str) -> Result<Binary, Unread> {
        let Some(outside) = self.outside(file) else { return self.below.binary(file) };
        let open = || Ok(BufReader::with_capacity(1 << 18, File::open(&outside)?));
        let summarise = || {
            outside
                .metadata()
                .and_then(|metadata| Summariser::summarise_fully(open, metadata.len()))
                .map_err(unread(file))
        };
        self.summaries
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(file.to_owned())
            .or_insert_with(summarise)
            .clone()
    }

    fn origin(&self, path: &str) -> Option<String> {
        self.outside(path)
            .map(|_| format!("mounted from {}", self.source.display()))
            .or_else(|| self.below.origin(path))
    }
}
