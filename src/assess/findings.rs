//! Folding every rule's objections, over all stacks and launches, into one finding for each cause.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::starts::{Starts, Taken, Way};
use crate::base::doubt::{Doubt, Unjudged};
use crate::base::text::{counted, in_words, listed};
use crate::launch::{Launch, Route};
use crate::mount::Start;
use crate::policy::{Context, Evidence, Finding, FixHint, Policy, Scope, Severity, Subject};

#[derive(Default)]
pub struct Verdicts {
    /// Worst first.
    pub findings: Vec<Finding>,
    /// Findings that became evidence of others.
    pub absorbed: Vec<Finding>,
    /// Rules that found nothing, and may have missed something.
    pub unjudged: Vec<Unjudged>,
}

struct Gathered {
    finding: Finding,
    hint: FixHint,
    /// The run and stack that its evidence is from.
    first: (usize, Option<usize>),
    /// The runs that it shows in, each with the doubts about it there. `None` is certain.
    runs: BTreeMap<usize, Option<Vec<Doubt>>>,
}

impl Gathered {
    fn is_certain_in(&self, way: &Way) -> bool {
        self.runs.get(&way.run) == Some(&None)
    }

    fn shows_in(&self, taken: &Taken) -> bool {
        taken.ways.iter().any(|way| self.runs.contains_key(&way.run))
    }

    fn cause(&self) -> (&str, &str) {
        (self.finding.rule.group(), &self.finding.key)
    }
}

/// `contexts` has one for each run. `fixes` says how many fixes to work out for a finding.
pub fn gather(policy: &Policy, contexts: &[Context], starts: &Starts, fixes: &dyn Fn(&Finding) -> usize) -> Verdicts {
    let (gathered, blocked) = run_rules(policy, contexts, starts);
    let certain: Vec<Vec<bool>> = starts.routes.iter().map(|taken| certain_under(taken, &gathered)).collect();
    let mut findings = Vec::new();
    for (at, one) in gathered.into_iter().enumerate() {
        let is_certain: Vec<bool> = certain.iter().map(|route| route[at]).collect();
        let Some(mut finding) = settled(&one, starts, &is_certain) else { continue };
        let most = fixes(&finding);
        if most > 0 {
            let context = contexts[one.first.0].for_stack(one.first.1);
            finding.fixes = context.files().doubts.during(|| one.hint.fixes(&context, most)).0;
            finding.fixes.iter_mut().for_each(|fix| fix.is_unsafe |= finding.rule.fix_is_unsafe);
        }
        findings.push(finding);
    }
    let absorbed = absorb(&mut findings);
    findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.unknown));
    let about = |(doubt, rules): (Doubt, BTreeSet<&str>)| {
        doubt.about(format!("{}: {}", counted(rules.len(), "rule"), listed(rules, 3)))
    };
    Verdicts { findings, absorbed, unjudged: blocked.into_iter().map(about).collect() }
}

/// The objections, and for each doubt the rules that it keeps from passing.
fn run_rules<'a>(
    policy: &'a Policy,
    contexts: &[Context],
    starts: &Starts,
) -> (Vec<Gathered>, BTreeMap<Doubt, BTreeSet<&'a str>>) {
    let counts =
        |run: usize| starts.routes.iter().any(|taken| taken.counts && taken.ways.iter().any(|way| way.run == run));
    let mut gathered: Vec<Gathered> = Vec::new();
    let mut blocked = BTreeMap::<Doubt, BTreeSet<&str>>::new();
    for rule in policy.enabled().filter(|rule| rule.subject == Subject::Image) {
        let mut places = HashMap::new();
        for (run, context) in contexts.iter().enumerate() {
            let (hits, doubts) = rule.run(context);
            for doubt in doubts.into_iter().filter(|_| counts(run)) {
                blocked.entry(doubt).or_default().insert(rule.id());
            }
            for mut hit in hits {
                let hint = std::mem::take(&mut hit.observation.hint);
                let doubts = hit.unknown.then(|| std::mem::take(&mut hit.observation.doubts));
                let finding = Finding::new(rule, hit.observation, false);
                let at = *places.entry((finding.key.clone(), finding.message.clone())).or_insert_with(|| {
                    let first = (run, hit.stack.or_else(|| context.each_in(Scope::NcclStack).next()?.current));
                    gathered.push(Gathered { finding: finding.clone(), hint, first, runs: BTreeMap::new() });
                    gathered.len() - 1
                });
                let known = &mut gathered[at];
                known.finding.severity = known.finding.severity.max(finding.severity);
                // It is certain if it is so in any stack.
                let in_run = known.runs.entry(run).or_insert(Some(Vec::new()));
                *in_run = in_run.take().zip(doubts).map(|(earlier, more)| [earlier, more].concat());
                let name = hit.stack.map(|stack| &context.all_facts[stack].stack.name);
                known.finding.stacks.extend(name.filter(|name| !known.finding.stacks.contains(name)).cloned());
            }
        }
    }
    (gathered, blocked)
}

