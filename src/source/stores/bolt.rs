//! Looking keys up in a bbolt file. Its libraries wait for the lock that containerd holds for as long as it runs.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use scroll::{LE, Pread};

const MAGIC: u32 = 0xED0C_DAED;
const HEADER: usize = 16;
const ELEMENT: usize = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const PAGE_LIMIT: u64 = 16 << 20;
/// For one reading, so that a file whose pages run in a circle is refused.
const BYTE_LIMIT: u64 = 4 << 30;
const DEPTH_LIMIT: usize = 32;
const TRIES: usize = 20;

pub struct Database {
    file: File,
    page_size: u64,
    /// The number of the last transaction, and its root page.
    state: (u64, u64),
    bytes_read: Cell<u64>,
}

struct Item {
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Database {
    /// A transaction never writes over the pages of the one before it, so a reading is good if at most one began.
    pub fn read<T>(path: &Path, work: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let open = || Self::open(super::open(path)?).with_context(|| format!("cannot read {}", path.display()));
        for _ in 0..TRIES {
            let database = open()?;
            let result = work(&database);
            if open()?.state == database.state {
                return result;
            }
        }
        bail!("{} keeps changing", path.display())
    }

    fn open(file: File) -> Result<Self> {
        let meta = |at: u64| {
            let mut page = [0; 80];
            file.read_exact_at(&mut page, at)?;
            ensure!(page.pread_with::<u32>(16, LE)? == MAGIC, "it is no database of bbolt's");
            Ok((u64::from(page.pread_with::<u32>(24, LE)?), (page.pread_with(64, LE)?, page.pread_with(32, LE)?)))
        };
        let (page_size, first) = meta(0)?;
        ensure!((512..=PAGE_LIMIT).contains(&page_size), "it is damaged");
        let state = first.max(meta(page_size)?.1);
        Ok(Self { file, page_size, state, bytes_read: Cell::new(0) })
    }

    /// `path` is buckets, and then a key.
    pub fn value(&self, path: &[&str]) -> Result<Option<Vec<u8>>> {
        let mut value = [self.state.1.to_le_bytes(), [0; 8]].concat();
        for key in path {
            match self.items(&self.bucket(&value)?, Some(key.as_bytes()), 0)?.pop() {
                Some(item) => value = item.value,
                None => return Ok(None),
            }
        }
        Ok(Some(value))
    }

    pub fn keys(&self, buckets: &[&str]) -> Result<Vec<String>> {
        let Some(value) = self.value(buckets)? else { return Ok(Vec::new()) };
        let items = self.items(&self.bucket(&value)?, None, 0)?;
        Ok(items.iter().map(|item| String::from_utf8_lossy(&item.key).into_owned()).collect())
    }

    /// A small bucket's page stands in its value.
    fn bucket(&self, value: &[u8]) -> Result<Vec<u8>> {
        match value.pread_with(0, LE)? {
            0u64 => Ok(value.get(HEADER..).unwrap_or_default().to_vec()),
            root => self.page(root),
        }
    }

    fn page(&self, number: u64) -> Result<Vec<u8>> {
        let start = number.saturating_mul(self.page_size);
        let mut header = [0; HEADER];
        self.file.read_exact_at(&mut header, start)?;
        let size = (u64::from(header.pread_with::<u32>(12, LE)?) + 1) * self.page_size;
        self.bytes_read.set(self.bytes_read.get() + size);
        ensure!(
            size <= PAGE_LIMIT && self.bytes_read.get() <= BYTE_LIMIT,
            "its database is damaged, or over imglint's limits"
        );
        let mut page = vec![0; size as usize];
        self.file.read_exact_at(&mut page, start)?;
        Ok(page)
    }

    /// Those below a page, or the one with the `wanted` key.
    fn items(&self, page: &[u8], wanted: Option<&[u8]>, depth: usize) -> Result<Vec<Item>> {
        let kind: u16 = page.pread_with(8, LE)?;
        ensure!([BRANCH, LEAF].contains(&kind) && depth < DEPTH_LIMIT, "its database is damaged");
        let mut items = Vec::new();
        let mut children = Vec::new();
        for at in (0..page.pread_with::<u16>(10, LE)?).map(|number| HEADER + ELEMENT * usize::from(number)) {
            let field = |number: usize| page.pread_with::<u32>(at + 4 * number, LE).map(|it| it as usize);
            let bytes = |start: usize, length: usize| {
                page.get(at + start..at + start + length).context("its database is damaged")
            };
            if kind == BRANCH {
                let key = bytes(field(0)?, field(1)?)?;
                children
                    .extend(wanted.is_none_or(|wanted| key <= wanted).then_some(page.pread_with::<u64>(at + 8, LE)?));
            } else if let Some(key) =
                Some(bytes(field(1)?, field(2)?)?).filter(|key| wanted.is_none_or(|it| it == *key))
            {
                let value = if wanted.is_some() { bytes(field(1)? + key.len(), field(3)?)? } else { &[] };
                items.push(Item { key: key.to_vec(), value: value.to_vec() });
            }
        }
        for child in &children[if wanted.is_some() { children.len().saturating_sub(1) } else { 0 }..] {
            items.extend(self.items(&self.page(*child)?, wanted, depth + 1)?);
        }
        Ok(items)
    }
}
