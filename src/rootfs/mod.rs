//! An image's files as a process would see them.

mod direct;
mod files;
mod folder;
mod merged;
mod mounted;
mod overlay;
mod squashed;
mod user;

use std::sync::Arc;

pub use files::{Files, Found, Miss};
pub use folder::Folder;
pub use merged::Merged;
pub use mounted::Mounted;
pub use overlay::{Change, FileBody, Overlay};
pub use squashed::Squashed;
pub use user::User;

use crate::index::{Binary, FolderExtras, Ownership, Reading};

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
