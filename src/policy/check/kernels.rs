//! Checks on whether a stack's GPU code runs on the target's machine.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::scope::Scope;
use super::verdict::Verdict;
use crate::base::path;
use crate::base::text::{in_words, listed};
use crate::elf::Code;
use crate::gpu::{Branch, DATA, Lack, Limit, Role, general, limits};
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::Evidence;
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::target::{Capability, Gpu};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum GpuCheck {
    /// The image is for the machine's CPU.
    PlatformFits,
    /// Each package's GPU code is for the vendor of the target's GPU.
    VendorFits,
    /// Each has code that the GPU can run.
    CodeFits,
    /// Where that is PTX, the target's driver can compile it.
    PtxCompiles,
    /// None has only PTX for it.
    CodeIsNative,
    /// The image sets no variable for debugging that slows the GPU down.
    NoDebugSettings,
    /// The image does not fix which GPUs a job sees.
    DevicesAreFree,
}

impl GpuCheck {
    pub fn scope(self) -> Scope {
        match self {
            Self::PlatformFits | Self::NoDebugSettings | Self::DevicesAreFree => Scope::Image,
            Self::VendorFits | Self::CodeFits | Self::PtxCompiles | Self::CodeIsNative => Scope::Stack,
        }
    }

    pub fn verdict(self, context: &Context) -> Verdict {
        match self {
            Self::PlatformFits => other_platform(context),
            Self::NoDebugSettings => Verdict::faults(Some(debug_settings(context))),
            Self::DevicesAreFree => Verdict::faults(Some(fixed_devices(context))),
            _ => Verdict::faults(self.lacking_code(context)),
        }
    }

    fn reports(self, lack: &Lack) -> bool {
        self == match lack {
            Lack::OtherVendor => Self::VendorFits,
            Lack::Code | Lack::Forbidden(_) => Self::CodeFits,
            Lack::Driver(..) => Self::PtxCompiles,
            Lack::MachineCode(_) => Self::CodeIsNative,
        }
    }

    /// A package is a finding each, unless it has one cause with the first.
    fn lacking_code(self, context: &Context) -> Option<Vec<Observation>> {
        let gpu = context.mounted.scenario.place.gpu.as_ref()?;
        let facts = context.facts()?;
        let kernels = facts.kernels();
        context.aside.raise_all(&kernels.unread);
        let mut all = limits(&facts.stack, kernels, gpu);
        let is_doomed = all.iter().any(|limit| limit.is_fatal() && limit.package.role() == Role::Main);
        all.retain(|limit| self.reports(&limit.lack) && !(is_doomed && self == Self::CodeIsNative));
        // A framework for the right vendor leaves the other one's libraries unused.
        let is_stray = |it: &Limit| it.lack == Lack::OtherVendor && it.package.role() < Role::Loaded;
        if facts.stack.python.is_some() && kernels.used().any(|it| it.role() == Role::Main) && !is_doomed {
            all.retain(|limit| !is_stray(limit));
        }
        all.sort_by_key(|limit| (limit.package.role() != Role::Main, limit.package.is_vendors(), !limit.is_fatal()));
        let Some((first, others)) = all.split_first() else { return Some(Vec::new()) };
        let (alike, apart): (Vec<_>, Vec<_>) = others.iter().partition(|limit| {
            let is_own_cause = matches!(limit.lack, Lack::Code | Lack::Driver(..));
            !is_own_cause && std::mem::discriminant(&limit.lack) == std::mem::discriminant(&first.lack)
                || limit.package.is_vendors()
        });
        let names = in_words(alike.iter().map(|limit| &limit.package.label), 4);
        let more = (!alike.is_empty()).then(|| Evidence::line(format!("the same goes for {names}")));
        let rest = apart.into_iter().map(|limit| describe(context, limit, gpu));
        Some([describe(context, first, gpu).lines(more)].into_iter().chain(rest).collect())
    }
}

