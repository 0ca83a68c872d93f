//! An OCI layout, in a folder or an archive.

use anyhow::{Context, Result, bail};
use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor};

use super::{Chosen, OpenOptions, Store, read_member, select};
use crate::image::{Blob, Document};

pub const INDEX: &str = "index.json";
pub const NAME_ANNOTATION: &str = ANNOTATION_REF_NAME;

/// `index.json`, and what it lists.
pub fn entries(store: &dyn Store) -> Result<(Vec<u8>, Vec<Descriptor>)> {
    let raw = read_member(store, INDEX)?;
    let Document::Index(entries) = Document::parse(&raw).context("cannot read index.json")? else {
        bail!("index.json lists no manifests")
    };
    Ok((raw, entries))
}

pub fn choose(store: &dyn Store, name: Option<&str>, options: &OpenOptions) -> Result<Chosen> {
    let (raw, mut entries) = entries(store)?;
    if name.is_none() && entries.iter().any(select::may_be_image) {
        entries.retain(select::may_be_image);
    }
    // Some tools write the platforms of one image straight into index.json.
    let same_image = |entry: &Descriptor| entry.platform().is_some() && names(entry) == names(&entries[0]);
    if entries.len() > 1
        && entries.iter().all(same_image)
        && name.is_none_or(|name| names(&entries[0]).iter().any(|known| known == name))
    {
        return select::below(store, raw, options);
    }
    let candidates =
        entries.into_iter().map(|entry| ([names(&entry), vec![entry.digest().to_string()]].concat(), entry)).collect();
    let (recorded_name, entry) = select::pick(candidates, name)?;
    let top = select::manifest(store, &Blob::of(&entry)?)?;
    Ok(Chosen {
        recorded_name: recorded_name.filter(|name| name != entry.digest().as_ref()),
        ..select::below(store, top, options)?
    })
}

pub fn names(entry: &Descriptor) -> Vec<String> {
    ["io.containerd.image.name", NAME_ANNOTATION]
        .iter()
        .filter_map(|key| entry.annotations().as_ref()?.get(*key).cloned())
        .collect()
}
