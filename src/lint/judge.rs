//! Judging one image at one place, under each way that it can start.

use std::cell::OnceCell;
use std::rc::Rc;

use super::{Column, Linter, Subject, findings};
use crate::policy::{Context, Finding, Variants};
use crate::stack::{Inventory, Launch, Outcome, Site, Stack, Start};
use crate::target::{CacheState, Place};

/// The stacks under one launch.
pub struct Run {
    pub launch: Launch,
    pub stacks: Vec<Stack>,
    /// Why a stack may be missing from them.
    pub doubts: Vec<String>,
}

pub struct Judgement {
    pub site: Site,
    /// Why it was judged for a fabric that nobody named.
    pub inferred: Option<String>,
    /// The direct start, then each way through the shell, if those differ from it.
    pub runs: Vec<Run>,
    /// The start that the user described. `None` judges both alike.
    start: Option<Start>,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// Findings that became evidence of others.
    pub absorbed: Vec<Finding>,
    pub(super) table: OnceCell<Vec<Column>>,
}

impl Judgement {
    /// The launch whose stacks are shown.
    pub fn reported(&self) -> &Run {
        &self.runs[usize::from(self.start == Some(Start::Shell))]
    }
}

impl Linter {
    /// With no fabric named, an image that carries a fabric's plugin is judged for that fabric, unless it is a pod's.
    /// `fixes` is how many fixes to work out for each finding.
    pub fn judge(&self, subject: &Subject, place: &Place, fixes: usize) -> Judgement {
        let (place, by_node) = &self.implied_place(subject, place);
        let mut site = Site::new(&subject.ground, place, place.runtime.cache, None);
        let implied = site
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
            site.place = self.as_found(subject, place);
            reason
        });
        Judgement { inferred: inferred.or_else(|| by_node.clone()), ..self.judge_site(subject, site, fixes) }
    }

    /// At exactly this place, and with this cache whatever the runtime does.
    pub fn judge_under(
        &self,
        subject: &Subject,
        place: &Place,
        cache: CacheState,
        inventory: Option<Rc<Inventory>>,
    ) -> Judgement {
        self.judge_site(subject, Site::new(&subject.ground, place, cache, inventory), 0)
    }

    fn judge_site(&self, subject: &Subject, site: Site, fixes: usize) -> Judgement {
        let (runs, start) = runs(subject, &site);
        let mut judgement = Judgement {
            site,
            inferred: None,
            runs,
            start,
            findings: Vec::new(),
            absorbed: Vec::new(),
            table: OnceCell::new(),
        };
        (judgement.findings, judgement.absorbed) = self.findings(subject, &judgement, &|_| fixes);
        judgement
    }

    /// The findings, and those that they absorbed. `fixes` says how many fixes to work out for each.
    pub fn findings(
        &self,
        subject: &Subject,
        judgement: &Judgement,
        fixes: &dyn Fn(&Finding) -> usize,
    ) -> (Vec<Finding>, Vec<Finding>) {
        let variants = Variants::default();
        let contexts = judgement.runs.iter().map(|Run { launch, stacks, doubts }| Context {
            policy: &self.rules.policy,
            image: subject.image,
            hidden_symlinks: subject.hidden_symlinks,
            site: &judgement.site,
            variants: &variants,
            launch,
            described: &judgement.reported().launch,
            stacks,
            doubts,
            current: 0,
            asked: Rc::default(),
        });
        findings::gather(&contexts.collect::<Vec<_>>(), judgement.start, fixes)
    }

    /// The launch whose stacks are shown, without judging anything.
    pub fn described_launch(&self, subject: &Subject, site: &Site) -> Launch {
        let (mut launches, start) = launches(subject, site);
        launches.swap_remove(usize::from(start == Some(Start::Shell)))
    }
}

/// The direct start, then the ways through the shell that matter, and which start is the real one.
fn launches(subject: &Subject, site: &Site) -> (Vec<Launch>, Option<Start>) {
    let (direct, invocation) = (Launch::direct(site, &subject.env), &site.ground.invocation);
    let ways = direct.through_shell(site, &subject.image.config);
    let differs = ways.iter().any(|way| way.relevant().ne(direct.relevant()));
    let start = match invocation.command {
        Some(_) if differs || ways.iter().any(|way| !way.opaque.is_empty()) => Some(Start::Shell),
        Some(_) => Some(Start::Direct),
        None => invocation.start,
    };
    let ways = ways.into_iter().filter(|_| differs || start == Some(Start::Shell));
    ([direct].into_iter().chain(ways).collect(), start)
}

fn runs(subject: &Subject, site: &Site) -> (Vec<Run>, Option<Start>) {
    let (launches, start) = launches(subject, site);
    let run = |launch: Launch| {
        let (mut stacks, mut doubts) = site.files().doubting(|| site.stacks(&launch.env));
        doubts.extend(site.doubts.iter().filter(|_| stacks.is_empty()).cloned());
        for stack in stacks.iter_mut().filter(|stack| !stack.doubts.is_empty()) {
            stack.doubts.splice(..0, launch.unknown_values());
        }
        Run { launch, stacks, doubts }
    };
    let mut runs: Vec<Run> = launches.into_iter().map(run).collect();
    if let ([_, first, others @ ..], Some(Start::Shell)) = (&mut runs[..], start) {
        doubt_where_ways_differ(first, others);
    }
    (runs, start)
}

/// One answer is shown for the shell start, so it must hold whichever way the scripts go.
fn doubt_where_ways_differ(shown: &mut Run, others: &[Run]) {
    let answer = |stack: &Stack| {
        (
            stack.outcome,
            stack.nccl.as_ref().map(|nccl| nccl.installed.path.clone()),
            stack.net.selected().map(|plugin| plugin.path.clone()),
        )
    };
    for stack in &mut shown.stacks {
        let differing = others.iter().find(|other| {
            other.stacks.iter().find(|it| it.name == stack.name).is_none_or(|it| answer(it) != answer(stack))
        });
        let guesses = differing
            .into_iter()
            .flat_map(|other| &other.launch.guesses)
            .filter(|guess| !shown.launch.guesses.contains(guess));
        stack
            .doubts
            .extend(guesses.map(|guess| format!("it differs if {guess}")).chain(shown.launch.opaque.iter().cloned()));
        if differing.is_some() && stack.doubts.is_empty() {
            stack.doubts.push("it depends on how the start-up scripts go".into());
        }
        if !stack.doubts.is_empty() {
            stack.outcome = Outcome::Unknown;
        }
    }
}
