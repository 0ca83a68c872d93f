//! Choosing, for each finding, the smallest fix that survives the proof.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, anyhow};

use super::apply::{Patched, apply};
use super::proof::{Cause, Objection, Snapshot, cause};
use super::{Plan, Step, Supplied};
use crate::lint::{Judgement, Linter, Subject, Verdicts};
use crate::policy::{Finding, Fix, Severity};
use crate::source::Source;
use crate::target::{Machine, Place};

const FIXES_PER_FINDING: usize = 14;
/// One fix may mend one stack or start, and leave the finding in another. This many may follow each other.
const CHAIN_LIMIT: usize = 4;
/// Proofs for one finding.
const PROOF_LIMIT: usize = 40;

/// Why a finding was left.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    NoFix,
    Unproved(String),
    /// With the rule whose finding it would bring back.
    Conflict(String),
    NeedsFiles,
    NeedsUnsafe,
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoFix => out.write_str("no fix can be made from what the image holds"),
            Self::Unproved(why) => write!(out, "its fix fails the proof: {why}"),
            Self::Conflict(rule) => write!(out, "its fix conflicts with the one for {rule}"),
            Self::NeedsFiles => out.write_str("its fix changes files, which variables alone cannot do"),
            Self::NeedsUnsafe => {
                out.write_str("its fix changes which NCCL runs, or undoes what may be deliberate: add --unsafe")
            }
        }
    }
}

pub struct Planner<'a> {
    pub linter: &'a Linter,
    /// As the user named it, for waivers.
    pub image_name: &'a str,
    pub supplied: &'a [Supplied],
    pub allow_unsafe: bool,
    pub variables_only: bool,
    /// The plan is for a Dockerfile, which can install a package that the image lacks.
    pub for_dockerfile: bool,
}

/// A plan in the making, and how the image is judged with it.
pub(super) struct State<'a> {
    pub steps: Vec<Step>,
    pub snapshot: Snapshot<'a>,
}

struct Search<'s, 'a> {
    base: &'s Subject<'a>,
    places: &'s [Place],
    supplied: &'s [Supplied],
    /// Before any fix for this finding.
    start: &'s State<'a>,
    finding: &'s Finding,
    proofs: usize,
    /// The most helpful reason so far.
    refusal: Refusal,
}

