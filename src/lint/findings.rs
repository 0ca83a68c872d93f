//! Folding every rule's objections, over all stacks and launches, into one finding for each cause.

use std::collections::{BTreeSet, HashMap};

use crate::base::text::listed;
use crate::policy::{Context, Cure, Evidence, Finding, Severity, Subject};
use crate::stack::Start;

struct Gathered {
    finding: Finding,
    cure: Cure,
    /// The launch and stack that its evidence is from.
    first: (usize, usize),
    /// The launches that it shows in, and those in which it is certain.
    launches: BTreeSet<usize>,
    certain: BTreeSet<usize>,
}

/// `contexts` are the direct start, then the ways through the shell. Returns the findings, and those that they
/// absorbed.
pub fn gather(
    contexts: &[Context],
    start: Option<Start>,
    fixes: &dyn Fn(&Finding) -> usize,
) -> (Vec<Finding>, Vec<Finding>) {
    let mut findings = Vec::new();
    for rule in contexts[0].policy.enabled().filter(|rule| rule.subject == Subject::Image) {
        let (mut gathered, mut places) = (Vec::<Gathered>::new(), HashMap::new());
        for (launch, context) in contexts.iter().enumerate() {
            for mut hit in rule.run(context) {
                let (cure, first) = (std::mem::take(&mut hit.detail.cure), (launch, hit.stack.unwrap_or(0)));
                let finding = Finding::new(rule, hit.detail, false);
                let at = *places.entry((finding.subject.clone(), finding.message.clone())).or_insert_with(|| {
                    gathered.push(Gathered {
                        finding: finding.clone(),
                        cure,
                        first,
                        launches: BTreeSet::new(),
                        certain: BTreeSet::new(),
                    });
                    gathered.len() - 1
                });
                let known = &mut gathered[at];
                known.finding.severity = known.finding.severity.max(finding.severity);
                known.launches.insert(launch);
                known.certain.extend((!hit.unknown).then_some(launch));
                let name = hit
                    .stack
                    .map(|stack| &context.stacks[stack].name)
                    .filter(|name| !known.finding.stacks.contains(name));
                known.finding.stacks.extend(name.cloned());
            }
        }
        for mut one in gathered {
            settle(&mut one, contexts, start);
            let most = fixes(&one.finding);
            if most > 0 {
                one.finding.fixes = one.cure.fixes(&contexts[one.first.0].for_stack(one.first.1), most);
                one.finding.fixes.iter_mut().for_each(|fix| fix.is_unsafe |= rule.fix_is_unsafe);
            }
            findings.push(one.finding);
        }
    }
    let absorbed = absorb(&mut findings);
    findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.unknown));
    (findings, absorbed)
}

/// Decides how sure it is, and says which start it is about.
fn settle(one: &mut Gathered, contexts: &[Context], start: Option<Start>) {
    let (shell, finding) = (1..contexts.len(), &mut one.finding);
    let (in_direct, in_shell) = (one.launches.contains(&0), shell.clone().any(|way| one.launches.contains(&way)));
    let sure_in_shell =
        shell.clone().all(|way| one.certain.contains(&way) && (in_direct || contexts[way].launch.opaque.is_empty()));
    finding.unknown = if in_direct && (start != Some(Start::Shell) || !in_shell) {
        !one.certain.contains(&0)
    } else {
        !sure_in_shell
    };
    let changes = |way: usize| {
        let (direct, launch) = (contexts[0].launch, contexts[way].launch);
        let set = launch
            .relevant()
            .filter(|(name, value)| direct.env.get(*name) != Some(value))
            .map(|(name, _)| format!("{} sets {name}", launch.source(name)));
        listed(
            set.chain(
                direct
                    .relevant()
                    .filter(|(name, _)| !launch.env.contains_key(*name))
                    .map(|(name, _)| format!("a script unsets {name}")),
            ),
            2,
        )
    };
    let condition = |way: usize| {
        Some(listed(&contexts[way].launch.guesses, 2))
            .filter(|guesses| !guesses.is_empty())
            .map(|guesses| format!(", if {guesses}"))
            .unwrap_or_default()
    };
    match shell.clone().find(|way| one.launches.contains(way) != in_direct) {
        Some(way) if in_direct => {
            finding.only_under = (!in_shell).then_some(Start::Direct);
            let how = if in_shell {
                format!("a shell start is free of it{}", condition(way))
            } else {
                "only under a direct start".to_owned()
            };
            finding.evidence.push(Evidence::line(format!("{how}: {}", changes(way))));
        }
        Some(way) => {
            finding.only_under = Some(Start::Shell);
            let condition =
                if shell.clone().all(|way| one.launches.contains(&way)) { String::new() } else { condition(way) };
            finding.evidence.push(Evidence::line(format!("only under a shell start{condition}: {}", changes(way))));
            finding
                .evidence
                .extend(contexts[way].launch.opaque.first().map(|line| Evidence::line(format!("not known: {line}"))));
        }
        None => {}
    }
    if finding.unknown || start.zip(finding.only_under).is_some_and(|(used, faulty)| used != faulty) {
        finding.severity = Severity::Note;
    }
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
