//! General checks on the target, variables and labels.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::Invalid;
use super::context::Context;
use super::verdict::Verdict;
use crate::base::pattern::{Glob, Regex};
use crate::base::text::{UNKNOWN, shortened, unknown_name};
use crate::launch::Launch;
use crate::nccl::Outcome;
use crate::policy::action::Fix;
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::target::{PLATFORMS, Place, Target, Targets};

const NONE: &str = "none";

/// Where the image is judged for. Every fact that is given must hold. `none` stands for one that the target leaves
/// open.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TargetIs {
    #[schemars(with = "Option<String>")]
    fabric: Option<Spanned<String>>,
    #[schemars(with = "Option<String>")]
    gpu: Option<Spanned<String>>,
    #[schemars(with = "Option<String>")]
    instance: Option<Spanned<String>>,
    #[schemars(with = "Option<String>")]
    runtime: Option<Spanned<String>>,
    /// The image's: `amd64` or `arm64`.
    #[schemars(with = "Option<String>")]
    architecture: Option<Spanned<String>>,
}

impl TargetIs {
    fn facts(&self) -> [(&'static str, &Option<Spanned<String>>); 5] {
        [
            ("fabric", &self.fabric),
            ("gpu", &self.gpu),
            ("instance", &self.instance),
            ("runtime", &self.runtime),
            ("architecture", &self.architecture),
        ]
    }

    pub fn verdict(&self, place: &Place, architecture: Option<&str>) -> Verdict {
        let actual = [
            place.fabric.as_ref().map(|it| it.name.as_str()),
            place.gpu.as_ref().map(|it| it.name.as_str()),
            place.instance.as_ref().map(|it| it.name.as_str()),
            Some(&place.runtime.name),
            architecture,
        ];
        Verdict::all(self.facts().into_iter().zip(actual).filter_map(|((fact, wanted), actual)| {
            let actual = actual.unwrap_or(NONE);
            Some(Verdict::holds(
                wanted.as_ref()?.get_ref() == actual,
                Observation::fact(fact, format!("the target's {fact} is {actual}")),
            ))
        }))
    }

    pub fn validate(&self, targets: &Targets) -> Result<(), Invalid> {
        let of = |name: fn(&Target) -> Option<&String>| {
            targets.all().iter().filter_map(name).map(String::as_str).chain([NONE]).collect::<Vec<_>>()
        };
        let known = [
            of(|target| Some(&target.fabric.as_ref()?.name)),
            of(|target| Some(&target.gpu.as_ref()?.name)),
            of(|target| Some(&target.instance.as_ref()?.name)),
            of(|target| Some(&target.runtime.as_ref()?.name)),
            PLATFORMS.machine.iter().map(|machine| machine.architecture.as_str()).collect(),
        ];
        if self.facts().iter().all(|(_, wanted)| wanted.is_none()) {
            return Err((None, "`target` needs at least one fact".into()));
        }
        self.facts().into_iter().zip(known).try_for_each(|((fact, wanted), known)| match wanted {
            Some(wanted) if !known.contains(&wanted.get_ref().as_str()) => {
                Err((Some(wanted.span()), unknown_name(fact, wanted.get_ref(), known)))
            }
            _ => Ok(()),
        })
    }
}

/// A named value. With the name alone, it must be set.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ValueIs {
    name: String,
    /// `false`: it must not be set.
    set: Option<bool>,
    equals: Option<String>,
    one_of: Option<Vec<String>>,
    matches: Option<Regex>,
    /// `true`: a value that the user's own launch gives counts as not set.
    #[serde(default)]
    baked_in: bool,
}

impl ValueIs {
    pub fn on_env(&self, context: &Context) -> Verdict {
        let described = Context { launch: context.described, ..context.clone() };
        self.doubt_value(&described);
        self.judge(
            described.env().get(&self.name).filter(|_| self.counts(described.launch)),
            Observation::fact(&self.name, described.quote_env(&self.name)),
        )
    }

    /// Whether it is set may be sure where its value is not.
    fn doubt_value(&self, context: &Context) {
        let has_tests = self.equals.is_some() || self.one_of.is_some() || self.matches.is_some();
        if self.counts(context.launch) && (has_tests || context.env().is_unsure(&self.name)) {
            context.env().read(&self.name, &context.files().doubts);
        }
    }

    pub fn on_variable(&self, context: &Context) -> Verdict {
        let settings = context.settings();
        self.doubt_value(context);
        let setting = if context.env().contains_key(&self.name) {
            settings.values.get(&self.name)
        } else {
            settings.setting(&self.name)
        };
        let Some(setting) = setting.filter(|_| self.counts(context.launch)) else {
            return self.judge(None, Observation::fact(&self.name, format!("{} is not set", self.name)));
        };
        // Under `not`, the cure is to take the setting away.
        let hint = FixHint::Ready(vec![Fix::new([setting.change(&self.name, None)])]);
        let fact = Observation::fact(&self.name, context.quote(&self.name, setting));
        match self.judge(Some(&setting.value), fact.clone()) {
            Verdict::Pass(_) => Verdict::Pass(vec![fact.hint(hint)]),
            other => other,
        }
    }

