//! The buffers that ranges are fetched into. All downloads of a run share them, which bounds its memory.

use std::sync::{Arc, Mutex};

type Free = Arc<Mutex<Vec<Vec<u8>>>>;

#[derive(Clone)]
pub struct Lanes {
    free: Free,
    pub(super) several: bool,
}

/// Its buffer is used again, since malloc would keep a freed one for each thread.
pub(super) struct Lane {
    pub bytes: Vec<u8>,
    free: Free,
}

impl Lanes {
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(Mutex::new(vec![Vec::new(); count])), several: count > 1 }
    }

    /// Nobody waits for one.
    pub(super) fn take(&self) -> Option<Lane> {
        Some(Lane { bytes: self.free.lock().ok()?.pop()?, free: Arc::clone(&self.free) })
    }
}

impl AsRef<[u8]> for Lane {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Ok(mut free) = self.free.lock() {
            free.push(std::mem::take(&mut self.bytes));
        }
    }
}
