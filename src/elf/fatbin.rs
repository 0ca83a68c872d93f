//! The headers of NVIDIA's fat binaries and of Clang's offload bundles. docs/gpus.md says where the layouts are from.

use std::collections::BTreeSet;
use std::io::{self, Read};

use scroll::{LE, Pread};

use super::gpu_code::{Code, Isa, Sm, Suffix};

/// A bundle starts at a multiple of this.
pub const BUNDLE_ALIGNMENT: u64 = 4096;
const ENTRY_LIMIT: usize = 1024;
const ID_LIMIT: u64 = 256;
/// Enough of a compressed bundle for zstd's first block, which has the whole list.
const PACKED_START: u64 = 132 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Fatbin,
    Bundle,
    CompressedBundle,
}

pub const MAGICS: [(Format, &[u8]); 3] = [
    (Format::Fatbin, b"\x50\xed\x55\xba\x01\x00\x10\x00"),
    (Format::Bundle, b"__CLANG_OFFLOAD_BUNDLE__"),
    (Format::CompressedBundle, b"CCOB"),
];

pub struct Container {
    pub end: u64,
    pub code: BTreeSet<Code>,
}

/// A file that is read at rising offsets, as a stream allows.
pub struct Forward<'a> {
    pub read_at: &'a mut dyn FnMut(u64, &mut [u8]) -> io::Result<()>,
    pub size: u64,
}

/// Otherwise the bytes are no container, or the file could not be read.
type Parsed<T> = Result<T, Option<io::Error>>;

impl Forward<'_> {
    /// The one whose magic, which has been read, is at `start`.
    pub fn container(&mut self, format: Format, start: u64) -> io::Result<Option<Container>> {
        let parsed = match format {
            Format::Fatbin if start.is_multiple_of(8) => self.fatbin(start),
            Format::Bundle if start.is_multiple_of(BUNDLE_ALIGNMENT) => self.bundle(start),
            Format::CompressedBundle if start.is_multiple_of(BUNDLE_ALIGNMENT) => self.compressed_bundle(start),
            _ => Err(None),
        };
        match parsed {
            Ok(container) => Ok(Some(container).filter(|it| it.end <= self.size)),
            Err(error) => error.map_or(Ok(None), Err),
        }
    }

    fn bytes(&mut self, at: u64, length: u64) -> Parsed<Vec<u8>> {
        at.checked_add(length).filter(|end| *end <= self.size).ok_or(None)?;
        let mut bytes = vec![0; length as usize];
        (self.read_at)(at, &mut bytes)?;
        Ok(bytes)
    }

    fn fatbin(&mut self, start: u64) -> Parsed<Container> {
        const READ_OF_ENTRY: u64 = 48;
        let mut at = start + 16;
        let end = at.checked_add(field(&self.bytes(start + 8, 8)?, 0)?).filter(|end| *end <= self.size).ok_or(None)?;
        let mut code = BTreeSet::new();
        for _ in 0..ENTRY_LIMIT {
            if at == end {
                return Ok(Container { end, code });
            }
            let entry = self.bytes(at, READ_OF_ENTRY)?;
            let header_size = u64::from(field::<u32>(&entry, 4)?);
            let is_entry = field::<u16>(&entry, 2)? == 0x0101 && header_size >= READ_OF_ENTRY;
            at = (at + header_size)
                .checked_add(field(&entry, 8)?)
                .filter(|next| is_entry && *next <= end)
                .ok_or(None)?;
            let suffix = match field::<u64>(&entry, 40)? {
                flags if flags & 0x10_0000 != 0 => Suffix::Exact,
                flags if flags & 0x20_0000 != 0 => Suffix::Family,
                _ => Suffix::None,
            };
            let sm = Sm { number: field(&entry, 28)?, suffix };
            code.extend(match field::<u16>(&entry, 0)? {
                1 => Some(Code::Ptx(sm, Isa(field(&entry, 26)?, field(&entry, 24)?))),
                2 => Some(Code::Sass(sm)),
                // Such as the intermediate code for link-time optimisation, which does not run.
                _ => None,
            });
        }
        Err(None)
    }

    fn bundle(&mut self, start: u64) -> Parsed<Container> {
        let count: u64 = field(&self.bytes(start + 24, 8)?, 0)?;
        (1..=ENTRY_LIMIT as u64).contains(&count).then_some(()).ok_or(None)?;
        let mut at = start + 32;
        let mut container = Container { end: at, code: BTreeSet::new() };
        for _ in 0..count {
            let entry = self.bytes(at, 24)?;
            let id_length = Some(field(&entry, 16)?).filter(|length| (1..=ID_LIMIT).contains(length)).ok_or(None)?;
            let id = String::from_utf8(self.bytes(at + 24, id_length)?).or(Err(None))?;
            at += 24 + id_length;
            let code_end = start.saturating_add(field(&entry, 0)?).saturating_add(field(&entry, 8)?);
            container.end = container.end.max(code_end).max(at);
            container.code.extend(processor_in(&id).map(|name| Code::Amd(name.to_owned())));
        }
        Ok(container)
    }

    fn compressed_bundle(&mut self, start: u64) -> Parsed<Container> {
        let sizes = self.bytes(start + 4, 12)?;
        let (total, header_size) = match field::<u16>(&sizes, 0)? {
            2 => (u64::from(field::<u32>(&sizes, 4)?), 24),
            3 => (field(&sizes, 4)?, 32),
            _ => return Err(None),
        };
        let packed = self.bytes(start + header_size, total.checked_sub(header_size).ok_or(None)?.min(PACKED_START))?;
        let mut unpacked: Box<dyn Read> = match field::<u16>(&sizes, 2)? {
            0 => Box::new(flate2::bufread::ZlibDecoder::new(&packed[..])),
            1 => Box::new(zstd::Decoder::with_buffer(&packed[..])?),
            _ => return Err(None),
        };
        // A bundle's header has no gaps, so each read starts where the last one ended.
        let mut inner = Forward { read_at: &mut |_, buffer| unpacked.read_exact(buffer), size: PACKED_START };
        inner.bytes(0, 24).ok().filter(|magic| magic == MAGICS[1].1).ok_or(None)?;
        Ok(Container { end: start.saturating_add(total), code: inner.bundle(0).or(Err(None))?.code })
    }
}

fn field<'a, T>(bytes: &'a [u8], at: usize) -> Parsed<T>
where
    T: scroll::ctx::TryFromCtx<'a, scroll::Endian, Error = scroll::Error>,
{
    bytes.pread_with(at, LE).or(Err(None))
}

/// `gfx942` of `hipv4-amdgcn-amd-amdhsa--gfx942:xnack-`. The host's entry has none.
fn processor_in(id: &str) -> Option<&str> {
    let name = id[id.find("-gfx").or_else(|| id.find("-amdgcnspirv"))? + 1..].split(':').next()?;
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-').then_some(name)
}
