//! The parts of a file that are kept while it streams past.

use std::io;
use std::ops::Range;

/// Files and data segments up to this size are kept whole.
pub const SMALL: u64 = 12 << 20;
#[derive(Default)]
pub struct Window {
    /// Sorted and apart.
    ranges: Vec<Range<u64>>,
    /// Their contents, back to back.
    bytes: Vec<u8>,
    position: u64,
    pub size: u64,
}

impl Window {
    pub fn plan(&mut self, mut ranges: Vec<Range<u64>>, size: u64) {
        ranges.sort_by_key(|range| range.start);
        self.ranges.clear();
        for range in ranges.into_iter().map(|range| range.start..range.end.min(size)).filter(|range| !range.is_empty())
        {
            match self.ranges.last_mut() {
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => self.ranges.push(range),
            }
        }
        self.bytes.clear();
        // Layers are read side by side, and few files need more.
        self.bytes.shrink_to(SMALL as usize);
        (self.position, self.size) = (0, size);
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        let end = self.position + chunk.len() as u64;
        for range in self.ranges.iter().filter(|range| range.start < end && range.end > self.position) {
            self.bytes.extend_from_slice(
                &chunk
                    [range.start.saturating_sub(self.position) as usize..(range.end.min(end) - self.position) as usize],
            );
        }
        self.position = end;
    }

    /// Reads what was planned, in place of being fed.
    pub fn fill(&mut self, limit: u64, read_at: ReadAt) -> std::io::Result<()> {
        for range in &self.ranges {
            let before = self.bytes.len();
            let length = range.end - range.start;
            if before as u64 + length > limit {
                return Err(std::io::Error::other(format!("its tables are over the limit of {} MiB", limit >> 20)));
            }
            self.bytes.resize(before + length as usize, 0);
            read_at(range.start, &mut self.bytes[before..])?;
        }
        Ok(())
    }

    /// As much of `wanted`, from its start, as was kept.
    pub fn get(&self, wanted: &Range<u64>) -> &[u8] {
        let mut base = 0;
        for range in &self.ranges {
            if range.contains(&wanted.start) {
                let from = base + wanted.start - range.start;
                let to = base + wanted.end.min(range.end) - range.start;
                return self.bytes.get(from as usize..to as usize).unwrap_or_default();
            }
            base += range.end - range.start;
        }
        &[]
    }

    pub fn holds(&self, wanted: &Range<u64>) -> bool {
        self.get(wanted).len() as u64 == wanted.end.saturating_sub(wanted.start)
    }
}

/// Fills the buffer from an offset.
pub type ReadAt<'a> = &'a dyn Fn(u64, &mut [u8]) -> io::Result<()>;
