//! Attaching an image's report and layer indexes to it.

use anyhow::{Context, Result};

use super::linter::Linter;
use crate::assess::assess;
use crate::image::{Digest, Image};
use crate::index;
use crate::input::Access;
use crate::mount::{Invocation, Invoked, Start};
use crate::registry::Repository;
use crate::source::Source;
use crate::target::Target;

/// Returns the artifact's digest, and whether it is new. Only what was made from the layers themselves is published.
pub fn publish(linter: &Linter, source: &Source, image: &Image, report: &[u8]) -> Result<(Digest, bool)> {
    let from = source.store.repository().context("only an image in a registry can have something attached")?;
    let mut indexes = linter.reader.layers.verified_indexes(source, image);
    let targets = &linter.rules.policy.targets;
    // Another target may ask for a file that ours did not, and its user should not have to read a layer for that.
    let changes_the_search =
        |target: &&Target| target.fabric.is_some() || target.runtime.is_some() || !target.library.is_empty();
    let others = targets.all().iter().filter(changes_the_search);
    let places: Vec<_> =
        others.filter_map(|target| targets.place(std::slice::from_ref(target.name.get_ref())).ok()).collect();
    let ask = |invoked: &Invoked| {
        places.iter().for_each(|place| drop(assess(&linter.rules.policy, invoked, place, 1)));
        Ok(())
    };
    linter.reader.layers.examine(
        &mut indexes,
        &Invocation { start: Some(Start::Shell), ..Invocation::default() },
        Access::Layers,
        &ask,
    )?;
    let repository = Repository::for_push(&from.reference, None, &linter.reader.settings)?;
    index::publish(&repository, image, &indexes.layers.into_iter().flatten().collect::<Vec<_>>(), report)
}
