//! Checks on the libraries between NCCL and the NIC: libfabric, verbs and their providers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Verdict;
use crate::base::path;
use crate::loader::{Fault, Load, Mode, Process};
use crate::policy::evidence::{describe_fault, how_found, installed_in};
use crate::policy::{Action, Context, Cure, Detail, Evidence, Fix, Severity};
use crate::stack::verbs::{self, Provider};
use crate::stack::{Installed, Plugin, Settings, Stack};
use crate::target::Fabric;

const LIBFABRIC: &str = "libfabric";
const PROVIDER_LIST: &str = "FI_PROVIDER";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FabricCheck {
    /// The plugin gets the libfabric that was installed for it.
    OwnLibfabric,
    /// That libfabric has CUDA support.
    LibfabricHasCuda,
    /// It has the fabric's provider.
    LibfabricHasProvider,
    /// `FI_PROVIDER` allows that provider.
    ProviderAllowed,
    /// libibverbs loads.
    VerbsLoad,
    /// A verbs provider for the fabric's NIC is there.
    VerbsProviderPresent,
    /// That provider is of libibverbs' own ABI.
    VerbsProviderCompatible,
}

impl FabricCheck {
    pub fn verdict(self, context: &Context) -> Verdict {
        let Some((fabric, (stack, _))) = context.fabric().and_then(|fabric| Some((fabric, context.running()?))) else {
            return Verdict::NotApplicable;
        };
        let plugin = stack.net.selected().filter(|plugin| plugin.serves(fabric) == Some(true));
        let libfabric = || Some((plugin?, plugin?.dependency(LIBFABRIC)?, fabric.libfabric_provider.as_deref()?));
        Verdict::faults(match self {
            Self::OwnLibfabric => libfabric().map(|(plugin, loaded, _)| shadowed(context, plugin, &loaded, fabric)),
            Self::LibfabricHasCuda => {
                libfabric().map(|(plugin, loaded, _)| without_cuda(context, stack, plugin, &loaded))
            }
            Self::LibfabricHasProvider => libfabric().map(|(plugin, loaded, name)| {
                let detail = Detail::new(
                    name,
                    format!("{loaded} has no {name} provider, so the plugin cannot use {}", fabric.title),
                )
                .at(&loaded.path);
                let others = context
                    .site
                    .inventory
                    .of(LIBFABRIC)
                    .filter(|other| other.has_feature(name))
                    .map(|other| other.path.clone());
                // Sites mount their own libfabric for fabrics that have no verbs provider.
                let detail = detail
                    .line(loaded_as(context, plugin, &loaded))
                    .cure(Cure::Prefer(others.collect()))
                    .at_most(Severity::Warning, fabric.verbs_providers.is_empty());
                (!has_provider(plugin, &loaded, &stack.settings, name)).then_some(detail)
            }),
            Self::ProviderAllowed => libfabric().map(|(_, loaded, name)| {
                let setting = stack.settings.values.get(PROVIDER_LIST).filter(|_| !allows(&stack.settings, name))?;
                let detail = Detail::new(
                    PROVIDER_LIST,
                    format!("{PROVIDER_LIST} leaves out {name}, so the plugin cannot use {}", fabric.title),
                );
                Some(
                    detail
                        .at(&loaded.path)
                        .line(context.quote(PROVIDER_LIST, setting))
                        .cure(Cure::Ready(vec![Fix::new([Action::set(PROVIDER_LIST, name)])])),
                )
            }),
            _ => Some(
                verbs_fault(stack, fabric)
                    .map(|fault| describe_verbs(context, fabric, fault))
                    .filter(|(check, _)| *check == self)
                    .map(|(_, detail)| detail),
            ),
        })
    }
}

fn loaded_as(context: &Context, plugin: &Plugin, loaded: &Installed) -> String {
    let object = plugin.load.closure().find(|object| object.path == loaded.path);
    format!(
        "the plugin gets {}",
        object.map_or_else(|| loaded.path.clone(), |object| how_found(context.site, &object.request, &loaded.path))
    )
}

/// The libfabric that came with the plugin's family, if the image has it.
pub fn companion<'a>(context: &Context<'a>, plugin: &Installed) -> Option<&'a Installed> {
    let prefix = plugin.component.plugin.as_ref()?.companions.as_ref()?;
    context
        .site
        .inventory
        .of(LIBFABRIC)
        .find(|other| path::is_within(&other.path, prefix) && other.elf.machine == plugin.elf.machine)
}

