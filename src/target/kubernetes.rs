//! Telling from a pod where it will run, and whether it can use the fabric there.

use std::collections::{BTreeMap, BTreeSet};

use super::Target;
use super::place::{Place, Targets};
use super::placement::{Matters, NodeLabels, Placement, Span};
use super::signs::{Holds, Label, NODES, Presence, Signs};
use crate::base::doubt::{Doubt, Unjudged};

const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
const PLACE_LIMIT: usize = 32;

/// One place where a container may run.
#[derive(Clone, Debug)]
pub struct Destination {
    /// What is there.
    pub node: Place,
    /// What its image is judged for. It has no fabric if the container cannot use the node's.
    pub place: Place,
    /// The node has a fabric, and the container surely lacks its device.
    pub lacks_device: bool,
    /// Why the node's fabric is not judged.
    pub reason: Option<String>,
    pub unjudged: Vec<Unjudged>,
}

/// The targets that a kind of node stands for, the most telling first.
type Shown = Vec<(String, Presence)>;

/// The targets that a pod shows whichever node it lands on. Later targets, such as a user's, come first in each list.
struct Own {
    /// By devices and mounts.
    firm: Vec<String>,
    /// The same, but `rdma/hca` does not tell InfiniBand from RoCE or EFA, and the node may.
    generic: Vec<String>,
    /// By variables and device files.
    hinted: Vec<String>,
    has_device: bool,
}

impl Targets {
    /// The pod's own facts come first. Each of the `configured` places that fits adds what the pod leaves open.
    pub fn destinations(&self, pod: &Placement, configured: &[Place]) -> Vec<Destination> {
        let own = self.own(pod);
        let (nodes, is_cut) = self.nodes(pod);
        let mut destinations: Vec<Destination> = Vec::new();
        for node in &nodes {
            for place in self.places(pod, &own, node, configured) {
                if destinations.iter().all(|known| !is_same(&known.node, &place)) {
                    destinations.push(self.destination(pod, &own, node, place));
                }
            }
        }
        if let Some(first) = destinations.first_mut().filter(|_| is_cut) {
            let doubt = Doubt::new(format!("the pod may land on more than the limit of {PLACE_LIMIT} kinds"));
            first.unjudged.push(doubt.help("narrow its node affinity").about("its other kinds of node"));
        }
        destinations
    }

    /// `None` when the pod leaves it open.
    pub fn architecture_for(&self, pod: &Placement, destinations: &[Destination]) -> Option<String> {
        let labelled = |labels: &NodeLabels| {
            labels.get(ARCHITECTURE_LABEL).filter(|values| values.len() == 1).and_then(BTreeSet::first).cloned()
        };
        let implied = |destination: &Destination| {
            destination.node.names.iter().find_map(|name| self.get(name).ok()?.kubernetes.architecture.clone())
        };
        unanimous(pod.nodes.iter().map(labelled)).or_else(|| unanimous(destinations.iter().map(implied)))
    }

    fn showing(&self, test: impl Fn(&Signs) -> bool) -> impl Iterator<Item = &Target> {
        self.all().iter().rev().filter(move |target| test(&target.kubernetes))
    }

    fn fabric_of(&self, name: &str) -> Option<String> {
        Some(self.place(&[name.to_owned()]).ok()?.fabric?.name)
    }

    fn implied_by<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<&String> {
        let targets = names.into_iter().filter_map(|name| self.get(name).ok());
        targets.flat_map(|target| target.implies.iter().map(|name| name.get_ref())).collect()
    }

    /// It is a fabric and no more, and NCCL drives that by itself.
    fn is_generic(&self, name: &str) -> bool {
        self.get(name).is_ok_and(|target| target.fabric.as_ref().is_some_and(|fabric| fabric.built_in))
    }

