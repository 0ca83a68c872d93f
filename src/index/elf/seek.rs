//! Summarising a file that can be read at any offset, from as few of its bytes as possible.

use std::io;
use std::ops::Range;

use goblin::elf64::header::Header;
use goblin::elf64::section_header::{SHT_PROGBITS, SIZEOF_SHDR, SectionHeader};
use scroll::{LE, Pread};

use super::markers::Markers;
use super::window::Window;
use super::{Binary, Elf, START, Summariser, tables};
use crate::index::Summary;
use crate::index::keep::DATA;

const CHUNK: u64 = 1 << 20;
/// Of a library that is not about collectives, only this much of each string section is searched.
const STRINGS_LIMIT: u64 = 4 << 20;
const WINDOW_LIMIT: u64 = 512 << 20;

/// Fills the buffer from an offset.
pub type ReadAt<'a> = &'a dyn Fn(u64, &mut [u8]) -> io::Result<()>;

pub fn summarise_at(read_at: ReadAt, size: u64) -> io::Result<Binary> {
    let file = Seekable { read_at, size };
    let start = file.bytes(0..START)?;
    let header = match Summariser::classify(&start, size).map_or_else(|| tables::header(&start), Err) {
        Ok(header) => header,
        Err(binary) => return Ok(binary),
    };
    let mut ranges = Vec::from_iter(Some(0..if size <= CHUNK { size } else { START }));
    for _ in 0..6 {
        let (mut window, mut markers) = (Window::default(), Markers::default());
        window.plan(ranges.clone(), size);
        window.fill(WINDOW_LIMIT, read_at)?;
        let elf = match tables::summarise(&header, &window, Vec::new()) {
            Summary::Known(Binary::Elf(elf)) => elf,
            Summary::Known(other) => return Ok(other),
            Summary::Needs(more) => {
                ranges.extend(more);
                continue;
            }
            Summary::Sparse => break,
        };
        window.pieces().for_each(|piece| [piece, &[0]].into_iter().for_each(|bytes| markers.feed(bytes)));
        let strings = if size <= CHUNK { Some(Vec::new()) } else { file.string_sections(&header, &elf)? };
        for range in strings.unwrap_or_else(|| Vec::from_iter(Some(0..size))) {
            for at in range.clone().step_by(CHUNK as usize) {
                markers.feed(&file.bytes(at..range.end.min(at + CHUNK))?);
            }
            markers.feed(&[0]);
        }
        let markers = markers.finish();
        // A plugin's table points to its name, which may be anywhere.
        if !window.holds(&(0..size))
            && size <= WINDOW_LIMIT
            && markers.iter().any(|it| it.starts_with(&DATA.labelled_tables) && elf.exports(it))
        {
            ranges.push(0..size);
            continue;
        }
        return Ok(Elf { markers, fingerprint: 0, ..Elf::clone(&elf) }.sealed());
    }
    Err(io::Error::other("it changed while it was read"))
}

struct Seekable<'a> {
    read_at: ReadAt<'a>,
    size: u64,
}

impl Seekable<'_> {
    fn within(&self, start: u64, length: u64) -> Range<u64> {
        start.min(self.size)..start.saturating_add(length).min(self.size)
    }

    fn bytes(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; range.end.min(self.size).saturating_sub(range.start) as usize];
        (self.read_at)(range.start, &mut bytes).map(|()| bytes)
    }

    /// Where the compiler put its strings. `None` when it has no section table to tell.
    fn string_sections(&self, header: &Header, elf: &Elf) -> io::Result<Option<Vec<Range<u64>>>> {
        let table = self.bytes(self.within(header.e_shoff, u64::from(header.e_shnum) * SIZEOF_SHDR as u64))?;
        let sections: Vec<SectionHeader> =
            table.chunks_exact(SIZEOF_SHDR).filter_map(|bytes| bytes.pread_with(0, LE).ok()).collect();
        let Some(names) = sections.get(usize::from(header.e_shstrndx)) else { return Ok(None) };
        let names = self.bytes(self.within(names.sh_offset, names.sh_size.min(CHUNK)))?;
        let holds_strings = |section: &&SectionHeader| {
            let name = names.get(section.sh_name as usize..).unwrap_or_default();
            section.sh_type == SHT_PROGBITS
                && [&b".rodata\0"[..], b".data\0"].iter().any(|known| name.starts_with(known))
        };
        let limit =
            if elf.soname.as_ref().is_some_and(|name| !name.contains("ccl")) { STRINGS_LIMIT } else { u64::MAX };
        let ranges: Vec<_> = sections
            .iter()
            .filter(holds_strings)
            .take(4)
            .map(|it| self.within(it.sh_offset, it.sh_size.min(limit)))
            .collect();
        Ok(Some(ranges).filter(|ranges| !ranges.is_empty()))
    }
}
