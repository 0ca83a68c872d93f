//! What a place holds already, for those who are about to write there.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::held::Held;
use super::remote::Remote;
use super::{Store, docker_archive, layout, open_path, select, sif, skopeo_dir, squashfs};
use crate::base::compression::Compression;
use crate::image::Blob;
use crate::registry::Repository;

const TAR_MAGIC: (usize, &[u8]) = (257, b"ustar");

/// Fails unless the path is a layout or an image archive.
pub fn held_at(path: &Path) -> Result<Vec<Held>> {
    let store = open_path(path, &|_, _| {})?;
    let has = |member: &str| store.member_size(member).is_some();
    let listed = has(layout::INDEX).then(|| in_layout(&*store)).transpose()?;
    let saved = has(docker_archive::MANIFEST).then(|| docker_archive::held(&*store)).transpose()?;
    match (listed, saved) {
        (Some(listed), Some(saved)) => Ok(if saved.len() > listed.len() { saved } else { listed }),
        (Some(held), None) | (None, Some(held)) => Ok(held),
        (None, None) => bail!("it holds neither index.json nor manifest.json"),
    }
}

fn in_layout(store: &dyn Store) -> Result<Vec<Held>> {
    let mut held: Vec<(Held, String, bool)> = Vec::new();
    for entry in layout::entries(store)?.1 {
        let names = layout::names(&entry);
        let top = Blob::of(&entry).and_then(|blob| select::manifest(store, &blob));
        let configs = top.map(|top| configs_below(store, top)).unwrap_or_default();
        let is_platform = entry.platform().is_some();
        // One image may have several names, and its platforms may stand side by side.
        if let Some((known, ..)) = held.iter_mut().find(|(_, digest, _)| digest == entry.digest().as_ref()) {
            known.names.extend(names);
        } else if let Some((known, ..)) =
            held.iter_mut().find(|(it, _, is_too)| is_platform && *is_too && it.names == names && !names.is_empty())
        {
            known.configs.extend(configs);
        } else {
            held.push((Held { names, configs }, entry.digest().to_string(), is_platform));
        }
    }
    Ok(held.into_iter().map(|(held, ..)| held).collect())
}

pub fn held_under_tag(repository: Repository) -> Result<Option<Held>> {
    let tag = repository.reference.selector().to_owned();
    if !repository.has_tag(&tag)? {
        return Ok(None);
    }
    let top = repository.manifest(&tag)?;
    Ok(Some(Held { names: vec![tag], configs: configs_below(&Remote(Arc::new(repository)), top) }))
}

fn configs_below(store: &dyn Store, top: Vec<u8>) -> Vec<Vec<u8>> {
    let offer = select::Offer::below(store, top).map(|offer| offer.candidates).unwrap_or_default();
    offer.into_iter().filter_map(|(_, candidate)| Some(candidate.read(store).ok()?.raw_config)).collect()
}

/// Whether a file is an archive or a file system, or a part of an image that is kept as a folder.
pub fn may_be_image(file: &Path) -> bool {
    let mut start = Vec::new();
    if File::open(file).and_then(|file| file.take(512).read_to_end(&mut start)).is_err() {
        return false;
    }
    let has = |(at, magic): (usize, &[u8])| start.get(at..).is_some_and(|rest| rest.starts_with(magic));
    let is_packed = Compression::sniff(start.as_slice()).is_ok_and(|(kind, _)| kind != Compression::None);
    is_packed || [TAR_MAGIC, sif::MAGIC, (0, squashfs::MAGIC)].into_iter().any(has) || is_part_of_image(file)
}

fn is_part_of_image(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_digest = name.split('.').next().is_some_and(|stem| stem.len() >= 64);
    let is_metadata = [layout::INDEX, docker_archive::MANIFEST, "oci-layout", "version"].contains(&name.as_ref());
    let is_image = |folder: &Path| folder.join("oci-layout").is_file() || skopeo_dir::is_at(folder);
    (is_digest || is_metadata) && file.ancestors().skip(1).take(if is_digest { 3 } else { 1 }).any(is_image)
}
