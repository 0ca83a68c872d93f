//! Checks on a whole Python environment, whether or not it uses NCCL.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::modules::{Breakage, install, stated};
use super::verdict::Verdict;
use crate::base::path;
use crate::base::text::{counted, in_words};
use crate::inventory::Component;
use crate::nccl::Nccl;
use crate::policy::evidence::{Evidence, describe_fault, how_found};
use crate::policy::facts::Facts;
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::python::{Cause, InterpreterFault, OrderConflict, Shadowed, Unmet, frameworks, is_meant_for_gpus};

const REQUIREMENTS_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Python {
    /// The environment's own `python` starts.
    InterpreterStarts,
    /// Each compiled module that a package needs loads.
    ModulesLoad,
    /// Each package has the others that it asks for.
    PackagesFit,
    /// In an image for GPUs, each framework is built for them.
    FrameworksUseGpus,
    /// No older copy of a library wins over a package's own.
    OwnLibrariesWin,
    /// No package fails because another was imported before it.
    OrderIsImmaterial,
}

impl Python {
    pub fn verdict(self, context: &Context) -> Verdict {
        let faults = match self {
            Self::InterpreterStarts => broken_interpreter,
            Self::ModulesLoad => unloadable_modules,
            Self::PackagesFit => mismatches,
            Self::FrameworksUseGpus => cpu_builds,
            Self::OwnLibrariesWin => shadowed_libraries,
            Self::OrderIsImmaterial => order_conflicts,
        };
        Verdict::faults(
            context.facts().filter(|facts| facts.stack.python.is_some()).map(|facts| faults(context, facts)),
        )
    }
}

fn broken_interpreter(context: &Context, facts: &Facts) -> Vec<Observation> {
    let Some((program, fault)) = facts.interpreter_fault() else { return Vec::new() };
    let name = &facts.stack.name;
    let about = |cause: String| {
        Observation::new(name, format!("the Python of {name} cannot start: {cause}"))
            .at(program)
            .line(context.files().with_origin(program))
    };
    vec![match fault {
        InterpreterFault::Absent => about(format!("there is no {program}")),
        InterpreterFault::Dangles { target } => {
            about(format!("{program} leads to {target}, which is not in the image"))
        }
        InterpreterFault::Unusable => about(format!("{program} is damaged, or built for another machine")),
        InterpreterFault::LoaderMissing(loader) => {
            about(format!("it needs the loader {loader}, which is not in the image"))
        }
        InterpreterFault::Unloadable(load) => {
            about("a library that it needs does not load".into()).lines(describe_fault(context.mounted, load))
        }
        InterpreterFault::OtherVersion(other) => {
            let message =
                format!("the Python of {name} is {other}, which does not see the packages that were installed there");
            Observation { message: Some(message), ..about(String::new()) }
        }
    }]
}

fn unloadable_modules(context: &Context, facts: &Facts) -> Vec<Observation> {
    let modules = &facts.imports().modules;
    context.aside.raise_all(modules.iter().flat_map(|module| &module.doubts).chain(&facts.packages().unseen_sites));
    let is_ours = |it: &Breakage| !matches!(it.cause, Cause::Shadowed(_)) && !it.is_told_for_nccl(context);
    Breakage::all(facts).into_iter().filter(is_ours).map(|breakage| breakage.describe(context, facts)).collect()
}

/// Those that break a package are a finding each. The rest are one note.
fn mismatches(context: &Context, facts: &Facts) -> Vec<Observation> {
    let requirements = facts.requirements();
    context.aside.raise_all(facts.packages().unread.iter().chain(&requirements.unread));
    if requirements.unmet.is_empty() {
        return Vec::new();
    }
    let breakages = Breakage::all(facts);
    let mut breaking = IndexMap::<&str, Vec<&Unmet>>::new();
    let mut harmless = Vec::new();
    for unmet in &requirements.unmet {
        match breakages.iter().find(|breakage| breakage.stems_from(unmet)) {
            // That finding names the requirement.
            Some(_) => {}
            None if !unmet.breaks => harmless.push(unmet),
            None => breaking.entry(&unmet.name).or_default().push(unmet),
        }
    }
    let describe = |(name, all): (&str, Vec<&Unmet>)| {
        let users = in_words(all.iter().map(|it| facts.packages().label(&it.by)), 3);
        let message = match &all[0].installed {
            Some(version) => format!("{users} cannot work with {name} {version}"),
            None => format!("{users} cannot work without {name}, which is not installed"),
        };
        let lines = all.iter().take(REQUIREMENTS_SHOWN).map(|it| Evidence::line(stated(it)));
        Observation::new(name, message).lines(lines).remedy(Some(install(all[0])))
    };
    let note = (!harmless.is_empty()).then(|| {
        let message =
            format!("the metadata in {} has {}", facts.stack.name, counted(harmless.len(), "unmet requirement"));
        let lines = harmless.iter().take(REQUIREMENTS_SHOWN).map(|it| Evidence::line(stated(it)));
        Observation::new("metadata", message).lines(lines).at_most(Severity::Note, true)
    });
    breaking.into_iter().map(describe).chain(note).collect()
}

