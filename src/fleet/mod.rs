//! Auditing many images: choosing them, sharing them out, resuming, and merging the shards' results.

mod journal;
mod merge;
mod selector;

use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use tracing::info;
use xxhash_rust::xxh3::xxh3_64;

pub use merge::merge;
pub use selector::Selector;

use crate::base::doubt::Doubt;
use crate::base::explained::Explained;
use crate::base::parallel;
use crate::base::text::counted;
use crate::image::{Digest, Location, NoImage};
use crate::lint::{Linter, lint_input};
use crate::registry::{Repository, may_be_run};
use crate::report::{Report, Unread};
use journal::{Journal, Judged};
use selector::Expansion;

/// Counted from 0 or from 1: `0/3` and `3/3` are the same shard.
#[derive(Clone, Copy, Hash)]
pub struct Shard {
    number: u32,
    count: u32,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(number, count)| (number.trim().parse(), count.trim().parse())) {
            Some((Ok(number), Ok(count @ 1..))) if number <= count => Ok(Self { number, count }),
            _ => Err("expected I/N, such as 0/3, where I runs from 0 to N-1, or from 1 to N"),
        }
    }
}

impl Shard {
    /// By the name alone, so that shards agree even if a tag was pushed between their listings.
    fn takes(self, name: &str) -> bool {
        xxh3_64(name.as_bytes()) % u64::from(self.count) == u64::from(self.number % self.count)
    }
}

pub struct Scan<'a> {
    pub linter: &'a Linter,
    pub selectors: BTreeSet<Selector>,
    pub shard: Option<Shard>,
    pub jobs: usize,
    pub publish: bool,
}

impl Scan<'_> {
    /// The journal is for resuming. It is the caller's to discard, once the report is safe.
    pub fn run(&self) -> Result<(Report, Journal)> {
        let linter = self.linter;

        let identity = self.identity();
        let Expansion { mut names, errors, skipped } = selector::expand(&self.selectors, &linter.reader.settings);
        if names.is_empty() && errors.is_empty() {
            let notes = skipped.iter().map(|gap| format!("{}: {}", gap.what, gap.doubt.why)).collect();
            let explained = Explained { cause: "no image matches".into(), notes };
            return Err(explained.help("check the patterns, and quote them in a shell").into_error());
        }
        names.retain(|name| self.shard.is_none_or(|shard| shard.takes(name)));
        let journal = Journal::open(
            &linter.reader.layers.indexer.cache,
            &Digest::of_value(&(&identity, self.shard, self.publish)),
        );
        info!("{} to judge", counted(names.len(), "image"));
        let done = AtomicUsize::new(0);
        let results = parallel::map(&names, self.jobs, |name| {
            let result = self.judge(name, &journal);
            info!("[{}/{}] {name}", done.fetch_add(1, Ordering::Relaxed) + 1, names.len());
            result
        });
        let mut report = Report { errors, skipped, ..Report::empty() };
        let mut artifacts = BTreeSet::new();
        for (name, (judged, failure)) in names.iter().zip(results) {
            report.images.extend(judged.images);
            report.skipped.extend(judged.skipped);
            let Some(error) = failure else { continue };
            match error.downcast_ref::<NoImage>().filter(|_| !self.selectors.contains(&Selector::One(name.clone()))) {
                Some(artifact) if may_be_run(artifact) => {
                    report.skipped.push(Doubt::new(&artifact.why).about(name));
                    artifacts.insert(name.clone());
                }
                Some(_) => _ = artifacts.insert(name.clone()),
                None => report.errors.push(Unread::new(name, &error.context(name.clone()))),
            }
        }
        report.skipped.sort();
        report.skipped.dedup();
        Ok((report.summed_up(identity, self.shard.map(|shard| (shard.number, shard.count)), artifacts), journal))
    }

    fn identity(&self) -> String {
        let linter = self.linter;
        let policy = &self.linter.rules.policy;
        let places: Vec<String> = linter.rules.places.iter().map(|place| place.label()).collect();
        let pins: Vec<String> = policy.pins.iter().map(ToString::to_string).collect();
        let asked = (
            env!("CARGO_PKG_VERSION"),
            &self.selectors,
            policy.fingerprint,
            places,
            pins,
            &linter.platform,
            &linter.invocation,
            policy.targets.driver_version.as_ref().map(ToString::to_string),
        );
        Digest::of_value(&asked).short().to_owned()
    }

    /// What was judged, and what went wrong. There may be both.
    fn judge(&self, name: &str, journal: &Journal) -> (Judged, Option<anyhow::Error>) {
        let linter = self.linter;
        let mut report = Report::empty();
        let mut judge = || {
            let location = if name.starts_with(['/', '.']) { Location::source(name) } else { Location::spelled(name) }?;
            let (digest, input) = match &location {
                Location::Registry(reference) if journal.has(name) => {
                    (Repository::for_pull(reference, &linter.reader.settings)?.resolve(reference.selector())?, None)
                }
                _ => linter
                    .open_with(location.clone(), &linter.platform, &linter.reader.settings)
                    .map(|input| (input.digest(), Some(input)))?,
            };
            if let Some(judged) = journal.result(name, &digest) {
                return Ok(judged);
            }
            let input =
                input.map_or_else(|| linter.open_with(location, &linter.platform, &linter.reader.settings), Ok)?;
            // A waiver that matches nothing in one shard may match in another, so none is reported as stale.
            lint_input(linter, name, &input, self.publish, &mut report, &mut BTreeSet::new())?;
            journal.record(name, &input.digest(), Judged::of(&report))
        };
        match judge() {
            Ok(judged) => (judged, None),
            Err(error) => (Judged::of(&report), Some(error)),
        }
    }
}
