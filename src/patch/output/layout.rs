//! Writing into an OCI layout, beside the images that it has.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{folder_of, partial, write_whole};
use crate::base::explained::helped;
use crate::image::OCI_INDEX;
use crate::patch::rewrite::{NewImage, OutManifest};
use crate::source::NAME_ANNOTATION;

pub const MARKER: (&str, &[u8]) = ("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#);
pub const INDEX: &str = "index.json";

pub fn check(folder: &Path) -> Result<()> {
    let is_usable = !folder.exists()
        || folder.join(INDEX).is_file()
        || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_usable, helped(format!("{} exists and is no OCI layout", folder.display()), "name a new folder"));
    Ok(())
}

/// `index` with `top` under `name`, in place of any image of that name.
pub fn with_entry(index: Option<Value>, top: &OutManifest, name: Option<&str>) -> Value {
    let mut index = index.unwrap_or_else(|| json!({ "schemaVersion": 2, "mediaType": OCI_INDEX }));
    let mut entry = top.descriptor();
    if let Some(name) = name {
        entry["annotations"] = json!({ NAME_ANNOTATION: name });
    }
    let others = index["manifests"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|other| other["annotations"][NAME_ANNOTATION].as_str() != name);
    index["manifests"] = others.cloned().chain([entry]).collect();
    index
}

/// A new layout is built beside its place and renamed. In an old one, `index.json` is replaced last.
pub fn write(image: &NewImage, top: &OutManifest, folder: &Path, name: &str) -> Result<()> {
    if folder.join(INDEX).exists() {
        return add(image, top, folder, name);
    }
    fs::create_dir_all(folder_of(folder))?;
    let building = partial().permissions(Permissions::from_mode(0o777)).tempdir_in(folder_of(folder))?;
    add(image, top, building.path(), name)?;
    match fs::rename(building.path(), folder) {
        // Another run made it first, or it is a mount point.
        Err(_) if folder.is_dir() => add(image, top, folder, name),
        renamed => Ok(renamed?),
    }
}

fn add(image: &NewImage, top: &OutManifest, folder: &Path, name: &str) -> Result<()> {
    let place = |member: String| -> Result<_> {
        let path = folder.join(member);
        fs::create_dir_all(folder_of(&path))?;
        Ok(path)
    };
    for out in &image.blobs {
        let path = place(out.blob.digest.layout_path())?;
        let is_whole = |file: &Path| file.metadata().is_ok_and(|file| file.len() == out.blob.size);
        // Blobs never change, so a link is as good as a copy, and a 20 GB base takes no time.
        let link = || {
            image
                .store
                .file(&out.blob)
                .filter(|file| out.bytes.is_none() && is_whole(file))
                .is_some_and(|file| fs::hard_link(file, &path).is_ok())
        };
        if !is_whole(&path) && !link() {
            write_whole(&path, |file| Ok(io::copy(&mut image.open(out)?, file).map(drop)?))
                .with_context(|| format!("cannot copy {}", out.blob.digest))?;
        }
    }
    for manifest in &image.manifests {
        write_whole(&place(manifest.digest.layout_path())?, |file| Ok(file.write_all(&manifest.bytes)?))?;
    }
    // Two runs that add to one layout must not lose each other's entry. Not every file system can lock.
    let lock = File::open(folder)?;
    let _ = lock.lock();
    let old = folder
        .join(INDEX)
        .exists()
        .then(|| -> Result<Value> { Ok(serde_json::from_slice(&fs::read(folder.join(INDEX))?)?) })
        .transpose()
        .context("cannot read its index.json")?;
    ensure!(old.as_ref().is_none_or(Value::is_object), "its index.json is no index");
    write_whole(&folder.join(MARKER.0), |file| Ok(file.write_all(MARKER.1)?))?;
    let index = serde_json::to_vec(&with_entry(old, top, Some(name)))?;
    write_whole(&folder.join(INDEX), |file| Ok(file.write_all(&index)?))
}
