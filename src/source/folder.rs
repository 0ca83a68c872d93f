//! A layout's files in a folder.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{BlobReader, Store};
use crate::base::explained::helped;
use crate::image::Blob;

pub struct Folder(pub PathBuf);

impl Store for Folder {
    fn open(&self, blob: &Blob) -> Result<BlobReader> {
        let path = self.0.join(&blob.member);
        ensure!(path.is_file(), helped(format!("{} is missing", path.display()), "copy the image again"));
        Ok(Box::new(File::open(&path).with_context(|| format!("cannot open {}", path.display()))?))
    }

    fn file(&self, blob: &Blob) -> Option<PathBuf> {
        self.0.join(&blob.member).canonicalize().ok()
    }

    fn member_size(&self, member: &str) -> Option<u64> {
        self.0.join(member).metadata().ok().filter(|file| file.is_file()).map(|file| file.len())
    }
}
