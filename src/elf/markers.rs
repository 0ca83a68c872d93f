//! Finds the marker strings and words of `rules/markers.toml` in a stream.

use std::collections::BTreeSet;

use super::needles::{NEEDLES, SEARCHER};

/// Longer runs of text are messages, not markers.
const LONGEST: usize = 300;
const MOST_PER_NEEDLE: usize = 2000;

pub struct MarkerSearch {
    found: BTreeSet<String>,
    counts: Vec<usize>,
    /// The end of what came before, for a marker that spans two chunks.
    tail: Vec<u8>,
}

impl Default for MarkerSearch {
    fn default() -> Self {
        Self { found: BTreeSet::new(), counts: vec![0; SEARCHER.patterns_len()], tail: vec![0] }
    }
}

impl MarkerSearch {
    pub fn feed(&mut self, chunk: &[u8]) {
        let mut seam = std::mem::take(&mut self.tail);
        seam.extend(&chunk[..chunk.len().min(LONGEST + 1)]);
        self.search(&seam);
        self.search(chunk);
        let last = if chunk.len() > LONGEST { chunk } else { &seam };
        self.tail = last[last.len().saturating_sub(LONGEST + 1)..].to_vec();
    }

    pub fn finish(mut self) -> Vec<String> {
        self.feed(&[0]);
        if self.counts.iter().any(|count| *count > MOST_PER_NEEDLE) {
            self.found.insert(MORE_MARKERS.to_owned());
        }
        self.found.into_iter().collect()
    }

    /// Takes only runs whose two ends are in `bytes`. Any other lies whole in a seam.
    fn search(&mut self, bytes: &[u8]) {
        for hit in SEARCHER.find_iter(bytes) {
            let needle = hit.pattern().as_usize();
            if self.counts[needle] > MOST_PER_NEEDLE {
                continue;
            }
            let is_string = needle < NEEDLES.strings().count();
            let ends = |byte: &u8| {
                if is_string { !(b' '..=b'~').contains(byte) } else { !byte.is_ascii_alphanumeric() && *byte != b'_' }
            };
            let before = bytes[..hit.start()].iter().rev().take(LONGEST).position(ends);
            let after = bytes[hit.end()..].iter().take(LONGEST).position(ends);
            if let Some((before, after)) =
                before.zip(after).filter(|(before, after)| before + hit.len() + after <= LONGEST)
            {
                let run = &bytes[hit.start() - before..hit.end() + after];
                self.counts[needle] += usize::from(self.found.insert(String::from_utf8_lossy(run).into_owned()));
            }
        }
    }
}

/// The marker of a file that has more markers than were kept.
pub const MORE_MARKERS: &str = "(more)";

#[cfg(test)]
mod tests {
    use super::MarkerSearch;

    #[test]
    fn chunk_size_does_not_change_what_is_found() {
        let bytes = [
            &[7; 900][..],
            b"\0NCCL version 2.27.5+cuda12.9\0set NCCL_NET_PLUGIN to %s\0",
            &[b'x'; 400],
            b"NCCL_TOO_LONG\0NCCL_LAST",
        ]
        .concat();
        for size in 1..bytes.len() {
            let mut markers = MarkerSearch::default();
            bytes.chunks(size).for_each(|chunk| markers.feed(chunk));
            assert_eq!(
                markers.finish(),
                ["NCCL version 2.27.5+cuda12.9", "NCCL_LAST", "NCCL_NET_PLUGIN"],
                "chunks of {size}"
            );
        }
    }
}
