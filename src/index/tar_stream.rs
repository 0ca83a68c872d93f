//! Walks a layer's tar as Go's runtimes do.
//!
//! The `tar` crate decodes each header. The framing is ours, because the crate splits PAX records at newlines, reads
//! long names without limit, wants padding after the last file, and copies every byte.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, ensure};
use tar::{EntryType, Header};

use crate::base::{path, text};
use crate::rootfs::Ownership;

const BLOCK: u64 = 512;
const EXTENSION_LIMIT: u64 = 1 << 20;
pub const PATH_LIMIT: usize = 4096;
const CUT: &str = "its tar is cut short";

/// Input past a stated limit. It is refused at once, without reading on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OverLimit(pub String);

pub struct Member {
    pub path: String,
    pub kind: EntryType,
    pub link: String,
    pub owner: Ownership,
    pub mtime: u64,
    pub xattrs: Vec<(String, Vec<u8>)>,
    /// Of the data that follows.
    pub size: u64,
    pub sparse: bool,
}

pub struct TarStream<R> {
    reader: R,
    unread: u64,
    padding: u64,
}

impl<R: BufRead> TarStream<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, unread: 0, padding: 0 }
    }

    /// The current member's data. What is left unread is skipped.
    pub fn data<T>(&mut self, read: impl FnOnce(&mut dyn BufRead) -> io::Result<T>) -> io::Result<T> {
        let mut data = self.reader.by_ref().take(self.unread);
        let result = read(&mut data);
        self.unread = data.limit();
        result
    }

    pub fn next(&mut self) -> Result<Option<Member>> {
        let mut records = Vec::new();
        let mut long_name = None;
        let mut long_link = None;
        loop {
            let Some(header) = self.header()? else { return Ok(None) };
            let kind = header.entry_type();
            if !matches!(kind.as_byte(), b'x' | b'g' | b'L' | b'K') {
                return self.member(&header, &records, long_name, long_link).map(Some);
            }
            let size = header.entry_size()?;
            ensure!(
                size <= EXTENSION_LIMIT,
                OverLimit(format!("a tar header is over the limit of {} MiB", EXTENSION_LIMIT >> 20))
            );
            self.expect_data(size);
            let mut bytes = Vec::new();
            self.data(|data| data.read_to_end(&mut bytes))?;
            let name = || Some(bytes.split(|&byte| byte == 0).next().unwrap_or_default().to_vec());
            match kind {
                EntryType::XHeader => records = pax_records(&bytes).context("a PAX header is malformed")?,
                EntryType::GNULongName => long_name = name(),
                EntryType::GNULongLink => long_link = name(),
                _ => {}
            }
        }
    }

    /// Reads to the true end, so that the digest is checked.
    pub fn finish(mut self) -> io::Result<()> {
        skip(&mut self.reader, u64::MAX).map(drop)
    }

    fn expect_data(&mut self, size: u64) {
        (self.unread, self.padding) = (size, size.wrapping_neg() % BLOCK);
    }

    /// A layer may end without padding or end blocks, but never inside a header or a file.
    fn header(&mut self) -> Result<Option<Header>> {
        ensure!(skip(&mut self.reader, self.unread)? == self.unread, CUT);
        skip(&mut self.reader, self.padding)?;
        self.expect_data(0);
        let mut block = Vec::with_capacity(BLOCK as usize);
        self.reader.by_ref().take(BLOCK).read_to_end(&mut block)?;
        if block.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        ensure!(block.len() as u64 == BLOCK, "{CUT}, or it is no tar");
        let header = Header::from_byte_slice(&block).clone();
        // The checksum's own field counts as blanks. Some old tars summed signed bytes.
        block[148..156].fill(b' ');
        let sum = |value: fn(u8) -> i32| i64::from(block.iter().map(|&byte| value(byte)).sum::<i32>());
        let fits = |stated: u32| {
            i64::from(stated) == sum(i32::from) || i64::from(stated) == sum(|byte| byte.cast_signed().into())
        };
        ensure!(header.cksum().is_ok_and(fits), "it is no tar, or a tar header is damaged");
        Ok(Some(header))
    }

    fn member(
        &mut self,
        header: &Header,
        records: &[(String, Vec<u8>)],
        long_name: Option<Vec<u8>>,
        long_link: Option<Vec<u8>>,
    ) -> Result<Member> {
        let record = |key: &str| {
            records.iter().rev().find(|(name, value)| name == key && !value.is_empty()).map(|(_, value)| value.clone())
        };
        let number = |key: &str| {
            record(key).and_then(|value| str::from_utf8(&value).ok()?.split('.').next()?.parse::<u64>().ok())
        };
        let name = record("GNU.sparse.name")
            .or(long_name)
            .or_else(|| record("path"))
            .unwrap_or_else(|| header.path_bytes().into_owned());
        let link = long_link
            .or_else(|| record("linkpath"))
            .or_else(|| header.link_name_bytes().map(Vec::from))
            .unwrap_or_default();
        ensure!(
            name.len().max(link.len()) <= PATH_LIMIT,
            OverLimit(format!("a path is over the limit of {PATH_LIMIT} bytes"))
        );
        let kind = if header.as_old().linkflag == [0] && name.ends_with(b"/") {
            EntryType::Directory
        } else {
            header.entry_type()
        };
        let size = match number("size") {
            _ if matches!(kind.as_byte(), b'1'..=b'6') => 0,
            Some(size) => size,
            None => header.entry_size().context("a tar header has a malformed size")?,
        };
        let mut extended = kind.is_gnu_sparse() && header.as_gnu().is_some_and(tar::GnuHeader::is_extended);
        while extended {
            let mut map = tar::GnuExtSparseHeader::new();
            self.reader.read_exact(map.as_mut_bytes()).context(CUT)?;
            extended = map.is_extended();
        }
        self.expect_data(size);
        let id = |key: &str, field: io::Result<u64>| {
            number(key).or(field.ok()).map_or(0, |id| id.try_into().unwrap_or(u32::MAX))
        };
        Ok(Member {
            path: path::clean(&text::from_name(&name)),
            kind,
            link: text::from_name(&link),
            owner: Ownership {
                mode: header.mode().unwrap_or(0) & 0o7777,
                uid: id("uid", header.uid()),
                gid: id("gid", header.gid()),
            },
            mtime: number("mtime").or(header.mtime().ok()).unwrap_or(0),
            xattrs: records
                .iter()
                .filter_map(|(key, value)| Some((key.strip_prefix("SCHILY.xattr.")?.to_owned(), value.clone())))
                .collect(),
            size,
            sparse: kind.is_gnu_sparse() || records.iter().any(|(key, _)| key.starts_with("GNU.sparse.")),
        })
    }
}

/// Returns how many bytes there were to skip.
fn skip(reader: &mut impl BufRead, most: u64) -> io::Result<u64> {
    let mut skipped = 0;
    while skipped < most {
        let count = reader.fill_buf()?.len().min((most - skipped).try_into().unwrap_or(usize::MAX));
        if count == 0 {
            break;
        }
        reader.consume(count);
        skipped += count as u64;
    }
    Ok(skipped)
}

/// `<length> <key>=<value>\n`, split by length: a value may be binary or empty.
fn pax_records(mut bytes: &[u8]) -> Option<Vec<(String, Vec<u8>)>> {
    let mut records = Vec::new();
    while bytes.first().is_some_and(|&byte| byte != 0) {
        let space = memchr::memchr(b' ', bytes)?;
        let (record, rest) = bytes.split_at_checked(str::from_utf8(&bytes[..space]).ok()?.parse().ok()?)?;
        let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = memchr::memchr(b'=', pair)?;
        records.push((text::from_name(&pair[..equals]), pair[equals + 1..].to_vec()));
        bytes = rest;
    }
    Some(records)
}
