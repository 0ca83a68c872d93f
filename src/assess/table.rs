//! The readiness table: each stack on each fabric.

use std::rc::Rc;

use super::starts::Starts;
use crate::mount::{MountedImage, Scenario};
use crate::nccl::Readiness;
use crate::target::{Fabric, Target, Targets};

pub struct Column {
    /// What `--target` takes for it.
    pub target: String,
    pub title: String,
    /// It is the fabric that the findings are about.
    pub is_judged: bool,
    /// One for each stack.
    pub cells: Vec<Readiness>,
}

/// It must hold whichever way the scripts go.
fn cell(starts: &Starts, name: &str, fabric: &Fabric) -> Readiness {
    let mut cells = starts.shown_runs().map(|run| match run.nccl_in(name) {
        Some(nccl) => Readiness::of(nccl, fabric),
        None if run.doubts.is_empty() => Readiness::Fails,
        None => Readiness::Unknown,
    });
    let first = cells.next();
    first.filter(|first| cells.all(|other| other == *first)).unwrap_or(Readiness::Unknown)
}

pub fn readiness(targets: &Targets, mounted: &MountedImage, starts: &Starts) -> Vec<Column> {
    let column = |target: &Target, fabric: &Fabric| {
        let name = target.name.get_ref();
        let judged = mounted.scenario.place.fabric.as_ref().filter(|judged| judged.name == fabric.name);
        // Only a fabric whose host brings something needs the stacks worked out again.
        let own_place = targets
            .place(std::slice::from_ref(name))
            .ok()
            .filter(|place| judged.is_none() && !place.libraries.is_empty());
        let there = own_place.map(|place| {
            let scenario = Scenario::new(&place, &mounted.scenario.invocation);
            Starts::shown(&MountedImage::new(&mounted.view, scenario, Some(Rc::clone(&mounted.inventory))))
        });
        let stacks = starts.runs[0].nccl_stacks().map(|nccl| &nccl.stack);
        let cells =
            stacks.map(|stack| cell(there.as_ref().unwrap_or(starts), &stack.name, judged.unwrap_or(fabric))).collect();
        Column { target: name.clone(), title: fabric.title.clone(), is_judged: judged.is_some(), cells }
    };
    let mut shown: Vec<(&Target, &Fabric)> = Vec::new();
    for (target, fabric) in targets.all().iter().filter_map(|target| Some((target, target.fabric.as_ref()?))) {
        let is_judged = mounted.scenario.place.fabric.as_ref().is_some_and(|judged| judged.name == fabric.name);
        if (fabric.always_shown || is_judged) && shown.iter().all(|(_, known)| known.name != fabric.name) {
            shown.push((target, fabric));
        }
    }
    shown.into_iter().map(|(target, fabric)| column(target, fabric)).collect()
}