impl Planner<'_> {
    /// One for each of the source's images.
    pub fn plans(&self, source: &Source) -> Result<Vec<Plan>> {
        let machines: Vec<_> = source.images.iter().filter_map(|image| Machine::of(&image.platform)).collect();
        self.supplied.iter().try_for_each(|file| file.check_architecture(&machines))?;
        source.images.iter().map(|image| self.linter.examine(source, image, |subject| self.plan(subject))).collect()
    }

    fn plan(&self, base: &Subject) -> Result<Plan> {
        let offered: Vec<Supplied> =
            self.supplied.iter().filter(|file| file.machine == base.ground.machine.elf_machine).cloned().collect();
        let with_offered = apply(base, &offered, &[]).map_err(|why| anyhow!(why))?.subject;
        let first: Vec<Judgement> =
            self.linter.rules.places.iter().map(|place| self.linter.judge(&with_offered, place, 0)).collect();
        offered.iter().try_for_each(|file| {
            first.iter().try_for_each(|judgement| file.check_against(judgement, &self.linter.rules.policy.pins))
        })?;
        let places: Vec<Place> = first.iter().map(|judgement| judgement.site.place.clone()).collect();
        let inventories = first.iter().map(|judgement| judgement.site.inventory.clone()).collect();
        let mut state = State {
            steps: Vec::new(),
            snapshot: Snapshot::take(self.linter, with_offered, &places, Some(inventories)),
        };
        let mut refusals = BTreeMap::<Cause, Refusal>::new();
        let mut mended = BTreeSet::new();
        while let Some(finding) =
            self.open_findings(&state.snapshot).into_iter().find(|finding| !refusals.contains_key(&cause(finding)))
        {
            let mut search = Search {
                base,
                places: &places,
                supplied: &offered,
                start: &state,
                finding: &finding,
                proofs: 0,
                refusal: Refusal::NoFix,
            };
            match self.mend(&mut search, &state).filter(|_| mended.insert(cause(&finding))) {
                Some(next) => {
                    state = next;
                    // What stood in another fix's way may be gone now.
                    refusals.clear();
                }
                None => _ = refusals.insert(cause(&finding), search.refusal),
            }
        }
        self.finish(base, &places, offered, &state, &refusals)
    }

    /// Errors and warnings that are not waived, worst first.
    pub(super) fn open_findings(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let mut findings: Vec<Finding> = snapshot
            .own()
            .flat_map(|judgement| &judgement.findings)
            .filter(|finding| finding.severity > Severity::Note)
            .cloned()
            .collect();
        self.linter.rules.waivers.apply(self.image_name, &mut findings, &mut BTreeSet::new());
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings
    }

    /// Depth first: a fix that leaves the finding in some stack, cache or start is followed by one for what is left.
    fn mend<'a>(&self, search: &mut Search<'_, 'a>, from: &State<'a>) -> Option<State<'a>> {
        let mending = cause(search.finding);
        let (judgement, _) = from.snapshot.showing(&mending).next()?;
        let Verdicts { findings, absorbed, .. } =
            self.linter.verdicts(&from.snapshot.subject, &judgement.starts, &|finding| {
                let explains = finding.rule.explains.iter().any(|id| id.get_ref() == search.finding.rule.id());
                if cause(finding) == mending || explains { FIXES_PER_FINDING } else { 0 }
            });
        let fixes = findings
            .into_iter()
            .chain(absorbed)
            .filter(|finding| cause(finding) == mending)
            .flat_map(|finding| finding.fixes);
        let mut partial = Vec::new();
        for (steps, patched) in self.candidates(search, from, fixes.collect()) {
            search.proofs += 1;
            if search.proofs > PROOF_LIMIT {
                break;
            }
            let changed_files: Vec<String> = patched.overlay.changes().keys().cloned().collect();
            let own: Vec<&Fix> = steps[search.start.steps.len()..].iter().map(|step| &step.fix).collect();
            let same_files = !steps.last().is_some_and(|step| step.fix.changes_files());
            let snapshot = Snapshot::take(
                self.linter,
                patched.subject,
                search.places,
                same_files.then(|| from.snapshot.inventories()),
            );
            let refusal = match snapshot.objection(&search.start.snapshot, &mending, &own, &changed_files) {
                Some(objection) => refusal(&objection, &search.start.steps),
                None if !self.allow_unsafe
                    && (own.iter().any(|fix| fix.is_unsafe) || snapshot.changes_nccl(&search.start.snapshot)) =>
                {
                    Refusal::NeedsUnsafe
                }
                None => {
                    let Some(left) =
                        snapshot.showing(&mending).next().map(|(judgement, finding)| still_shows(judgement, finding))
                    else {
                        return Some(State { steps, snapshot });
                    };
                    partial.push(State { steps, snapshot });
                    left
                }
            };
            if std::mem::discriminant(&refusal) != std::mem::discriminant(&search.refusal) {
                search.refusal = search.refusal.clone().max(refusal);
            }
        }
        partial.retain(|state| state.steps.len() - search.start.steps.len() < CHAIN_LIMIT);
        partial.iter().find_map(|state| self.mend(search, state))
    }

    /// In the check's order, except that among fixes that change no files, those that harm fewer fabrics come first.
    fn candidates<'a>(
        &self,
        search: &mut Search<'_, 'a>,
        from: &State<'a>,
        fixes: Vec<Fix>,
    ) -> Vec<(Vec<Step>, Patched<'a>)> {
        let mut candidates = Vec::new();
        for fix in fixes.into_iter().filter(|fix| from.steps.iter().all(|step| step.fix != *fix)) {
            let step = Step { rule: search.finding.rule.id().to_owned(), message: search.finding.message.clone(), fix };
            let (needs_files, steps) = (step.fix.changes_files(), [&from.steps[..], &[step]].concat());
            match apply(search.base, search.supplied, &steps) {
                Ok(_) if needs_files && self.variables_only => {
                    search.refusal = search.refusal.clone().max(Refusal::NeedsFiles)
                }
                Ok(patched) => candidates.push((needs_files, steps, patched)),
                Err(why) => search.refusal = search.refusal.clone().max(Refusal::Unproved(why)),
            }
        }
        let by_variables = candidates.iter().take_while(|(needs_files, ..)| !needs_files).count();
        if by_variables > 1 {
            candidates[..by_variables].sort_by_cached_key(|(_, _, patched)| {
                self.readiness(&from.snapshot, &patched.subject).iter().filter(|change| change.is_worse()).count()
            });
        }
        candidates.into_iter().map(|(_, steps, patched)| (steps, patched)).collect()
    }
}

fn refusal(objection: &Objection, earlier: &[Step]) -> Refusal {
    match objection {
        Objection::NewFinding(finding) if earlier.iter().any(|step| step.rule == finding.rule.id()) => {
            Refusal::Conflict(finding.rule.id().to_owned())
        }
        Objection::NewFinding(finding) => {
            Refusal::Unproved(format!("it would cause {}: {}", finding.rule.id(), finding.message))
        }
        Objection::Moves(name, was, is) => Refusal::Unproved(format!(
            "{name} would resolve to {} in place of {was}",
            is.as_deref().unwrap_or("nothing")
        )),
        Objection::StackVanishes(stack) => Refusal::Unproved(format!("the stack {stack} would no longer find NCCL")),
    }
}

fn still_shows(judgement: &Judgement, finding: &Finding) -> Refusal {
    let start = finding.only_under.map(|start| format!(" under a {} start", start.word())).unwrap_or_default();
    let cache = if judgement.site.cache == judgement.site.place.runtime.cache {
        ""
    } else {
        " where ld.so.cache is built differently"
    };
    Refusal::Unproved(format!("the finding would stay{start}{cache}"))
}
