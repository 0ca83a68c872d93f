//! An image with layers, which are read as far as the work on it needs.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tracing::warn;

use super::listed::Listed;
use super::merged::Merged;
use super::partial::Chunked;
use crate::image::{Blob, Image};
use crate::index::{Bounds, Cache, Indexer, LayerIndex, Published};
use crate::loader::Bindings;
use crate::mount::{ImageView, Invocation, Invoked};
use crate::rootfs::Files;
use crate::source::Source;

/// A script may source a script, and each may cost a pass over a layer.
const READ_ROUNDS: usize = 12;

pub struct LayerReader {
    pub indexer: Indexer,
    /// The registries whose published indexes are taken on trust.
    trusted: Vec<String>,
    published: Published,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Work that needs a layer fails with [`NeedsLayers`].
    IndexesOnly,
    Layers,
}

#[derive(Debug, thiserror::Error)]
#[error("its layers have yet to be read")]
pub struct NeedsLayers;

/// One image's layer indexes, as far as they are known.
pub struct Indexes<'a> {
    source: &'a Source,
    image: &'a Image,
    pub layers: Vec<Option<Arc<LayerIndex>>>,
    /// Which of them were published, and not made from the layer.
    on_trust: Vec<bool>,
    chunked: Option<Arc<Chunked>>,
}

fn blobs(image: &Image) -> Vec<&Blob> {
    image.layers.iter().map(|layer| &layer.blob).collect()
}

impl LayerReader {
    pub fn new(cache: Cache, trusted: Vec<String>) -> Self {
        Self { indexer: Indexer::new(cache), trusted, published: Published::default() }
    }

    /// Makes do with less memory, as a server must.
    pub fn limit(&mut self, bounds: Bounds) {
        self.indexer.limit(bounds);
        self.published = Published::within(bounds.recent);
    }

    /// Those in the cache, which were all made from the layers themselves.
    pub fn verified_indexes<'a>(&self, source: &'a Source, image: &'a Image) -> Indexes<'a> {
        Indexes {
            source,
            image,
            layers: self.indexer.cached(&blobs(image)),
            on_trust: vec![false; image.layers.len()],
            chunked: None,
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
    pub fn examine<T>(
        &self,
        indexes: &mut Indexes,
        invocation: &Invocation,
        access: Access,
        work: &dyn Fn(&Invoked) -> Result<T>,
    ) -> Result<T> {
        let store = &*indexes.source.store;
        let blobs = blobs(indexes.image);
        let bindings = Rc::<Bindings>::default();
        let invocation = Rc::new(invocation.clone());
        let mut rounds = 0;
        ensure!(access == Access::Layers || indexes.layers.iter().all(Option::is_some), NeedsLayers);
        loop {
            let layers = self.indexer.complete(store, &blobs, indexes.layers.clone())?;
            indexes.layers = layers.iter().cloned().map(Some).collect();
            let tree = Arc::new(Merged::new(layers, &indexes.image.layers)?);
            let view = ImageView { bindings: Rc::clone(&bindings), ..indexes.view(&tree)? };
            let result = Invoked::new(view, Rc::clone(&invocation)).and_then(|invoked| work(&invoked));
            indexes.chunked.iter().try_for_each(|it| it.check())?;
            let wishes: Vec<_> = tree.take_misses().into_iter().map(|(layer, wanted)| (blobs[layer], wanted)).collect();
            rounds += 1;
            if wishes.is_empty() || rounds > READ_ROUNDS {
                return result;
            }
            ensure!(access == Access::Layers, NeedsLayers);
            let deeper = self.indexer.deepen(store, &wishes)?;
            for (at, index) in blobs.iter().enumerate().filter_map(|(at, blob)| Some((at, deeper.get(&blob.digest)?))) {
                indexes.layers[at] = Some(Arc::clone(index));
                indexes.on_trust[at] = false;
            }
        }
    }
}

impl Indexes<'_> {
    /// Has the layers that are not known yet read by their tables of contents, where they have one.
    pub fn use_tables(&mut self) -> Result<()> {
        if let Some(repository) = self.source.store.repository().filter(|_| self.layers.iter().any(Option::is_none)) {
            self.chunked = Some(Arc::new(Chunked::open(repository, self.image, &mut self.layers)?));
        }
        Ok(())
    }

    fn view(&self, tree: &Arc<Merged>) -> Result<ImageView> {
        let on_trust = self.on_trust.iter().filter(|it| **it).count();
        let repository = self.source.store.repository().filter(|_| on_trust > 0);
        let origin = tree.as_origin(self.image, repository.map(|it| (it.reference.host.clone(), on_trust)));
        let files = Files::new(match self.chunked.clone() {
            Some(chunked) => Arc::new(Listed { names: Arc::clone(tree), contents: chunked }),
            None => Arc::clone(tree) as _,
        });
        ImageView::new(files, self.image.config.clone(), origin)
    }
}
