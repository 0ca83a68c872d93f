//! Finding the root file system in an Apptainer or Singularity image (apptainer/sif, `pkg/sif`).

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use scroll::{LE, Pread};

use crate::base::explained::helped;

pub const MAGIC: (usize, &[u8]) = (32, b"SIF_MAGIC");
const DESCRIPTOR_SIZE: usize = 585;
const DESCRIPTOR_LIMIT: u64 = 4096;
const PARTITION: u32 = 0x4004;
const OCI_INDEX: u32 = 0x400a;
const PRIMARY: u32 = 2;
const OVERLAY: u32 = 4;

/// The bytes of its squashfs.
pub fn root_partition(mut file: impl Read + Seek) -> Result<Range<u64>> {
    let cut = || helped("it is cut short", "copy or build it again");
    let length = file.seek(SeekFrom::End(0))?;
    let mut header = [0; 128];
    file.rewind().and_then(|()| file.read_exact(&mut header)).ok().ok_or_else(cut)?;
    ensure!(&header[42..44] == b"01", "it is a SIF file of a version that imglint does not know");
    let (count, table_at): (u64, u64) = (header.pread_with(88, LE)?, header.pread_with(96, LE)?);
    ensure!(count <= DESCRIPTOR_LIMIT, "it has more than the limit of {DESCRIPTOR_LIMIT} SIF descriptors");
    let mut table = vec![0; count as usize * DESCRIPTOR_SIZE];
    file.seek(SeekFrom::Start(table_at)).and_then(|_| file.read_exact(&mut table)).ok().ok_or_else(cut)?;
    let word = |descriptor: &[u8], at: usize| descriptor.pread_with::<u32>(at, LE).unwrap_or(0);
    let used = || table.chunks_exact(DESCRIPTOR_SIZE).filter(|descriptor| descriptor[4] != 0);
    let partition = |role| used().find(|descriptor| (word(descriptor, 0), word(descriptor, 205)) == (PARTITION, role));
    let rebuild = "make a plain one with `apptainer build NEW.sif OLD.sif`";
    let Some(root) = partition(PRIMARY) else {
        ensure!(
            used().all(|it| word(it, 0) != OCI_INDEX),
            helped("it is an OCI-SIF file, which imglint does not read", "lint the image that it was made from")
        );
        bail!("this SIF file has no root file system");
    };
    match word(root, 201) {
        1 => {}
        2 => bail!(helped("its root file system is ext3, and imglint reads only squashfs", rebuild)),
        5 | 6 => {
            bail!(helped("it is encrypted", "lint the image that it was built from, or run `imglint /` inside it"))
        }
        other => bail!(helped(format!("its root file system is of the unsupported type {other}"), rebuild)),
    }
    ensure!(
        partition(OVERLAY).is_none(),
        helped("it has a writable overlay, which imglint does not read", "run `imglint /` inside it")
    );
    let (start, size): (u64, u64) = (root.pread_with(17, LE)?, root.pread_with(25, LE)?);
    Ok(start..start.checked_add(size).filter(|end| *end <= length).ok_or_else(cut)?)
}
