//! Listing a file's GPU code, from a stream or by offset, with the same result.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead};
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use super::fatbin::{BUNDLE_ALIGNMENT, Container, Forward, MAGICS};
use super::gpu_code::{Code, GpuCode};
use super::sections::{Section, Sections};
use super::window::ReadAt;

/// cuFFT has 23,000.
const CONTAINER_LIMIT: usize = 200_000;
/// Of different lists of code in one file.
pub const LIST_LIMIT: usize = 1024;
const NAMES: [&[u8]; 3] = [b".nv_fatbin\0", b".hip_fatbin\0", RELOCATABLE];
const RELOCATABLE: &[u8] = b"__nv_relfatbin\0";
const LONGEST_NEEDLE: usize = 24;

static SEARCHER: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let needles = MAGICS.iter().map(|(_, magic)| *magic).chain(NAMES);
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(needles).expect("few and short")
});

/// What a stream has shown. The section headers come last, so it holds whatever looks like a container.
#[derive(Default)]
pub struct Sighted {
    /// By start: the end, and a place in `lists`.
    containers: BTreeMap<u64, (u64, usize)>,
    lists: indexmap::IndexSet<BTreeSet<Code>>,
    /// Where a section's name stands.
    names: BTreeMap<u64, &'static [u8]>,
    /// What was read as a container and was none.
    misread: Vec<Range<u64>>,
    is_over_limit: bool,
}

impl Sighted {
    /// Reads `data` to its end. The bytes inside a container are passed over.
    pub fn in_stream(data: &mut dyn BufRead, size: u64) -> io::Result<Self> {
        let mut sighted = Self::default();
        let mut stream = Stream { data, position: 0 };
        while let Some((needle, start)) = stream.next_needle()? {
            if let Some((format, _)) = MAGICS.get(needle) {
                let searched = stream.position;
                let mut file = Forward { read_at: &mut |at, buffer| stream.read_at(at, buffer), size };
                if let Some(container) = file.container(*format, start)? {
                    stream.read_at(container.end, &mut [])?;
                    sighted.add(start, container);
                } else if stream.position > searched {
                    sighted.is_over_limit |= sighted.misread.len() == CONTAINER_LIMIT;
                    sighted.misread.extend((!sighted.is_over_limit).then_some(searched..stream.position));
                }
            } else if sighted.names.len() < CONTAINER_LIMIT {
                sighted.names.insert(start, NAMES[needle - MAGICS.len()]);
            } else {
                sighted.is_over_limit = true;
            }
        }
        Ok(sighted)
    }

    fn add(&mut self, start: u64, Container { end, code }: Container) {
        self.is_over_limit |= self.containers.len() == CONTAINER_LIMIT || self.lists.len() > LIST_LIMIT;
        if !self.is_over_limit {
            self.containers.insert(start, (end, self.lists.insert_full(code).0));
        }
    }

    /// Reads only the headers in the sections for GPU code. `names` are the bytes of the sections' names.
    pub fn by_offset(read_at: ReadAt, size: u64, sections: &Sections, names: &[u8]) -> io::Result<Self> {
        let mut sighted = Self::default();
        let container_at = |start: u64| {
            let mut first = [0; LONGEST_NEEDLE];
            let first = &mut first[..size.saturating_sub(start).min(LONGEST_NEEDLE as u64) as usize];
            read_at(start.min(size), first)?;
            match MAGICS.iter().find(|(_, magic)| first.starts_with(magic)) {
                Some((format, _)) => {
                    Forward { read_at: &mut |at, bytes| read_at(at, bytes), size }.container(*format, start)
                }
                None => Ok(None),
            }
        };
        for section in sections.with_bytes() {
            let name = names.get((section.name_at - sections.names.start) as usize..).unwrap_or_default();
            let Some(name) = NAMES.into_iter().find(|known| name.starts_with(known)) else { continue };
            // A linker makes one section of each name.
            if sighted.names.values().any(|known| *known == name) {
                continue;
            }
            sighted.names.insert(section.name_at, name);
            let mut pending = vec![section.range.start];
            while let Some(start) = pending.pop().filter(|it| section.range.contains(it) && !sighted.is_over_limit) {
                if let Some(container) = container_at(start)? {
                    pending = starts_after(container.end, &section).rev().collect();
                    sighted.add(start, container);
                }
            }
        }
        Ok(sighted)
    }

