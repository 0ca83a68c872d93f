//! Keeping the server within its memory: the room that requests take, and the process's real size.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

/// A request that needs no more than this is small. Large ones have their own room, and so never keep a small one out.
const SMALL: usize = 1 << 20;
const SMALL_ROOM: usize = 24 << 20;
pub const LARGE_ROOM: usize = 128 << 20;
/// From the first size on, no second image is started. From the second on, one that has started gives way.
const SHORT: u64 = 256 << 20;
const NEARLY_SPENT: u64 = 352 << 20;

/// For what is made from requests' bodies.
pub struct Room {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

pub struct Share<'a> {
    room: &'a Room,
    permit: OwnedSemaphorePermit,
}

#[derive(Debug, thiserror::Error)]
pub enum NoRoom {
    #[error("it would take more than the limit of {} MiB of imglint's memory", LARGE_ROOM >> 20)]
    Never,
    #[error("imglint is busy with other requests, so try again shortly")]
    NotNow,
}

/// The bytes that a share could not grow to.
#[derive(Debug, thiserror::Error)]
#[error("it needs {0} bytes")]
pub struct Needs(pub usize);

impl Default for Room {
    fn default() -> Self {
        Self { small: Semaphore::new(SMALL_ROOM).into(), large: Semaphore::new(LARGE_ROOM).into() }
    }
}

impl Room {
    pub async fn take(&self, bytes: usize, deadline: Instant) -> Result<Share<'_>, NoRoom> {
        if bytes > LARGE_ROOM {
            return Err(NoRoom::Never);
        }
        let permit = timeout_at(deadline, Arc::clone(self.part_for(bytes)).acquire_many_owned(bytes as u32)).await;
        Ok(Share { room: self, permit: permit.ok().and_then(Result::ok).ok_or(NoRoom::NotNow)? })
    }

    fn part_for(&self, bytes: usize) -> &Arc<Semaphore> {
        if bytes <= SMALL { &self.small } else { &self.large }
    }
}

impl Share<'_> {
    /// It never waits, since two holders could wait for each other. The caller gives up its share, and takes a new one.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Needs> {
        let part = self.room.part_for(bytes);
        let take = |bytes: usize| Arc::clone(part).try_acquire_many_owned(bytes.try_into().ok()?).ok();
        let held = self.permit.num_permits();
        let was_large = self.is_large();
        if bytes > held && Arc::ptr_eq(part, self.permit.semaphore()) {
            self.permit.merge(take(bytes - held).ok_or(Needs(bytes))?);
        } else if bytes > held {
            self.permit = take(bytes).ok_or(Needs(bytes))?;
        } else if bytes < held {
            if was_large {
                give_back_freed();
            }
            drop(self.permit.split(held - bytes));
        }
        Ok(())
    }

    pub fn at_least(&mut self, bytes: usize) -> Result<(), Needs> {
        self.resize(bytes.max(self.permit.num_permits()))
    }

    /// Runs code whose time grows with the share, without holding up other requests.
    pub fn work<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.is_large() { tokio::task::block_in_place(work) } else { work() }
    }

    fn is_large(&self) -> bool {
        self.permit.num_permits() > SMALL
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        if self.is_large() {
            give_back_freed();
        }
    }
}

pub fn is_short() -> bool {
    resident_bytes() > SHORT
}

pub fn is_nearly_spent() -> bool {
    resident_bytes() > NEARLY_SPENT
}

/// Zero where there is no procfs.
fn resident_bytes() -> u64 {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages: u64 = sizes.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or_default();
    pages * rustix::param::page_size() as u64
}

/// glibc keeps what a thread has freed for that thread, so each thread would grow to the largest job that it ever had.
pub fn give_back_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and locks each arena itself.
    unsafe {
        libc::malloc_trim(0);
    }
}