fn shadowed(context: &Context, plugin: &Plugin, loaded: &Installed, fabric: &Fabric) -> Option<Detail> {
    let own = companion(context, plugin.installed.as_ref()?)
        .filter(|own| own.has_feature(fabric.libfabric_provider.as_deref().unwrap_or_default()))?;
    let is_distributions = plugin
        .load
        .process
        .libc
        .default_folders
        .iter()
        .any(|folder| context.files().real_path(folder).as_deref() == Some(path::parent(&loaded.path)));
    let detail = Detail::new(LIBFABRIC, format!("the distribution's {loaded} loads ahead of Amazon's"))
        .at(&loaded.path)
        .line(loaded_as(context, plugin, loaded));
    is_distributions.then(|| detail.lines([installed_in(context.site, own)]).cure(Cure::Prefer(vec![own.path.clone()])))
}

fn without_cuda(context: &Context, stack: &Stack, plugin: &Plugin, loaded: &Installed) -> Option<Detail> {
    // RCCL has no use for it, and older releases lack the string that shows it.
    stack
        .nccl
        .as_ref()
        .filter(|nccl| nccl.installed.component.name == "nccl" && !loaded.is(&"<1.15".parse().expect("valid")))?;
    let detail =
        |message: String| Detail::new(LIBFABRIC, message).at(&loaded.path).line(loaded_as(context, plugin, loaded));
    if !loaded.has_feature("cuda") {
        return Some(detail(format!("{loaded} was built without CUDA support, so GPUDirect RDMA is off")));
    }
    let (name, process) = (loaded.opens()?, &plugin.load.process);
    let load =
        Some(process.open(name, process.objects.iter().position(|object| object.path == loaded.path)?, Mode::Local))
            .filter(|load| !load.is_ok())?;
    Some(
        detail(format!("{loaded} cannot open {name}, so its CUDA support is off"))
            .lines(describe_fault(context.site, &load))
            .cure(Cure::BareName { name: name.to_owned() }),
    )
}

/// Built in, or loadable as `lib<name>-fi.so`.
fn has_provider(plugin: &Plugin, libfabric: &Installed, settings: &Settings, name: &str) -> bool {
    let file = format!("lib{name}-fi.so");
    let mut places = match settings.get("FI_PROVIDER_PATH") {
        Some(list) => list
            .trim_start_matches('@')
            .split(':')
            .map(|entry| entry.strip_prefix('+').map_or_else(|| path::join(entry, &file), str::to_owned))
            .collect(),
        None => vec![file.clone(), format!("{}/libfabric/{file}", path::parent(&libfabric.path))],
    };
    places.retain(|place| place.ends_with(&file));
    libfabric.has_feature(name) || places.iter().any(|place| plugin.load.process.open(place, 0, Mode::Local).is_ok())
}

/// A leading `^` turns the whole list into exclusions.
fn allows(settings: &Settings, provider: &str) -> bool {
    let names = |list: &str| list.split([',', ';']).any(|name| name.eq_ignore_ascii_case(provider));
    settings
        .get(PROVIDER_LIST)
        .filter(|list| !list.is_empty())
        .is_none_or(|list| list.strip_prefix('^').map_or_else(|| names(list), |excluded| !names(excluded)))
}

pub fn lacks_libfabric_provider(plugin: &Plugin, settings: &Settings, fabric: &Fabric) -> bool {
    let both = fabric.libfabric_provider.as_ref().zip(plugin.dependency(LIBFABRIC));
    both.is_some_and(|(name, libfabric)| !has_provider(plugin, &libfabric, settings, name) || !allows(settings, name))
}

pub enum VerbsFault {
    Library(Load),
    /// For the first of the fabric's providers that got furthest.
    Provider {
        verbs: String,
        name: String,
        failure: Provider,
    },
}

