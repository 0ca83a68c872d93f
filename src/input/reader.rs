//! Opening an input of any form, and running work on its files.

use std::io;

use anyhow::Result;

use super::forms::{Input, InputImage};
use super::in_place;
use super::layers::{Access, LayerReader};
use super::root::RootImage;
use crate::image::{Location, Platform, PlatformChoice};
use crate::mount::{Invocation, Invoked};
use crate::registry::Settings;
use crate::source::{OpenOptions, Root, Source};
use crate::target::{Machine, Targets};

/// The connections and caches that the images of a run share.
pub struct Reader {
    pub settings: Settings,
    pub layers: LayerReader,
    /// An engine's store may be read where it lies. Work that copies layers needs their blobs.
    pub in_place: bool,
    /// A layer with a table of contents may be fetched in part. That too will not do for work that writes layers.
    pub partial: bool,
}

impl Reader {
    /// `settings` may be a copy of its own with another login. `targets` say how a root's runtime starts it.
    pub fn open(
        &self,
        location: Location,
        platform: &PlatformChoice,
        settings: &Settings,
        targets: &Targets,
    ) -> Result<Input> {
        if let Location::Path(path) = &location
            && let Some(root) = Root::at(path)?
        {
            return Ok(Input::Root(Box::new(RootImage::describe(path, root, platform, targets)?)));
        }
        let passing =
            |claimed: Option<&_>, reader: &mut (dyn io::Read + Send)| self.layers.indexer.passing(claimed, reader);
        let supported = |platform: &Platform| Machine::of(platform).is_some();
        Source::open(
            location,
            &OpenOptions { platform, supported, settings, passing: &passing, in_place: self.in_place },
        )
        .map(Box::new)
        .map(Input::Layers)
    }

    /// `work` may run more than once, and must have no effect but its result.
    pub fn examine<T>(
        &self,
        image: InputImage,
        invocation: &Invocation,
        access: Access,
        work: impl Fn(&Invoked) -> Result<T>,
    ) -> Result<T> {
        match image {
            InputImage::Layered(source, image) => match source.store.unpacked(image) {
                Some(layers) => in_place::examine(image, &layers, invocation, &work),
                None => {
                    let mut indexes = self.layers.indexes(source, image);
                    if self.partial && access == Access::Layers {
                        indexes.use_tables()?;
                    }
                    self.layers.examine(&mut indexes, invocation, access, &work)
                }
            },
            InputImage::Root(root) => root.examine(invocation, &work),
        }
    }
}
