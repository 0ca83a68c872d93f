//! A rule, and running it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::check::{Check, Verdict};
use super::{Action, Context, Cure, Detail, Evidence, Finding, Fix, Hit};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// Worth knowing, or not decidable from the image.
    Note,
    /// Likely to hurt.
    Warning,
    /// Will hurt.
    Error,
}

impl Severity {
    pub(crate) fn word(self) -> &'static str {
        ["note", "warning", "error"][self as usize]
    }
}

/// The least severity that fails a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum FailOn {
    #[default]
    Error,
    Warning,
    Note,
    Never,
}

impl FailOn {
    pub fn fails(self, severity: Severity) -> bool {
        match self {
            Self::Error => severity >= Severity::Error,
            Self::Warning => severity >= Severity::Warning,
            Self::Note => true,
            Self::Never => false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    #[default]
    Image,
    /// A container's own spec.
    Pod,
    /// A node.
    Host,
}

impl Subject {
    pub fn word(self) -> &'static str {
        ["image", "pod", "host"][self as usize]
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Rule {
    /// Lower case with hyphens, and named for the fault.
    #[schemars(with = "String")]
    pub id: Spanned<String>,
    pub severity: Severity,
    /// What is judged.
    #[serde(default)]
    pub subject: Subject,
    /// One line. It is the finding's message unless the check has a more exact one.
    pub summary: String,
    /// What goes wrong otherwise.
    #[serde(default)]
    pub why: String,
    /// What to do by hand.
    #[serde(default)]
    pub remedy: String,
    /// Where the facts come from.
    #[serde(default)]
    pub sources: Vec<String>,
    /// The rule applies only where this holds.
    pub when: Option<Check>,
    /// What must hold.
    pub require: Check,
    /// What mends it. Without this, the check's own proposals are used.
    #[serde(default)]
    pub fix: Vec<Action>,
    /// The fix undoes something that may be deliberate, so it needs `--unsafe`.
    #[serde(default)]
    pub fix_is_unsafe: bool,
    /// When one of these rules reports too, this one becomes a line of its evidence.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub explains: Vec<Spanned<String>>,
    /// `file:line`, for a rule that is not built in.
    #[serde(skip)]
    pub place: Option<String>,
    /// The config file has set its severity, so a check cannot lower it.
    #[serde(skip)]
    pub severity_is_fixed: bool,
}

impl Rule {
    pub fn id(&self) -> &str {
        self.id.get_ref()
    }

    /// Rules in one group name the ways in which one thing fails. Trading one for another mends nothing.
    pub fn group(&self) -> &str {
        if matches!(self.require, Check::NetPlugin(_)) { "the net plugin" } else { self.id() }
    }

    /// Runs it for each stack, or once if it asks about none.
    pub fn run(&self, context: &Context) -> Vec<Hit> {
        let mut hits = Vec::new();
        for at in 0..context.stacks.len().max(1) {
            let context = context.for_stack(at);
            let (verdict, mut doubts) =
                context.site.files().doubting(|| self.verdict(&|check| check.verdict(&context)));
            let stack = context.stack_if_asked();
            // A stack that is in doubt has a finding of its own for that.
            let is_in_doubt =
                || stack.map_or(context.stacks, std::slice::from_ref).iter().any(|stack| !stack.doubts.is_empty());
            let (details, undecided) = match verdict {
                Verdict::Fail(details) => {
                    doubts.extend(stack.iter().flat_map(|stack| stack.doubts.iter().cloned()));
                    (details, !doubts.is_empty())
                }
                Verdict::Unknown(detail) => (vec![detail], true),
                // What a check could not read may have hidden a fault.
                Verdict::Pass(_) if !doubts.is_empty() && !is_in_doubt() => (vec![Detail::default()], true),
                Verdict::Pass(_) | Verdict::NotApplicable => (Vec::new(), false),
            };
            for mut detail in details {
                detail
                    .evidence
                    .extend(doubts.iter().take(2).map(|doubt| Evidence::line(format!("not known: {doubt}"))));
                if !self.fix.is_empty() {
                    detail.cure = Cure::Ready(vec![Fix::of_rule(self.fix.clone())]);
                }
                hits.push(Hit { detail, unknown: undecided, stack: stack.map(|_| at) });
            }
            if stack.is_none() {
                break;
            }
        }
        hits
    }

    /// For a subject that has no stacks.
    pub(super) fn run_once(self: &Arc<Self>, ask: &dyn Fn(&Check) -> Verdict) -> Vec<Finding> {
        let (details, unknown) = match self.verdict(ask) {
            Verdict::Fail(details) => (details, false),
            Verdict::Unknown(detail) => (vec![detail], true),
            Verdict::Pass(_) | Verdict::NotApplicable => return Vec::new(),
        };
        let finding = |mut detail: Detail| {
            let fixes = match std::mem::take(&mut detail.cure) {
                _ if !self.fix.is_empty() => vec![Fix::of_rule(self.fix.clone())],
                Cure::Ready(fixes) => fixes,
                _ => Vec::new(),
            };
            let unknown = unknown || detail.is_unknown;
            Finding { fixes, ..Finding::new(self, detail, unknown) }
        };
        details.into_iter().map(finding).collect()
    }

    fn verdict(&self, ask: &dyn Fn(&Check) -> Verdict) -> Verdict {
        match (self.when.as_ref().map(ask), || ask(&self.require)) {
            (Some(Verdict::Fail(_) | Verdict::NotApplicable), _) => Verdict::NotApplicable,
            (Some(Verdict::Unknown(why)), require) => match require() {
                Verdict::Fail(_) | Verdict::Unknown(_) => Verdict::Unknown(why),
                passed => passed,
            },
            (_, require) => require(),
        }
    }
}
