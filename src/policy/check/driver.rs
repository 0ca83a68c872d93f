//! Whether a process gets the host's GPU driver.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::verdict::Verdict;
use crate::base::path;
use crate::base::text::{UNKNOWN, shortened};
use crate::gpu::{DISABLE_REQUIRE, Met, REQUIRE_PREFIX, cuda_of, is_met};
use crate::inventory::ComponentFile;
use crate::loader::{LIBRARY_PATH, Load, Mode, Via, conf_entries};
use crate::nccl::NcclLibrary;
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::{Evidence, how_found, trace};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::target::{DriverPlacement, PLATFORMS};

const DRIVER: &str = "cuda-driver";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    /// No forward-compatibility `libcuda` comes before the host's.
    NoCompatFirst,
    /// No stub `libcuda` comes before the host's.
    NoStubFirst,
    /// The image has no driver library of its own where the loader looks.
    NotBakedIn,
    /// The folder that the host mounts the driver in is searched.
    OnPath,
    /// The target's driver version can run the CUDA release that the stack was built for.
    RunsItsCuda,
    /// The target's driver version meets the image's `NVIDIA_REQUIRE_*` conditions.
    MeetsRequirements,
}

/// What a driver library in an image is there for.
fn kind_of(library: &ComponentFile) -> Driver {
    match library.path.split('/').find(|folder| *folder == "stubs" || folder.contains("compat")) {
        Some("stubs") => Driver::NoStubFirst,
        _ if library.elf.has_marker("stub version of") => Driver::NoStubFirst,
        Some(_) => Driver::NoCompatFirst,
        None => Driver::NotBakedIn,
    }
}

impl Driver {
    pub fn verdict(self, context: &Context) -> Verdict {
        if self == Self::MeetsRequirements {
            return requirements(context);
        }
        let inventory = &context.mounted.inventory;
        let names = ["nccl", "cuda", DRIVER];
        let lacks_cuda = context
            .files()
            .doubts
            .answer(|| names.iter().all(|name| inventory.of(name).all(ComponentFile::is_from_host)));
        if *lacks_cuda.guess() && *lacks_cuda {
            return Verdict::NotApplicable;
        }
        let is_of_this_kind = |library: &ComponentFile| !library.is_from_host() && kind_of(library) == self;
        let load = || context.process().open(&PLATFORMS.driver.injected[0], 0, Mode::Lazy);
        Verdict::faults(Some(match self {
            Self::NoCompatFirst | Self::NoStubFirst
                if context.mounted.loader.copies.is_some() && !inventory.of(DRIVER).any(is_of_this_kind) =>
            {
                None
            }
            Self::NoCompatFirst | Self::NoStubFirst => self.outranks_host(context, &load()),
            // On a running system the host's own driver is among the files.
            Self::NotBakedIn if context.mounted.scenario.invocation.running.is_some() => None,
            Self::NotBakedIn => baked_in(context),
            Self::MeetsRequirements => None,
            Self::RunsItsCuda => too_old(context),
            Self::OnPath => off_path(context, load),
        }))
    }