    fn own(&self, pod: &Placement) -> Own {
        let names = |test: &dyn Fn(&Signs) -> bool| -> Vec<String> { self.showing(test).map(name_of).collect() };
        let by_file = names(&|signs| signs.are_in_device_files(pod));
        let by_device = names(&|signs| signs.are_in_devices(pod));
        let has_device = !by_file.is_empty() || by_device.iter().any(|name| self.fabric_of(name).is_some());
        let shown = names(&|signs| signs.are_in_devices(pod) || signs.are_in_mounts(pod));
        let (generic, mut firm): (Vec<_>, Vec<_>) = shown.into_iter().partition(|name| self.is_generic(name));
        let implied = self.implied_by(&firm);
        firm.retain(|name| self.fabric_of(name).is_some() || !implied.contains(&name));
        let mut hinted = names(&|signs| signs.are_in_variables(pod));
        hinted.sort_by_key(|name| self.is_generic(name));
        hinted.extend(by_file);
        let is_privileged = pod.is_privileged && (pod.has_gpus || pod.span == Span::Many);
        Own { firm, generic, hinted, has_device: has_device || is_privileged }
    }

    /// One for each kind of node that the pod may land on, and whether there are more.
    fn nodes(&self, pod: &Placement) -> (Vec<Shown>, bool) {
        let mut nodes: Vec<Shown> = Vec::new();
        let mut is_cut = false;
        let by_request = self.options(&[(NODES.usual_gpu_label().to_owned(), pod.gpu_models.clone())].into());
        for labels in &pod.nodes {
            let mut choices = vec![Shown::new()];
            for options in self.options(labels).iter().chain(&by_request) {
                let joined = choices.iter().flat_map(|so_far| options.iter().map(|it| [&so_far[..], it].concat()));
                choices = self.distinct(joined, &mut is_cut);
            }
            nodes = self.distinct(nodes.into_iter().chain(choices).filter(|shown| !shown.is_empty()), &mut is_cut);
        }
        if nodes.is_empty() {
            nodes.push(Shown::new());
        }
        (nodes, is_cut)
    }

    fn distinct(&self, choices: impl Iterator<Item = Shown>, is_cut: &mut bool) -> Vec<Shown> {
        let mut kept: Vec<(Place, Shown)> = Vec::new();
        for shown in choices {
            let Some(place) = self.agreeing(shown.iter().map(|(name, _)| name)) else { continue };
            if kept.iter().any(|(known, _)| is_same(known, &place)) {
                continue;
            }
            if kept.len() == PLACE_LIMIT {
                *is_cut = true;
                break;
            }
            kept.push((place, shown));
        }
        kept.into_iter().map(|(_, shown)| shown).collect()
    }

    /// For each label that shows anything, what each of its values shows.
    fn options(&self, labels: &NodeLabels) -> Vec<BTreeSet<Shown>> {
        let all_signs = || self.all().iter().map(|it| &it.kubernetes).chain(NODES.node.iter().map(|it| &it.shown_by));
        let sized = types_from_sizes(labels);
        let mut telling: Vec<(&str, &BTreeSet<String>)> = [(NODES.usual_type_label(), &sized)]
            .into_iter()
            .chain(labels.iter().map(|(key, values)| (key.as_str(), values)))
            .filter(|(key, _)| NODES.holds(key) != Holds::Family || sized.is_empty())
            .filter(|(key, _)| NODES.holds(key) != Holds::Other || all_signs().any(|signs| signs.reads(key)))
            .collect();
        telling.sort_by_key(|(key, _)| NODES.holds(key));
        let options = |(key, values): (&str, &BTreeSet<String>)| -> BTreeSet<Shown> {
            values.iter().map(|value| self.shown_by(&Label::new(key, value))).filter(|it| !it.is_empty()).collect()
        };
        telling.into_iter().map(options).filter(|options| !options.is_empty()).collect()
    }

