//! Checks on UCX, NIXL, NVSHMEM and Open MPI.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::verdict::Verdict;
use crate::base::path;
use crate::loader::{Load, Tried, Via};
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::{Evidence, describe_fault, how_found, installed_in};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::transport::{Gap, LIBFABRIC, Lost, Mend, Mixed, Transport, Usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TransportCheck {
    /// Each one that is used starts, and can use the fabric and the GPU's memory.
    Available,
    /// The libfabric that one gets has CUDA support.
    LibfabricHasCuda,
    /// NIXL gets the libfabric that it was built against.
    OwnLibfabric,
    /// Each extension gets the NVSHMEM that it was built against.
    OwnNvshmem,
}

impl TransportCheck {
    pub fn verdict(self, context: &Context) -> Verdict {
        Verdict::faults(match self {
            Self::Available | Self::LibfabricHasCuda => self.gaps(context),
            Self::OwnLibfabric if context.fabric().is_none_or(|it| it.libfabric_provider.is_none()) => None,
            Self::OwnLibfabric => given_another(context, LIBFABRIC),
            Self::OwnNvshmem => given_another(context, "nvshmem"),
        })
    }

    fn gaps(self, context: &Context) -> Option<Vec<Observation>> {
        let facts = context.facts()?;
        let is_ours = |gap: &Gap| (gap.lost == Lost::GpuMemoryInLibfabric) == (self == Self::LibfabricHasCuda);
        let faults = |transport: &Transport| {
            let (mut gaps, doubts) =
                context.files().doubts.during(|| transport.gaps(&facts.stack, facts.need(context.fabric())));
            gaps.retain(|gap| !gap.is_incidental && is_ours(gap));
            context.aside.raise_all(doubts.iter().filter(|_| gaps.is_empty()));
            let found =
                gaps.iter().map(|gap| Observation { doubts: doubts.clone(), ..describe(context, transport, gap) });
            found.collect::<Vec<_>>()
        };
        Some(facts.transports().used().flat_map(faults).collect())
    }
}

fn describe(context: &Context, transport: &Transport, gap: &Gap) -> Observation {
    let component = transport.copy.component;
    let (part, effect) = match (gap.lost, context.fabric()) {
        (Lost::Everything, _) => ("start", "cannot work".to_owned()),
        (Lost::Fabric, Some(fabric)) => ("fabric", format!("cannot use {}", fabric.title)),
        (Lost::Fabric, None) => ("fabric", "cannot reach other nodes".to_owned()),
        (Lost::GpuMemory | Lost::GpuMemoryInLibfabric, _) => ("memory", "cannot use GPU memory".to_owned()),
    };
    let reason = match &transport.usage {
        Usage::Asked(reason) | Usage::Likely(reason) => Some(format!("imglint takes it to be used, since {reason}")),
        Usage::Idle => None,
    };
    let fixes = gap.mends.iter().map(|mend| fix(gap, mend).moving([&component.name]));
    let hint = match &gap.load {
        Some(load) if gap.mends.is_empty() => {
            FixHint::Open(load.found().map_or(&load.request.name, |found| &found.opened).clone())
        }
        _ => FixHint::Ready(fixes.collect()),
    };
    Observation::new(format!("{} {part}", component.name), format!("{} {effect}: {}", component.title(), gap.cause))
        .at(&transport.copy.path)
        .lines(gap.settings.iter().map(|(name, setting)| Evidence::line(context.quote(name, setting))))
        .lines(gap.load.iter().flat_map(|load| search(context, load)))
        .lines(gap.lines.iter().map(Evidence::line))
        .lines([installed_in(context.mounted, &transport.copy)])
        .lines(reason.map(Evidence::line))
        .hint(hint)
        .at_most(Severity::Warning, !matches!(transport.usage, Usage::Asked(_)))
}

fn search(context: &Context, load: &Load) -> Vec<Evidence> {
    match &load.request.steps[..] {
        [only] if only.via == Via::Path && only.result == Tried::Absent => {
            vec![Evidence::line(format!("it looks for {}, which is not there", only.path))]
        }
        _ => describe_fault(context.mounted, load),
    }
}

/// A setting that a file has is changed there.
fn fix(gap: &Gap, mend: &Mend) -> Fix {
    let change = |(name, value): &(String, String)| match gap.settings.iter().find(|(set, _)| set == name) {
        Some((_, setting)) => setting.change(name, Some(value)),
        None => Action::set(name, value),
    };
    Fix { is_unsafe: mend.is_unsafe, ..Fix::new(mend.changes.iter().map(change).collect::<Vec<_>>()) }
}

fn given_another(context: &Context, component: &str) -> Option<Vec<Observation>> {
    let facts = context.facts()?;
    let describe = |Mixed { user, title, own, given, versions: [built_for, loaded] }| {
        let name = path::file_name(&user);
        Observation::new(name, format!("{name} was built against {title} {built_for}, and gets {loaded}"))
            .at(&user)
            .line(format!("its own search path leads to {own}"))
            .line(format!("the process has {}", how_found(context.mounted, &given.request, &given.path)))
            .hint(FixHint::Prefer(vec![own]))
    };
    Some(facts.transports().mixed_up(&facts.stack, component).into_iter().map(describe).collect())
}
