//! What a review comes to, and how that is worded within the API server's limits.

use serde_json::Value;

use crate::base::text::{printable, shortened};
use crate::policy::{Rules, Severity};
use crate::report::ImageReport;

/// The API server cuts warnings past these.
const WARNING_LENGTH: usize = 250;
const WARNING_COUNT: usize = 15;
const MESSAGE_LENGTH: usize = 4000;
/// Of those that deny, and of the others. No answer has room for more, so the rest are only counted.
const OBJECTION_LIMIT: usize = 32;

/// Worst last.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    #[default]
    Skipped,
    Passed,
    Pending,
    Unknown,
    Failed,
}

#[derive(Default)]
pub struct Outcome {
    pub standing: Standing,
    /// In enforce mode, these deny the pod.
    blocking: Objections,
    others: Objections,
}

#[derive(Default)]
struct Objections {
    kept: Vec<Objection>,
    more: usize,
}

struct Objection {
    /// `error[rule]`, `pending` or `unknown`
    label: String,
    about: String,
    /// The message first.
    lines: Vec<String>,
    /// The fix, or else what to do by hand.
    cure: Vec<String>,
}

impl Standing {
    pub fn word(self) -> &'static str {
        ["skipped", "passed", "pending", "unknown", "failed"][self as usize]
    }
}

impl Outcome {
    pub fn lacks_verdict(&mut self, standing: Standing, blocks: bool, about: &str, why: &str) {
        self.object(
            standing,
            blocks,
            Objection::new(standing.word(), about, vec![printable(&format!("not judged: {why}"))]),
        );
    }

    pub fn weigh(&mut self, reports: &[ImageReport], about: &str, rules: &Rules) {
        self.standing = self.standing.max(Standing::Passed);
        for report in reports {
            for finding in &report.findings {
                let blocks = finding.fails(rules.threshold);
                let standing = match () {
                    () if finding.unknown => Standing::Unknown,
                    () if blocks => Standing::Failed,
                    () if finding.severity > Severity::Note => Standing::Passed,
                    () => continue,
                };
                let mut lines = finding.told_lines();
                lines.splice(1..1, report.remarks().iter().map(|remark| printable(remark)));
                let label = format!("{}[{}]", finding.word(), finding.rule);
                self.object(standing, blocks, Objection::new(&label, about, lines).with_cure(finding.cure_lines()));
            }
            for gap in report.unjudged.iter().filter(|gap| gap.finding.is_none()) {
                let lines = vec![printable(&format!("not judged: {}: {}", gap.what, gap.doubt.why))];
                let help = gap.doubt.help.iter().map(|help| printable(&format!("help: {help}"))).collect();
                self.object(
                    Standing::Unknown,
                    rules.threshold.counts_unknown,
                    Objection::new("unknown", about, lines).with_cure(help),
                );
            }
        }
    }

    /// Adds a cause of what is unknown. It does not change the answer.
    pub fn explain(&mut self, cause: &str) {
        self.object(self.standing, false, Objection::new("note", "the object", vec![printable(cause)]));
    }

    fn object(&mut self, standing: Standing, blocks: bool, objection: Objection) {
        self.standing = self.standing.max(standing);
        let list = if blocks { &mut self.blocking } else { &mut self.others };
        if list.kept.iter().any(|known| known.headline() == objection.headline()) {
            return;
        }
        if list.kept.len() < OBJECTION_LIMIT { list.kept.push(objection) } else { list.more += 1 }
    }

    pub fn blocks(&self) -> bool {
        !self.blocking.kept.is_empty()
    }

    pub fn labels(&self) -> String {
        let labels = Self::told(&[&self.blocking, &self.others], 2 * OBJECTION_LIMIT, |it| vec![it.label.clone()], "");
        shortened(&labels.join(", "), MESSAGE_LENGTH)
    }

    pub fn headlines(&self) -> Value {
        Self::told(&[&self.blocking, &self.others], WARNING_COUNT, |it| vec![it.headline()], "").into()
    }

    /// Why it is denied.
    pub fn message(&self) -> String {
        let mut message = String::new();
        for (at, objection) in self.blocking.kept.iter().enumerate() {
            let text = shortened(&objection.in_full(), MESSAGE_LENGTH);
            if at > 0 && message.len() + text.len() > MESSAGE_LENGTH {
                return message + &left_out(self.blocking.kept.len() - at + self.blocking.more);
            }
            message += &(text + "\n");
        }
        if self.blocking.more > 0 { message + &left_out(self.blocking.more) } else { message.trim_end().to_owned() }
    }

