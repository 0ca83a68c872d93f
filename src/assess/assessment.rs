//! Judging one image at one place, under each way that it can start.

use std::cell::OnceCell;
use std::rc::Rc;

use indexmap::IndexMap;

use super::findings::{self, Verdicts};
use super::starts::{Run, Starts};
use super::table::Column;
use crate::base::doubt::{Doubts, Unjudged};
use crate::inventory::Inventory;
use crate::lint::Linter;
use crate::mount::{MountedImage, Subject};
use crate::policy::{Context, Finding, Variants};
use crate::target::{CacheState, Place};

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
    pub(super) table: OnceCell<Vec<Column>>,
}

impl Assessment {
    /// The launch whose stacks are shown.
    pub fn reported(&self) -> &Run {
        &self.starts.runs[0]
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

impl Linter {
    /// With no fabric named, an image that carries a fabric's plugin is judged for that fabric, unless it is a pod's.
    /// `fixes` is how many fixes to work out for each finding.
    pub fn judge(&self, subject: &Subject, place: &Place, fixes: usize) -> Assessment {
        let (place, by_node) = &self.implied_place(subject, place);
        let mut mounted = MountedImage::new(&subject.ground, place, place.runtime.cache, None);
        let implied = mounted
            .inventory
            .installed
            .iter()
            .filter(|it| it.is_net_plugin())
            .find_map(|it| Some((it, it.component.plugin.as_ref()?.implies_target.as_ref()?)));
        let implied = implied.filter(|_| place.fabric.is_none() && !subject.ground.invocation.is_pod).and_then(
            |(plugin, target)| {
                let place =
                    self.rules.policy.targets.place(&[std::slice::from_ref(target), &place.names].concat()).ok()?;
                Some((place, format!("judged for {target}, since no fabric was named and the image has {plugin}")))
            },
        );
        let inferred = implied.map(|(place, reason)| {
            mounted.place = self.as_found(subject, place);
            reason
        });
        Assessment { inferred: inferred.or_else(|| by_node.clone()), ..self.judge_site(subject, mounted, fixes) }
    }

    /// At exactly this place, and with this cache whatever the runtime does.
    pub fn judge_under(
        &self,
        subject: &Subject,
        place: &Place,
        cache: CacheState,
        inventory: Option<Rc<Inventory>>,
    ) -> Assessment {
        self.judge_site(subject, MountedImage::new(&subject.ground, place, cache, inventory), 0)
    }

    fn judge_site(&self, subject: &Subject, mounted: MountedImage, fixes: usize) -> Assessment {
        let starts = Starts::all(subject, &mounted);
        let Verdicts { findings, absorbed, unjudged: of_rules } = self.verdicts(subject, &starts, &|_| fixes);
        let of_stacks = starts.runs[0].stacks.iter().flat_map(|stack| stack.unjudged.clone());
        let mut unjudged: Vec<Unjudged> =
            mounted.inventory.unjudged().chain(starts.unjudged.clone()).chain(of_stacks).collect();
        unjudged.extend(of_rules);
        Assessment { mounted, inferred: None, starts, findings, absorbed, unjudged, table: OnceCell::new() }
    }

    /// `fixes` says how many fixes to work out for each finding.
    pub fn verdicts(&self, subject: &Subject, starts: &Starts, fixes: &dyn Fn(&Finding) -> usize) -> Verdicts {
        let shared = Variants::default();
        let own: Vec<_> =
            starts.runs.iter().map(|run| run.launch.changes.as_ref().map(|_| Variants::default())).collect();
        let contexts = starts.runs.iter().zip(&own).map(|(Run { launch, mounted, stacks, doubts }, own)| Context {
            policy: &self.rules.policy,
            image: subject.image,
            hidden_symlinks: subject.hidden_symlinks,
            mounted,
            variants: own.as_ref().unwrap_or(&shared),
            launch,
            described: starts.described(),
            direct: &starts.direct,
            stacks,
            doubts,
            aside: Doubts::default(),
            current: 0,
            asked: Rc::default(),
        });
        findings::gather(&contexts.collect::<Vec<_>>(), starts, fixes)
    }
}
