//! Choosing, for each finding, the smallest fix that survives the proof.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, anyhow};
use tracing::debug;

use super::apply::{Patched, apply};
use super::proof::{Caches, Cause, Objection, Snapshot, cause};
use super::supplied::Supplied;
use super::{Plan, Step};
use crate::assess::{Assessment, Verdicts, assess, verdicts};
use crate::base::text::listed;
use crate::launch::is_relevant;
use crate::mount::Invoked;
use crate::policy::{Finding, Fix, Rules, Severity};
use crate::target::Place;

const FIXES_PER_FINDING: usize = 14;
/// One fix may mend one stack or start, and leave the finding in another. This many may follow each other.
const CHAIN_LIMIT: usize = 4;
/// Proofs for one finding.
const PROOF_LIMIT: usize = 40;
/// Proofs for one image. Each takes time in step with the image, so their number must not grow with it too.
const PLAN_PROOF_LIMIT: usize = 240;
/// With more findings than this, their first fixes are tried together.
const FEW_FINDINGS: usize = 4;

/// Why a finding was left.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NotFixed {
    NoFix,
    Unproved(String),
    /// With what a script or a flag sets, whatever the patch does.
    Overridden(String),
    /// With the rule whose finding it would bring back.
    Conflict(String),
    NeedsFiles,
    NeedsUnsafe,
    OverLimit(usize),
}

impl fmt::Display for NotFixed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoFix => out.write_str("no fix can be made from what the image holds"),
            Self::Unproved(why) => write!(out, "its fix fails the proof: {why}"),
            Self::Overridden(why) => write!(out, "its fix fails the proof: {why}"),
            Self::OverLimit(limit) => write!(out, "not all its fixes were tried, since the limit is {limit} proofs"),
            Self::Conflict(rule) => write!(out, "its fix conflicts with the one for {rule}"),
            Self::NeedsFiles => out.write_str("its fix changes files, which variables alone cannot do"),
            Self::NeedsUnsafe => {
                out.write_str("its fix changes which NCCL runs, or undoes what may be deliberate: add --unsafe")
            }
        }
    }
}

pub struct Planner<'a> {
    pub rules: &'a Rules,
    /// As the user named it, for waivers.
    pub image_name: &'a str,
    pub supplied: &'a [Supplied],
    pub allow_unsafe: bool,
    pub variables_only: bool,
    /// The plan is for a Dockerfile, which can install a package that the image lacks.
    pub for_dockerfile: bool,
}

/// A plan in the making, and how the image is judged with it.
pub(super) struct State {
    pub steps: Vec<Step>,
    pub snapshot: Snapshot,
}

/// What all searches for one image share.
pub(super) struct Job<'s> {
    base: &'s Invoked,
    places: &'s [Place],
    supplied: &'s [Supplied],
    caches: Caches,
    proof_limit: usize,
    proofs: Cell<usize>,
}

impl<'s> Job<'s> {
    pub fn new(
        base: &'s Invoked,
        places: &'s [Place],
        supplied: &'s [Supplied],
        caches: Caches,
        proof_limit: usize,
    ) -> Self {
        Self { base, places, supplied, caches, proof_limit, proofs: Cell::new(0) }
    }

    fn is_spent(&self) -> bool {
        self.proofs.get() >= self.proof_limit
    }
}

struct Search<'s> {
    job: &'s Job<'s>,
    /// Before any fix for this finding.
    start: &'s State,
    finding: &'s Finding,
    proofs: usize,
    /// The most helpful reason so far.
    refusal: NotFixed,
}

impl Search<'_> {
    fn may_go_on(&mut self) -> bool {
        match () {
            () if self.job.is_spent() => self.refusal = NotFixed::OverLimit(self.job.proof_limit),
            // A reason that the user can act on says more than the limit does.
            () if self.proofs >= PROOF_LIMIT && matches!(self.refusal, NotFixed::NoFix | NotFixed::Unproved(_)) => {
                self.refusal = NotFixed::OverLimit(PROOF_LIMIT)
            }
            () => return self.proofs < PROOF_LIMIT,
        }
        false
    }
}

