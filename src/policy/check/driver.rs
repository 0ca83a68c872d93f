//! Whether a process gets the host's GPU driver.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::scope::Scope;
use super::verdict::Verdict;
use crate::base::path;
use crate::base::text::shortened;
use crate::gpu::{
    DISABLE_REQUIRE, DRIVER, DriverCopy, Met, REQUIRE_PREFIX, Role, Shortfall, baked_in_copies, cuda_needs, cuda_of,
    is_met, open_driver,
};
use crate::inventory::ComponentFile;
use crate::loader::{LIBRARY_PATH, Via, conf_entries};
use crate::nccl::NcclLibrary;
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::{Evidence, how_found, trace};
use crate::policy::facts::Facts;
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::target::{DriverPlacement, PLATFORMS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    /// No forward-compatibility `libcuda` comes before the host's.
    NoCompatFirst,
    /// No stub `libcuda` comes before the host's.
    NoStubFirst,
    /// The image has no driver library of its own where the loader looks, and none of the driver's programs.
    NotBakedIn,
    /// The folder that the host mounts the driver in is searched.
    OnPath,
    /// The target's driver version can run the CUDA release that the stack was built for.
    RunsItsCuda,
    /// The target's driver version meets the image's `NVIDIA_REQUIRE_*` conditions.
    MeetsRequirements,
}

impl Driver {
    pub fn scope(self) -> Scope {
        match self {
            Self::NoCompatFirst | Self::NoStubFirst | Self::OnPath => Scope::NcclStack,
            Self::RunsItsCuda => Scope::Stack,
            Self::NotBakedIn | Self::MeetsRequirements => Scope::Image,
        }
    }

    pub fn verdict(self, context: &Context) -> Verdict {
        let fault: fn(&Context) -> Option<Observation> = match self {
            Self::MeetsRequirements => return requirements(context),
            Self::NoCompatFirst => |context| outranks_host(context, DriverCopy::Compat),
            Self::NoStubFirst => |context| outranks_host(context, DriverCopy::Stub),
            Self::NotBakedIn => baked_in,
            Self::RunsItsCuda => return Verdict::faults(context.facts().map(|facts| too_old(context, facts))),
            Self::OnPath => off_path,
        };
        let is_absent = |name: &&str| context.mounted.inventory.of(name).all(ComponentFile::is_from_host);
        let lacks_cuda = context.files().doubts.answer(|| ["nccl", "cuda", DRIVER].iter().all(is_absent));
        if *lacks_cuda.guess() && *lacks_cuda { Verdict::NotApplicable } else { Verdict::faults(Some(fault(context))) }
    }
}

fn too_old(context: &Context, facts: &Facts) -> Option<Observation> {
    let place = &context.mounted.scenario.place;
    let is_amds = place.gpu.iter().flat_map(|gpu| &gpu.capability).any(|it| !it.is_nvidias());
    let host = place.driver_version.as_ref().filter(|_| !is_amds)?;
    let of_nccl = context.running().into_iter().flat_map(|(nccl, library)| {
        [
            (nccl.framework_cuda(), "its framework".to_owned()),
            (NcclLibrary::cuda(&library.installed.elf), library.installed.to_string()),
        ]
    });
    let of_nccl = of_nccl.filter_map(|(cuda, user)| Some((true, cuda?.major(), user)));
    // Beside a framework that runs, a package for a later CUDA may never be used.
    let kernels = facts.kernels();
    let has_framework = kernels.used().any(|package| package.role() == Role::Main);
    let of_packages =
        cuda_needs(kernels).map(|(cuda, it)| (!has_framework || it.role() == Role::Main, cuda, it.label.clone()));
    let falls_short =
        |(_, cuda, _): &(bool, u64, String)| Shortfall::of(context.mounted, *cuda, || context.process()).is_some();
    let (is_needed, cuda, user) = of_nccl.chain(of_packages).filter(falls_short).max()?;
    let Shortfall { needed, compat } = Shortfall::of(context.mounted, cuda, || context.process())?;
    let observation =
        Observation::new(DRIVER, format!("CUDA {cuda} needs driver {needed} or later, and the node has {host}"));
    let observation =
        observation.line(format!("{user} is built for CUDA {cuda}")).at_most(Severity::Warning, !is_needed);
    let Some(compat) = compat else { return Some(observation) };
    let fix = Fix::new([Action::prepend(LIBRARY_PATH, &[path::parent(&compat.path).to_owned()])]).moving([DRIVER]);
    Some(
        observation
            .line(format!("the forward-compatibility copy {} is on no search path", compat.path))
            .hint(FixHint::Ready(vec![fix])),
    )
}

/// The runtime reads them before any script has run.
fn requirements(context: &Context) -> Verdict {
    let runtime = &context.mounted.scenario.place.runtime;
    let launch = context.direct;
    let is_off = launch.env.get(DISABLE_REQUIRE).is_some_and(|value| !value.is_empty())
        || launch.env.get("NVIDIA_VISIBLE_DEVICES").is_some_and(|devices| devices == "void");
    let may_check = runtime.checks_requirements || runtime.adds_compat;
    let Some(driver) = context.mounted.scenario.place.driver_version.as_ref().filter(|_| may_check && !is_off) else {
        return Verdict::NotApplicable;
    };
    let unmet = |(name, text): (&String, &String)| {
        let cause = match is_met(launch.env.read(name, &context.files().doubts)?, driver) {
            Met::Yes => return None,
            Met::Invalid => format!("{name} is no valid condition"),
            met => {
                if met == Met::Unknown {
                    context.files().doubt(format!("whether {name} is met depends on more than the driver's version"));
                }
                format!("driver {driver} does not meet {name}")
            }
        };
        launch.env.read(DISABLE_REQUIRE, &context.files().doubts);
        let who = if runtime.checks_requirements { &runtime.name } else { "NVIDIA's legacy hook" };
        let observation = Observation::new(name, format!("{who} will refuse to start the container: {cause}"))
            .line(format!("{name}={}  ({})", shortened(text, 160), launch.source(name)))
            .lines(cuda_of(driver).map(|(cuda, _)| Evidence::line(format!("that driver reports CUDA {cuda}"))));
        Some(observation.at_most(Severity::Warning, !runtime.checks_requirements))
    };
    Verdict::faults(Some(context.each(launch.env.iter().filter(|(name, _)| name.starts_with(REQUIRE_PREFIX)), unmet)))
}

