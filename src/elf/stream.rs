//! Summarising a file as it streams past.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use super::linkage;
use super::markers::MarkerSearch;
use super::ranges::likely_ranges;
use super::script::is_shell_script;
use super::summary::{Binary, Summary};
use super::window::Window;

/// Enough for the header and the program headers of nearly every file.
pub const START: u64 = 4096;
/// Holds the buffer that one file after another is read into.
#[derive(Default)]
pub struct Summariser {
    window: Window,
}

impl Summariser {
    /// `extra` are ranges that an earlier pass found it needed. Only an ELF file is read to its end.
    pub fn summarise(&mut self, data: &mut dyn BufRead, size: u64, extra: &[Range<u64>]) -> io::Result<Summary> {
        if let Some(binary) = Self::classify(data.fill_buf()?, size) {
            return Ok(Summary::Known(binary));
        }
        let mut start = Vec::new();
        data.take(START).read_to_end(&mut start)?;
        let header = match linkage::header(&start) {
            Ok(header) => header,
            Err(binary) => return Ok(Summary::Known(binary)),
        };
        self.window.plan([likely_ranges(&header, &start, size), extra.to_vec()].concat(), size);
        let mut markers = MarkerSearch::default();
        let mut reader = start.chain(data);
        loop {
            let chunk = reader.fill_buf()?;
            if chunk.is_empty() {
                return Ok(linkage::summarise(&header, &self.window, markers.finish()));
            }
            self.window.feed(chunk);
            markers.feed(chunk);
            let count = chunk.len();
            reader.consume(count);
        }
    }

    /// By its first bytes. `None` when it may be an ELF file.
    pub fn classify(first: &[u8], size: u64) -> Option<Binary> {
        let is_elf = size >= 4 && goblin::elf64::header::ELFMAG.starts_with(&first[..first.len().min(4)]);
        match first {
            [b'#', b'!', ..] => Some(Binary::Script { for_shell: is_shell_script(first) }),
            _ => (!is_elf).then_some(Binary::NotElf),
        }
    }
}
