//! Mending manifests with the settings that are proved for each of their containers.

use std::collections::BTreeMap;

use anyhow::Result;
use tracing::{info, warn};

use super::container::lint_container;
use super::linter::Linter;
use super::pods::open_for;
use super::settings::Mender;
use crate::base::text::listed;
use crate::input::Access;
use crate::workload::{Container, Manifests, Mending, Setting, Spot};

/// `stand_ins` map names in the manifests to the images to read for them.
pub fn mend_manifests(
    linter: &Linter,
    manifests: &Manifests,
    stand_ins: &[(String, String)],
    allow_unsafe: bool,
) -> Result<Mending> {
    let containers = containers_of(manifests);
    let settings_of = |container: &Container| {
        let (scheduled, input) = open_for(linter, &linter.schedule(container.clone()), stand_ins)?;
        let before = lint_container(linter, &scheduled, &input, Access::Layers)?;
        Mender { linter, input: &input, access: Access::Layers, allow_unsafe }.settings(&scheduled, &before)
    };
    // The lint of the result tells of an image that cannot be read.
    let settings: Vec<Vec<Setting>> = containers.iter().map(|it| settings_of(it).unwrap_or_default()).collect();
    let mut by_spot = BTreeMap::<&Spot, Vec<&[Setting]>>::new();
    containers.iter().zip(&settings).for_each(|(it, settings)| by_spot.entry(&it.image_at).or_default().push(settings));
    by_spot.retain(|_, all| all.iter().any(|settings| !settings.is_empty()));
    let tell = |spot: &Spot, why: &str| {
        let (file, line) = manifests.line(spot);
        warn!("{file}:{line}: this container is left as it is: {why}");
    };
    let mut changes = BTreeMap::new();
    for (spot, all) in by_spot {
        match manifests.changes(spot, all[0]) {
            _ if all.iter().any(|other| *other != all[0]) => {
                tell(spot, "the workloads that share it need different settings")
            }
            Ok(own) => _ = changes.insert(spot, own),
            Err(why) => tell(spot, &why),
        }
    }
    // An operator may put another object's variables over those of the container.
    let tried = manifests.mended(changes.values().flatten())?;
    for ((old, new), settings) in containers.iter().zip(containers_of(&tried.manifests)).zip(&settings) {
        let has = |it: &Setting| new.invocation.env.iter().any(|(name, value)| *name == it.name && *value == it.value);
        if !settings.iter().all(has) && changes.remove(&old.image_at).is_some() {
            tell(&old.image_at, "another part of its workload sets the same variable");
        }
    }
    for (container, settings) in containers.iter().zip(&settings).filter(|(it, _)| changes.contains_key(&it.image_at)) {
        let (file, line) = manifests.line(&container.image_at);
        for Setting { name, rules, .. } in settings {
            info!("{file}:{line}: container {} gets {name}, for {}", container.name, listed(rules, 4));
        }
    }
    manifests.mended(changes.values().flatten())
}

fn containers_of(manifests: &Manifests) -> Vec<Container> {
    manifests.workloads().flatten().flat_map(|(_, containers)| containers).collect()
}
