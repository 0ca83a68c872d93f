//! The typed checks that rules pick from.

mod advisory;
mod clues;
mod content;
mod context;
mod driver;
mod host;
mod jit;
mod kernels;
mod libfabric;
mod loading;
mod log;
mod modules;
mod net_plugin;
mod packages;
mod plugin;
mod pod;
mod prediction;
mod python;
mod question;
mod scope;
mod setting;
mod starting;
mod transport;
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
pub use jit::too_old as too_old_compiler;
pub use kernels::stated as limit_in_words;
pub use log::LogContext;
pub use packages::validate_pin;
pub use pod::{PodContext, as_meant};
pub use prediction::Prediction;
pub use question::Case;
pub use scope::{Scope, Subject};
pub use verdict::Verdict;

use crate::base::pattern::Glob;
use crate::inventory::Component;
use crate::nccl::PluginKind;
use crate::target::Targets;
use crate::transport::Transports;
use question::Question;

const NESTING_LIMIT: usize = 16;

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
    Package(packages::PackageIs),
    /// The stack's name matches this glob.
    Stack(Glob),
    /// As `stack`, but a rule with this check is run for every Python environment and for `system`, whether or not they use NCCL.
    Environment(Glob),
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
    Transport(transport::TransportCheck),
    Loading(loading::Loading),
    Python(python::Python),
    Gpu(kernels::GpuCheck),
    Jit(jit::Jit),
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
    Log(log::LogCheck),
    /// Judged over a whole run, and not for one image.
    Waivers {},
}

/// Where the mistake is, if a name has a place of its own, and what it is.
type Invalid = (Option<Range<usize>>, String);

impl Check {
    /// The one place that says what each check is about, and what answers it.
    fn question(&self) -> Question<'_> {
        use Scope::{Image, NcclStack, Stack};
        match self {
            Self::All(checks) => Question::All(checks),
            Self::Any(checks) => Question::Any(checks),
            Self::Not(check) => Question::Not(check),
            Self::Target(check) => Question::Target(check),
            Self::Env(check) => Question::of(Image, |context| check.on_env(context)),
            Self::Variable(check) => Question::of(NcclStack, |context| check.on_variable(context)),
            Self::Label(check) => Question::of(Image, |context| check.on_label(context)),
            Self::EnvPath(check) => Question::of(Image, |context| check.verdict(context)),
            Self::File(check) => Question::of(Image, |context| check.verdict(context)),
            Self::LdConf(check) => Question::of(Image, |context| check.verdict(context)),
            Self::Library(check) => Question::of(NcclStack, |context| check.verdict(context)),
            Self::Symbol(check) => Question::of(check.scope(), |context| check.verdict(context)),
            Self::Component(check) => Question::of(check.scope(), |context| check.verdict(context)),
            Self::Stack(glob) => Question::of(NcclStack, |context| setting::stack_is(context, "stack", glob)),
            Self::Environment(glob) => Question::of(Stack, |context| setting::stack_is(context, "environment", glob)),
            Self::Outcome(check) => Question::of(NcclStack, |context| check.verdict(context)),
            Self::NetPlugin(check) => Question::of(NcclStack, |context| check.verdict(context)),
            Self::Plugin(check) => Question::of(NcclStack, |context| check.verdict(context)),
            Self::NamedPlugin(kind) => {
                Question::of(NcclStack, |context| Verdict::faults(plugin::named_and_lost(context, *kind)))
            }
            Self::Libfabric(check) => Question::of(NcclStack, |context| check.verdict(context)),
            Self::Verbs(check) => Question::of(NcclStack, |context| check.verdict(context)),
            Self::SingleBuild(name) => {
                let scope = if Transports::include(name.get_ref()) { Stack } else { NcclStack };
                Question::of(scope, |context| Verdict::faults(verbs::mixed_builds(context, name.get_ref())))
            }
            Self::Transport(check) => Question::of(Stack, |context| check.verdict(context)),
            Self::Loading(check) => Question::of(check.scope(), |context| check.verdict(context)),
            Self::Python(check) => Question::of(Stack, |context| check.verdict(context)),
            Self::Gpu(check) => Question::of(check.scope(), |context| check.verdict(context)),
            Self::Jit(check) => Question::of(Stack, |context| check.verdict(context)),
            Self::Package(check) => Question::of(Stack, |context| check.verdict(context)),
            Self::Versions(check) => Question::of(NcclStack, |context| check.verdict(context)),
            Self::Variables(check) => Question::of(NcclStack, |context| check.verdict(context)),
            Self::Ucc(check) => Question::of(Image, |context| check.verdict(context)),
            Self::Driver(check) => Question::of(check.scope(), |context| check.verdict(context)),
            Self::Starting(check) => Question::of(check.scope(), |context| check.verdict(context)),
            Self::PodEnv(check) => Question::of_pod(|pod| check.on_list(&pod.container.invocation.env, "the pod")),
            Self::PodResource(glob) => Question::of_pod(|pod| pod.asks_for(glob)),
            Self::Pod(check) => Question::of_pod(|pod| check.verdict(pod)),
            Self::Host(check) => Question::of_host(|host| host.analyse(*check)),
            Self::HostFile(file) => Question::of_host(|host| host.has_file(file)),
            Self::Log(check) => Question::Log(Box::new(|context| check.verdict(context))),
            // `policy::waiver` answers it, once every image has been judged.
            Self::Waivers {} => Question::of(Image, |_| Verdict::NotApplicable),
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
            Self::Package(check) => check.validate(),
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
