//! The sole right to read a layer. That only saves work, so a file system without locks does no harm.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, UNIX_EPOCH};

use xxhash_rust::xxh3::xxh3_64;

use crate::registry::STRIDE;

/// How long a holder that reads from elsewhere is waited for without a stride. Its registry may hang while ours works.
const PATIENCE: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(25);
/// A claim's file stays empty, so that a full disk does not matter. The file's time, in seconds, is the holder's sign: the
/// upper bits stand for its origin, and these lower ones count its strides.
const STRIDE_BITS: u32 = 14;

pub struct Claim {
    path: PathBuf,
    locked: File,
    origin: u64,
}

impl Claim {
    /// `origin` says where the caller would read the layer. `keeps_waiting` is asked again and again, and is told
    /// whether the holder has made a stride.
    pub(super) fn await_turn(path: PathBuf, origin: &str, mut keeps_waiting: impl FnMut(bool) -> bool) -> Option<Self> {
        let file = File::options().append(true).create(true).open(&path).ok()?;
        let origin = u64::from(xxh3_64(origin.as_bytes()) as u16);
        let mut last_sign = None;
        let mut advanced_at = Instant::now();
        while let Err(error) = file.try_lock() {
            let TryLockError::WouldBlock = error else { return None };
            let sign = file.metadata().ok()?.mtime() as u64;
            let has_advanced = last_sign.replace(sign).is_some_and(|last| last != sign);
            if has_advanced {
                advanced_at = Instant::now();
            }
            let is_elsewhere = sign >> STRIDE_BITS != origin;
            if !keeps_waiting(has_advanced) || is_elsewhere && advanced_at.elapsed() > PATIENCE {
                return None;
            }
            std::thread::sleep(GLANCE);
        }
        let claim = Self { path, locked: file, origin };
        claim.show(0);
        Some(claim)
    }

    fn show(&self, strides: u64) {
        let sign = (self.origin << STRIDE_BITS) + strides % (1 << STRIDE_BITS);
        let _ = self.locked.set_modified(UNIX_EPOCH + Duration::from_secs(sign));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Shows a reader's progress to those who wait for its claim.
pub struct Claimed<'a, R> {
    reader: R,
    claim: Option<&'a Claim>,
    position: u64,
}

impl<'a, R> Claimed<'a, R> {
    pub fn new(reader: R, claim: Option<&'a Claim>) -> Self {
        Self { reader, claim, position: 0 }
    }
}

impl<R: Read> Read for Claimed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        let strides = self.position / STRIDE;
        self.position += count as u64;
        if let Some(claim) = self.claim.filter(|_| self.position / STRIDE > strides) {
            claim.show(self.position / STRIDE);
        }
        Ok(count)
    }
}
