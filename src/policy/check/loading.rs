//! Whether a stack's own libraries load, and which copies.

use std::cell::LazyCell;
use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::modules::{install, stated, unmet_for};
use super::scope::Scope;
use super::verdict::Verdict;
use crate::base::path;
use crate::base::text::{counted, listed};
use crate::gpu::{DRIVER, open_driver};
use crate::inventory::ComponentFile;
use crate::loader::{Fault, LIBRARY_PATH, Load, PRELOAD, conf_entries};
use crate::mount::Origin;
use crate::nccl::{Nccl, nccl_wheel};
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::{Evidence, describe_fault, how_found, installed_in, trace};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::python::{BrokenPart, Replaced, broken_parts, replaced_libraries};
use crate::rootfs::User;
use crate::target::PLATFORMS;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Loading {
    /// Every library that the stack needs is found and accepted.
    Libraries,
    /// Every symbol and symbol version that it needs is defined.
    Symbols,
    /// Every preload loads.
    Preloads,
    /// An environment gets its wheel's NCCL.
    WheelNccl,
    /// A system cuDNN, cuBLAS or nvJitLink that takes a wheel's place has all its symbols.
    WheelCudaLibraries,
    /// No search path names another architecture's folder in place of this one's.
    PathArchitecture,
    /// No layer writes through a symlink of a lower one.
    SymlinksSurvive,
}

impl Loading {
    pub fn scope(self) -> Scope {
        match self {
            Self::Libraries | Self::Symbols | Self::Preloads | Self::WheelNccl | Self::WheelCudaLibraries => {
                Scope::NcclStack
            }
            Self::PathArchitecture | Self::SymlinksSurvive => Scope::Image,
        }
    }

    pub fn verdict(self, context: &Context) -> Verdict {
        Verdict::faults(match self {
            Self::Libraries => context.nccl().map(|nccl| missing_libraries(context, nccl)),
            Self::Symbols => context.nccl().map(|nccl| unresolved(context, nccl)),
            Self::Preloads => Some(lost_preloads(context)),
            Self::WheelNccl => context.nccl().map(|nccl| Vec::from_iter(shadowed_nccl(context, nccl))),
            Self::WheelCudaLibraries => context.nccl().map(|nccl| shadowed_cuda_libraries(context, nccl)),
            Self::PathArchitecture => Some(wrong_architecture(context)),
            Self::SymlinksSurvive => Some(hidden_symlinks(context)),
        })
    }
}

fn name_of(load: &Load) -> &str {
    path::file_name(&load.request.name)
}

fn each_module(context: &Context, nccl: &Nccl, judge: impl Fn(&Load) -> Option<Observation>) -> Vec<Observation> {
    context.each(&nccl.modules, |module| {
        nccl.root.rely();
        judge(module)
    })
}

fn missing_libraries(context: &Context, nccl: &Nccl) -> Vec<Observation> {
    let missing = |load: &Load| {
        // What the user may not read is not missing, and has a rule of its own.
        let requests: Vec<_> = load
            .faults
            .iter()
            .filter_map(|fault| if let Fault::Unloadable(request) = fault { Some(request) } else { None })
            .collect();
        let first = requests.first().filter(|request| request.denied().is_none())?;
        let mut others: Vec<&str> =
            requests.iter().map(|request| request.name.as_str()).filter(|name| *name != first.name).collect();
        others.sort_unstable();
        others.dedup();
        let state = if first.decisive().is_some() { "is damaged" } else { "is missing" };
        let message = if name_of(load) == path::file_name(&first.name) {
            format!("{} {state}", first.name)
        } else {
            format!("{} does not load: {} {state}", name_of(load), first.name)
        };
        let unmet = context.facts().and_then(|facts| unmet_for(facts, &first.name));
        let observation = Observation::new(&first.name, message)
            .at(&first.requester)
            .lines(describe_fault(context.mounted, load))
            .lines(unmet.map(|it| Evidence::line(stated(it))))
            .remedy(unmet.map(install))
            .hint(FixHint::Open(load.request.name.clone()));
        Some(
            observation
                .lines((!others.is_empty()).then(|| Evidence::line(format!("also missing: {}", listed(others, 4))))),
        )
    };
    // An extension module hurts only those who import it. Several that lack one library are one cause.
    let mut found = context.each([&nccl.root], |root| missing(root));
    let of_second = context.each([&nccl.second_nccl], |second| missing(second.as_ref()?));
    for observation in each_module(context, nccl, missing).into_iter().chain(of_second) {
        if found.iter().all(|known| known.key != observation.key) {
            found.push(observation.at_most(Severity::Warning, true));
        }
    }
    found
}

