//! Telling from a pod where it will run.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Place, Target, Targets};
use crate::base::pattern::Glob;

const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
const PLACE_LIMIT: usize = 16;

/// Any one of these shows that a pod is meant for the target.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Signs {
    /// Resources that it asks for.
    resources: Vec<Glob>,
    /// Labels that it requires of its node, each with the values that count.
    node_labels: BTreeMap<String, Vec<Glob>>,
    /// Paths at which it mounts a folder of the node.
    host_mounts: Vec<String>,
    /// Not a sign: the architecture that such nodes have, for a pod that names none.
    architecture: Option<String>,
}

/// What a container's pod says of its node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub resources: BTreeSet<String>,
    pub node_labels: BTreeMap<String, BTreeSet<String>>,
    pub host_mounts: Vec<String>,
}

impl Targets {
    /// The pod's own facts come first. Each of the `configured` places that fits adds what the pod leaves open.
    pub fn places_for(&self, pod: &Placement, configured: &[Place]) -> Vec<Place> {
        let mut places: Vec<Place> = Vec::new();
        for own in self.shown_by(pod).iter().filter_map(|names| self.agreeing(names)) {
            // A resource such as rdma/hca does not tell InfiniBand from RoCE, and the settings may.
            let is_built_in = |place: &Place| place.fabric.as_ref().is_some_and(|fabric| fabric.built_in);
            let fits = |other: &&Place| {
                own.fabric
                    .as_ref()
                    .zip(other.fabric.as_ref())
                    .is_none_or(|(a, b)| a.name == b.name || a.built_in && b.built_in)
            };
            let fitting: Vec<&Place> = configured.iter().filter(fits).collect();
            for other in if fitting.is_empty() { configured.iter().collect() } else { fitting } {
                let yields = |name: &&String| {
                    is_built_in(other) && self.place(&[(*name).clone()]).is_ok_and(|it| is_built_in(&it))
                };
                let names: Vec<String> =
                    own.names.iter().filter(|name| !yields(name)).chain(&other.names).cloned().collect();
                places.extend(self.agreeing(&names).filter(|new| places.iter().all(|known| known.names != new.names)));
            }
        }
        places
    }

    /// `None` when the pod leaves it open.
    pub fn architecture_for(&self, pod: &Placement, places: &[Place]) -> Option<String> {
        let labelled =
            pod.node_labels.get(ARCHITECTURE_LABEL).filter(|values| values.len() == 1).and_then(BTreeSet::first);
        let implied =
            |place: &Place| place.names.iter().find_map(|name| self.get(name).ok()?.kubernetes.architecture.clone());
        labelled
            .cloned()
            .or_else(|| implied(places.first()?).filter(|_| places.iter().all(|place| implied(place).is_some())))
    }

    /// One list of names for each kind of node that the pod may land on. Later targets, such as a user's, come first.
    fn shown_by(&self, pod: &Placement) -> Vec<Vec<String>> {
        let matching = |test: &dyn Fn(&Signs) -> bool| -> Vec<String> {
            self.all()
                .iter()
                .rev()
                .filter(|target| test(&target.kubernetes))
                .map(|it: &Target| it.name.get_ref().clone())
                .collect()
        };
        let mut choices = vec![matching(&|signs| {
            pod.resources.iter().any(|name| Glob::any(&signs.resources, name))
                || signs.host_mounts.iter().any(|at| pod.host_mounts.contains(at))
        })];
        for (label, values) in &pod.node_labels {
            let shown = |value: &String| {
                matching(&|signs| signs.node_labels.get(label).is_some_and(|globs| Glob::any(globs, value)))
            };
            let options: BTreeSet<Vec<String>> = values.iter().map(shown).filter(|names| !names.is_empty()).collect();
            if !options.is_empty() {
                let with_each = |names: &Vec<String>| {
                    options.iter().map(|option| [&names[..], option].concat()).collect::<Vec<_>>()
                };
                choices = choices.iter().flat_map(with_each).take(PLACE_LIMIT).collect();
            }
        }
        choices
    }

    /// The place of these names, leaving out each that would change a fact which the earlier ones have settled.
    fn agreeing(&self, names: &[String]) -> Option<Place> {
        let usual = self.place(&[]).ok()?;
        let facts = |place: &Place| {
            let runtime = Some(place.runtime.name.clone()).filter(|name| *name != usual.runtime.name);
            let (gpu, instance) =
                (place.gpu.as_ref().map(|it| it.name.clone()), place.instance.as_ref().map(|it| it.name.clone()));
            [place.fabric.as_ref().map(|it| it.name.clone()), gpu, instance, runtime]
        };
        Some(names.iter().fold(usual.clone(), |so_far, name| {
            let keeps =
                |next: &Place| facts(&so_far).into_iter().zip(facts(next)).all(|(was, is)| was.is_none() || was == is);
            let next = self.place(&[&so_far.names[..], std::slice::from_ref(name)].concat()).ok();
            next.filter(|next| !so_far.names.contains(name) && keeps(next)).unwrap_or(so_far)
        }))
    }
}
