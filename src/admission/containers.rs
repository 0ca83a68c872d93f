//! From a review's object to the containers that must be judged, within the room that there is for it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Gate;
use super::logins::PullSecrets;
use super::lookups::{Reading, read_within};
use super::memo::Patience;
use super::memory::{Needs, Share};
use super::submitted::{Candidate, NAME_LENGTH, NOTE_LIMIT, Submitted};
use super::weight::{self, Spread};
use crate::base::doubt::Unjudged;
use crate::base::text::shortened;
use crate::workload::{Container, Library, Stores, Workload};

const FETCHES_AT_ONCE: usize = 8;
/// The workload's own limits on containers and on expansion stop it before it takes more.
const MOST_CONTAINERS: usize = 256;
const MOST_EXPANSION: usize = 48 << 20;
/// What waiting for one container's verdict takes.
const WAITING: usize = 8 << 10;
pub struct Objects<'a> {
    pub new: &'a RawValue,
    pub old: Option<&'a RawValue>,
    pub namespace: Option<&'a str>,
}

impl Gate {
    /// The share is for the candidates. `submitted` is filled as far as it gets.
    pub(super) async fn take_in(
        &self,
        objects: &Objects<'_>,
        patience: Patience,
        submitted: &mut Submitted,
    ) -> Result<Share<'_>> {
        let parsed = weight::parsed(objects.new.get().as_bytes());
        let mut bytes = parsed;
        loop {
            let mut share = self.room.take(bytes, patience.deadline).await?;
            match self.changed_containers(objects, parsed, &mut share, patience, submitted).await {
                Ok(()) => return Ok(share),
                Err(error) => bytes = error.downcast::<Needs>()?.0,
            }
        }
    }

    /// An update is judged only for what it changes. Otherwise a faulty pod could not even lose its finalizers.
    async fn changed_containers(
        &self,
        objects: &Objects<'_>,
        parsed: usize,
        share: &mut Share<'_>,
        patience: Patience,
        submitted: &mut Submitted,
    ) -> Result<()> {
        let object: Value = share.work(|| serde_json::from_str(objects.new.get()))?;
        *submitted = Submitted::of(&object, objects.namespace);
        let spread = Spread::of(&object)?;
        share.at_least(parsed + spread.copies)?;
        let held = parsed + spread.copies;
        let Reading { workloads, library, weight: read } = self.read(&object, held, share, patience, submitted).await?;
        if workloads.is_empty() {
            return Ok(());
        }
        let (stores, stored) = self.stores(&workloads, held + read, share, patience, submitted).await?;
        let count: usize = workloads.iter().map(Workload::container_count).sum();
        let expansion = (stored * count.min(MOST_CONTAINERS)).min(MOST_EXPANSION);
        share.at_least(held + read + stored + expansion)?;
        let (mut containers, mut skipped) = share.work(|| parts(&workloads, &stores))?;
        containers.retain(|it| !it.is_helper && !it.image.is_empty());
        let mut changed: Vec<_> = containers.into_iter().map(|it| (PullSecrets::of(&it, &object), it)).collect();
        let of_library = read - workloads.iter().map(Workload::weight).sum::<usize>();
        drop((workloads, object));
        let copies = spread.copies / spread.containers.max(1);
        let weight = |container: &Container| weight::of_container(container) + 2 * copies + WAITING;
        if let Some(old) = objects.old {
            let held: usize = changed.iter().map(|(_, container)| weight(container)).sum();
            let (before, known) = parts_before(old, &library, &stores, held + of_library + stored + expansion, share)?;
            let known: HashSet<Unjudged> = known.into_iter().collect();
            skipped.retain(|part| !known.contains(part));
            changed.retain(|(_, new)| !before.iter().any(|old| old.essence() == new.essence()));
        }
        drop(stores);
        let candidate = |(pull_secrets, container): (PullSecrets, Container)| Candidate {
            weight: weight(&container),
            scheduled: Arc::new(self.linter.schedule(container)),
            pull_secrets,
        };
        let candidates: Vec<Candidate> = share.work(|| changed.into_iter().map(candidate).collect());
        share.resize(candidates.iter().map(|candidate| candidate.weight).sum())?;
        submitted.candidates = candidates;
        submitted.skipped = skipped;
        Ok(())
    }

    /// The ConfigMaps and Secrets that it names, and their weight. The share grows by that, beyond `held`.
    async fn stores(
        &self,
        workloads: &[Workload],
        held: usize,
        share: &mut Share<'_>,
        patience: Patience,
        submitted: &mut Submitted,
    ) -> Result<(Stores, usize)> {
        let mut stores = Stores::new();
        let mut weight = 0;
        let Some(cluster) = &self.cluster else { return Ok((stores, weight)) };
        let namespace = submitted.namespace.clone();
        let fetch =
            async |(kind, name): (_, String)| (cluster.get(kind, &namespace, &name, patience).await, kind, name);
        let references: BTreeSet<_> = workloads.iter().flat_map(Workload::references).collect();
        let mut fetched = futures_util::stream::iter(references).map(&fetch).buffered(FETCHES_AT_ONCE);
        let mut failures = 0;
        while let Some((result, kind, name)) = fetched.next().await {
            match result {
                Ok(object) => {
                    weight += object.as_ref().map_or(0, |object| object.weight);
                    share.at_least(held + weight)?;
                    stores.insert((kind, name), object.map(|object| Arc::clone(&object.store)));
                }
                Err(_) if submitted.unread.len() >= NOTE_LIMIT => failures += 1,
                Err(miss) => {
                    submitted.unread.push(format!("cannot read the {kind:?} {}: {miss}", shortened(&name, NAME_LENGTH)))
                }
            }
        }
        submitted.unread.extend((failures > 0).then(|| format!("nor {failures} more ConfigMaps and Secrets")));
        Ok((stores, weight))
    }
}

/// The containers, and what cannot be judged.
fn parts(workloads: &[Workload], stores: &Stores) -> Result<(Vec<Container>, Vec<Unjudged>)> {
    let count: usize = workloads.iter().map(Workload::container_count).sum();
    ensure!(count <= MOST_CONTAINERS, "there are more than the limit of {MOST_CONTAINERS} containers");
    let containers: Vec<_> = workloads.iter().map(|it| it.containers(stores)).collect::<Result<_, _>>()?;
    let skipped = workloads.iter().flat_map(|it| &it.skipped).map(|(_, part)| part.clone());
    Ok((containers.into_iter().flatten().collect(), skipped.collect()))
}

/// An old object that cannot be read has none, so that all of the new one is judged.
fn parts_before(
    old: &RawValue,
    library: &Library,
    stores: &Stores,
    held: usize,
    share: &mut Share,
) -> Result<(Vec<Container>, Vec<Unjudged>), Needs> {
    let held = held + weight::parsed(old.get().as_bytes());
    share.at_least(held)?;
    let object: Value = share.work(|| serde_json::from_str(old.get())).unwrap_or_default();
    let Ok(spread) = Spread::of(&object) else { return Ok(Default::default()) };
    let held = held + spread.copies;
    let workloads = read_within(&object, library, held, share)
        .or_else(|error| error.downcast().map_or(Ok(Vec::new()), Err::<_, Needs>))?;
    share.at_least(held + workloads.iter().map(Workload::weight).sum::<usize>())?;
    Ok(share.work(|| parts(&workloads, stores).unwrap_or_default()))
}