fn baked_in(context: &Context) -> Option<Observation> {
    let mounted = context.mounted;
    // On a running system the host's own driver is among the files.
    if mounted.scenario.invocation.running.is_some() {
        return None;
    }
    let libraries = baked_in_copies(mounted, context.env());
    // A commit of a running container leaves empty files where the runtime mounted its own.
    let programs: Vec<_> = PLATFORMS.driver.programs.iter().filter(|it| mounted.view.files.elf(it).is_some()).collect();
    let names = libraries.iter().flat_map(|library| mounted.inventory.aliases(&library.path));
    let removals = names.chain(programs.iter().copied()).map(|name| Action::Remove { path: name.clone() });
    let removal = Fix::new(removals.collect::<Vec<_>>()).moving([DRIVER]);
    let of_library = libraries.first().map(|it| (it.to_string(), &it.path));
    let (what, file) = of_library.or_else(|| programs.first().map(|it| (path::file_name(it).to_owned(), *it)))?;
    let message = format!("the image has its own copy of {what}, which must match the host's kernel module exactly");
    let others = programs.iter().filter(|it| **it != file).map(|it| Evidence::line(mounted.files().with_origin(it)));
    let observation = Observation::new(DRIVER, message).at(file).line(mounted.files().with_origin(file));
    Some(observation.lines(others).hint(FixHint::Ready(vec![removal])))
}

fn off_path(context: &Context) -> Option<Observation> {
    let runtime = &context.mounted.scenario.place.runtime;
    let DriverPlacement::Mounted(folder) = &runtime.driver else { return None };
    let load = open_driver(&context.process());
    let request = load
        .found()
        .map(|found| &found.request)
        .filter(|request| request.decisive().is_some_and(|step| step.via == Via::Host))?;
    let observation = Observation::new(
        folder,
        format!("on {}, the GPU driver is in {folder}, and the loader does not look there", runtime.name),
    );
    let fix = Fix::new([Action::append(LIBRARY_PATH, std::slice::from_ref(folder))]).moving([DRIVER]);
    let rows = trace(request).into_iter().filter(|row| row.label != Some(Via::Host.to_string()));
    Some(observation.line(format!("{} is not found", request.name)).lines(rows).hint(FixHint::Ready(vec![fix])))
}

fn outranks_host(context: &Context, kind: DriverCopy) -> Option<Observation> {
    // However unsure the search is, it can only end at a file that is there.
    if context.mounted.loader.copies.is_some() && !context.mounted.inventory.of(DRIVER).any(|it| kind.describes(it)) {
        return None;
    }
    let load = open_driver(&context.process());
    let found = load.found()?;
    let place = &context.mounted.scenario.place;
    let library = ComponentFile::of(context.files(), found).filter(|library| kind.describes(library))?;
    let via = &found.request.decisive()?.via;
    // Where the host's copy has no known place, only the search paths are sure to come before it.
    let may_lose = place.runtime.driver == DriverPlacement::Unplaced && matches!(via, Via::Cache | Via::DefaultFolders);
    let is_needed = place.driver_version.as_ref().zip(library.version.as_ref()).is_some_and(|(host, own)| host <= own);
    // A script that adds it after asking the host's version is doing the right thing.
    let on_condition = !context.launch.guesses.is_empty() && context.launch.sources.contains_key(LIBRARY_PATH);
    if kind == DriverCopy::Compat && (may_lose || is_needed || on_condition) {
        return None;
    }
    let message = match kind {
        DriverCopy::Stub => "a stub libcuda loads in place of the driver, so CUDA cannot start".to_owned(),
        _ => format!(
            "the compat copy of {library} loads ahead of the host's, which fails with error 803 on a newer host"
        ),
    };
    let folder = path::parent(&found.opened).to_owned();
    let conf = conf_entries(context.files()).into_iter().find(|entry| entry.folder == folder && *via == Via::Cache);
    let kept = |file: &str| {
        context
            .files()
            .text(file)
            .unwrap_or_default()
            .lines()
            .filter(|line| line.trim().trim_end_matches('/') != folder)
            .map(|line| format!("{line}\n"))
            .collect()
    };
    let actions = match &conf {
        Some(entry) => {
            vec![Action::WriteFile { path: entry.file.clone(), content: kept(&entry.file) }, Action::Ldconfig {}]
        }
        None if *via == Via::LibraryPath => vec![Action::remove_entries(LIBRARY_PATH, &[folder])],
        None => vec![Action::Ldconfig {}],
    };
    let observation = Observation::new(DRIVER, message).at(&library.path).line(format!(
        "{} is {}",
        load.request.name,
        how_found(context.mounted, &found.request, &library.path)
    ));
    Some(
        observation
            .lines(conf.map(|entry| Evidence::line(format!("{} lists that folder", entry.file))))
            .hint(FixHint::Ready(vec![Fix::new(actions).moving([DRIVER])])),
    )
}