fn unresolved(context: &Context, nccl: &Nccl) -> Vec<Observation> {
    let about_nccl = |object: &str, names: &[String]| {
        let (library, names): (_, Vec<_>) =
            (&nccl.library.as_ref()?.installed, names.iter().filter(|name| name.starts_with("nccl")).collect());
        let observation = Observation::new(
            path::file_name(object),
            format!("{} needs a newer NCCL than the {} that loads", path::file_name(object), library.version.as_ref()?),
        );
        let better = context
            .mounted
            .inventory
            .of(&library.component.name)
            .filter(|other| names.iter().all(|name| other.elf.exports(name)))
            .map(|other| other.path.clone());
        let request = &nccl.root.process.objects[nccl.library.as_ref()?.object].request;
        let observation = observation
            .at(object)
            .line(format!("{object} needs {}", listed(&names, 3)))
            .line(format!("{library} is {}", how_found(context.mounted, request, &library.path)));
        (!names.is_empty()).then(|| observation.hint(FixHint::Prefer(better.collect())))
    };
    let in_load = |load: &Load| {
        load.faults.iter().find_map(|fault| {
            if let Fault::Symbols { object, names } = fault { about_nccl(object, names) } else { None }
        })
    };
    let in_root = || {
        let (Fault::Symbols { object, .. } | Fault::Version { object, .. }) = nccl.root.faults.first()? else {
            return None;
        };
        let observation = Observation::new(
            path::file_name(object),
            format!("{} does not load: a symbol is undefined", name_of(&nccl.root)),
        )
        .at(object);
        Some(
            observation
                .lines(describe_fault(context.mounted, &nccl.root))
                .hint(FixHint::Open(nccl.root.request.name.clone())),
        )
    };
    let of_root = context.each([&nccl.root], |root| in_load(root).or_else(in_root));
    [of_root, each_module(context, nccl, in_load), Vec::from_iter(driver_outgrows_image(context))].concat()
}

/// A node's driver is built for the node's C library, and runs on the image's.
fn driver_outgrows_image(context: &Context) -> Option<Observation> {
    let (load, _) = context.files().doubts.during(|| open_driver(&context.stack().start.process));
    let Fault::Version { object, needed_as, .. } = load.faults.first()? else { return None };
    let message = format!("the GPU driver does not load: it needs a later {needed_as} than the image has");
    let remedy = "Build on a later base image, or use nodes whose driver was built for an older system.";
    let observation = Observation::new(DRIVER, message).at(object).lines(describe_fault(context.mounted, &load));
    Some(observation.remedy(Some(remedy.to_owned())))
}

fn lost_preloads(context: &Context) -> Vec<Observation> {
    // What else the process loads has no bearing on it.
    let start = &context.stack().start;
    if context.env().read(PRELOAD, &context.files().doubts).is_none_or(str::is_empty)
        && !context.files().exists("/etc/ld.so.preload")
    {
        return Vec::new();
    }
    let lost = start.process.lost_preloads.iter().filter(|request| !context.mounted.is_host_path(&request.name)).map(
        |request| {
            let by_variable =
                context.env().get(PRELOAD).is_some_and(|list| list.split([' ', ':']).any(|name| name == request.name));
            let source =
                if by_variable { context.quote_env(PRELOAD) } else { "/etc/ld.so.preload names it".to_owned() };
            let observation = Observation::new(
                &request.name,
                format!("the preload {} does not load, so the loader goes on without it", request.name),
            )
            .at(&request.name)
            .line(source)
            .lines(trace(request));
            observation.hint(FixHint::Ready(Vec::from_iter(
                by_variable.then(|| Fix::new([Action::remove_entries(PRELOAD, std::slice::from_ref(&request.name))])),
            )))
        },
    );
    lost.collect()
}

fn shadowed_nccl(context: &Context, nccl: &Nccl) -> Option<Observation> {
    let library = nccl.library.as_ref()?;
    let files = context.files();
    let loaded = &library.installed;
    let python = nccl.stack.python.as_ref()?;
    let (real, elf) = files.elf(nccl_wheel(python)?)?;
    let wheel = ComponentFile::at(files, &real, &elf).filter(|wheel| wheel.component.name == loaded.component.name)?;
    let is_pinned = context.pins.iter().any(|pin| pin.component == loaded.component.name && loaded.is(&pin.range));
    let request = &nccl.root.process.objects[library.object].request;
    if is_pinned || loaded.version.as_ref()? == wheel.version.as_ref()? || request.denied().is_some() {
        return None;
    }
    let observation = Observation::new(
        &loaded.component.name,
        format!("{loaded} loads in place of the wheel's {}", wheel.version.as_ref()?),
    )
    .at(&loaded.path);
    let observation = observation
        .line(format!(
            "{} gets {}",
            path::file_name(&request.requester),
            how_found(context.mounted, request, &loaded.path)
        ))
        .lines([installed_in(context.mounted, &wheel)]);
    // conda's torch is built for conda's NCCL. The wheel came with another package.
    let is_condas = |file: &str| {
        path::parent(file) == path::join(&python.prefix, "lib")
            && files.exists(&path::join(&python.prefix, "conda-meta"))
    };
    let is_as_built = is_condas(&request.requester) && is_condas(&loaded.path);
    Some(observation.hint(FixHint::Prefer(vec![wheel.path])).at_most(Severity::Note, is_as_built))
}

