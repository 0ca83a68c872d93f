//! Listing a layer that an engine has unpacked, without reading its files.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::scan::{ENTRY_LIMIT, list};
use super::{Entry, EntryKind, LayerIndex};
use crate::base::compression::decompress;
use crate::base::path;
use crate::base::text::from_name;
use crate::rootfs::{FolderExtras, Ownership};
use crate::source::UnpackedLayer;

/// A tar's headers with their extensions take less.
const LINE_LIMIT: u64 = 16 << 20;
static BLANK: [u8; 1 << 20] = [0; 1 << 20];

/// Its files have no content.
pub fn list_unpacked(layer: &UnpackedLayer) -> Result<LayerIndex> {
    match &layer.headers {
        Some(file) => {
            let lines = BufReader::with_capacity(64 << 10, decompress(BufReader::new(File::open(file)?))?);
            list(BlankTar { lines, line: Vec::new(), bytes: io::Cursor::default(), blanks: 0 })
        }
        None => Ok(LayerIndex { entries: walk(&layer.folder)?, ..LayerIndex::default() }),
    }
}

/// The tar that tar-split describes, with zeros in place of its files' bytes. It has the image's own owners and
/// whiteouts, whatever the engine has made of those on the disk.
struct BlankTar<R> {
    lines: R,
    line: Vec<u8>,
    bytes: io::Cursor<Vec<u8>>,
    blanks: u64,
}

#[derive(Deserialize)]
struct Piece<'a> {
    /// 1 is a file, whose payload is a checksum. 2 is the bytes between files.
    #[serde(rename = "type")]
    kind: u8,
    #[serde(default)]
    size: u64,
    payload: Option<&'a str>,
}

impl<R: BufRead> BufRead for BlankTar<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.blanks == 0 && self.bytes.fill_buf()?.is_empty() {
            self.line.clear();
            if self.lines.by_ref().take(LINE_LIMIT).read_until(b'\n', &mut self.line)? == 0 {
                break;
            }
            match serde_json::from_slice(&self.line)? {
                Piece { kind: 1, size, .. } => self.blanks = size,
                Piece { payload, .. } => {
                    self.bytes =
                        io::Cursor::new(BASE64_STANDARD.decode(payload.unwrap_or_default()).map_err(io::Error::other)?);
                }
            }
        }
        if self.blanks > 0 { Ok(&BLANK[..self.blanks.min(BLANK.len() as u64) as usize]) } else { self.bytes.fill_buf() }
    }

    fn consume(&mut self, count: usize) {
        if self.blanks > 0 { self.blanks -= count as u64 } else { self.bytes.consume(count) }
    }
}

impl<R: BufRead> Read for BlankTar<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

/// An overlay's folder, with its whiteouts as a tar has them.
fn walk(root: &Path) -> Result<Vec<Entry>> {
    let whiteout = |folder: &str, name: &str| Entry {
        path: path::join(folder, &format!(".wh.{name}")),
        owner: Ownership::root(0),
        kind: EntryKind::Special,
    };
    let mut entries = Vec::new();
    let mut linked = HashMap::<u64, String>::new();
    let mut pending = vec![("/".to_owned(), root.to_owned())];
    while let Some((folder, outside)) = pending.pop() {
        entries.extend(is_opaque(&outside).then(|| whiteout(&folder, ".wh..opq")));
        for found in fs::read_dir(&outside)? {
            ensure!(entries.len() < ENTRY_LIMIT, "it has more than the limit of {ENTRY_LIMIT} entries");
            let found = found?;
            let (name, metadata) = (from_name(found.file_name().as_bytes()), found.metadata()?);
            let path = path::join(&folder, &name);
            let file = EntryKind::File { size: metadata.len(), content: None };
            let kind = match metadata.file_type() {
                kind if kind.is_char_device() && metadata.rdev() == 0 => {
                    entries.push(whiteout(&folder, &name));
                    continue;
                }
                kind if kind.is_dir() => {
                    pending.push((path.clone(), found.path()));
                    EntryKind::Folder(FolderExtras::default())
                }
                kind if kind.is_symlink() => {
                    EntryKind::Symlink(from_name(fs::read_link(found.path())?.as_os_str().as_bytes()))
                }
                kind if !kind.is_file() => EntryKind::Special,
                _ if metadata.nlink() == 1 => file,
                _ => match linked.entry(metadata.ino()) {
                    Slot::Occupied(first) => EntryKind::Hardlink(first.get().clone()),
                    Slot::Vacant(slot) => {
                        slot.insert(path.clone());
                        file
                    }
                },
            };
            let owner = Ownership { mode: metadata.mode() & 0o7777, uid: metadata.uid(), gid: metadata.gid() };
            entries.push(Entry { path, owner, kind });
        }
    }
    Ok(entries)
}

fn is_opaque(folder: &Path) -> bool {
    ["trusted.overlay.opaque", "user.overlay.opaque"].into_iter().any(|name| {
        let mut value = [0];
        rustix::fs::lgetxattr(folder, name, &mut value[..]).is_ok() && value == *b"y"
    })
}
