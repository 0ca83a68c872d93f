//! An image's files as a process would see them.

mod accounts;
mod direct;
mod files;
mod folder;
mod mounted;
mod overlay;
mod tree;
mod user;

pub use direct::{Summaries, content};
pub use files::{Files, Found, Miss};
pub use folder::Folder;
pub use mounted::Mounted;
pub use overlay::{Change, FileBody, Overlay};
pub use tree::{CONTENT_LIMIT, FolderExtras, Kind, Ownership, Stat, Tree, Unread, holds_no_library};
pub use user::User;
