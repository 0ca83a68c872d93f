//! The one way in which every form of an image shows its files.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::elf::{Binary, Reading};
use crate::excerpt::Excerpt;

#[derive(Clone, Debug, PartialEq)]
pub struct Stat {
    pub kind: Kind,
    pub owner: Ownership,
    pub size: u64,
    /// Shared by hard links.
    pub inode: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Folder,
    File,
    Symlink(String),
    Special,
    /// Something is here, and this is why we cannot say what.
    Unknown(String),
}

/// Why something could not be read. That is never the same as its being absent.
#[derive(Clone, Debug)]
pub struct Unread(pub String);

/// A search of a folder does not enter these, so no form of an image counts what is in them. The runtime mounts over
/// the kernel's.
pub fn holds_no_library(folder: &str) -> bool {
    ["/proc", "/sys", "/dev"].contains(&folder) || folder.ends_with("/__pycache__")
}

/// Paths are absolute and hold no symlink before their last part. [`Files`] resolves all others.
pub trait Tree: Send + Sync {
    fn stat(&self, path: &str) -> Option<Stat>;

    /// Sorted names.
    fn list(&self, folder: &str) -> Result<Vec<String>, Unread>;

    /// Everything below `folder` whose name `wanted` accepts, without following symlinks.
    fn find(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) -> Vec<String>;

    fn read(&self, file: &str) -> Result<Arc<[u8]>, Unread>;

    /// A tree that has already searched its files gives the markers unasked.
    fn binary(&self, file: &str, reading: Reading) -> Result<Binary, Unread>;

    /// Of a file of that kind.
    fn excerpt(&self, file: &str, kind: Excerpt) -> Result<Arc<str>, Unread> {
        self.read(file).map(|bytes| kind.cut(&bytes).into())
    }

    /// What `find` has had to leave out so far.
    fn gaps(&self) -> Vec<Unread> {
        Vec::new()
    }

    /// Where a file came from, such as `layer 5: RUN install-efa.sh`.
    fn origin(&self, path: &str) -> Option<String>;

    /// The layer that put a path there, counting from 0.
    fn layer(&self, _path: &str) -> Option<usize> {
        None
    }

    fn folder_extras(&self, _folder: &str) -> FolderExtras {
        FolderExtras::default()
    }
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

/// What a patch layer must repeat for a folder that it passes through.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FolderExtras {
    pub mtime: u64,
    pub xattrs: Vec<(String, Vec<u8>)>,
}

/// The largest file whose content a model or a rule may read.
pub const CONTENT_LIMIT: u64 = 16 << 20;