/// For each objection, whether it is a fault of this route however its scripts go. When each way ends in some error,
/// those errors are.
fn certain_under(taken: &Taken, gathered: &[Gathered]) -> Vec<bool> {
    let mut by_cause = HashMap::<_, BTreeSet<usize>>::new();
    for one in gathered {
        by_cause
            .entry(one.cause())
            .or_default()
            .extend(taken.ways.iter().filter(|way| one.is_certain_in(way)).map(|way| way.run));
    }
    let in_every_way = |one: &Gathered| taken.ways.iter().all(|way| by_cause[&one.cause()].contains(&way.run));
    let is_error = |one: &Gathered| one.finding.severity == Severity::Error;
    let of_some_ways: Vec<&Gathered> = gathered.iter().filter(|one| is_error(one) && !in_every_way(one)).collect();
    let is_doomed = taken.ways.iter().all(|way| of_some_ways.iter().any(|one| one.is_certain_in(way)));
    let is_certain = |one: &Gathered| {
        taken.ways.iter().any(|way| one.is_certain_in(way)) && (in_every_way(one) || is_doomed && is_error(one))
    };
    gathered.iter().map(is_certain).collect()
}

/// Decides how sure it is, and says which start it is about. `is_certain` has an entry for each route.
fn settled(one: &Gathered, starts: &Starts, is_certain: &[bool]) -> Option<Finding> {
    let routes = || starts.routes.iter().zip(is_certain);
    let (taken, is_certain) = routes()
        .find(|(taken, is_certain)| taken.counts && **is_certain)
        .or_else(|| routes().find(|(taken, _)| taken.counts && one.shows_in(taken)))
        .or_else(|| routes().find(|(_, is_certain)| **is_certain))?;
    let mut finding = Finding { unknown: !is_certain, ..one.finding.clone() };
    if finding.unknown || !taken.counts {
        finding.severity = Severity::Note;
    }
    let (with, without): (Vec<&Way>, Vec<&Way>) = taken.ways.iter().partition(|way| one.runs.contains_key(&way.run));
    let shows_under =
        |start: Start| starts.routes.iter().any(|other| other.route.start() == start && one.shows_in(other));
    let has_both = starts.routes.iter().any(|other| other.route.start() != taken.route.start());
    finding.only_under =
        (has_both && shows_under(Start::Direct) != shows_under(Start::Shell)).then(|| taken.route.start());
    let launch = &starts.runs[with[0].run].launch;
    if let Some(free) = without.first() {
        let condition =
            listed(with[0].guesses.iter().filter(|guess| !free.guesses.contains(guess)).map(|guess| &guess.why), 2);
        let condition = if condition.is_empty() {
            "in one of the ways that its scripts can go".to_owned()
        } else {
            format!("if {condition}")
        };
        finding.evidence.push(compared(
            &format!("under {}, {condition}", taken.route.words()),
            &starts.runs[free.run].launch,
            launch,
        ));
    } else if let Some(free) = starts.routes.iter().find(|other| !one.shows_in(other)) {
        let faulty = starts.routes.iter().filter(|other| one.shows_in(other)).map(|other| other.route.words());
        let how = format!("only under {}", in_words(faulty, 4));
        finding.evidence.push(compared(&how, &starts.runs[free.ways[0].run].launch, launch));
    }
    if finding.unknown {
        let own = with.iter().filter_map(|way| one.runs[&way.run].clone()).flatten();
        finding.doubt(own.chain(without.first().into_iter().flat_map(|free| free.apart_from(with[0]))));
    }
    Some(finding)
}

/// `only under a login shell: /etc/profile:3 sets NCCL_NET`
fn compared(how: &str, free: &Launch, faulty: &Launch) -> Evidence {
    let names: BTreeSet<&String> = free.relevant().chain(faulty.relevant()).map(|(name, _)| name).collect();
    let change = |name: &String| {
        let is_by_script = |launch: &&Launch| launch.sources.contains_key(name) && !launch.given.contains(name);
        let by_script = [faulty, free].into_iter().find(is_by_script);
        if faulty.route == Route::Ranks && !faulty.env.contains_key(name) {
            return format!("mpirun does not pass {name} on");
        }
        match by_script.or([faulty, free].into_iter().find(|launch| launch.sources.contains_key(name))) {
            Some(launch) if launch.route == faulty.route && !is_by_script(&faulty) && is_by_script(&free) => {
                format!("otherwise {} sets {name}", launch.source(name))
            }
            Some(launch) if launch.env.contains_key(name) => format!("{} sets {name}", launch.source(name)),
            _ => format!("{name} is unset on the way"),
        }
    };
    let of_variables = names.into_iter().filter(|name| free.env.get(*name) != faulty.env.get(*name)).map(change);
    let of_files = [faulty, free].into_iter().flat_map(|launch| &launch.changes).flat_map(|changes| &changes.bearing);
    let changes = listed(of_variables.chain(of_files.map(|change| format!("a script changes {change}"))), 2);
    Evidence::line(if changes.is_empty() { how.to_owned() } else { format!("{how}: {changes}") })
}

/// A finding whose rule `explains` another that was reported too becomes a line of that one.
fn absorb(findings: &mut Vec<Finding>) -> Vec<Finding> {
    let mut absorbed = Vec::new();
    for at in (0..findings.len()).rev() {
        let cause = findings[at].clone();
        let explained = |other: &Finding| {
            let covers = other.stacks.is_empty() || cause.stacks.iter().all(|stack| other.stacks.contains(stack));
            cause.rule.explains.iter().any(|id| id.get_ref() == other.rule.id())
                && other.rule.id() != cause.rule.id()
                && covers
                && !other.unknown
        };
        if let Some(effect) =
            findings.iter_mut().find(|other| explained(other)).filter(|_| cause.severity > Severity::Note)
        {
            effect.evidence.push(Evidence::line(format!("{} [{}]", cause.message, cause.rule.id())));
            effect.severity = effect.severity.max(cause.severity);
            effect.fixes.extend(cause.fixes);
            absorbed.push(findings.remove(at));
        }
    }
    absorbed
}
