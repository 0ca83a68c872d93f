//! An image in a registry.

use std::sync::Arc;

use anyhow::Result;

use super::{BlobReader, Chosen, OpenOptions, Store, select};
use crate::image::{Blob, Reference};
use crate::registry::Repository;

pub struct Remote(pub Arc<Repository>);

pub fn open(reference: &Reference, options: &OpenOptions) -> Result<(Arc<dyn Store>, Chosen)> {
    let repository = Repository::for_pull(reference, options.settings)?;
    // The tag is resolved once. All that follows goes by digest.
    let top = repository.manifest(reference.selector())?;
    let store = Arc::new(Remote(Arc::new(repository)));
    let chosen = select::below(&*store, top, options)?;
    Ok((store, chosen))
}

impl Store for Remote {
    fn open(&self, blob: &Blob) -> Result<BlobReader> {
        Ok(Box::new(self.0.blob(blob)))
    }

    fn manifest(&self, blob: &Blob) -> Result<Vec<u8>> {
        self.0.manifest(blob.digest.as_str())
    }

    fn repository(&self) -> Option<&Arc<Repository>> {
        Some(&self.0)
    }
}
