//! What `skopeo copy` writes to `dir:`: a manifest, and each blob under its digest's digits.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::archive::digest_in_name;
use super::folder::Folder;
use super::{BlobReader, Chosen, OpenOptions, Store, read_member, select};
use crate::base::explained::helped;
use crate::image::Blob;

const MANIFEST: &str = "manifest.json";
const MARKER: (&str, &[u8]) = ("version", b"Directory Transport Version");

struct SkopeoDir(Folder);

pub fn is_at(folder: &Path) -> bool {
    let file = folder.join(MARKER.0);
    let mut start = [0; MARKER.1.len()];
    file.is_file() && File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MARKER.1
}

pub fn open(folder: &Path, options: &OpenOptions) -> Result<(Arc<dyn Store>, Chosen)> {
    ensure!(
        folder.join(MANIFEST).is_file(),
        helped(
            format!("{} holds no {MANIFEST}", folder.display()),
            "dir: is for what `skopeo copy` writes; name an unpacked root by its path alone"
        )
    );
    let store = Arc::new(SkopeoDir(Folder(folder.to_owned())));
    let chosen = select::below(&*store, read_member(&*store, MANIFEST)?, options)?;
    Ok((store, chosen))
}

impl SkopeoDir {
    /// The file for a layout's member. A platform's manifest has its own ending, as layers had in version 1.0.
    fn name_of(&self, member: &str) -> String {
        let Some(digest) = digest_in_name(member) else { return member.to_owned() };
        let stem = digest.as_str().trim_start_matches("sha256:").replace(':', "-");
        let mut others = [".manifest.json", ".tar"].into_iter().map(|ending| format!("{stem}{ending}"));
        others.find(|name| self.0.member_size(name).is_some()).unwrap_or(stem)
    }

    fn in_folder(&self, blob: &Blob) -> Blob {
        Blob { member: self.name_of(&blob.member), ..blob.clone() }
    }
}

impl Store for SkopeoDir {
    fn open(&self, blob: &Blob) -> Result<BlobReader> {
        self.0.open(&self.in_folder(blob))
    }

    fn member_size(&self, member: &str) -> Option<u64> {
        self.0.member_size(&self.name_of(member))
    }

    fn file(&self, blob: &Blob) -> Option<PathBuf> {
        self.0.file(&self.in_folder(blob))
    }
}
