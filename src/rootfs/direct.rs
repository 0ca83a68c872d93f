//! Reading a file of a tree that can be read at any offset, as a folder and a squashfs can.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use super::tree::{CONTENT_LIMIT, Unread};
use crate::elf::{Binary, Reading};

pub fn unread(path: &str) -> impl Fn(io::Error) -> Unread {
    move |error| Unread(format!("cannot read {path}: {error}"))
}

pub fn content(path: &str, size: u64, read: impl FnOnce() -> io::Result<Vec<u8>>) -> Result<Arc<[u8]>, Unread> {
    if size > CONTENT_LIMIT {
        return Err(Unread(format!("{path} is over the limit of {} MiB", CONTENT_LIMIT >> 20)));
    }
    read().map(Arc::from).map_err(unread(path))
}

/// By inode.
#[derive(Default)]
pub struct Summaries(Mutex<HashMap<(u64, Reading), Result<Binary, Unread>>>);

impl Summaries {
    pub fn get(
        &self,
        path: &str,
        inode: u64,
        reading: Reading,
        summarise: impl FnOnce() -> io::Result<Binary>,
    ) -> Result<Binary, Unread> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(summary) = known().get(&(inode, reading)) {
            return summary.clone();
        }
        let summary = summarise().map_err(unread(path));
        known().entry((inode, reading)).or_insert(summary).clone()
    }
}
