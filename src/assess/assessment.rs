//! Judging one image at one place, under each way that it can start.

use std::cell::OnceCell;

use indexmap::IndexMap;
use tracing::debug;

use super::findings::{self, Verdicts};
use super::place;
use super::starts::{Run, Starts};
use super::table::{Column, readiness};
use crate::base::doubt::{Doubts, Unjudged};
use crate::base::text::counted;
use crate::mount::{Invoked, MountedImage};
use crate::policy::{Context, Finding, Policy, Variants};
use crate::target::{Place, Targets};

pub struct Assessment {
    /// Before any script has run.
    pub mounted: MountedImage,
    /// Why it was judged for a fabric that nobody named.
    pub inferred: Option<String>,
    pub starts: Starts,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// Findings that became evidence of others.
    pub absorbed: Vec<Finding>,
    /// What has no verdict, beside the findings that are unknown.
    pub unjudged: Vec<Unjudged>,
    table: OnceCell<Vec<Column>>,
}

impl Assessment {
    /// The launch whose stacks are shown.
    pub fn reported(&self) -> &Run {
        &self.starts.runs[0]
    }

    /// For the stacks that are shown. It is worked out once.
    pub fn table(&self, targets: &Targets) -> &[Column] {
        self.table.get_or_init(|| readiness(targets, &self.mounted, &self.starts))
    }

    /// One entry for each doubt. Those that an unknown finding tells of come first.
    pub fn all_unjudged(&self) -> Vec<Unjudged> {
        let of_findings = self.findings.iter().filter(|finding| finding.unknown).flat_map(|finding| {
            let entry = |doubt| Unjudged { what: finding.message.clone(), doubt, finding: Some(finding.fingerprint()) };
            finding.doubts.iter().cloned().map(entry)
        });
        let mut entries = IndexMap::new();
        for entry in of_findings.chain(self.unjudged.iter().cloned()) {
            entries.entry(entry.doubt.clone()).or_insert(entry);
        }
        entries.into_values().collect()
    }
}

/// With no fabric named, an image that carries a fabric's plugin is judged for that fabric, unless it is a pod's.
/// `fixes` is how many fixes to work out for each finding.
pub fn assess(policy: &Policy, invoked: &Invoked, named: &Place, fixes: usize) -> Assessment {
    let (place, by_node) = place::implied_by_form(&policy.targets, &invoked.view.origin, named);
    let mut mounted = MountedImage::new(&invoked.view, invoked.at(&place), None);
    let by_plugin = place::implied_by_plugin(&policy.targets, &mounted).map(|(place, reason)| {
        mounted.scenario.place = place;
        reason
    });
    Assessment { inferred: by_plugin.or(by_node), ..assess_mounted(policy, mounted, fixes) }
}

/// At exactly the place that it is mounted for.
pub fn assess_mounted(policy: &Policy, mounted: MountedImage, fixes: usize) -> Assessment {
    let inventory = &mounted.inventory;
    debug!(
        "judging for {}, with {} and {}",
        mounted.scenario.place.label(),
        counted(inventory.installed.len(), "known file"),
        counted(inventory.pythons.len(), "Python environment")
    );
    let ((starts, verdicts), unclaimed) = mounted.files().doubts.during(|| {
        let starts = Starts::all(&mounted);
        let verdicts = verdicts(policy, &starts, &|_| fixes);
        (starts, verdicts)
    });
    let Verdicts { findings, absorbed, unjudged: of_rules } = verdicts;
    let of_stacks = starts.runs[0].nccl_stacks().flat_map(|nccl| nccl.unjudged.clone());
    // No fact and no rule met these, and still none may get lost.
    let of_nothing = unclaimed.into_iter().map(|doubt| doubt.about("the image"));
    let unjudged: Vec<Unjudged> = inventory
        .unjudged()
        .chain(starts.unjudged.clone())
        .chain(of_stacks)
        .chain(of_rules)
        .chain(of_nothing)
        .collect();
    debug!(
        "the rules give {}, and {} not judged",
        counted(findings.len(), "finding"),
        counted(unjudged.len(), "thing")
    );
    Assessment { mounted, inferred: None, starts, findings, absorbed, unjudged, table: OnceCell::new() }
}

/// `fixes` says how many fixes to work out for each finding.
pub fn verdicts(policy: &Policy, starts: &Starts, fixes: &dyn Fn(&Finding) -> usize) -> Verdicts {
    let shared = Variants::default();
    let own: Vec<_> = starts.runs.iter().map(|run| run.launch.changes.as_ref().map(|_| Variants::default())).collect();
    let contexts = starts.runs.iter().zip(&own).map(|(Run { launch, mounted, facts, doubts }, own)| Context {
        pins: &policy.pins,
        advisories: &policy.advisories,
        mounted,
        variants: own.as_ref().unwrap_or(&shared),
        launch,
        described: starts.described(),
        direct: &starts.direct,
        all_facts: facts,
        doubts,
        aside: Doubts::default(),
        current: None,
    });
    findings::gather(policy, &contexts.collect::<Vec<_>>(), starts, fixes)
}