    pub fn on_label(&self, context: &Context) -> Verdict {
        let value = context.mounted.view.config.labels.get(&self.name);
        let state = value.map_or_else(|| "is not set".to_owned(), |value| format!("is {:?}", shortened(value, 160)));
        self.judge(value, Observation::fact(&self.name, format!("the label {} {state}", self.name)))
    }

    pub fn on_list(&self, values: &[(String, String)], owner: &str) -> Verdict {
        let value = values.iter().rfind(|(name, _)| *name == self.name).map(|(_, value)| value);
        let state =
            value.map_or_else(|| "does not set".to_owned(), |value| format!("has {:?} for", shortened(value, 160)));
        self.judge(value, Observation::fact(&self.name, format!("{owner} {state} {}", self.name)))
    }

    fn counts(&self, launch: &Launch) -> bool {
        !self.baked_in || !launch.given.contains(&self.name)
    }

    fn judge(&self, value: Option<&String>, fact: Observation) -> Verdict {
        let Some(value) = value.filter(|_| self.set != Some(false)) else {
            return Verdict::holds(value.is_none() && self.set == Some(false), fact);
        };
        let tests = [
            self.equals.as_ref().map(|wanted| wanted == value),
            self.one_of.as_ref().map(|wanted| wanted.contains(value)),
            self.matches.as_ref().map(|pattern| pattern.0.is_match(value)),
        ];
        if value.contains(UNKNOWN) && tests.iter().any(Option::is_some) {
            Verdict::Unknown(fact)
        } else {
            Verdict::holds(!tests.contains(&Some(false)), fact)
        }
    }
}

/// A `:` list in the image's ENV. Entries are globs, and a trailing slash does not count.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct PathList {
    name: String,
    /// Each must be there, in any order.
    #[serde(default)]
    contains: Vec<Glob>,
    /// These must come first, in this order.
    #[serde(default)]
    starts_with: Vec<Glob>,
    /// None may be there.
    #[serde(default)]
    lacks: Vec<Glob>,
}

pub fn is_entry(glob: &Glob, entry: &str) -> bool {
    [entry, entry.trim_end_matches('/'), &format!("{entry}/")].iter().any(|spelling| glob.matches(spelling))
}

impl PathList {
    pub fn is_empty(&self) -> bool {
        self.contains.is_empty() && self.starts_with.is_empty() && self.lacks.is_empty()
    }

    pub fn verdict(&self, context: &Context) -> Verdict {
        let described = Context { launch: context.described, ..context.clone() };
        let name = &self.name;
        let value = described.env().read(&self.name, &context.files().doubts).unwrap_or_default();
        let entries: Vec<&str> = value.split(':').collect();
        let has = |glob: &&Glob| entries.iter().any(|entry| is_entry(glob, entry));
        let mut faults: Vec<String> =
            self.contains.iter().filter(|glob| !has(glob)).map(|glob| format!("{name} lacks {glob}")).collect();
        faults.extend(self.lacks.iter().filter(has).map(|glob| format!("{name} has {glob}")));
        let misplaced = self
            .starts_with
            .iter()
            .enumerate()
            .find(|(at, glob)| !entries.get(*at).is_some_and(|entry| is_entry(glob, entry)));
        faults.extend(misplaced.map(|(at, glob)| format!("entry {} of {name} is not {glob}", at + 1)));
        let holds = faults.is_empty();
        let observation =
            faults.into_iter().fold(Observation::fact(name, described.quote_env(name)), Observation::line);
        if value.contains(UNKNOWN) { Verdict::Unknown(observation) } else { Verdict::holds(holds, observation) }
    }
}

/// `what` is the check's key.
pub fn stack_is(context: &Context, what: &str, glob: &Glob) -> Verdict {
    let name = context.facts().map_or(NONE, |facts| &facts.stack.name);
    Verdict::holds(glob.matches(name), Observation::fact(what, format!("the {what} is {name}")))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OutcomeIs {
    Plugin,
    Builtin,
    Fails,
}

impl OutcomeIs {
    pub fn verdict(self, context: &Context) -> Verdict {
        let Some(nccl) = context.nccl() else { return Verdict::NotApplicable };
        // Whether a built-in transport can work has no bearing on whether a plugin is selected.
        let outcome = if self == Self::Plugin { nccl.net.outcome() } else { *nccl.outcome };
        let (actual, fact) = match outcome {
            Outcome::Plugin => (
                Self::Plugin,
                format!("NCCL selects {}", nccl.net.selected().map_or("a plugin", |plugin| &plugin.path)),
            ),
            Outcome::Builtin => (Self::Builtin, "NCCL selects a built-in transport".to_owned()),
            Outcome::Fails => (Self::Fails, "NCCL does not start".to_owned()),
        };
        Verdict::holds(actual == self, Observation::fact("outcome", fact))
    }
}
