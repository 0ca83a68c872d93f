//! A folder or file of this machine, mounted over a tree as `--mount` asks.

use std::path::PathBuf;
use std::sync::Arc;

use super::folder::Folder;
use super::overlay::{Change, Overlay};
use super::tree::{Stat, Tree, Unread};
use crate::base::path;
use crate::elf::{Binary, Reading};
use crate::excerpt::Excerpt;

pub struct Mounted {
    below: Overlay,
    at: String,
    origin: String,
    mounted: Folder,
}

impl Mounted {
    /// `at` must be a real path of `below`, and `source` a real path of this machine.
    pub fn new(below: Arc<dyn Tree>, at: &str, source: PathBuf) -> Self {
        let mut below = Overlay::new(below, "mounted");
        below.set(at, Change::Folder);
        Self {
            below,
            at: at.to_owned(),
            origin: format!("mounted from {}", source.display()),
            mounted: Folder::shown_at(at, source),
        }
    }

    fn holder(&self, path: &str) -> &dyn Tree {
        if path::is_within(path, &self.at) { &self.mounted } else { &self.below }
    }
}

impl Tree for Mounted {
    fn stat(&self, path: &str) -> Option<Stat> {
        self.holder(path).stat(path)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Unread> {
        self.holder(folder).list(folder)
    }

    fn find(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
        let mut found = self.holder(folder).find(folder, wanted);
        if folder != self.at && path::is_within(&self.at, folder) {
            found.extend(self.mounted.find(&self.at, wanted));
            found.sort();
        }
        found
    }

    fn read(&self, file: &str) -> Result<Arc<[u8]>, Unread> {
        self.holder(file).read(file)
    }

    fn excerpt(&self, file: &str, kind: Excerpt) -> Result<Arc<str>, Unread> {
        self.holder(file).excerpt(file, kind)
    }

    fn binary(&self, file: &str, reading: Reading) -> Result<Binary, Unread> {
        self.holder(file).binary(file, reading)
    }

    fn gaps(&self) -> Vec<Unread> {
        [self.below.gaps(), self.mounted.gaps()].concat()
    }

    fn origin(&self, path: &str) -> Option<String> {
        if path::is_within(path, &self.at) { Some(self.origin.clone()) } else { self.below.origin(path) }
    }
}
