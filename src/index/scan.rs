//! The pass over one layer: fetch and hash, inflate, and scan, each on its own thread.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use tar::EntryType;

use super::keep::{KEEP, LISTED_FILE_LIMIT, LISTED_LAYER_BUDGET, SCRIPT_LAYER_BUDGET, SCRIPT_LIMIT};
use super::read_ahead::ReadAhead;
use super::tar_stream::{Member, OverLimit, TarStream};
use super::{Content, Entry, EntryKind, LayerIndex, Wanted};
use crate::base::compression::decompress;
use crate::base::explained::helped;
use crate::base::path;
use crate::elf::{Binary, Summariser, Summary, is_shell_script};
use crate::excerpt::Excerpt;
use crate::image::Hasher;
use crate::rootfs::{CONTENT_LIMIT, FolderExtras};

pub const ENTRY_LIMIT: usize = 5_000_000;
pub const METADATA_LIMIT: usize = 1 << 30;
/// A layer may unpack to this much, plus the ratio times its stored size.
const FREE_EXPANSION: u64 = 4 << 30;
const EXPANSION_RATIO_LIMIT: u64 = 200;

/// `unpacked` is fed the bytes after decompression, for forms that have only a diff ID.
pub fn scan(stored: impl Read + Send, wanted: Wanted, unpacked: Option<&mut Hasher>) -> Result<LayerIndex> {
    scan_within(usize::MAX, stored, wanted, unpacked)
}

/// Fails once the index would take more than `room` bytes.
pub fn scan_within(
    room: usize,
    stored: impl Read + Send,
    wanted: Wanted,
    mut unpacked: Option<&mut Hasher>,
) -> Result<LayerIndex> {
    let stored_size = AtomicU64::new(0);
    let mut unpacked_size = 0;
    let stored = Tapped(stored, |bytes: &[u8]| {
        stored_size.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        Ok(())
    });
    let tap = |bytes: &[u8]| {
        unpacked.iter_mut().for_each(|hasher| hasher.update(bytes));
        unpacked_size += bytes.len() as u64;
        if unpacked_size > FREE_EXPANSION + EXPANSION_RATIO_LIMIT * stored_size.load(Ordering::Relaxed) {
            return Err(io::Error::other(OverLimit(format!(
                "it unpacks to more than the limit of 4 GiB plus {EXPANSION_RATIO_LIMIT} times its size"
            ))));
        }
        Ok(())
    };
    thread::scope(|scope| {
        let inflated = Tapped(decompress(ReadAhead::new(scope, stored))?, tap);
        index(TarStream::new(ReadAhead::new(scope, inflated)), Some(wanted), room)
    })
}

pub fn check_room(weight: usize, room: usize) -> Result<()> {
    let excess = || OverLimit(format!("its index is over the limit of {} MiB", room >> 20));
    ensure!(weight <= room, helped(excess(), "raise the server's --index-size, and its memory"));
    Ok(())
}

pub fn is_over_limit(error: &anyhow::Error) -> bool {
    error.is::<OverLimit>()
        || error.downcast_ref::<io::Error>().and_then(io::Error::get_ref).is_some_and(|cause| cause.is::<OverLimit>())
}

struct Tapped<R, F>(R, F);

impl<R: Read, F: FnMut(&[u8]) -> io::Result<()>> Read for Tapped<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1(&buffer[..count]).map(|()| count)
    }
}

/// The names in a tar, with nothing of its files' bytes.
pub fn list(tar: impl BufRead) -> Result<LayerIndex> {
    index(TarStream::new(tar), None, usize::MAX)
}

