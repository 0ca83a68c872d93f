//! The readiness table: each stack on each fabric.

use std::rc::Rc;

use super::starts::Starts;
use crate::mount::{MountedImage, Scenario};
use crate::nccl::Readiness;
use crate::target::{Fabric, Target, Targets};
use crate::transport::Lost;

pub struct Column {
    /// What `--target` takes for it.
    pub target: String,
    pub title: String,
    /// It is the fabric that the findings are about.
    pub is_judged: bool,
    /// One for each stack.
    pub cells: Vec<Readiness>,
    /// One for each of their other transports.
    pub transports: Vec<Readiness>,
}

/// It must hold whichever way the scripts go.
fn agreed(mut cells: impl Iterator<Item = Readiness>) -> Readiness {
    let first = cells.next();
    first.filter(|first| cells.all(|other| other == *first)).unwrap_or(Readiness::Unknown)
}

fn cell(starts: &Starts, name: &str, fabric: &Fabric) -> Readiness {
    agreed(starts.shown_runs().map(|run| match run.nccl_in(name) {
        Some(nccl) => Readiness::of(nccl, fabric),
        None if run.doubts.is_empty() => Readiness::Fails,
        None => Readiness::Unknown,
    }))
}

fn transport_cell(starts: &Starts, stack: &str, component: &str, fabric: &Fabric) -> Readiness {
    agreed(starts.shown_runs().map(|run| {
        let mut all = run.transports().filter(|(facts, _)| facts.stack.name == stack);
        let Some((facts, transport)) = all.find(|(_, it)| it.copy.component.name == component) else {
            return Readiness::Fails;
        };
        let (gaps, doubts) =
            facts.stack.files().doubts.during(|| transport.gaps(&facts.stack, facts.need(Some(fabric))));
        match gaps.iter().map(|gap| gap.lost).min() {
            _ if !doubts.is_empty() => Readiness::Unknown,
            None => Readiness::Ready,
            Some(Lost::Fabric) if transport.falls_back_to_tcp() => Readiness::TcpFallback,
            Some(Lost::Everything | Lost::Fabric) => Readiness::Fails,
            Some(Lost::GpuMemory | Lost::GpuMemoryInLibfabric) => Readiness::HostMemory,
        }
    }))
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
        let (there, fabric_there) = (there.as_ref().unwrap_or(starts), judged.unwrap_or(fabric));
        let cells = starts.runs[0].nccl_stacks().map(|nccl| cell(there, &nccl.stack.name, fabric_there)).collect();
        let transports = starts.runs[0]
            .transports()
            .map(|(facts, it)| transport_cell(there, &facts.stack.name, &it.copy.component.name, fabric_there))
            .collect();
        Column { target: name.clone(), title: fabric.title.clone(), is_judged: judged.is_some(), cells, transports }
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