    fn outranks_host(self, context: &Context, load: &Load) -> Option<Observation> {
        let found = load.found()?;
        let place = &context.mounted.scenario.place;
        let library = ComponentFile::of(context.files(), found)
            .filter(|library| !library.is_from_host() && kind_of(library) == self)?;
        let via = &found.request.decisive()?.via;
        // Where the host's copy has no known place, only the search paths are sure to come before it.
        let may_lose =
            place.runtime.driver == DriverPlacement::Unplaced && matches!(via, Via::Cache | Via::DefaultFolders);
        let is_needed = place
            .driver_version
            .as_ref()
            .zip(library.version.as_ref())
            .is_some_and(|(host, own)| host.major() <= own.major());
        // A script that adds it after asking the host's version is doing the right thing.
        let on_condition = !context.launch.guesses.is_empty() && context.launch.sources.contains_key(LIBRARY_PATH);
        if self == Self::NoCompatFirst && (may_lose || is_needed || on_condition) {
            return None;
        }
        let message = match self {
            Self::NoStubFirst => "a stub libcuda loads in place of the driver, so CUDA cannot start".to_owned(),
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
}

fn too_old(context: &Context) -> Option<Observation> {
    let place = &context.mounted.scenario.place;
    let (stack, nccl) = context.mounted.scenario.place.driver_version.as_ref().and_then(|_| context.running())?;
    let host = place.driver_version.as_ref()?;
    let built = [
        (stack.framework_cuda(), "its framework".to_owned()),
        (NcclLibrary::cuda(&nccl.installed.elf), nccl.installed.to_string()),
    ];
    let (cuda, user) = built.into_iter().filter_map(|(cuda, user)| Some((cuda?.major(), user))).max()?;
    let needed = PLATFORMS.driver.oldest_for_cuda.get(&cuda.to_string()).filter(|needed| host < *needed)?;
    let is_enough = |copy: &ComponentFile| {
        kind_of(copy) == Driver::NoCompatFirst && copy.version.as_ref().is_some_and(|own| own >= needed)
    };
    let loaded = context
        .process()
        .open(&PLATFORMS.driver.injected[0], 0, Mode::Lazy)
        .found()
        .and_then(|it| ComponentFile::of(context.files(), it));
    let compat = context.mounted.inventory.of(DRIVER).find(|copy| is_enough(copy));
    let added = || match &context.files().glob(&PLATFORMS.driver.compat)[..] {
        [only] => context.files().elf(only).and_then(|(real, elf)| ComponentFile::at(context.files(), &real, &elf)),
        _ => None,
    };
    let is_new_enough = |copy: ComponentFile| copy.version.is_some_and(|own| own >= *needed);
    if loaded.as_ref().is_some_and(is_enough) || place.runtime.adds_compat && added().is_some_and(is_new_enough) {
        return None;
    }
    let observation =
        Observation::new(DRIVER, format!("CUDA {cuda} needs driver {needed} or later, and the node has {host}"));
    let observation = observation.line(format!("{user} is built for CUDA {cuda}"));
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
    let files = context.files();
    let is_own = |library: &&ComponentFile| {
        !library.is_from_host() && mounted.view.files.exists(&library.path) && kind_of(library) == Driver::NotBakedIn
    };
    mounted.inventory.of(DRIVER).find(is_own)?;
    let on_path = context.env().get(LIBRARY_PATH).into_iter().flat_map(|list| list.split(':')).map(str::to_owned);
    let listed = on_path
        .chain(conf_entries(files).into_iter().map(|entry| entry.folder))
        .chain(mounted.loader.libc(None).default_folders.clone());
    let searched: Vec<String> = listed
        .filter(|folder| !folder.contains(UNKNOWN))
        .filter_map(|folder| files.doubts.during(|| files.real_path(&folder)).0)
        .collect();
    let libraries: Vec<_> = mounted
        .inventory
        .of(DRIVER)
        .filter(is_own)
        .filter(|library| searched.iter().any(|folder| folder == path::parent(&library.path)))
        .collect();
    let Some(first) = libraries.first() else {
        context.env().read(LIBRARY_PATH, &files.doubts);
        return None;
    };
    let names = libraries.iter().flat_map(|library| mounted.inventory.aliases(&library.path));
    let removal =
        Fix::new(names.map(|name| Action::Remove { path: name.clone() }).collect::<Vec<_>>()).moving([DRIVER]);
    let observation = Observation::new(
        DRIVER,
        format!("the image has its own copy of {first}, which must match the host's kernel module exactly"),
    );
    Some(observation.at(&first.path).line(files.with_origin(&first.path)).hint(FixHint::Ready(vec![removal])))
}

fn off_path(context: &Context, load: impl FnOnce() -> Load) -> Option<Observation> {
    let runtime = &context.mounted.scenario.place.runtime;
    let DriverPlacement::Mounted(folder) = &runtime.driver else { return None };
    let load = load();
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
