//! The sole right to read a layer. That only saves work, so a file system without locks does no harm.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::registry::STRIDE;

/// How long a holder that reads from elsewhere is waited for without a stride. Its registry may hang while ours works.
const PATIENCE: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(25);

/// Its file has a line with the holder's origin, and then a byte for each stride that the holder has read.
pub struct Claim {
    path: PathBuf,
    locked: File,
}

impl Claim {
    /// `origin` says where the caller would read the layer. `keeps_waiting` is asked again and again, and is told
    /// whether the holder has made a stride.
    pub(super) fn await_turn(path: PathBuf, origin: &str, mut keeps_waiting: impl FnMut(bool) -> bool) -> Option<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path).ok()?;
        let line = format!("{origin}\n");
        let mut length = 0;
        let mut advanced_at = Instant::now();
        while let Err(error) = file.try_lock() {
            let TryLockError::WouldBlock = error else { return None };
            let has_advanced = std::mem::replace(&mut length, file.metadata().ok()?.len()) != length;
            if has_advanced {
                advanced_at = Instant::now();
            }
            let mut holder = vec![0; line.len()];
            let is_elsewhere = file.read_exact_at(&mut holder, 0).is_err() || holder != line.as_bytes();
            if !keeps_waiting(has_advanced) || is_elsewhere && advanced_at.elapsed() > PATIENCE {
                return None;
            }
            std::thread::sleep(GLANCE);
        }
        let _ = file.write_all_at(line.as_bytes(), 0);
        Some(Self { path, locked: file })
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
    since_stride: u64,
}

impl<'a, R> Claimed<'a, R> {
    pub fn new(reader: R, claim: Option<&'a Claim>) -> Self {
        Self { reader, claim, since_stride: 0 }
    }
}

impl<R: Read> Read for Claimed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.since_stride += count as u64;
        if let Some(Claim { locked, .. }) = self.claim.filter(|_| self.since_stride >= STRIDE) {
            self.since_stride = 0;
            let _ = locked.metadata().and_then(|file| locked.set_len(file.len() + 1));
        }
        Ok(count)
    }
}
