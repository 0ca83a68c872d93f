//! Checks on packages that compile kernels while the job runs.

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::verdict::Verdict;
use crate::base::path;
use crate::base::text::in_words;
use crate::jit::{Installed, Missing, Setting, Use, Workshop, cache_fault};
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::Evidence;
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::python::is_meant_for_gpus;
use crate::target::Gpu;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Jit {
    /// Each finds the tools that it calls.
    HasTools,
    /// Its ptxas, nvcc or NVRTC knows the target's GPU.
    KnowsGpu,
    /// The job's user can write its cache.
    CacheIsWritable,
}

impl Jit {
    pub fn verdict(self, context: &Context) -> Verdict {
        Verdict::faults(self.faults(context))
    }

    fn faults(self, context: &Context) -> Option<Vec<Observation>> {
        let facts = context.facts()?;
        let shop = Workshop::of(&facts.stack, facts.packages())?;
        let compilers = facts.compilers();
        let has_gpu_code = || facts.kernels().used().next().is_some();
        if compilers.is_empty() || is_meant_for_gpus(&facts.stack).is_none() && !has_gpu_code() {
            return None;
        }
        let gpu = context.mounted.scenario.place.gpu.as_ref();
        let capability = gpu.and_then(|gpu| gpu.capability.as_ref());
        let is_for_nvidia = capability.map_or_else(|| !facts.kernels().is_for_amd(), |it| it.is_nvidias());
        let fault = |installed: &Installed| {
            let observation = match self {
                Self::HasTools => missing_tools(installed, installed.missing(shop, capability, is_for_nvidia))?,
                Self::KnowsGpu => too_old(shop, installed, gpu?, &gpu?.name)?,
                Self::CacheIsWritable => unusable_cache(context, shop, installed)?,
            };
            Some(match installed.usage {
                Use::NeededBy(package) => observation.line(format!("{} uses it", facts.packages().label(package))),
                Use::Possible => observation.at_most(Severity::Warning, true),
                Use::OptionalFor(package) => {
                    observation.line(format!("{package} may go on without it")).at_most(Severity::Note, true)
                }
            })
        };
        Some(context.each(compilers.iter().filter(|it| capability.is_none_or(|gpu| it.serves(gpu))), fault))
    }
}

fn setting(mended_by: Option<Setting>) -> FixHint {
    FixHint::Ready(Vec::from_iter(mended_by.map(|(name, value)| Fix::new([Action::set(&name, &value)]))))
}

fn missing_tools(installed: &Installed, all: Vec<Missing>) -> Option<Observation> {
    let name = installed.name();
    let message = format!("{name} cannot compile: it lacks {}", in_words(all.iter().map(|it| &it.what), 4));
    let packages: Option<IndexSet<&str>> = all.iter().map(|it| it.debian_package.as_deref()).collect();
    let remedy = packages.map(|packages| format!("apt-get install {}", Vec::from_iter(packages).join(" ")));
    let mended_by = all.first()?.mended_by.clone().filter(|_| all.len() == 1);
    let observation = Observation::new(name, message).at(&installed.file).remedy(remedy).hint(setting(mended_by));
    Some(observation.lines(all.into_iter().map(|missing| Evidence::line(missing.search))))
}

/// `Triton's ptxas is of CUDA 12.8, and b300 needs >=12.9`
pub fn too_old(shop: Workshop, installed: &Installed, gpu: &Gpu, gpu_name: &str) -> Option<Observation> {
    let old = installed.too_old(shop, gpu.capability.as_ref()?)?;
    let tool = path::file_name(&old.path);
    let name = installed.name();
    let message = format!("{name}'s {tool} is of CUDA {}, and {gpu_name} needs {}", old.release, old.needed);
    let observation = Observation::new(name, message).at(&old.path).line(shop.files().with_origin(&old.path));
    Some(observation.hint(setting(old.mended_by)))
}

fn unusable_cache(context: &Context, shop: Workshop, installed: &Installed) -> Option<Observation> {
    let fault = cache_fault(shop, installed)?;
    let observation = Observation::new(installed.name(), format!("{} has no cache: {}", installed.name(), fault.cause));
    let chosen_by = fault.variable.map(|name| match context.launch.sources.contains_key(name) || name != "HOME" {
        true => context.quote_env(name),
        false => format!("HOME is {}", shop.variable(name).unwrap_or_default()),
    });
    Some(observation.at(&installed.file).lines(chosen_by.map(Evidence::line)).hint(setting(fault.mended_by)))
}
