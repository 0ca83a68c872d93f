//! The thin layer. The same changes always give the same bytes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Result;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use crate::base::path;
use crate::base::text::to_name;
use crate::image::{Digest, Hasher};
use crate::rootfs::{Change, FolderExtras, Kind, Ownership, Tree};

pub struct ThinLayer {
    pub gzip: Arc<[u8]>,
    pub diff_id: Digest,
}

enum Member<'a> {
    /// A layer replaces the mode and owner of every folder that it names, so existing ones are repeated.
    Folder(Ownership, FolderExtras),
    File(Ownership, &'a [u8]),
    Symlink(&'a str),
}

impl ThinLayer {
    pub fn build(base: &dyn Tree, changes: &BTreeMap<String, Change>) -> Result<Self> {
        let mut builder = Builder::new(Hashing {
            inner: GzEncoder::new(Vec::new(), flate2::Compression::default()),
            hasher: Hasher::default(),
        });
        for (name, member) in members(base, changes) {
            let name = to_name(&name[1..]);
            let mut header = Header::new_gnu();
            let (kind, owner, data) = match &member {
                Member::Folder(owner, _) => (EntryType::Directory, *owner, &[][..]),
                Member::File(owner, bytes) => (EntryType::Regular, *owner, *bytes),
                Member::Symlink(_) => (EntryType::Symlink, Ownership::root(0o777), &[][..]),
            };
            header.set_entry_type(kind);
            header.set_mode(owner.mode);
            header.set_uid(owner.uid.into());
            header.set_gid(owner.gid.into());
            header.set_size(data.len() as u64);
            header.set_mtime(0);
            if let Member::Folder(_, extras) = &member {
                header.set_mtime(extras.mtime);
                let keys: Vec<String> = extras.xattrs.iter().map(|(key, _)| format!("SCHILY.xattr.{key}")).collect();
                // Overlay's own marks describe the layer that they came from.
                builder.append_pax_extensions(
                    keys.iter()
                        .zip(&extras.xattrs)
                        .filter(|(key, _)| !key.contains(".overlay."))
                        .map(|(key, (_, value))| (key.as_str(), value.as_slice())),
                )?;
            }
            match member {
                Member::Symlink(target) => {
                    builder.append_link(&mut header, OsStr::from_bytes(&name), OsStr::from_bytes(&to_name(target)))?
                }
                _ => builder.append_data(&mut header, OsStr::from_bytes(&name), data)?,
            }
        }
        let Hashing { inner, hasher } = builder.into_inner()?;
        Ok(Self { gzip: inner.finish()?.into(), diff_id: hasher.digest() })
    }
}

/// Sorted, so that parents come first.
fn members<'a>(base: &dyn Tree, changes: &'a BTreeMap<String, Change>) -> BTreeMap<String, Member<'a>> {
    let whiteout = |hidden: &str| {
        (
            path::join(path::parent(hidden), &format!(".wh.{}", path::file_name(hidden))),
            Member::File(Ownership::root(0o644), &[]),
        )
    };
    let mut members = BTreeMap::new();
    for (name, change) in changes {
        match change {
            Change::Removed => members.extend(base.stat(name).map(|_| whiteout(name))),
            Change::File { body, owner } => _ = members.insert(name.clone(), Member::File(*owner, &body.bytes)),
            Change::Symlink(target) => _ = members.insert(name.clone(), Member::Symlink(target)),
            Change::Folder => {
                members.insert(name.clone(), Member::Folder(Ownership::root(0o755), FolderExtras::default()));
                // It takes the place of a folder that was removed, whose content must not show through.
                let old = base.list(name).unwrap_or_default().into_iter().map(|child| path::join(name, &child));
                members.extend(old.filter(|child| !changes.contains_key(child)).map(|child| whiteout(&child)));
            }
        }
    }
    for name in members.keys().cloned().collect::<Vec<_>>() {
        for folder in name.match_indices('/').skip(1).map(|(end, _)| &name[..end]) {
            if let Some(node) = base.stat(folder).filter(|node| node.kind == Kind::Folder) {
                members
                    .entry(folder.to_owned())
                    .or_insert_with(|| Member::Folder(node.owner, base.folder_extras(folder)));
            }
        }
    }
    members
}

struct Hashing<W> {
    inner: W,
    hasher: Hasher,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
