//! Reads, searches and writes `ld.so.cache` (glibc's `dl-cache.h`).

use std::cmp::{Ordering, Reverse};

use scroll::{LE, Pread};

use super::libc::Libc;
use crate::base::text::{from_name, to_name};
use crate::rootfs::Files;
use crate::target::{Machine, PLATFORMS};

pub const CACHE_FILE: &str = "/etc/ld.so.cache";

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;
const LITTLE_ENDIAN: u8 = 2;
const EXTENSION_MAGIC: u32 = 0xeaa4_2174;
const HWCAPS_TAG: u32 = 1;
const HWCAPS_BIT: u64 = 1 << 62;
/// An entry of a later level counts as one for a CPU that we do not suppose, as nearly all levels do.
const LEVEL_LIMIT: usize = 64;
const NAME_LIMIT: usize = 4096;
/// Entries may share strings, so their total needs its own limit.
const TEXT_LIMIT: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheEntry {
    pub key: String,
    pub path: String,
    pub flags: u32,
    /// The `glibc-hwcaps` subfolder that it is in.
    pub hwcaps: Option<String>,
    /// Bits for legacy subfolders.
    pub legacy: u64,
}

#[derive(Clone, Debug, Default)]
pub struct LdCache {
    pub entries: Vec<CacheEntry>,
}

impl LdCache {
    /// The loader ignores a corrupt cache without a word, and so does this.
    pub fn of(files: &Files) -> Self {
        let Some(bytes) = files.read(CACHE_FILE) else { return Self::default() };
        let mut text = 0;
        let entries = parse(&bytes, &mut text).unwrap_or_default();
        if text > TEXT_LIMIT {
            files.doubt(format!("the names in {CACHE_FILE} are over the limit of {} MiB", TEXT_LIMIT >> 20));
        }
        Self { entries }
    }

    #[cfg(any(test, fuzzing))]
    pub fn parse(bytes: &[u8]) -> Self {
        Self { entries: parse(bytes, &mut 0).unwrap_or_default() }
    }

    /// `entries` are in scan order, which breaks ties.
    pub fn sorted(mut entries: Vec<CacheEntry>) -> Self {
        let rank = |entry: &CacheEntry| {
            (
                Reverse(entry.flags),
                entry.hwcaps.is_none(),
                entry.hwcaps.clone(),
                Reverse((entry.legacy.count_ones(), entry.legacy)),
            )
        };
        entries.sort_by(|a, b| compare_names(&b.key, &a.key).then_with(|| rank(a).cmp(&rank(b))));
        Self { entries }
    }

    /// The loader's own binary search, so that a cache in the wrong order loses the same entries.
    pub fn lookup(&self, name: &str, machine: &Machine, libc: &Libc) -> Option<&str> {
        let mut left = 0;
        let mut right = self.entries.len().checked_sub(1)?;
        let middle = loop {
            let middle = Some((left + right) / 2).filter(|_| left <= right)?;
            match compare_names(name, &self.entries[middle].key) {
                Ordering::Equal => break middle,
                Ordering::Less => left = middle + 1,
                Ordering::Greater => right = middle.checked_sub(1)?,
            }
        };
        let same = |entry: &&CacheEntry| compare_names(name, &entry.key).is_eq();
        let first = middle - self.entries[..middle].iter().rev().take_while(same).count();
        let usable =
            self.entries[first..=right].iter().take_while(same).filter(|entry| entry.flags == machine.cache_flags);
        let legacy = machine
            .legacy_subfolders
            .iter()
            .filter(|_| libc.is(&PLATFORMS.glibc.searches_legacy_subfolders))
            .fold(0, |bits, it| bits | 1 << it.bit);
        let mut levels = machine.hwcaps.iter().filter(|_| libc.is(&PLATFORMS.glibc.searches_hwcaps));
        let optimised = levels.find_map(|level| usable.clone().find(|entry| entry.hwcaps.as_ref() == Some(level)));
        optimised
            .or_else(|| usable.clone().find(|entry| entry.hwcaps.is_none() && entry.legacy & !legacy == 0))
            .map(|entry| entry.path.as_str())
    }

