//! Runs the flow for one image: source, index, tree, stacks, findings.

mod hosts;
mod images;
mod options;
mod pods;
mod publish;

use anyhow::Result;

pub use options::{CacheOptions, FailOptions, LintOptions, PolicyOptions};

use crate::image::{Image, Location, PlatformChoice};
use crate::index::{Bounds, Indexer, Published};
use crate::mount::{Invocation, Subject};
use crate::policy::Rules;
use crate::registry::Settings;
use crate::source::{OpenOptions, Source};
use crate::target::Machine;

pub struct Linter {
    pub rules: Rules,
    pub settings: Settings,
    /// The launch that the options describe.
    pub invocation: Invocation,
    pub platform: PlatformChoice,
    pub indexer: Indexer,
    /// The registries whose published indexes are taken on trust.
    pub trusted: Vec<String>,
    pub published: Published,
}

impl Linter {
    pub fn new(options: &LintOptions) -> Result<Self> {
        let mut rules = Rules::load(&options.policy, &options.targets)?.failing(&options.fail);
        rules.policy.pin(options.pins.clone())?;
        Ok(Self {
            rules,
            settings: options.registry_settings(),
            invocation: options.invocation()?,
            platform: options.platform.clone().unwrap_or_default(),
            indexer: Indexer::new(options.cache.open()),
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

    pub fn examine<T>(&self, source: &Source, image: &Image, work: impl Fn(&Subject) -> Result<T>) -> Result<T> {
        self.examine_with(&mut self.indexes(source, image), &self.invocation, work)
    }
}
