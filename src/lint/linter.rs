//! What the inputs of a run share.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::assess::{Assessment, Scheduled, assess};
use crate::image::{Location, PlatformChoice};
use crate::index::Cache;
use crate::input::{Access, Input, InputImage, LayerReader, Reader};
use crate::mount::{Invocation, Invoked};
use crate::patch::{Plan, Planner};
use crate::policy::{RuleSources, Rules};
use crate::registry::{NetworkOptions, Settings};
use crate::target::{Machine, Place};
use crate::workload::Container;

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub rules: RuleSources,
    pub platform: PlatformChoice,
    pub invocation: Invocation,
    pub cache_folder: Option<PathBuf>,
    pub network: NetworkOptions,
    /// The registries whose published indexes are taken on trust.
    pub trusted: Vec<String>,
    pub partial: bool,
}

pub struct Linter {
    pub rules: Rules,
    pub reader: Reader,
    /// The launch that the options describe.
    pub invocation: Invocation,
    pub platform: PlatformChoice,
}

impl Linter {
    pub fn new(options: RunOptions) -> Result<Self> {
        let layers = LayerReader::new(Cache::new(options.cache_folder.as_deref()), options.trusted);
        let rules = Rules::load(&options.rules)?;
        let platform = options.platform.preferring(rules.places.iter().map(|place| place.architecture.as_deref()));
        Ok(Self {
            rules,
            reader: Reader {
                settings: Settings::new(options.network),
                layers,
                in_place: true,
                partial: options.partial,
            },
            invocation: options.invocation,
            platform,
        })
    }

    pub fn open(&self, name: &str) -> Result<Input> {
        self.open_with(Location::source(name)?, &self.platform, &self.reader.settings)
    }

    pub fn open_with(&self, location: Location, platform: &PlatformChoice, settings: &Settings) -> Result<Input> {
        self.reader.open(location, platform, settings, &self.rules.policy.targets)
    }

    pub fn examine<T>(&self, image: InputImage, work: impl Fn(&Invoked) -> Result<T>) -> Result<T> {
        self.reader.examine(image, &self.invocation, Access::Layers, work)
    }

    pub fn schedule(&self, container: Container) -> Scheduled {
        Scheduled::new(container, &self.rules, &self.invocation, &self.platform)
    }

    /// A place whose CPU another of the input's images is for gets that one, unless the user asked for all.
    pub fn places_for(&self, input: &Input, image: InputImage) -> Vec<Place> {
        let is_for = |image: InputImage, architecture: &str| image.config().platform.architecture == architecture;
        let suited = |place: &Place| match place.architecture.as_deref() {
            Some(own) if !is_for(image, own) && input.images().into_iter().any(|other| is_for(other, own)) => {
                let is_preferred = matches!(self.platform, PlatformChoice::Preferred(_));
                (!is_preferred).then(|| Place { architecture: None, ..place.clone() })
            }
            _ => Some(place.clone()),
        };
        self.rules.places.iter().filter_map(suited).collect()
    }

    /// One for each of the input's images.
    pub fn plans(&self, planner: &Planner, input: &Input) -> Result<Vec<Plan>> {
        let machines: Vec<_> =
            input.images().iter().filter_map(|image| Machine::of(&image.config().platform)).collect();
        planner.supplied.iter().try_for_each(|file| file.check_architecture(&machines))?;
        input.images().into_iter().map(|image| self.examine(image, |invoked| planner.plan(invoked))).collect()
    }

    /// The result of `show` for each platform and place of one image.
    pub fn for_each_place<T>(&self, name: &str, show: impl Fn(&Assessment) -> Result<T>) -> Result<Vec<T>> {
        let input = self.open(name).with_context(|| name.to_owned())?;
        let mut results = Vec::new();
        for image in input.images() {
            let places = self.places_for(&input, image);
            let at_each = |invoked: &Invoked| -> Result<Vec<T>> {
                places.iter().map(|place| show(&assess(&self.rules.policy, invoked, place, 0))).collect()
            };
            results.extend(self.examine(image, at_each).with_context(|| name.to_owned())?);
        }
        Ok(results)
    }
}
