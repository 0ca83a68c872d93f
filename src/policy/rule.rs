//! A rule, and running it.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::action::{Action, Fix};
use super::check::{Case, Check, Context, Scope, Subject, Verdict};
use super::hint::FixHint;
use super::observation::Hit;
use super::severity::Severity;
use crate::base::doubt::Doubt;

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
    /// For a built-in rule, the name of its file in `rules/book/`.
    #[serde(skip)]
    pub set: Option<String>,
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

    /// Runs it as often as its checks' scope says. The doubts are those that may have hidden a fault.
    pub fn run(&self, context: &Context) -> (Vec<Hit>, Vec<Doubt>) {
        let collector = &context.files().doubts;
        let scope = self.when.iter().map(Check::scope).fold(self.require.scope(), Scope::max);
        let mut hits = Vec::new();
        let ((), hiding) = context.aside.during(|| {
            for context in context.each_in(scope) {
                let (verdict, doubts) = collector.during(|| self.verdict(Case::Image(&context)));
                let stack = context.current;
                let place = context.facts().map_or("the image", |facts| &facts.stack.name);
                tracing::trace!("rule {} in {place}: {}", self.id(), verdict.word());
                let (observations, is_undecided) = match verdict {
                    Verdict::Fail(observations) => (observations, false),
                    Verdict::Unknown(observation) => (vec![observation], true),
                    Verdict::Pass(_) | Verdict::NotApplicable => {
                        context.aside.raise_all(&doubts);
                        (Vec::new(), false)
                    }
                };
                for mut observation in observations {
                    observation.doubts.extend(doubts.iter().cloned());
                    if !self.fix.is_empty() {
                        observation.hint = FixHint::Ready(vec![Fix::of_rule(self.fix.clone())]);
                    }
                    let stack = observation.stack.or(stack);
                    hits.push(Hit { unknown: is_undecided || !observation.doubts.is_empty(), observation, stack });
                }
            }
        });
        (hits, hiding)
    }

    /// If what it requires holds for sure, it does not matter whether the rule applies.
    pub fn verdict(&self, case: Case) -> Verdict {
        let doubts = case.doubts();
        let ask = |check: &Check| check.verdict(case);
        let Some(when) = self.when.as_ref().map(|when| doubts.answer(|| ask(when))) else { return ask(&self.require) };
        let is_ruled_out = matches!(when.guess(), Verdict::Fail(_) | Verdict::NotApplicable);
        if is_ruled_out && when.doubts.is_empty() {
            return Verdict::NotApplicable;
        }
        let require = doubts.answer(|| ask(&self.require));
        let holds = matches!(require.guess(), Verdict::Pass(_) | Verdict::NotApplicable);
        if holds && require.doubts.is_empty() {
            return require.into_value();
        }
        match (when.into_value(), require.into_value()) {
            _ if is_ruled_out => Verdict::NotApplicable,
            (Verdict::Unknown(why), _) if !holds => Verdict::Unknown(why),
            (_, require) => require,
        }
    }
}
