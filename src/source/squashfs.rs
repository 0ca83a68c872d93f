//! A squashfs image. Its tables are read at once, and a data block only when it is asked for.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};
use backhand::compression::{CompressionAction, Compressor, DefaultCompressor};
use backhand::kind::Kind;
use backhand::{BackhandError, FilesystemCompressor, FilesystemReader, Node, SquashfsFileReader, SuperBlock};
use scroll::{LE, Pread};

use crate::base::explained::helped;
use crate::image::{Digest, Hasher};

pub const MAGIC: &[u8] = b"hsqs";
const ENTRY_LIMIT: u32 = 5_000_000;
const TABLE_LIMIT: u64 = 256 << 20;
const LARGEST_BLOCK: usize = 1 << 20;
/// The crate goes one call deeper for each folder.
const STACK: usize = 512 << 20;

pub struct Squashfs {
    system: FilesystemReader<'static>,
    /// Of its superblock and tables. One of the whole file would mean reading all of it.
    pub digest: Digest,
    /// The first block that could not be read.
    pub failure: OnceLock<String>,
}

impl Squashfs {
    pub fn open(mut file: File, extent: Range<u64>) -> Result<Self> {
        let mut start = [0; 96];
        let again = "copy or import it again";
        file.read_exact_at(&mut start, extent.start).map_err(|_| helped("it is cut short", again))?;
        ensure!(start.starts_with(MAGIC), helped("its root file system is damaged, or is no squashfs", again));
        let (entries, compressor, version): (u32, u16, u16) =
            (start.pread_with(4, LE)?, start.pread_with(20, LE)?, start.pread_with(28, LE)?);
        let (size, tables_at, has): (u64, u64, _) =
            (start.pread_with(40, LE)?, start.pread_with(64, LE)?, extent.end - extent.start);
        ensure!(version == 4, "it is a squashfs of version {version}, and only version 4 is supported");
        if !matches!(compressor, 1 | 3..=6) {
            let name = if compressor == 2 { "the old lzma".to_owned() } else { format!("number {compressor}") };
            bail!(helped(
                format!("its compressor, {name}, is not supported"),
                "pack it with gzip, lzo, xz, lz4 or zstd"
            ));
        }
        ensure!(size <= has, helped(format!("it is cut short: {has} of {size} bytes"), again));
        ensure!(entries <= ENTRY_LIMIT, "it has more than the limit of {ENTRY_LIMIT} entries");
        let tables = size.checked_sub(tables_at).ok_or_else(|| helped("its superblock is damaged", again))?;
        ensure!(tables <= TABLE_LIMIT, "its tables are over the limit of {} MiB", TABLE_LIMIT >> 20);
        let mut hasher = Hasher::default();
        file.seek(SeekFrom::Start(extent.start + tables_at))?;
        io::copy(&mut start.chain((&file).take(tables)), &mut hasher)?;
        file.seek(SeekFrom::Start(extent.start))?;
        let load = move || {
            FilesystemReader::from_reader_with_offset_and_kind(
                BufReader::new(file),
                extent.start,
                Kind::new_v4(&WithLzo),
            )
        };
        let loaded = std::thread::Builder::new().stack_size(STACK).spawn(load)?.join();
        let system = loaded.unwrap_or(Err(BackhandError::CorruptedOrInvalidSquashfs)).map_err(|error| {
            helped(format!("its tables are damaged: {}", error.to_string().trim_start_matches("std io error: ")), again)
        })?;
        // The crate stops quietly at a folder's entry that it cannot parse.
        ensure!(
            system.files().count() >= entries as usize,
            helped(format!("its tables are damaged: some of its {entries} files are missing"), again)
        );
        Ok(Self { system, digest: hasher.digest(), failure: OnceLock::new() })
    }

    /// Parents first.
    pub fn entries(&self) -> &[Node<SquashfsFileReader>] {
        &self.system.root.nodes
    }

    pub fn read_at(&self, file: &SquashfsFileReader, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut reader = self.system.file(file).reader_checked().map_err(io::Error::other)?;
        reader.seek(SeekFrom::Start(offset))?;
        reader.read_exact(buffer)
    }
}

/// The crate's own LZO support links GPL code.
struct WithLzo;

impl CompressionAction for WithLzo {
    type Error = BackhandError;
    type Compressor = Compressor;
    type FilesystemCompressor = FilesystemCompressor;
    type SuperBlock = SuperBlock;

    fn decompress(&self, bytes: &[u8], out: &mut Vec<u8>, compressor: Compressor) -> Result<(), BackhandError> {
        if compressor != Compressor::Lzo {
            DefaultCompressor.decompress(bytes, out, compressor)?;
            return if out.len() <= LARGEST_BLOCK { Ok(()) } else { Err(BackhandError::CorruptedOrInvalidSquashfs) };
        }
        // The capacity is the largest size that this kind of block may have.
        out.resize(out.capacity(), 0);
        let length =
            lzokay::decompress::decompress(bytes, out).map_err(|_| BackhandError::CorruptedOrInvalidSquashfs)?;
        out.truncate(length);
        Ok(())
    }

    fn compress(&self, bytes: &[u8], with: FilesystemCompressor, block_size: u32) -> Result<Vec<u8>, BackhandError> {
        DefaultCompressor.compress(bytes, with, block_size)
    }
}
