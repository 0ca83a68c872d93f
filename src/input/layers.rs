//! An image with layers, which are read as far as the work on it needs.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tracing::warn;

use super::merged::Merged;
use crate::image::{Blob, Image};
use crate::index::LayerIndex;
use crate::lint::Linter;
use crate::loader::Bindings;
use crate::mount::{Ground, Implied, Invocation, Subject, files_for};
use crate::rootfs::Files;
use crate::source::Source;
use crate::target::Machine;

/// A script may source a script, and each may cost a pass over a layer.
const READ_ROUNDS: usize = 12;

/// One image's layer indexes, as far as they are known.
pub struct Indexes<'a> {
    source: &'a Source,
    image: &'a Image,
    pub layers: Vec<Option<Arc<LayerIndex>>>,
    /// Which of them were published, and not made from the layer.
    on_trust: Vec<bool>,
    /// With this off, work that needs a layer fails with [`NeedsLayers`].
    pub may_read: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("its layers have yet to be read")]
pub struct NeedsLayers;

fn blobs(image: &Image) -> Vec<&Blob> {
    image.layers.iter().map(|layer| &layer.blob).collect()
}

impl Linter {
    pub fn verified_indexes<'a>(&self, source: &'a Source, image: &'a Image) -> Indexes<'a> {
        Indexes {
            source,
            image,
            layers: self.indexer.cached(&blobs(image)),
            on_trust: vec![false; image.layers.len()],
            may_read: true,
        }
    }

    /// Those in the cache, and then those that a trusted registry has. No layer is read.
    pub fn indexes<'a>(&self, source: &'a Source, image: &'a Image) -> Indexes<'a> {
        let mut indexes = self.verified_indexes(source, image);
        let missing: Vec<bool> = indexes.layers.iter().map(Option::is_none).collect();
        let is_trusted = |host: &str| self.trusted.iter().any(|trusted| trusted.eq_ignore_ascii_case(host));
        if let Some(repository) =
            source.store.repository().filter(|it| missing.contains(&true) && is_trusted(&it.reference.host))
        {
            if let Err(error) = self.published.fill(repository, image, &mut indexes.layers) {
                warn!("cannot use the published index: {error:#}; reading the layers");
            }
            indexes.on_trust =
                missing.iter().zip(&indexes.layers).map(|(missing, index)| *missing && index.is_some()).collect();
        }
        indexes
    }

    /// Runs `work` on the image's tree. If that asks for content which the indexes lack, the layers are read for all of
    /// it at once, and `work` runs again.
    pub fn examine_with<T>(
        &self,
        indexes: &mut Indexes,
        invocation: &Invocation,
        work: impl Fn(&Subject) -> Result<T>,
    ) -> Result<T> {
        if let Some(root) = &indexes.source.root {
            return self.examine_root(root, indexes.image, invocation, work);
        }
        let image = indexes.image;
        let store = &*indexes.source.store;
        let blobs = blobs(indexes.image);
        let machine = Machine::of(&image.platform).context("its platform cannot be judged")?;
        let bindings = Rc::<Bindings>::default();
        let invocation = Rc::new(invocation.clone());
        let mut rounds = 0;
        ensure!(indexes.may_read || indexes.layers.iter().all(Option::is_some), NeedsLayers);
        loop {
            let layers = self.indexer.complete(store, &blobs, indexes.layers.clone())?;
            indexes.layers = layers.iter().cloned().map(Some).collect();
            let tree = Arc::new(Merged::new(layers, image.layers.iter().map(|layer| layer.step.clone()).collect())?);
            let on_trust = indexes.on_trust.iter().filter(|it| **it).count();
            let trusted = store.repository().filter(|_| on_trust > 0).map(|it| (it.reference.host.as_str(), on_trust));
            let result = files_for(Files::new(Arc::clone(&tree) as _), image, &invocation).and_then(|files| {
                let ground =
                    Ground { files, machine, invocation: Rc::clone(&invocation), bindings: Rc::clone(&bindings) };
                work(&Subject {
                    image,
                    ground,
                    env: image.config.env.clone(),
                    hidden_symlinks: &tree.hidden_symlinks,
                    trusted,
                    implied: Implied::default(),
                })
            });
            let wishes: Vec<_> = tree.take_misses().into_iter().map(|(layer, wanted)| (blobs[layer], wanted)).collect();
            rounds += 1;
            if wishes.is_empty() || rounds > READ_ROUNDS {
                return result;
            }
            ensure!(indexes.may_read, NeedsLayers);
            let deeper = self.indexer.deepen(store, &wishes)?;
            for (at, index) in blobs.iter().enumerate().filter_map(|(at, blob)| Some((at, deeper.get(&blob.digest)?))) {
                (indexes.layers[at], indexes.on_trust[at]) = (Some(Arc::clone(index)), false);
            }
        }
    }
}