    fn shown_by(&self, label: &Label) -> Shown {
        let essential = |target: &Target| (name_of(target), Presence::Essential);
        let mut shown: Shown = self.showing(|signs| signs.are_in_label(label)).map(essential).collect();
        let implied = self.implied_by(shown.iter().map(|(name, _)| name));
        let gpus = self.showing(|signs| signs.name_gpu_in(label)).map(essential);
        shown.extend(gpus.filter(|(name, _)| !implied.contains(&name)));
        for kind in NODES.node.iter().filter(|kind| kind.shown_by.are_in_label(label)) {
            shown.extend(kind.targets.iter().map(|name| (name.clone(), kind.fabric_is)));
        }
        shown
    }

    fn places(&self, pod: &Placement, own: &Own, node: &Shown, configured: &[Place]) -> Vec<Place> {
        let may_have_device = own.has_device || pod.devices.has_unseen;
        let counts = |(name, presence): &&(String, Presence)| match presence {
            _ if self.fabric_of(name).is_none() => true,
            Presence::Granted | Presence::Essential => true,
            Presence::Optional => may_have_device || pod.span == Span::Many,
            Presence::Possible => false,
        };
        let by_node = node.iter().filter(counts).map(|(name, _)| name);
        let possible = node.iter().filter(|(_, presence)| *presence == Presence::Possible && own.has_device);
        let last: Vec<&String> = possible.map(|(name, _)| name).chain(&own.hinted).collect();
        let Some(shown) = self.agreeing(own.firm.iter().chain(by_node).chain(&own.generic)) else { return Vec::new() };
        let fits = |other: &&Place| {
            let fabrics = shown.fabric.as_ref().zip(other.fabric.as_ref());
            fabrics.is_none_or(|(a, b)| a.name == b.name || a.built_in && b.built_in)
        };
        let fitting: Vec<&Place> = configured.iter().filter(fits).collect();
        let completed = |other: &Place| {
            // The settings may tell InfiniBand from RoCE.
            let is_built_in = other.fabric.as_ref().is_some_and(|fabric| fabric.built_in);
            let kept = shown.names.iter().filter(|name| !(is_built_in && self.is_generic(name)));
            let place = self.agreeing(kept.chain(&other.names))?;
            if place.fabric.is_some() { Some(place) } else { self.agreeing(place.names.iter().chain(last.clone())) }
        };
        let others = if fitting.is_empty() { configured.iter().collect() } else { fitting };
        others.into_iter().filter_map(completed).collect()
    }

    fn destination(&self, pod: &Placement, own: &Own, shown: &Shown, node: Place) -> Destination {
        let matters = |matters: Matters| match matters {
            Matters::Always => true,
            Matters::WithoutFabric => node.fabric.is_none(),
            Matters::WithoutGpu => node.gpu.is_none(),
            Matters::WithoutFabricOrGpu => node.fabric.is_none() && node.gpu.is_none(),
        };
        let unjudged = pod.gaps.iter().filter(|gap| matters(gap.matters)).map(|gap| gap.unjudged.clone()).collect();
        let Some(fabric) = node.fabric.as_ref().filter(|_| !own.has_device) else {
            return Destination { place: node.clone(), node, lacks_device: false, reason: None, unjudged };
        };
        let is_for_fabric = |name: &String| self.fabric_of(name).as_ref() == Some(&fabric.name);
        let presence = shown.iter().filter(|(name, _)| is_for_fabric(name)).map(|(_, presence)| *presence).min();
        let is_hinted = own.hinted.iter().any(|name| self.fabric_of(name).is_some());
        let must_be_requested =
            self.showing(|signs| signs.device_must_be_requested).any(|target| is_for_fabric(target.name.get_ref()));
        // A site may hand out other devices in ways that no pod shows, such as a hook in its runtime.
        let may_come_unasked = presence.is_none_or(|presence| presence == Presence::Granted)
            || is_hinted
            || pod.is_on_host_network
            || pod.devices.has_others;
        let may_have_device = pod.devices.has_unseen || may_come_unasked && !must_be_requested;
        let is_only_hinted = presence.is_none() && node.names.last().is_some_and(|name| own.hinted.contains(name));
        let is_judged = match pod.span {
            Span::One => false,
            Span::Unknown => may_have_device,
            Span::Many => may_have_device || presence != Some(Presence::Optional) && !is_only_hinted,
        };
        let reason = (!is_judged).then(|| {
            let span = if pod.span == Span::Many { "" } else { ", and nothing shows that its job spans nodes" };
            format!("not judged for {}: the container asks for no such device{span}", fabric.title)
        });
        let place = if is_judged { node.clone() } else { self.off_fabric(&node, own, shown) };
        Destination { node, place, lacks_device: !may_have_device, reason, unjudged }
    }