    /// A denial's message has those that deny.
    pub fn warnings(&self, is_denied: bool) -> Vec<String> {
        let lists: &[&Objections] = if is_denied { &[&self.others] } else { &[&self.blocking, &self.others] };
        Self::told(lists, WARNING_COUNT, Objection::as_warnings, "imglint: ")
    }

    /// At most `most` lines, of which the last counts the objections that did not fit.
    fn told(
        lists: &[&Objections],
        most: usize,
        lines: impl Fn(&Objection) -> Vec<String>,
        prefix: &str,
    ) -> Vec<String> {
        let mut told = Vec::new();
        let mut untold: usize = lists.iter().map(|list| list.kept.len() + list.more).sum();
        for own in lists.iter().flat_map(|list| &list.kept).map(lines) {
            if told.len() + own.len() + usize::from(untold > 1) > most {
                break;
            }
            told.extend(own);
            untold -= 1;
        }
        told.extend((untold > 0).then(|| format!("{prefix}{}", left_out(untold))));
        told
    }
}

fn left_out(count: usize) -> String {
    format!("and {count} more, which `imglint pod` shows")
}

fn capped(lines: Vec<String>) -> Vec<String> {
    lines.iter().map(|line| shortened(line, MESSAGE_LENGTH)).collect()
}

impl Objection {
    fn new(label: &str, about: &str, lines: Vec<String>) -> Self {
        Self { label: label.to_owned(), about: about.to_owned(), lines: capped(lines), cure: Vec::new() }
    }

    fn with_cure(self, cure: Vec<String>) -> Self {
        Self { cure: capped(cure), ..self }
    }

    fn headline(&self) -> String {
        shortened(&printable(&format!("{}: {}, in {}", self.label, self.lines[0], self.about)), MESSAGE_LENGTH)
    }

    fn in_full(&self) -> String {
        [self.headline()]
            .into_iter()
            .chain(self.lines[1..].iter().chain(&self.cure).cloned())
            .collect::<Vec<_>>()
            .join("\n  ")
    }

    /// A warning is one short line, so the cure gets its own. Half a cure would mislead.
    fn as_warnings(&self) -> Vec<String> {
        let cure = match &self.cure[..] {
            [] => None,
            [line] if line.len() < WARNING_LENGTH - 10 => Some(line.as_str()),
            _ => Some("the fix is too long for a warning; `imglint pod` shows it"),
        };
        let headline = self.headline();
        [headline.as_str()]
            .into_iter()
            .chain(cure)
            .map(|line| shortened(&format!("imglint: {line}"), WARNING_LENGTH))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::doubt::{Doubt, Unjudged};
    use crate::policy::{RuleSources, Threshold};

    fn weighed(unjudged: Vec<Unjudged>, fail_on_unknown: bool) -> Outcome {
        let rules = Rules::load(&RuleSources::default()).unwrap();
        let mut outcome = Outcome::default();
        outcome.weigh(
            &[ImageReport { unjudged, ..ImageReport::blank() }],
            "container c",
            &Rules { threshold: Threshold { counts_unknown: fail_on_unknown, ..rules.threshold }, ..rules },
        );
        outcome
    }

    #[test]
    fn what_was_not_judged_is_unknown_unless_a_finding_tells_of_it() {
        let gap = Doubt::new("it is too long").help("pass --env").about("/start.sh");
        let lenient = weighed(vec![gap.clone()], false);
        assert_eq!((lenient.standing.word(), lenient.blocks()), ("unknown", false));
        assert_eq!(
            lenient.warnings(false),
            ["imglint: unknown: not judged: /start.sh: it is too long, in container c", "imglint: help: pass --env"]
        );
        assert!(weighed(vec![gap.clone()], true).message().contains("/start.sh: it is too long"));
        let told = weighed(vec![Unjudged { finding: Some("f".into()), ..gap }], true);
        assert_eq!((told.standing.word(), told.blocks()), ("passed", false));
    }

    #[test]
    fn objections_that_do_not_fit_are_counted() {
        let outcome = weighed((0..100).map(|at| Doubt::new("why").about(at.to_string())).collect(), true);
        let warnings = outcome.warnings(false);
        assert_eq!((warnings.len(), warnings[14].as_str()), (15, "imglint: and 86 more, which `imglint pod` shows"));
        assert!(outcome.message().ends_with("and 68 more, which `imglint pod` shows"));
    }
}
