//! Inputs that are one whole file system, with no layers and no config. They are recognised by content.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::process::LiveProcess;
use super::squashfs::{self, Squashfs};
use super::{sif, skopeo_dir};
use crate::base::explained::helped;

const ROOT_FOLDERS: [&str; 6] = ["usr", "etc", "lib", "lib64", "bin", "opt"];

pub enum Root {
    Squashfs(Arc<Squashfs>),
    Sif(Arc<Squashfs>),
    /// An unpacked one.
    Folder(PathBuf),
    /// What a process sees now.
    Live(Box<LiveProcess>),
}

impl Root {
    /// `None` for anything else, such as a layout or a tar.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        if let Some(process) = LiveProcess::rooted_at(path)? {
            return Ok(Some(Self::Live(Box::new(process))));
        } else if path.is_dir() {
            let is_root = ROOT_FOLDERS.iter().any(|name| path.join(name).symlink_metadata().is_ok())
                && !path.join("oci-layout").exists()
                && !skopeo_dir::is_at(path);
            return Ok(is_root.then(|| path.canonicalize()).transpose()?.map(Self::Folder));
        } else if !path.is_file() {
            return Ok(None);
        }
        let file = File::open(path).context("cannot open it")?;
        let mut start = Vec::new();
        (&file).take(64).read_to_end(&mut start)?;
        if start.get(sif::MAGIC.0..).is_some_and(|rest| rest.starts_with(sif::MAGIC.1)) {
            let extent = sif::root_partition(&file)?;
            Ok(Some(Self::Sif(Arc::new(Squashfs::open(file, extent)?))))
        } else if start.starts_with(squashfs::MAGIC) {
            let extent = 0..file.metadata()?.len();
            Ok(Some(Self::Squashfs(Arc::new(Squashfs::open(file, extent)?))))
        } else if start.starts_with(b"sqsh") {
            bail!("it is a big-endian squashfs, which is not supported")
        } else if start.starts_with(b"LUKS\xba\xbe") {
            bail!(helped("it is encrypted", "lint the image that it was built from"))
        } else {
            Ok(None)
        }
    }

    pub fn squashfs(&self) -> Option<&Arc<Squashfs>> {
        match self {
            Self::Squashfs(squashfs) | Self::Sif(squashfs) => Some(squashfs),
            Self::Folder(_) | Self::Live(_) => None,
        }
    }
}
