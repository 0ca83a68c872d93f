//! The typed checks that rules pick from.

mod advisory;
mod content;
mod context;
mod driver;
mod host;
mod libfabric;
mod loading;
mod net_plugin;
mod plugin;
mod pod;
mod scope;
mod setting;
mod starting;
mod ucc;
mod variables;
mod verbs;
mod verdict;
mod versions;

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

pub use advisory::Advisory;
pub use context::{Context, Variants};
pub use host::HostContext;
pub use pod::{PodContext, as_meant};
pub use scope::Subject;
pub use verdict::Verdict;

use crate::base::doubt::Answer;
use crate::base::pattern::Glob;
use crate::inventory::Component;
use crate::nccl::PluginKind;
use crate::target::Targets;

const NESTING_LIMIT: usize = 16;

/// One check that fails for sure decides it, whatever is in doubt about the others.
fn all_of(context: &Context, checks: &[Check], turned: fn(Verdict) -> Verdict) -> Verdict {
    let doubts = &context.files().doubts;
    let mut answers: Vec<_> = checks.iter().map(|check| doubts.answer(|| turned(check.verdict(context)))).collect();
    if answers.iter().any(|answer| matches!(answer.guess(), Verdict::Fail(_)) && answer.doubts.is_empty()) {
        answers.retain(|answer| answer.doubts.is_empty());
    }
    Verdict::all(answers.into_iter().map(Answer::into_value))
}

/// A question about a rule's subject. It passes, fails, does not apply, or cannot be decided.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub enum Check {
    All(Vec<Check>),
    Any(Vec<Check>),
    Not(Box<Check>),
    Target(setting::TargetIs),
    /// A variable of the image's ENV, with `--env` on top.
    Env(setting::ValueIs),
    /// A variable as NCCL sees it: from the launch, or else from NCCL's config files.
    Variable(setting::ValueIs),
    Label(setting::ValueIs),
    EnvPath(setting::PathList),
    File(content::FileIs),
    LdConf(content::LdConf),
    Library(content::Library),
    Symbol(content::Symbols),
    Component(versions::ComponentIs),
    /// The stack's name matches this glob.
    Stack(Glob),
    /// What NCCL selects.
    Outcome(setting::OutcomeIs),
    // The analyses behind the built-in rules.
    NetPlugin(net_plugin::NetPlugin),
    Plugin(plugin::PluginCheck),
    /// A plugin of this kind that a variable names must open.
    NamedPlugin(PluginKind),
    Libfabric(libfabric::Libfabric),
    Verbs(verbs::Verbs),
    /// A process holds one build of this component.
    SingleBuild(#[schemars(with = "String")] toml::Spanned<String>),
    Loading(loading::Loading),
    Versions(versions::Versions),
    Variables(variables::Variables),
    Ucc(ucc::UccCheck),
    Driver(driver::Driver),
    Starting(starting::Starting),
    /// For a pod: a variable that it sets itself.
    PodEnv(setting::ValueIs),
    /// For a pod: the container asks for a resource that matches this glob.
    PodResource(Glob),
    Pod(pod::Pod),
    Host(host::Host),
    HostFile(host::HostFile),
    /// Judged over a whole run, and not for one image.
    Waivers {},
}

/// Where the mistake is, if a name has a place of its own, and what it is.
type Invalid = (Option<Range<usize>>, String);