fn shadowed_cuda_libraries(context: &Context, nccl: &Nccl) -> Vec<Observation> {
    let describe = |Replaced { component, loaded, wheels_file, lacking_symbols }| {
        let message = format!(
            "another {} loads in place of the wheel's, and lacks {} of it",
            component.title(),
            counted(lacking_symbols, "symbol")
        );
        Observation::new(&component.name, message)
            .at(&loaded.path)
            .line(format!("the process gets {}", how_found(context.mounted, &loaded.request, &loaded.path)))
            .line(format!("the wheel has {wheels_file}"))
            .hint(FixHint::Prefer(vec![wheels_file]))
    };
    let Some(python) = &nccl.stack.python else { return Vec::new() };
    let mut found: Vec<_> = replaced_libraries(python, nccl.running()).into_iter().map(describe).collect();
    for BrokenPart { component, load, wheels_file } in broken_parts(python, nccl.running()) {
        let Some(loaded) = load.found().filter(|_| found.iter().all(|it| it.key != component.name)) else { continue };
        let message = format!("{} opens {} from outside its wheel, and that fails", component.title(), name_of(&load));
        let observation = Observation::new(&component.name, message)
            .at(&loaded.path)
            .line(format!("it gets {}", how_found(context.mounted, &load.request, &loaded.path)))
            .lines(describe_fault(context.mounted, &load))
            .line(format!("the wheel has {wheels_file}"));
        found.push(observation.hint(FixHint::Prefer(vec![wheels_file])));
    }
    found
}

/// Stock images list the folders of both architectures, and that is fine.
fn wrong_architecture(context: &Context) -> Vec<Observation> {
    let files = &context.files().with_user(User::root());
    let machine = context.mounted.view.machine;
    let on_path = context
        .env()
        .get(LIBRARY_PATH)
        .into_iter()
        .flat_map(|list| list.split(':'))
        .map(|folder| (folder.to_owned(), LIBRARY_PATH.to_owned()));
    let entries: Vec<_> =
        on_path.chain(conf_entries(files).into_iter().map(|entry| (entry.folder, entry.file))).collect();
    let real_folders = LazyCell::new(|| {
        let libc = context.mounted.loader.libc(None);
        let folders = entries.iter().map(|(folder, _)| folder).chain(&libc.default_folders);
        folders.filter_map(|folder| files.doubts.during(|| files.real_path(folder)).0).collect::<HashSet<_>>()
    });
    let searched = |real: &str| real_folders.contains(real);
    let wrong = |(folder, source): &(String, String)| {
        let other = PLATFORMS
            .machine
            .iter()
            .find(|other| other.triplet != machine.triplet && folder.contains(&other.triplet))?;
        let right = folder.replace(&other.triplet, &machine.triplet);
        files
            .real_path(&right)
            .filter(|real| !searched(real) && files.list(real).iter().any(|name| name.contains(".so")))?;
        let observation =
            Observation::new(folder, format!("{source} names {folder}, which is for {}", other.architecture))
                .line(format!("this image is {}, and has its libraries in {right}", machine.architecture));
        Some(
            observation
                .at(folder)
                .hint(FixHint::Ready(vec![Fix::of_rule(vec![Action::append(LIBRARY_PATH, &[right])])])),
        )
    };
    context.each(&entries, wrong)
}

fn hidden_symlinks(context: &Context) -> Vec<Observation> {
    let Origin::Layers { hidden_symlinks: links, .. } = &*context.mounted.view.origin else { return Vec::new() };
    let Some(first) = links.first() else { return Vec::new() };
    let observation = Observation::new(
        first,
        format!(
            "a layer writes through the symlink {}, which Docker and containerd replace with a folder",
            listed(links, 3)
        ),
    );
    vec![
        observation
            .at(first)
            .line(context.files().with_origin(first))
            .line("this report follows them; a runtime that unpacks flat keeps the symlink"),
    ]
}
