//! Summarising a file that can be read at any offset, from as few of its bytes as possible.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use goblin::elf64::header::Header;

use super::gpu_code::GpuCode;
use super::gpu_search::Sighted;
use super::linkage;
use super::markers::MarkerSearch;
use super::needles::NEEDLES;
use super::sections::{Section, Sections};
use super::stream::{START, Summariser};
use super::summary::{Binary, Elf, Summary};
use super::window::{ReadAt, Window};
use crate::base::pattern::Glob;
use crate::base::text::from_name;

const CHUNK: u64 = 1 << 20;
const NAMES_LIMIT: u64 = 16 << 20;
const WINDOW_LIMIT: u64 = 512 << 20;

static EVERY_NEEDLE: LazyLock<Arc<[String]>> = LazyLock::new(|| NEEDLES.all().cloned().collect());

/// How much of a large file to read. A small one is always read whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reading {
    Tables,
    /// The marker strings too.
    Whole,
}

pub fn summarise_at(read_at: ReadAt, size: u64, reading: Reading) -> io::Result<Binary> {
    let file = Seekable { read_at, size };
    let start = file.bytes(0..START)?;
    let header = match Summariser::classify(&start, size).map_or_else(|| linkage::header(&start), Err) {
        Ok(header) => header,
        Err(binary) => return Ok(binary),
    };
    let mut ranges = Vec::from_iter(Some(0..if size <= CHUNK { size } else { START }));
    for _ in 0..6 {
        let mut window = Window::default();
        window.plan(ranges.clone(), size);
        window.fill(WINDOW_LIMIT, read_at)?;
        let elf = match linkage::summarise(&header, &window, Elf::default()) {
            Summary::Known(Binary::Elf(elf)) => elf,
            Summary::Known(other) => return Ok(other),
            Summary::Needs(more) => {
                ranges.extend(more);
                continue;
            }
            Summary::Sparse => break,
        };
        let mut unsearched = Arc::default();
        let markers = if window.holds(&(0..size)) {
            let mut markers = MarkerSearch::default();
            markers.feed(window.get(&(0..size)));
            markers.finish()
        } else if elf.has_labelled_table() {
            // A plugin's table points to its name, which may be anywhere.
            ranges.push(0..size);
            continue;
        } else if reading == Reading::Whole {
            file.markers(&header)?
        } else {
            unsearched = Arc::clone(&EVERY_NEEDLE);
            Vec::new()
        };
        let gpu_code = Some(file.gpu_code(&header)?);
        return Ok(Elf { markers, unsearched, gpu_code, fingerprint: 0, ..Elf::clone(&elf) }.sealed());
    }
    Err(io::Error::other("it changed while it was read"))
}

struct Seekable<'a> {
    read_at: ReadAt<'a>,
    size: u64,
}

impl Seekable<'_> {
    fn bytes(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; range.end.min(self.size).saturating_sub(range.start) as usize];
        (self.read_at)(range.start.min(self.size), &mut bytes).map(|()| bytes)
    }

    fn markers(&self, header: &Header) -> io::Result<Vec<String>> {
        let mut last = self.searched_last(header)?;
        last.sort_by_key(|range| range.start);
        let mut first = Vec::new();
        let mut position = 0;
        for range in &last {
            first.push(position..range.start);
            position = position.max(range.end);
        }
        first.push(position..self.size);
        let found = self.search(first)?;
        // A word such as NCCL_DEBUG does not say what a file is. A string does.
        let tells = |marker: &String| NEEDLES.strings().any(|string| marker.contains(string));
        if last.is_empty() || found.iter().any(tells) { Ok(found) } else { self.search(Some(0..self.size)) }
    }

    fn search(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> io::Result<Vec<String>> {
        let mut markers = MarkerSearch::default();
        for range in ranges {
            for at in range.clone().step_by(CHUNK as usize) {
                markers.feed(&self.bytes(at..range.end.min(at + CHUNK))?);
            }
            markers.feed(&[0]);
        }
        Ok(markers.finish())
    }

    /// With the bytes of their names.
    fn sections(&self, header: &Header) -> io::Result<Option<(Sections, Vec<u8>)>> {
        let Some(sections) = Sections::parse(header, &self.bytes(Sections::table(header))?) else { return Ok(None) };
        let Range { start, end } = sections.names;
        Ok(Some((sections, self.bytes(start..end.min(start.saturating_add(NAMES_LIMIT)))?)))
    }

    fn searched_last(&self, header: &Header) -> io::Result<Vec<Range<u64>>> {
        let Some((sections, names)) = self.sections(header)? else { return Ok(Vec::new()) };
        let is_last = |section: &Section| {
            let name = names.get((section.name_at - sections.names.start) as usize..).unwrap_or_default();
            let name = name[..name.len().min(64)].split(|byte| *byte == 0).next().unwrap_or_default();
            Glob::any(&NEEDLES.searched_last, &from_name(name))
        };
        let within = |it: Section| it.range.start.min(self.size)..it.range.end.min(self.size);
        Ok(sections.with_bytes().filter(is_last).map(within).collect())
    }

    /// Without section headers, the whole file has to be searched.
    fn gpu_code(&self, header: &Header) -> io::Result<GpuCode> {
        Ok(match self.sections(header)? {
            Some((sections, names)) => {
                Sighted::by_offset(self.read_at, self.size, &sections, &names)?.into_code(Some(&sections))
            }
            None => {
                let mut whole = BufReader::with_capacity(CHUNK as usize, InOrder { file: self, position: 0 });
                Sighted::in_stream(&mut whole, self.size)?.into_code(None)
            }
        })
    }
}

struct InOrder<'a> {
    file: &'a Seekable<'a>,
    position: u64,
}

impl Read for InOrder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.file.size - self.position).min(buffer.len() as u64);
        (self.file.read_at)(self.position, &mut buffer[..count as usize])?;
        self.position += count;
        Ok(count as usize)
    }
}