/// `torch 2.7.1 has no code for b200`
pub fn stated(limit: &Limit, gpu: &str) -> String {
    let label = &limit.package.label;
    let file = path::file_name(&limit.file.path);
    let who = if limit.is_whole { label.clone() } else { format!("{file} of {label}") };
    match &limit.lack {
        Lack::OtherVendor => {
            let is_nvidias = limit.file.code.all().iter().any(|code| code.sm().is_some());
            format!("{who} is built for {}", if is_nvidias { "NVIDIA's GPUs" } else { "AMD's GPUs" })
        }
        Lack::Code => format!("{who} has no code for {gpu}"),
        Lack::Forbidden(variable) => format!("{variable} rules out the code that {who} has for {gpu}"),
        Lack::Driver(isa, driver) => {
            format!("{who} has only PTX {isa} for {gpu}, which driver {driver} cannot compile")
        }
        Lack::MachineCode(_) => format!("{who} has only PTX for {gpu}, which is compiled at first use"),
    }
}

fn describe(context: &Context, limit: &Limit, gpu: &Gpu) -> Observation {
    let file = limit.file;
    let lists = general(&file.code.containers);
    let name = |code: &Code| code.to_string().split('@').next().unwrap_or_default().to_owned();
    let held = listed(lists.first().into_iter().flat_map(|(list, _)| list).map(name), 16);
    let own = match &gpu.capability {
        Some(Capability::Nvidia(number)) => format!("sm_{number}"),
        other => other.iter().map(ToString::to_string).collect(),
    };
    let observation = Observation::new(&limit.package.name, stated(limit, &gpu.name))
        .at(&file.path)
        .line(context.files().with_origin(&file.path))
        .line(format!("it holds {held}, and {} is {own}", gpu.name));
    match limit.lack {
        Lack::Forbidden(variable) => {
            observation.line(context.quote_env(variable)).hint(FixHint::Ready(vec![without(variable)]))
        }
        Lack::Driver(isa, _) | Lack::MachineCode(isa) => {
            observation.line(format!("PTX {isa} needs a driver of the branch {}", Branch::for_ptx(isa).words()))
        }
        Lack::OtherVendor | Lack::Code => observation,
    }
    .at_most(Severity::Warning, !limit.is_fatal())
    .at_most(Severity::Note, matches!(limit.lack, Lack::MachineCode(_)) && file.role != Role::Main)
}

fn without(variable: &str) -> Fix {
    Fix { is_unsafe: true, ..Fix::new([Action::set(variable, "0")]) }
}

fn other_platform(context: &Context) -> Verdict {
    let place = &context.mounted.scenario.place;
    let own = &context.mounted.view.machine.architecture;
    let Some(wanted) = &place.architecture else { return Verdict::NotApplicable };
    let message = format!("the image is for {own}, and the CPU of {} is {wanted}", place.label());
    let machine = format!("its files run on {} alone", context.mounted.view.machine.triplet);
    Verdict::holds(wanted == own, Observation::new(wanted, message).line(machine))
}

/// What the one who starts it sets is meant for this run.
fn baked_in<'a>(context: &Context<'a>, name: &str) -> Option<&'a String> {
    context.env().get(name).filter(|_| !context.launch.given.contains(name))
}

fn debug_settings(context: &Context) -> Vec<Observation> {
    let describe = |(name, effect): (&String, &String)| {
        let observation = Observation::new(name, format!("{name}=1 {effect}")).line(context.quote_env(name));
        observation.hint(FixHint::Ready(vec![without(name)]))
    };
    DATA.debugging
        .iter()
        .filter(|(name, _)| baked_in(context, name).is_some_and(|it| it == "1"))
        .map(describe)
        .collect()
}

/// A script that sets it may well choose for each rank.
fn fixed_devices(context: &Context) -> Vec<Observation> {
    let describe = |name: &String| {
        let value = baked_in(context, name).filter(|_| !context.launch.sources.contains_key(name))?;
        let effect =
            if ["", "-1"].contains(&value.as_str()) { "hides every GPU" } else { "fixes which GPUs a job sees" };
        let observation = Observation::new(name, format!("{name} {effect}")).line(context.quote_env(name));
        Some(observation.hint(FixHint::Ready(vec![Fix::new([Action::unset(name)])])))
    };
    DATA.devices.chosen_by.iter().filter_map(describe).collect()
}