impl Check {
    pub fn verdict(&self, context: &Context) -> Verdict {
        match self {
            Self::Target(check) => {
                check.verdict(&context.mounted.scenario.place, Some(&context.mounted.view.machine.architecture))
            }
            Self::Env(check) => check.on_env(context),
            Self::Variable(check) => check.on_variable(context),
            Self::Label(check) => check.on_label(context),
            Self::EnvPath(check) => check.verdict(context),
            Self::File(check) => check.verdict(context),
            Self::LdConf(check) => check.verdict(context),
            Self::Library(check) => check.verdict(context),
            Self::Symbol(check) => check.verdict(context),
            Self::Component(check) => check.verdict(context),
            Self::Stack(glob) => setting::stack_is(context, glob),
            Self::Outcome(check) => check.verdict(context),
            Self::NetPlugin(check) => check.verdict(context),
            Self::Plugin(check) => check.verdict(context),
            Self::NamedPlugin(kind) => Verdict::faults(plugin::named_and_lost(context, *kind)),
            Self::Libfabric(check) => check.verdict(context),
            Self::Verbs(check) => check.verdict(context),
            Self::SingleBuild(component) => Verdict::faults(verbs::mixed_builds(context, component.get_ref())),
            Self::Loading(check) => check.verdict(context),
            Self::Versions(check) => check.verdict(context),
            Self::Variables(check) => check.verdict(context),
            Self::Ucc(check) => check.verdict(context),
            Self::Driver(check) => check.verdict(context),
            Self::Starting(check) => check.verdict(context),
            Self::All(checks) => all_of(context, checks, |verdict| verdict),
            Self::Any(checks) => all_of(context, checks, Verdict::negated).negated(),
            _ => self.combined(&|inner| inner.verdict(context)),
        }
    }

    /// For `all`, `any` and `not`, whatever the subject.
    fn combined(&self, verdict: &dyn Fn(&Self) -> Verdict) -> Verdict {
        match self {
            Self::All(checks) => Verdict::all(checks.iter().map(verdict)),
            Self::Any(checks) => Verdict::all(checks.iter().map(|check| verdict(check).negated())).negated(),
            Self::Not(check) => verdict(check).negated(),
            _ => Verdict::NotApplicable,
        }
    }

    fn subjects(&self) -> &'static [Subject] {
        match self {
            Self::All(_) | Self::Any(_) | Self::Not(_) => &[Subject::Image, Subject::Pod, Subject::Host],
            Self::Target(_) => &[Subject::Image, Subject::Pod],
            Self::Host(_) | Self::HostFile(_) => &[Subject::Host],
            Self::PodEnv(_) | Self::PodResource(_) | Self::Pod(_) => &[Subject::Pod],
            _ => &[Subject::Image],
        }
    }

    fn children(&self) -> &[Self] {
        match self {
            Self::All(checks) | Self::Any(checks) => checks,
            Self::Not(check) => std::slice::from_ref(check),
            _ => &[],
        }
    }

    pub fn asks_for_advisories(&self) -> bool {
        matches!(self, Self::Versions(versions::Versions::NoAdvisory))
            || self.children().iter().any(Self::asks_for_advisories)
    }

    /// Catches what would otherwise pass or fail in silence.
    pub fn validate(&self, subject: Subject, targets: &Targets, depth: usize) -> Result<(), Invalid> {
        match self {
            _ if !self.subjects().contains(&subject) => {
                let own = self.subjects()[0].word();
                let wanted = subject.word();
                Err((None, format!("its subject is {wanted:?}, and it has a check for the subject {own:?}")))
            }
            _ if depth > NESTING_LIMIT => Err((None, format!("checks nest deeper than the limit of {NESTING_LIMIT}"))),
            Self::All(checks) | Self::Any(checks) if checks.is_empty() => {
                Err((None, "`all` and `any` need at least one check".into()))
            }
            Self::Target(check) => check.validate(targets),
            Self::EnvPath(check) if check.is_empty() => {
                Err((None, "`env-path` needs `contains`, `starts-with` or `lacks`".into()))
            }
            Self::Component(versions::ComponentIs { name, .. }) | Self::SingleBuild(name) => {
                Component::named(name.get_ref()).map(drop).map_err(|unknown| (Some(name.span()), unknown))
            }
            _ => self.children().iter().try_for_each(|check| check.validate(subject, targets, depth + 1)),
        }
    }
}