    /// A damaged size may lead a stream past the sections' names.
    fn has_passed_over(&self, names: &Range<u64>) -> bool {
        let containers = self.containers.iter().map(|(start, (end, _))| *start..*end);
        containers.chain(self.misread.iter().cloned()).any(|it| it.start < names.end && names.start < it.end)
    }

    /// Libraries also keep containers as plain data, and load them only for the GPU at hand. Those are left out.
    pub fn into_code(self, sections: Option<&Sections>) -> GpuCode {
        let mut counts = [BTreeMap::new(), BTreeMap::new()];
        let mut count = |is_relocatable: bool, list: usize| {
            *counts[usize::from(is_relocatable)].entry(&self.lists[list]).or_insert(0u32) += 1;
        };
        let mut is_damaged = self.is_over_limit || sections.is_some_and(|it| self.has_passed_over(&it.names));
        if sections.is_none() {
            self.containers.values().for_each(|(_, list)| count(false, *list));
        }
        let mut seen = BTreeSet::new();
        for section in sections.into_iter().flat_map(Sections::with_bytes) {
            let Some(name) = self.names.get(&section.name_at) else { continue };
            if !seen.insert(name) {
                is_damaged = true;
                continue;
            }
            let within = |start: u64| self.containers.get(&start).filter(|(end, _)| *end <= section.range.end);
            let mut next = within(section.range.start);
            let mut is_whole = section.range.is_empty();
            while let Some(&(end, list)) = next {
                count(*name == RELOCATABLE, list);
                next = starts_after(end, &section).find_map(within);
                is_whole = starts_after(end, &section).any(|start| start >= section.range.end);
            }
            is_damaged |= !is_whole;
        }
        let [containers, relocatable] = counts.map(|counts| {
            let lists = counts.into_iter().filter(|(list, _)| !list.is_empty() && !is_damaged);
            lists.map(|(list, count)| (list.clone(), count)).collect()
        });
        GpuCode { containers, relocatable, is_damaged }
    }
}

/// Where the next container may be, after the linker's padding. A bundle is stored as a string, with a final NUL.
fn starts_after(end: u64, section: &Section) -> impl DoubleEndedIterator<Item = u64> + use<> {
    let most = section.alignment.clamp(8, BUNDLE_ALIGNMENT);
    let padded = (3..=most.ilog2()).map(|power| end.next_multiple_of(1 << power));
    let after_nul = (most == BUNDLE_ALIGNMENT).then(|| (end + 1).next_multiple_of(most));
    padded.chain(after_nul).collect::<BTreeSet<_>>().into_iter()
}

struct Stream<'a> {
    data: &'a mut dyn BufRead,
    position: u64,
}

impl Stream<'_> {
    fn pass(&mut self, count: usize) {
        self.data.consume(count);
        self.position += count as u64;
    }

    /// Its number and its start. The stream is left just after it.
    fn next_needle(&mut self) -> io::Result<Option<(usize, u64)>> {
        // The end of what came before, for a needle that spans two chunks.
        let mut seam = Vec::new();
        loop {
            let chunk = self.data.fill_buf()?;
            if chunk.is_empty() {
                return Ok(None);
            }
            let kept = seam.len();
            seam.extend(&chunk[..chunk.len().min(LONGEST_NEEDLE)]);
            let in_seam = SEARCHER.find(&seam).map(|hit| (hit, hit.end() - kept));
            if let Some((hit, end)) = in_seam.or_else(|| SEARCHER.find(chunk).map(|hit| (hit, hit.end()))) {
                self.pass(end);
                return Ok(Some((hit.pattern().as_usize(), self.position - hit.len() as u64)));
            }
            let last = if chunk.len() > LONGEST_NEEDLE { chunk } else { &seam };
            seam = last[last.len().saturating_sub(LONGEST_NEEDLE)..].to_vec();
            let count = chunk.len();
            self.pass(count);
        }
    }

    fn read_at(&mut self, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        while self.position < at {
            match self.data.fill_buf()?.len() {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.pass((at - self.position).min(count as u64) as usize),
            }
        }
        self.data.read_exact(buffer)?;
        self.position += buffer.len() as u64;
        Ok(())
    }
}