impl Planner<'_> {
    pub fn plan(&self, base: &Invoked) -> Result<Plan> {
        self.plan_for(base, &self.rules.places)
    }

    pub fn plan_for(&self, base: &Invoked, places: &[Place]) -> Result<Plan> {
        let offered: Vec<Supplied> =
            self.supplied.iter().filter(|file| file.machine == base.view.machine.elf_machine).cloned().collect();
        let with_offered = apply(base, &offered, &[], false).map_err(|why| anyhow!(why))?.invoked;
        let first: Vec<Assessment> =
            places.iter().map(|place| assess(&self.rules.policy, &with_offered, place, 0)).collect();
        offered.iter().try_for_each(|file| {
            first.iter().try_for_each(|assessment| file.check_against(assessment, &self.rules.policy.pins))
        })?;
        let places: Vec<Place> = first.iter().map(|assessment| assessment.mounted.scenario.place.clone()).collect();
        let inventories = first.iter().map(|assessment| assessment.mounted.inventory.clone()).collect();
        let snapshot = Snapshot::take(&self.rules.policy, with_offered, &places, Caches::All, Some(inventories));
        let mut state = State { steps: Vec::new(), snapshot };
        let job = Job::new(base, &places, &offered, Caches::All, PLAN_PROOF_LIMIT);
        if self.open_findings(&state.snapshot).len() > FEW_FINDINGS {
            // The ways to reach a plugin differ in what they do to other fabrics, so those are weighed one by one.
            let mut findings = self.with_first_fixes(&state.snapshot);
            findings.retain(|finding| finding.rule.group() == finding.rule.id());
            state = self.mend_together(&job, &state, &self.first_fixes(&findings)).unwrap_or(state);
        }
        let (mended, refusals) = self.mend_each(&job, &state);
        self.finish(base, &places, offered.clone(), mended.as_ref().unwrap_or(&state), &refusals)
    }

    /// Whether its variables are set by whoever starts the container, and not in the image.
    pub(super) fn is_at_launch(&self, invoked: &Invoked) -> bool {
        self.variables_only || invoked.invocation.is_pod
    }

    pub(super) fn open_findings(&self, snapshot: &Snapshot) -> Vec<Finding> {
        self.open_among(snapshot.own())
    }

    pub(super) fn open_among<'j>(&self, assessments: impl IntoIterator<Item = &'j Assessment>) -> Vec<Finding> {
        self.open(assessments.into_iter().flat_map(|assessment| assessment.findings.clone()).collect())
    }

    /// Errors and warnings that are not waived, worst first.
    fn open(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        findings.retain(|finding| finding.severity > Severity::Note);
        self.rules.waivers.apply(self.image_name, &mut findings, &mut BTreeSet::new());
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings
    }

    fn with_first_fixes(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let serious = |finding: &Finding| usize::from(finding.severity > Severity::Note);
        let all = snapshot.own().map(|it| verdicts(&self.rules.policy, &it.starts, &serious));
        self.open(all.flat_map(|verdicts| verdicts.findings).collect())
    }

    /// An edit is worked out from the file as it is, so only one step may touch each file.
    pub(super) fn first_fixes(&self, findings: &[Finding]) -> Vec<Step> {
        let mut causes = BTreeSet::new();
        let mut paths = BTreeSet::new();
        let firsts = findings.iter().filter_map(|finding| Some(Step::new(finding, finding.fixes.first()?.clone())));
        let is_allowed =
            |fix: &Fix| (self.allow_unsafe || !fix.is_unsafe) && !(self.variables_only && fix.changes_files());
        let mut is_apart = |step: &Step| {
            let own: BTreeSet<String> =
                step.fix.actions.iter().filter_map(|action| Some(action.path()?.to_owned())).collect();
            let is_apart = paths.is_disjoint(&own) && causes.insert(step.cause.clone());
            paths.extend(own);
            is_apart
        };
        firsts.filter(|step| is_allowed(&step.fix) && is_apart(step)).collect()
    }

    /// Keeps those of `steps` that hold together. When they do not, it tries each half. `None` keeps none.
    pub(super) fn mend_together(&self, job: &Job<'_>, from: &State, steps: &[Step]) -> Option<State> {
        if steps.is_empty() || job.is_spent() {
            return None;
        }
        let all = [&from.steps, steps].concat();
        let patched = apply(job.base, job.supplied, &all, self.is_at_launch(job.base)).ok();
        if let Some((mut state, None)) = patched.map(|patched| self.prove(job, from, from, all, patched)) {
            let mended: Vec<Step> =
                steps.iter().filter(|step| state.snapshot.showing(&step.cause).next().is_none()).cloned().collect();
            if mended.len() < steps.len() {
                return self.mend_together(job, from, &mended);
            }
            let is_safe = !state.snapshot.changes_nccl(&from.snapshot);
            if is_safe || self.allow_unsafe && (steps.len() == 1 || steps.iter().any(|step| step.fix.is_unsafe)) {
                state.steps[from.steps.len()].fix.is_unsafe |= !is_safe && steps.len() == 1;
                return Some(state);
            }
        }
        let (first, second) = Some(steps.split_at(steps.len() / 2)).filter(|_| steps.len() > 1)?;
        let halfway = self.mend_together(job, from, first);
        self.mend_together(job, halfway.as_ref().unwrap_or(from), second).or(halfway)
    }

    /// Takes the open findings in turn. Returns the state if any was mended, and why the others were not.
    pub(super) fn mend_each(&self, job: &Job<'_>, from: &State) -> (Option<State>, BTreeMap<Cause, NotFixed>) {
        let mut latest: Option<State> = None;
        let mut mended = BTreeSet::new();
        loop {
            let start = latest.as_ref().unwrap_or(from);
            let mut open = self.open_findings(&start.snapshot);
            if open.len() > FEW_FINDINGS {
                open = self.with_first_fixes(&start.snapshot);
                open.retain(|finding| !finding.fixes.is_empty());
            }
            // What stood in a fix's way may be gone after another, so each round starts afresh.
            let mut refusals = BTreeMap::new();
            let next = open.iter().find_map(|finding| {
                if refusals.contains_key(&cause(finding)) {
                    return None;
                }
                let mut search = Search { job, start, finding, proofs: 0, refusal: NotFixed::NoFix };
                let next = self.mend(&mut search, start).filter(|_| mended.insert(cause(finding)));
                refusals.insert(cause(finding), search.refusal);
                next
            });
            match next {
                Some(next) => latest = Some(next),
                None => return (latest, refusals),
            }
        }
    }

    /// Judges the image with `steps`, which go on from `from`, and holds it against `start`.
    fn prove(
        &self,
        job: &Job<'_>,
        start: &State,
        from: &State,
        steps: Vec<Step>,
        patched: Patched,
    ) -> (State, Option<Objection>) {
        job.proofs.set(job.proofs.get() + 1);
        debug!("proving {}", listed(steps.iter().map(|step| &step.rule), 4));
        let changed_files: Vec<String> = patched.overlay.changes().keys().cloned().collect();
        let same_files = !steps[from.steps.len()..].iter().any(|step| step.fix.changes_files());
        let snapshot = Snapshot::take(
            &self.rules.policy,
            patched.invoked,
            job.places,
            job.caches,
            same_files.then(|| from.snapshot.inventories()),
        );
        let objection = snapshot.objection(&start.snapshot, &steps[start.steps.len()..], &changed_files);
        (State { steps, snapshot }, objection)
    }

    /// Depth first: a fix that leaves the finding in some stack, cache or start is followed by one for what is left.
    fn mend(&self, search: &mut Search<'_>, from: &State) -> Option<State> {
        let mending = cause(search.finding);
        let (assessment, _) = from.snapshot.showing(&mending).next()?;
        if !search.may_go_on() {
            return None;
        }
        let Verdicts { findings, absorbed, .. } = verdicts(&self.rules.policy, &assessment.starts, &|finding| {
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
            if !search.may_go_on() {
                break;
            }
            search.proofs += 1;
            let (mut state, objection) = self.prove(search.job, search.start, from, steps, patched);
            let own = &mut state.steps[search.start.steps.len()..];
            own[0].fix.is_unsafe |= objection.is_none() && state.snapshot.changes_nccl(&search.start.snapshot);
            let left =
                state.snapshot.showing(&mending).next().map(|(assessment, finding)| still_shows(assessment, finding));
            let refusal = match (objection, left) {
                (Some(objection), _) => refusal(&objection, &search.start.steps),
                _ if !self.allow_unsafe && own.iter().any(|step| step.fix.is_unsafe) => NotFixed::NeedsUnsafe,
                (None, None) => return Some(state),
                (None, Some(left)) => {
                    partial.push(state);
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
    fn candidates(&self, search: &mut Search<'_>, from: &State, fixes: Vec<Fix>) -> Vec<(Vec<Step>, Patched)> {
        let mut candidates = Vec::new();
        for fix in fixes.into_iter().filter(|fix| from.steps.iter().all(|step| step.fix != *fix)) {
            let step = Step::new(search.finding, fix);
            let needs_files = step.fix.changes_files();
            let steps = [&from.steps[..], &[step]].concat();
            match apply(search.job.base, search.job.supplied, &steps, self.is_at_launch(search.job.base)) {
                Ok(_) if needs_files && self.variables_only => {
                    search.refusal = search.refusal.clone().max(NotFixed::NeedsFiles)
                }
                Ok(patched) => candidates.push((needs_files, steps, patched)),
                Err(why) => search.refusal = search.refusal.clone().max(NotFixed::Unproved(why)),
            }
        }
        let by_variables = candidates.iter().take_while(|(needs_files, ..)| !needs_files).count();
        if by_variables > 1 {
            candidates[..by_variables].sort_by_cached_key(|(_, _, patched)| {
                self.readiness(&from.snapshot, &patched.invoked).iter().filter(|change| change.is_worse()).count()
            });
        }
        candidates.into_iter().map(|(_, steps, patched)| (steps, patched)).collect()
    }
}

fn refusal(objection: &Objection, earlier: &[Step]) -> NotFixed {
    match objection {
        Objection::NewFinding(finding) if earlier.iter().any(|step| step.rule == finding.rule.id()) => {
            NotFixed::Conflict(finding.rule.id().to_owned())
        }
        Objection::NewFinding(finding) => {
            NotFixed::Unproved(format!("it would cause {}: {}", finding.rule.id(), finding.message))
        }
        Objection::Moves(name, was, is) => NotFixed::Unproved(format!(
            "{name} would resolve to {} in place of {was}",
            is.as_deref().unwrap_or("nothing")
        )),
        Objection::Dependent(moved) => NotFixed::Unproved(format!(
            "{} would get {} in place of {}{}",
            moved.dependent,
            moved.is.as_deref().unwrap_or("nothing"),
            moved.was,
            if moved.breaks { ", and would no longer load" } else { "" }
        )),
        Objection::StackVanishes(stack) => NotFixed::Unproved(format!("the stack {stack} would no longer find NCCL")),
    }
}

fn still_shows(assessment: &Assessment, finding: &Finding) -> NotFixed {
    let start = finding.only_under.map(|start| format!(" under a {} start", start.word())).unwrap_or_default();
    let cache = if assessment.mounted.scenario.cache == assessment.mounted.scenario.place.runtime.cache {
        ""
    } else {
        " where ld.so.cache is built differently"
    };
    let launches = assessment.starts.runs.iter().map(|run| &run.launch);
    let setters: BTreeSet<String> = launches
        .flat_map(|launch| launch.sources.iter().filter(|(name, _)| is_relevant(name)))
        .map(|(name, source)| format!("{source} sets {name}"))
        .collect();
    if setters.is_empty() || !cache.is_empty() {
        return NotFixed::Unproved(format!("the finding would stay{start}{cache}"));
    }
    NotFixed::Overridden(format!("the finding would stay{start}, where {}", listed(setters, 3)))
}
