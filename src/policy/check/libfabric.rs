//! Checks on the libfabric that the plugin gets.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::verdict::Verdict;
use crate::base::path;
use crate::inventory::ComponentFile;
use crate::nccl::{Nccl, Plugin, companion};
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::{describe_fault, how_found, installed_in};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::target::Fabric;
use crate::transport::{LIBFABRIC, PROVIDER_LIST, allows, failed_runtime, has_provider};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Libfabric {
    /// The plugin gets the libfabric that was installed for it.
    Own,
    /// That libfabric has CUDA support.
    HasCuda,
    /// It has the fabric's provider.
    HasProvider,
    /// `FI_PROVIDER` allows that provider.
    ProviderAllowed,
}

impl Libfabric {
    pub fn verdict(self, context: &Context) -> Verdict {
        let Some((fabric, (nccl, _))) = context.fabric().and_then(|fabric| Some((fabric, context.running()?))) else {
            return Verdict::NotApplicable;
        };
        let plugin = nccl.net.selected().filter(|plugin| plugin.serves(fabric) == Some(true));
        let libfabric = || Some((plugin?, plugin?.dependency(LIBFABRIC)?, fabric.libfabric_provider.as_deref()?));
        Verdict::faults(match self {
            Self::Own => libfabric().map(|(plugin, loaded, _)| shadowed(context, plugin, &loaded, fabric)),
            Self::HasCuda => libfabric().map(|(plugin, loaded, _)| without_cuda(context, nccl, plugin, &loaded)),
            Self::HasProvider => libfabric().map(|(plugin, loaded, name)| {
                let observation = Observation::new(
                    name,
                    format!("{loaded} has no {name} provider, so the plugin cannot use {}", fabric.title),
                )
                .at(&loaded.path);
                let others = context
                    .mounted
                    .inventory
                    .of(LIBFABRIC)
                    .filter(|other| other.has_feature(name))
                    .map(|other| other.path.clone());
                // Sites mount their own libfabric for fabrics that have no verbs provider.
                let observation = observation
                    .line(loaded_as(context, plugin, &loaded))
                    .hint(FixHint::Prefer(others.collect()))
                    .at_most(Severity::Warning, fabric.verbs_providers.is_empty());
                (!has_provider(&plugin.load.process, &loaded, &nccl.settings, name)).then_some(observation)
            }),
            Self::ProviderAllowed => libfabric().map(|(_, loaded, name)| {
                let setting = nccl.settings.setting(PROVIDER_LIST).filter(|_| !allows(&nccl.settings, name))?;
                let observation = Observation::new(
                    PROVIDER_LIST,
                    format!("{PROVIDER_LIST} leaves out {name}, so the plugin cannot use {}", fabric.title),
                );
                Some(
                    observation
                        .at(&loaded.path)
                        .line(context.quote(PROVIDER_LIST, setting))
                        .hint(FixHint::Ready(vec![Fix::new([Action::set(PROVIDER_LIST, name)])])),
                )
            }),
        })
    }
}

fn loaded_as(context: &Context, plugin: &Plugin, loaded: &ComponentFile) -> String {
    let object = plugin.load.closure().find(|object| object.path == loaded.path);
    format!(
        "the plugin gets {}",
        object.map_or_else(|| loaded.path.clone(), |object| how_found(context.mounted, &object.request, &loaded.path))
    )
}

fn shadowed(context: &Context, plugin: &Plugin, loaded: &ComponentFile, fabric: &Fabric) -> Option<Observation> {
    let own = companion(context.mounted, plugin.installed.as_ref()?)
        .filter(|own| own.has_feature(fabric.libfabric_provider.as_deref().unwrap_or_default()))?;
    let is_distributions = plugin
        .load
        .process
        .libc
        .default_folders
        .iter()
        .any(|folder| context.files().real_path(folder).as_deref() == Some(path::parent(&loaded.path)));
    let observation = Observation::new(LIBFABRIC, format!("the distribution's {loaded} loads ahead of Amazon's"))
        .at(&loaded.path)
        .line(loaded_as(context, plugin, loaded));
    is_distributions
        .then(|| observation.lines([installed_in(context.mounted, own)]).hint(FixHint::Prefer(vec![own.path.clone()])))
}

fn without_cuda(context: &Context, nccl: &Nccl, plugin: &Plugin, loaded: &ComponentFile) -> Option<Observation> {
    // RCCL has no use for it, and older releases lack the string that shows it.
    nccl.library.as_ref().filter(|library| library.installed.component.name == "nccl" && loaded.shows_features())?;
    let observation = |message: String| {
        Observation::new(LIBFABRIC, message).at(&loaded.path).line(loaded_as(context, plugin, loaded))
    };
    if !loaded.has_feature("cuda") {
        return Some(observation(format!("{loaded} was built without CUDA support, so GPUDirect RDMA is off")));
    }
    let load = failed_runtime(&plugin.load.process, loaded)?;
    let name = &load.request.name;
    Some(
        observation(format!("{loaded} cannot open {name}, so its CUDA support is off"))
            .lines(describe_fault(context.mounted, &load))
            .hint(FixHint::BareName { name: name.to_owned() }),
    )
}