fn index(mut tar: TarStream<impl BufRead>, wanted: Option<Wanted>, room: usize) -> Result<LayerIndex> {
    let reads_files = wanted.is_some();
    let wanted = wanted.unwrap_or_default();
    let mut entries = Vec::new();
    let mut metadata = 0;
    let mut contents = 0;
    let mut summariser = Summariser::default();
    let mut budget = Budget { listed: LISTED_LAYER_BUDGET, scripts: SCRIPT_LAYER_BUDGET };
    while let Some(member) = tar.next()? {
        ensure!(entries.len() < ENTRY_LIMIT, OverLimit(format!("it has more than the limit of {ENTRY_LIMIT} entries")));
        metadata +=
            member.path.len() + member.link.len() + member.xattrs.iter().map(|(_, value)| value.len()).sum::<usize>();
        let kind = match member.kind {
            EntryType::Directory => EntryKind::Folder(FolderExtras { mtime: member.mtime, xattrs: member.xattrs }),
            EntryType::Symlink => EntryKind::Symlink(member.link),
            EntryType::Link => EntryKind::Hardlink(path::clean(&member.link)),
            EntryType::Char | EntryType::Block | EntryType::Fifo => EntryKind::Special,
            _ if !reads_files => EntryKind::File { size: member.size, content: None },
            _ => {
                let content = tar.data(|data| {
                    let is_wanted = member.size <= CONTENT_LIMIT && wanted.contents.contains(&member.path);
                    let keep = budget.takes(&member, data.fill_buf()?) || is_wanted;
                    content(data, &member, keep, &wanted, &mut summariser)
                })?;
                if let Some(Content { summary: Summary::Known(Binary::Elf(elf)), .. }) = &content {
                    metadata += elf.weight();
                }
                metadata += content.iter().flat_map(|it| &it.excerpt).map(|text| text.len()).sum::<usize>();
                contents += usize::from(content.is_some());
                EntryKind::File { size: member.size, content: content.map(Box::new) }
            }
        };
        ensure!(metadata <= METADATA_LIMIT, OverLimit("its names and symbols are over the limit of 1 GiB".into()));
        check_room(metadata + entries.len() * size_of::<Entry>() + contents * size_of::<Content>(), room)?;
        entries.push(Entry { path: member.path, owner: member.owner, kind });
    }
    tar.finish()?;
    Ok(LayerIndex { entries, wanted })
}

/// How many more bytes of a layer's files may be kept unasked.
struct Budget {
    listed: u64,
    scripts: u64,
}

impl Budget {
    fn takes(&mut self, member: &Member, start: &[u8]) -> bool {
        let (left, limit) = if KEEP.is_match(&member.path) {
            (&mut self.listed, LISTED_FILE_LIMIT)
        } else if member.path.ends_with(".sh") || is_shell_script(start) || is_path_file(member, start) {
            (&mut self.scripts, SCRIPT_LIMIT)
        } else {
            return false;
        };
        let fits = member.size <= limit.min(*left);
        *left -= if fits { member.size } else { 0 };
        fits
    }
}

/// uv links an environment's `.pth` files to its cache, which a tar may list first. Weights have that ending too.
fn is_path_file(member: &Member, start: &[u8]) -> bool {
    member.path.ends_with(".pth") && !start[..start.len().min(64)].contains(&0)
}

fn content(
    data: &mut dyn BufRead,
    member: &Member,
    keep: bool,
    wanted: &Wanted,
    summariser: &mut Summariser,
) -> io::Result<Option<Content>> {
    if member.sparse {
        return Ok(Some(Content { bytes: None, excerpt: None, summary: Summary::Sparse }));
    }
    let ranges = wanted.ranges.get(&member.path).map_or(&[][..], Vec::as_slice);
    let kind = Excerpt::for_file(&member.path).filter(|_| member.size <= CONTENT_LIMIT);
    if keep || kind.is_some() {
        let mut bytes = Vec::with_capacity(member.size as usize);
        data.read_to_end(&mut bytes)?;
        let summary = summariser.summarise(&mut bytes.as_slice(), member.size, ranges)?;
        let excerpt = kind.map(|kind| kind.cut(&bytes).into());
        return Ok(Some(Content { bytes: keep.then(|| Arc::from(bytes)), excerpt, summary }));
    }
    Ok(match summariser.summarise(data, member.size, ranges)? {
        Summary::Known(Binary::NotElf) => None,
        summary => Some(Content { bytes: None, excerpt: None, summary }),
    })
}
