//! A squashfs as a tree.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use backhand::{InnerNode, SquashfsFileReader};

use crate::base::path;
use crate::base::text::from_name;
use crate::elf::{Binary, Reading, summarise_at};
use crate::rootfs::{Kind, Ownership, Stat, Summaries, Tree, Unread, content};
use crate::source::Squashfs;

pub struct Squashed {
    image: Arc<Squashfs>,
    /// For each folder, its names and their places among the image's entries.
    folders: BTreeMap<String, BTreeMap<String, usize>>,
    summaries: Summaries,
}

impl Squashed {
    pub fn new(image: Arc<Squashfs>) -> Self {
        let mut folders = BTreeMap::<String, BTreeMap<String, usize>>::new();
        for (at, entry) in image.entries().iter().enumerate().skip(1) {
            let name = from_name(entry.fullpath.as_os_str().as_bytes());
            folders.entry(path::parent(&name).to_owned()).or_default().insert(path::file_name(&name).to_owned(), at);
        }
        Self { image, folders, summaries: Summaries::default() }
    }

    fn place(&self, path: &str) -> Option<usize> {
        if path == "/" { Some(0) } else { self.folders.get(path::parent(path))?.get(path::file_name(path)).copied() }
    }

    fn file(&self, path: &str) -> Result<(usize, &SquashfsFileReader), Unread> {
        match self.place(path).map(|at| (at, &self.image.entries()[at].inner)) {
            Some((at, InnerNode::File(file))) => Ok((at, file)),
            _ => Err(Unread(format!("{path} is no file"))),
        }
    }

    fn read_at(&self, path: &str, file: &SquashfsFileReader, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.image
            .read_at(file, offset, buffer)
            .inspect_err(|error| _ = self.image.failure.set(format!("{path}: {error}")))
    }
}

impl Tree for Squashed {
    fn stat(&self, path: &str) -> Option<Stat> {
        let at = self.place(path)?;
        let entry = self.image.entries().get(at)?;
        let (kind, size) = match &entry.inner {
            InnerNode::Dir(_) => (Kind::Folder, 0),
            InnerNode::File(file) => (Kind::File, file.file_len() as u64),
            InnerNode::Symlink(link) => (Kind::Symlink(from_name(link.link.as_os_str().as_bytes())), 0),
            _ => (Kind::Special, 0),
        };
        let owner = Ownership {
            mode: u32::from(entry.header.permissions) & 0o7777,
            uid: entry.header.uid,
            gid: entry.header.gid,
        };
        Some(Stat { kind, owner, size, inode: at as u64 + 1 })
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Unread> {
        Ok(self.folders.get(folder).into_iter().flat_map(BTreeMap::keys).cloned().collect())
    }

    fn find(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
        let below = self.folders.iter().filter(|(name, _)| path::is_within(name, folder));
        let mut found: Vec<String> = below
            .flat_map(|(folder, names)| names.keys().filter(|name| wanted(name)).map(|name| path::join(folder, name)))
            .collect();
        found.sort();
        found
    }

    fn read(&self, path: &str) -> Result<Arc<[u8]>, Unread> {
        let (_, file) = self.file(path)?;
        content(path, file.file_len() as u64, || {
            let mut bytes = vec![0; file.file_len()];
            self.read_at(path, file, 0, &mut bytes).map(|()| bytes)
        })
    }

    fn binary(&self, path: &str, reading: Reading) -> Result<Binary, Unread> {
        let (at, file) = self.file(path)?;
        self.summaries.get(path, at as u64, reading, || {
            summarise_at(&|offset, buffer| self.read_at(path, file, offset, buffer), file.file_len() as u64, reading)
        })
    }

    fn origin(&self, _: &str) -> Option<String> {
        None
    }
}
