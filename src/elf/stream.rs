//! Summarising a file as it streams past.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use super::gpu_search::Sighted;
use super::linkage;
use super::markers::MarkerSearch;
use super::ranges::likely_ranges;
use super::script::is_shell_script;
use super::sections::Sections;
use super::summary::{Binary, Elf, Summary};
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
        let table = Sections::table(&header);
        self.window.plan([likely_ranges(&header, &start, size), extra.to_vec(), vec![table.clone()]].concat(), size);
        let mut markers = MarkerSearch::default();
        let see = |chunk: &[u8]| {
            self.window.feed(chunk);
            markers.feed(chunk);
        };
        let sighted = Sighted::in_stream(&mut Watched { data: start.chain(data), see, seen: 0 }, size)?;
        let gpu_code = Some(sighted.into_code(Sections::parse(&header, self.window.get(&table)).as_ref()));
        Ok(linkage::summarise(&header, &self.window, Elf { markers: markers.finish(), gpu_code, ..Elf::default() }))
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

/// Shows each chunk once and whole, however it is then consumed.
struct Watched<R, F> {
    data: R,
    see: F,
    /// How much of the current chunk is left.
    seen: usize,
}

impl<R: BufRead, F: FnMut(&[u8])> BufRead for Watched<R, F> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let chunk = self.data.fill_buf()?;
        if chunk.len() > self.seen {
            (self.see)(&chunk[self.seen..]);
            self.seen = chunk.len();
        }
        Ok(chunk)
    }

    fn consume(&mut self, count: usize) {
        self.seen -= count;
        self.data.consume(count);
    }
}

impl<R: BufRead, F: FnMut(&[u8])> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
