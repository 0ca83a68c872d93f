//! Layers that were listed and not read: their names are merged as usual, and a file's bytes come from elsewhere.

use std::sync::Arc;

use super::merged::Merged;
use crate::elf::{Binary, Reading};
use crate::excerpt::Excerpt;
use crate::rootfs::{FolderExtras, Stat, Tree, Unread};

/// The part of a [`Tree`] that needs a file's bytes.
pub trait Contents: Send + Sync {
    fn read(&self, names: &Merged, file: &str) -> Result<Arc<[u8]>, Unread>;

    fn binary(&self, names: &Merged, file: &str, reading: Reading) -> Result<Binary, Unread>;

    /// Whether the file's layer was read after all, so that its index answers for it.
    fn is_indexed(&self, _names: &Merged, _file: &str) -> bool {
        false
    }
}

pub struct Listed {
    pub names: Arc<Merged>,
    pub contents: Arc<dyn Contents>,
}

impl Tree for Listed {
    fn stat(&self, path: &str) -> Option<Stat> {
        self.names.stat(path)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Unread> {
        self.names.list(folder)
    }

    fn find(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
        self.names.find(folder, wanted)
    }

    fn read(&self, file: &str) -> Result<Arc<[u8]>, Unread> {
        self.contents.read(&self.names, file)
    }

    fn binary(&self, file: &str, reading: Reading) -> Result<Binary, Unread> {
        self.contents.binary(&self.names, file, reading)
    }

    fn excerpt(&self, file: &str, kind: Excerpt) -> Result<Arc<str>, Unread> {
        if self.contents.is_indexed(&self.names, file) {
            return self.names.excerpt(file, kind);
        }
        self.read(file).map(|bytes| kind.cut(&bytes).into())
    }

    fn origin(&self, path: &str) -> Option<String> {
        self.names.origin(path)
    }

    fn layer(&self, path: &str) -> Option<usize> {
        self.names.layer(path)
    }

    fn folder_extras(&self, folder: &str) -> FolderExtras {
        self.names.folder_extras(folder)
    }
}