/// The process with verbs and a provider loaded. `None` when NCCL has no use for verbs here.
fn with_verbs(stack: &Stack, fabric: &Fabric) -> Option<Result<Process, Box<VerbsFault>>> {
    let (nccl, running) =
        (stack.nccl.as_ref().filter(|_| stack.root.is_ok() && !fabric.verbs_providers.is_empty())?, stack.running());
    let serves = stack.net.selected().is_some_and(|plugin| plugin.serves(fabric) == Some(true));
    let (process, library) = match verbs::loaded(running).filter(|_| serves) {
        Some(library) => (running.clone(), library),
        None if !fabric.built_in => return None,
        None => match verbs::open(running, nccl, &stack.settings) {
            Load { process, object: Some(library), faults, .. } if faults.is_empty() => (process, library),
            failed => return Some(Err(Box::new(VerbsFault::Library(failed)))),
        },
    };
    let mut failures = Vec::new();
    for name in &fabric.verbs_providers {
        match verbs::provider(&process, library, name, &stack.settings) {
            Provider::Loads(process) => return Some(Ok(*process)),
            failure => failures.push((name.clone(), failure)),
        }
    }
    let (name, failure) = failures
        .swap_remove(failures.iter().position(|(_, failure)| matches!(failure, Provider::Fails(_))).unwrap_or(0));
    Some(Err(Box::new(VerbsFault::Provider { verbs: process.objects[library].path.clone(), name, failure })))
}

pub fn verbs_fault(stack: &Stack, fabric: &Fabric) -> Option<VerbsFault> {
    with_verbs(stack, fabric)?.err().map(|fault| *fault)
}

fn describe_verbs(context: &Context, fabric: &Fabric, fault: VerbsFault) -> (FabricCheck, Detail) {
    let site = context.site;
    let detail = |cause: String| {
        Detail::new("verbs", format!("on {}, NCCL will fall back to TCP sockets: {cause}", fabric.title))
    };
    let (verbs, name, failure) = match fault {
        VerbsFault::Library(load) => {
            return (
                FabricCheck::VerbsLoad,
                detail("libibverbs does not load".into())
                    .lines(describe_fault(site, &load))
                    .cure(Cure::Open(load.request.name.clone())),
            );
        }
        VerbsFault::Provider { verbs, name, failure } => (verbs, name, failure),
    };
    let absent = detail(format!("libibverbs has no {name} provider"))
        .at(&verbs)
        .line(format!("libibverbs is {}", context.files().with_origin(&verbs)));
    let load = match failure {
        Provider::Fails(load) => load,
        Provider::NotNamed { folder } => {
            let file =
                Action::WriteFile { path: format!("{folder}/{name}.driver"), content: format!("driver {name}\n") };
            return (
                FabricCheck::VerbsProviderPresent,
                absent.line(format!("no file in {folder} says \"driver {name}\"")).cure(Cure::Ready(
                    site.inventory
                        .paths_starting(&format!("lib{name}-rdmav"))
                        .take(1)
                        .map(|_| Fix::new([file.clone()]))
                        .collect(),
                )),
            );
        }
        Provider::Loads(_) => return (FabricCheck::VerbsProviderPresent, absent),
    };
    let wanted = path::file_name(&load.request.name);
    let other_abi = site
        .inventory
        .paths_starting(&format!("lib{name}-rdmav"))
        .find(|other| path::file_name(other) != wanted && context.files().exists(other));
    if other_abi.is_none() && !load.faults.iter().any(|fault| matches!(fault, Fault::Version { .. })) {
        return (FabricCheck::VerbsProviderPresent, absent.lines(describe_fault(site, &load)));
    }
    let detail = detail(format!("the {name} provider is from another rdma-core than libibverbs"))
        .at(&verbs)
        .lines(describe_fault(site, &load));
    (
        FabricCheck::VerbsProviderCompatible,
        detail.lines(
            other_abi.map(|other| Evidence::line(format!("the image has {}", context.files().with_origin(other)))),
        ),
    )
}

pub fn mixed_builds(context: &Context, component: &str) -> Option<Option<Detail>> {
    let (stack, _) = context.running()?;
    let process =
        context.fabric().and_then(|fabric| with_verbs(stack, fabric)?.ok()).unwrap_or_else(|| stack.running().clone());
    let loaded = Installed::among(context.files(), process.objects.iter().map(|object| &**object), component);
    // Versions tell builds apart where all have one. Otherwise folders do.
    let by_version = loaded.iter().all(|it| it.version.is_some());
    let build = |it: &Installed| {
        it.version
            .as_ref()
            .filter(|_| by_version)
            .map_or_else(|| path::parent(&it.path).to_owned(), ToString::to_string)
    };
    let builds: BTreeMap<String, &Installed> = loaded.iter().rev().map(|it| (build(it), it)).collect();
    let first = loaded.first().filter(|_| builds.len() > 1);
    let lines = builds.values().map(|it| Evidence::line(format!("{it}: {}", context.files().with_origin(&it.path))));
    Some(first.map(|first| {
        Detail::new(component, format!("one process loads {} builds of {}", builds.len(), first.component.title()))
            .at(&first.path)
            .lines(lines)
    }))
}