    /// What a fabric's installer puts on a node is supposed only for a pod that mounts it, or by the settings.
    fn off_fabric(&self, node: &Place, own: &Own, shown: &Shown) -> Place {
        let is_supposed = |name: &String| {
            let is_guessed = own.hinted.contains(name) || shown.iter().any(|(other, _)| other == name);
            is_guessed && !own.firm.contains(name) && self.get(name).is_ok_and(|target| target.fabric.is_some())
        };
        let names: Vec<String> = node.names.iter().filter(|name| !is_supposed(name)).cloned().collect();
        Place { fabric: None, instance: None, ..self.place(&names).unwrap_or_else(|_| node.clone()) }
    }

    /// The place of these names, leaving out each that would change a fact which the earlier ones have settled.
    fn agreeing<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Option<Place> {
        let mut place = self.place(&[]).ok()?;
        for name in names {
            if place.names.contains(name) {
                continue;
            }
            let Ok(next) = self.place(&[&place.names[..], std::slice::from_ref(name)].concat()) else { continue };
            if facts(&place).into_iter().zip(facts(&next)).all(|(was, is)| was.is_none() || was == is) {
                place = next;
            }
        }
        Some(place)
    }
}

fn name_of(target: &Target) -> String {
    target.name.get_ref().clone()
}

fn facts(place: &Place) -> [Option<&str>; 4] {
    [
        place.fabric.as_ref().map(|it| it.name.as_str()),
        place.gpu.as_ref().map(|it| it.name.as_str()),
        place.instance.as_ref().map(|it| it.name.as_str()),
        Some(place.runtime.name.as_str()).filter(|_| place.runtime_is_named),
    ]
}

fn is_same(a: &Place, b: &Place) -> bool {
    let rest = |place: &Place| {
        let libraries: BTreeMap<_, _> =
            place.libraries.iter().map(|it| (it.names.clone(), it.folders.clone())).collect();
        (place.driver_version.as_ref().map(ToString::to_string), place.mounts.clone(), libraries)
    };
    facts(a) == facts(b) && rest(a) == rest(b)
}

/// Karpenter's labels give a type in two parts: `g6e` and `12xlarge`.
fn types_from_sizes(labels: &NodeLabels) -> BTreeSet<String> {
    // More than any vendor has. Past that the families alone are read.
    const PAIR_LIMIT: usize = 4096;
    let families = labels.iter().filter(|(key, _)| NODES.holds(key) == Holds::Family).flat_map(|(_, values)| values);
    let sizes = NODES.size_labels.iter().filter_map(|key| labels.get(key)).flatten().filter(|size| !size.is_empty());
    if families.clone().count() * sizes.clone().count() > PAIR_LIMIT {
        return BTreeSet::new();
    }
    families.flat_map(|family| sizes.clone().map(move |size| format!("{family}.{size}"))).collect()
}

fn unanimous(mut answers: impl Iterator<Item = Option<String>>) -> Option<String> {
    let first = answers.next()??;
    answers.all(|answer| answer.as_ref() == Some(&first)).then_some(first).filter(|answer| !answer.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_node_names_targets_that_exist() {
        let built_in = include_str!("../../rules/targets.toml");
        for name in NODES.node.iter().flat_map(|kind| &kind.targets) {
            assert!(built_in.contains(&format!("\nname = \"{name}\"\n")), "{name}");
        }
    }
}