fn cpu_builds(context: &Context, facts: &Facts) -> Vec<Observation> {
    let Some(reason) = is_meant_for_gpus(&facts.stack) else { return Vec::new() };
    let builds = frameworks(&facts.stack, facts.packages());
    let has_gpu_build = builds.iter().any(|build| build.is_for_gpus);
    let on_cpu = builds.into_iter().filter(|build| !build.is_for_gpus);
    let observations = on_cpu.map(|build| {
        let name = &build.framework.name;
        Observation::new(name, format!("{} can only use the CPU", facts.packages().label(name)))
            .at(&build.file)
            .line(context.files().noting_origin(&format!("it is in {}", path::parent(&build.file)), &build.file))
            .line(reason.clone())
            .remedy(Some(build.framework.remedy.clone()))
            .at_most(Severity::Note, has_gpu_build && build.framework.may_serve_another)
    });
    observations.collect()
}

fn shadowed_libraries(context: &Context, facts: &Facts) -> Vec<Observation> {
    let breakages = Breakage::all(facts);
    let describe = |shadowed: &Shadowed| {
        let name = shadowed.name();
        let loaded = &shadowed.loaded;
        let start = format!("{} loads in place of the environment's own", loaded.path);
        let observation = match breakages.iter().find(|it| matches!(it.cause, Cause::Shadowed(its) if its == name)) {
            Some(breakage) if breakage.is_told_for_nccl(context) => return None,
            Some(breakage) => {
                breakage.observation(context, format!("{start}, and breaks {}", breakage.packages(facts)))
            }
            None if shadowed.is_refused_by_torch => {
                Observation::new(name, format!("{start}, and torch refuses an older one"))
            }
            // Where NCCL is used, `cuda-library-shadowed` tells of these.
            None if context.nccl().is_some() && Component::by_file_name(name).is_some_and(|it| it.wheel_must_win) => {
                return None;
            }
            None if shadowed.is_older => {
                Observation::new(name, format!("{start}, which is newer")).at_most(Severity::Warning, true)
            }
            None => return None,
        };
        let asking = path::file_name(&loaded.request.requester);
        let observation = observation
            .at(&loaded.path)
            .line(format!("{asking} gets {}", how_found(context.mounted, &loaded.request, &loaded.path)))
            .line(format!("it was shipped for {}", shadowed.own));
        Some(observation.hint(FixHint::Prefer(vec![shadowed.own.clone()])))
    };
    // One folder that wins is one cause, however many libraries it holds.
    let mut by_folder = IndexMap::<&str, Vec<Observation>>::new();
    for shadowed in &facts.imports().shadowed {
        by_folder.entry(path::parent(&shadowed.loaded.opened)).or_default().extend(describe(shadowed));
    }
    let worst = |(folder, mut all): (&str, Vec<Observation>)| {
        all.sort_by_key(|observation| observation.at_most.is_some());
        let more =
            (all.len() > 1).then(|| Evidence::line(format!("the same goes for {} more in {folder}", all.len() - 1)));
        Some(Observation { key: folder.to_owned(), ..all.into_iter().next()? }.lines(more))
    };
    by_folder.into_iter().filter_map(worst).collect()
}

fn order_conflicts(context: &Context, facts: &Facts) -> Vec<Observation> {
    let describe =
        |OrderConflict { first, second, soname, copies: [theirs, own], fault, is_mutual }: &OrderConflict| {
            let advice = if *is_mutual {
                "The other order fails too, so".to_owned()
            } else {
                format!("Import {second} before {first}, or")
            };
            Observation::new(
                soname,
                format!("{second} does not load once {first} has been imported: both bring a {soname}"),
            )
            .at(theirs)
            .line(format!("{first} loads {theirs}"))
            .line(format!("{second} alone loads {own}"))
            .line(format!("in that order, {fault}"))
            .remedy(Some(format!("{advice} install releases that agree on {soname}.")))
        };
    let by_preload = context.nccl().and_then(Nccl::broken_by_preload);
    facts.imports().conflicts.iter().chain(&by_preload).map(describe).collect()
}
