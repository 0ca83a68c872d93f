//! Runs the flow for one image: source, index, tree, stacks, findings.

mod findings;
mod judge;
mod options;
mod pod;
mod publish;
mod root;
mod rules;
mod starts;
mod table;

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

pub use findings::Verdicts;
pub use judge::Assessment;
pub use options::{CacheOptions, FailOptions, LintOptions, PolicyOptions};
pub use pod::Scheduled;
pub use root::runtime_of;
pub use rules::Rules;
pub use starts::{Starts, Way};
pub use table::Column;

use crate::base::path::clean;
use crate::base::progress::Progress;
use crate::image::{Blob, Image, Location, PlatformChoice};
use crate::index::{Bounds, Indexer, LayerIndex, Published};
use crate::loader::Bindings;
use crate::registry::Settings;
use crate::rootfs::{Files, Merged, User};
use crate::source::{OpenOptions, Source};
use crate::stack::{Ground, Invocation};
use crate::target::Machine;

/// A script may source a script, and each may cost a pass over a layer.
const READ_ROUNDS: usize = 12;

pub struct Linter {
    pub rules: Rules,
    pub settings: Settings,
    /// The launch that the options describe.
    pub invocation: Invocation,
    pub platform: PlatformChoice,
    pub indexer: Indexer,
    /// The registries whose published indexes are taken on trust.
    trusted: Vec<String>,
    published: Published,
}

/// An image as it is judged, which may have a patch on top.
#[derive(Clone)]
pub struct Subject<'a> {
    pub image: &'a Image,
    pub ground: Ground,
    pub env: Vec<(String, String)>,
    pub hidden_symlinks: &'a [String],
    /// The registry whose published indexes stand in for layers, and for how many.
    pub trusted: Option<(&'a str, usize)>,
    pub implied: root::Implied,
}

/// One image's layer indexes, as far as they are known.
pub struct Indexes<'a> {
    source: &'a Source,
    image: &'a Image,
    layers: Vec<Option<Arc<LayerIndex>>>,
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
    pub fn new(options: &LintOptions, progress: Progress) -> Result<Self> {
        let mut rules = Rules::load(&options.policy, &options.targets)?.failing(&options.fail);
        rules.policy.pin(options.pins.clone())?;
        Ok(Self {
            rules,
            settings: options.registry_settings(&progress),
            invocation: options.invocation(&progress)?,
            platform: options.platform.clone().unwrap_or_default(),
            indexer: Indexer::new(options.cache.open(), progress),
            trusted: options.trust_index.clone(),
            published: Published::default(),
        })
    }

    /// Makes do with less memory, as a server must.
    pub fn limit(&mut self, bounds: Bounds) {
        self.indexer.limit(bounds);
        self.published = Published::within(bounds.recent);
    }

    pub fn open(&self, name: &str) -> Result<Source> {
        self.open_with(Location::source(name)?, &self.platform, &self.settings)
    }

    pub fn open_with(&self, location: Location, platform: &PlatformChoice, settings: &Settings) -> Result<Source> {
        let passing =
            |claimed: Option<&_>, reader: &mut (dyn std::io::Read + Send)| self.indexer.passing(claimed, reader);
        let request = OpenOptions {
            platform,
            supported: |platform| Machine::of(platform).is_some(),
            settings,
            passing: &passing,
        };
        let mut source = Source::open(location, &request)?;
        if let Some(root) = &source.root {
            source.images = vec![self.describe(root, platform)?];
        }
        Ok(source)
    }

    fn verified_indexes<'a>(&self, source: &'a Source, image: &'a Image) -> Indexes<'a> {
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
                self.settings.progress.warn(&format!("cannot use the published index: {error:#}; reading the layers"));
            }
            indexes.on_trust =
                missing.iter().zip(&indexes.layers).map(|(missing, index)| *missing && index.is_some()).collect();
        }
        indexes
    }

    pub fn examine<T>(&self, source: &Source, image: &Image, work: impl Fn(&Subject) -> Result<T>) -> Result<T> {
        self.examine_with(&mut self.indexes(source, image), &self.invocation, work)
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
                    implied: root::Implied::default(),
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

/// As the invocation's user sees them, in its working folder.
fn files_for(mut files: Files, image: &Image, invocation: &Invocation) -> Result<Files> {
    files.user = match &invocation.user {
        Some(user) => User::resolve(user, &files).ok_or_else(|| {
            anyhow!("it has no user or group {user:?}\n  help: give --user as numbers, such as 1000:1000")
        })?,
        // The runtime will refuse such a name unless the launch gives another.
        None => User::resolve(&image.config.user, &files).unwrap_or_else(User::stranger),
    };
    files.user.groups.extend(&invocation.groups);
    files.working_folder = clean(invocation.working_folder.as_ref().unwrap_or(&image.config.working_dir));
    Ok(files)
}
