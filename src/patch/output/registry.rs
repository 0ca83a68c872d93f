//! Pushing. The tag moves last, so a push that fails leaves it as it was.

use anyhow::{Context, Result};
use tracing::info;

use crate::base::text::byte_size;
use crate::base::{parallel, progress};
use crate::image::Reference;
use crate::patch::rewrite::NewImage;
use crate::registry::{Repository, Settings};

const UPLOADS_AT_ONCE: usize = 4;

pub fn push(image: &NewImage, to: &Reference, from: Option<&Reference>, settings: &Settings) -> Result<()> {
    let mount_from = from
        .filter(|from| from.host == to.host && from.repository != to.repository)
        .map(|from| from.repository.as_str());
    let repository = Repository::for_push(to, mount_from, settings)?;
    parallel::try_each(&image.blobs, UPLOADS_AT_ONCE, |out| {
        let blob = &out.blob;
        let is_base = out.bytes.is_none();
        if repository.has_or_mounts(&blob.digest, mount_from.filter(|_| is_base))? {
            return Ok(());
        } else if is_base {
            info!(
                "copying {} of the base ({}), which the destination lacks",
                blob.digest.short(),
                byte_size(blob.size)
            );
        }
        let open = || Ok(Box::new(progress::watch(image.open(out)?, blob.digest.short(), blob.size).quietly()) as _);
        repository.upload(&blob.digest, blob.size, &open).with_context(|| format!("cannot upload {}", blob.digest))
    })?;
    for (at, manifest) in image.manifests.iter().enumerate() {
        let selector = if at + 1 == image.manifests.len() { to.selector() } else { manifest.digest.as_str() };
        repository.put_manifest(selector, &manifest.media_type, &manifest.bytes)?;
    }
    Ok(())
}