    /// The new format alone, which loaders back to 2.17 read.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut levels: Vec<&str> = self.entries.iter().filter_map(|entry| entry.hwcaps.as_deref()).collect();
        levels.sort_unstable();
        levels.dedup();
        let strings_at = HEADER_SIZE + ENTRY_SIZE * self.entries.len();
        let mut table = Vec::new();
        let mut strings = Vec::new();
        let mut add = |text: &str| {
            let offset = (strings_at + strings.len()) as u32;
            strings.extend(to_name(text).into_iter().chain([0]));
            offset
        };
        for entry in &self.entries {
            table.extend(words([entry.flags, add(&entry.key), add(&entry.path), 0]));
            let level = levels.iter().position(|level| entry.hwcaps.as_deref() == Some(level));
            table.extend(level.map_or(entry.legacy, |level| HWCAPS_BIT | level as u64).to_le_bytes());
        }
        let level_offsets: Vec<u32> = levels.iter().map(|level| add(level)).collect();
        let extension_at = if levels.is_empty() { 0 } else { (strings_at + strings.len()).next_multiple_of(4) as u32 };
        let header =
            words([self.entries.len() as u32, strings.len() as u32, LITTLE_ENDIAN.into(), extension_at, 0, 0, 0]);
        let mut bytes = [MAGIC, &header, &table, &strings].concat();
        if extension_at != 0 {
            bytes.resize(extension_at as usize, 0);
            bytes.extend(words(
                [EXTENSION_MAGIC, 1, HWCAPS_TAG, 0, extension_at + 24, 4 * levels.len() as u32]
                    .into_iter()
                    .chain(level_offsets),
            ));
        }
        bytes
    }
}

fn words(values: impl IntoIterator<Item = u32>) -> Vec<u8> {
    values.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    bytes.pread_with::<u32>(at, LE).ok().map(|word| word as usize)
}

fn string(bytes: &[u8], at: usize) -> Option<String> {
    let rest = bytes.get(at..)?;
    Some(from_name(&rest[..memchr::memchr(0, &rest[..rest.len().min(NAME_LIMIT)])?]))
}

/// `text` counts the bytes of the names.
fn parse(file: &[u8], text: &mut usize) -> Option<Vec<CacheEntry>> {
    let mut new = file;
    if file.starts_with(OLD_MAGIC) {
        let end = 16 + 12 * word(file, 12)?;
        match file.get(end.next_multiple_of(8)..).filter(|rest| rest.starts_with(MAGIC)) {
            Some(combined) => new = combined,
            None => return entries(file.get(16..end)?.chunks_exact(12), &file[end..], &[], text),
        }
    }
    (new.starts_with(MAGIC) && [0, LITTLE_ENDIAN].contains(&(new.get(28)? & 3))).then_some(())?;
    let levels = hwcaps_levels(file, new).unwrap_or_default();
    entries(
        new.get(HEADER_SIZE..HEADER_SIZE + ENTRY_SIZE * word(new, 20)?)?.chunks_exact(ENTRY_SIZE),
        new,
        &levels,
        text,
    )
}

fn entries<'a>(
    records: impl Iterator<Item = &'a [u8]>,
    strings: &[u8],
    levels: &[String],
    text: &mut usize,
) -> Option<Vec<CacheEntry>> {
    let entry = |record: &[u8]| {
        let hwcap: u64 = record.pread_with(16, LE).unwrap_or(0);
        let hwcaps =
            (hwcap >> 42 == HWCAPS_BIT >> 42).then(|| levels.get(hwcap as u32 as usize).cloned().unwrap_or_default());
        let key = string(strings, word(record, 4)?)?;
        let path = string(strings, word(record, 8)?)?;
        *text += key.len() + path.len() + hwcaps.as_ref().map_or(0, String::len);
        (*text <= TEXT_LIMIT).then_some(CacheEntry {
            key,
            path,
            flags: word(record, 0)? as u32,
            legacy: if hwcaps.is_some() { 0 } else { hwcap },
            hwcaps,
        })
    };
    records.map(entry).collect()
}

fn hwcaps_levels(file: &[u8], new: &[u8]) -> Option<Vec<String>> {
    let at = word(new, 32).filter(|&at| at != 0 && word(file, at) == Some(EXTENSION_MAGIC as usize))?;
    let section = file
        .get(at + 8..)?
        .chunks_exact(16)
        .take(word(file, at + 4)?)
        .find(|section| word(section, 0) == Some(HWCAPS_TAG as usize))?;
    file.get(word(section, 8)?..)?
        .get(..word(section, 12)?)?
        .chunks_exact(4)
        .take(LEVEL_LIMIT)
        .map(|offset| string(new, word(offset, 0)?))
        .collect()
}

/// glibc's `_dl_cache_libcmp`: runs of digits compare as numbers, and a digit is greater than any other byte.
pub fn compare_names(a: &str, b: &str) -> Ordering {
    fn tokens(name: &str) -> impl Iterator<Item = (bool, u64)> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            match run[0].is_ascii_digit() {
                true => (
                    true,
                    run.iter()
                        .fold(0u64, |number, digit| number.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'))),
                ),
                false => (false, u64::from(run[0])),
            }
        })
    }
    tokens(a).cmp(tokens(b))
}
