//! `imglint why`: for each stack, the file that a library's name gives, and why the others lost.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Result, bail};
use serde::Serialize;

use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page};
use crate::base::doubt::Doubt;
use crate::base::path;
use crate::base::text::nearest;
use crate::lint::Assessment;
use crate::loader::{Environment, Fault, Load, Mode, Process, Search, Step, Tried, Via};
use crate::stack::{ComponentFile, MountedImage, Stack};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Serialize)]
pub struct Why {
    reference: String,
    platform: String,
    target: String,
    library: String,
    /// A name in the image that may have been meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    nearest: Option<String>,
    stacks: Vec<Answer>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    pub name: String,
    pub requester: String,
    pub path: Option<String>,
    pub component: Option<String>,
    pub origin: Option<String>,
    /// Why it does not load.
    pub faults: Vec<String>,
    pub tried: Vec<Place>,
    pub lost: Vec<Loser>,
    dependencies: Vec<Dependency>,
    /// Why the answer may be wrong.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unknown: Vec<Doubt>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub via: String,
    pub path: String,
    pub result: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Loser {
    pub path: String,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
struct Dependency {
    /// 0 for the library's own.
    depth: usize,
    name: String,
    path: Option<String>,
    via: Option<String>,
}

impl Why {
    pub fn new(reference: &str, platform: String, assessment: &Assessment, library: &str) -> Result<Self> {
        let run = assessment.reported();
        let mounted = &run.mounted;
        let env = &run.launch.env;
        let doubted = |name: &str, work: &dyn Fn() -> Load| {
            let (load, unknown) = mounted.files().doubts.during(work);
            Answer { unknown, ..answer(mounted, name, &load) }
        };
        let stacks: Vec<Answer> = match program(mounted, env, library) {
            Some(program) => vec![doubted(&program, &|| Process::start(&mounted.loader, Some(&program), env))],
            None if run.stacks.is_empty() => {
                let open = || Process::start(&mounted.loader, None, env).process.open(library, 0, Mode::Local);
                vec![doubted("a plain program", &open)]
            }
            None => run.stacks.iter().map(|stack| doubted(&stack.name, &|| load_in(stack, library))).collect(),
        };
        if stacks.iter().all(|answer| answer.path.is_none()) {
            refuse_package(mounted, library)?;
        }
        let is_absent = stacks.iter().all(|answer| answer.path.is_none() && answer.lost.is_empty());
        let names = || mounted.inventory.paths_starting("").map(|file| path::file_name(file));
        let nearest = is_absent.then(|| {
            nearest(library, names().filter(|name| name.contains(library)))
                .or_else(|| nearest(library, names()).filter(|(_, edits)| *edits <= 3))
        });
        Ok(Self {
            reference: reference.to_owned(),
            platform,
            target: mounted.place.label(),
            library: library.to_owned(),
            nearest: nearest.flatten().map(|(name, _)| name.to_owned()),
            stacks,
        })
    }

    pub fn text(answers: &[Self]) -> String {
        let mut page = Page::default();
        for why in answers {
            page.gap();
            page.spans(&[(BOLD, &why.reference), (PLAIN, &format!("  {}  target {}", why.platform, why.target))]);
            why.stacks.iter().for_each(|answer| show(&mut page, answer, &why.library));
            if let Some(nearest) = &why.nearest {
                page.gap();
                page.line(&format!("The image has no file of that name. The nearest is {nearest}."));
            }
        }
        page.finish()
    }
}

/// The program that a name or a path stands for, unless it is a library's.
fn program(mounted: &MountedImage, env: &Environment, name: &str) -> Option<String> {
    let on_path =
        env.get("PATH").map_or(DEFAULT_PATH, String::as_str).split(':').map(|folder| path::join(folder, name));
    let mut places = name.contains('/').then(|| name.to_owned()).into_iter().chain(on_path);
    let is_program =
        |file: &String| mounted.files().elf(file).is_some_and(|(_, elf)| elf.interpreter.is_some() || !elf.shared);
    places.find(is_program).filter(|_| !name.contains(".so"))
}

/// The loader never looks for a Python package, so no search of its could be shown.
fn refuse_package(mounted: &MountedImage, name: &str) -> Result<()> {
    for python in mounted.inventory.pythons.iter().filter(|_| !name.contains('/')) {
        let mut folders = python.sites.iter().map(|folder| path::join(folder, name));
        if let Some(folder) = folders.find(|folder| mounted.files().is_folder(folder)) {
            let example = python.libraries.iter().find(|library| path::is_within(library, &folder));
            let help = example.map(|file| format!("\n  help: ask about one of its libraries by path, such as {file}"));
            bail!("{name} is no library, but the Python package {folder}{}", help.unwrap_or_default());
        }
    }
    Ok(())
}

/// The search that the stack really makes for this name. If it makes none, the one that NCCL would.
pub(super) fn load_in(stack: &Stack, library: &str) -> Load {
    let net = stack.net.guess();
    let loads = || {
        net.opened
            .iter()
            .map(|plugin| &plugin.load)
            .chain(&net.failures)
            .chain(stack.modules.iter().map(|module| module.guess()))
            .chain([stack.root.guess()])
    };
    let inside = |load: &Load| {
        let objects = &load.process.objects;
        let is_it = |request: &Search| {
            request.name == library || !library.contains('/') && path::file_name(&request.name) == library
        };
        let first = objects
            .iter()
            .position(|object| is_it(&object.request) || object.elf.soname.as_deref() == Some(library))
            .map(|object| (Rc::clone(&objects[object].request), Some(object)));
        let (request, object) = first
            .or_else(|| objects.iter().flat_map(|object| &object.needs).find(|(request, _)| is_it(request)).cloned())?;
        let faults = if object.is_none() { vec![Fault::Unloadable(Rc::clone(&request))] } else { Vec::new() };
        Some(Load { process: load.process.clone(), request, object, faults })
    };
    let asked = || stack.running().open(library, stack.nccl.as_ref().map_or(0, |nccl| nccl.object), Mode::Local);
    let failed = loads().find(|load| load.request.name == library && !load.is_ok()).cloned();
    let load = failed.or_else(|| loads().find_map(inside)).unwrap_or_else(asked);
    stack.root.rely();
    if !stack.root.process.objects.iter().any(|object| Rc::ptr_eq(&object.request, &load.request)) {
        stack.net.rely();
        stack.modules.iter().for_each(|module| module.rely());
    }
    load
}

pub(super) fn answer(mounted: &MountedImage, name: &str, load: &Load) -> Answer {
    let files = mounted.files();
    let request = &load.request;
    let found = load.found();
    let place = |step: &Step| Place {
        via: step.via.to_string(),
        path: step.path.clone(),
        result: if step.path.is_empty() { "no entry".into() } else { step.result.to_string() },
    };
    let mut seen: HashSet<String> = found.map(|found| found.path.clone()).into_iter().collect();
    let copies = mounted
        .inventory
        .paths_named(path::file_name(&request.name))
        .iter()
        .filter(|copy| seen.insert(files.real_path(copy).unwrap_or_else(|| (*copy).clone())));
    let mut dependencies = Vec::new();
    load.object
        .into_iter()
        .for_each(|object| descend(&load.process, object, 0, &mut HashSet::from([object]), &mut dependencies));
    Answer {
        name: name.to_owned(),
        requester: request.requester.clone(),
        path: found.map(|found| found.path.clone()),
        component: found.and_then(|found| ComponentFile::of(files, found)).map(|installed| installed.to_string()),
        origin: found.and_then(|found| files.tree.origin(&found.path)),
        faults: load.faults.iter().map(ToString::to_string).collect(),
        tried: request.steps.iter().map(place).collect(),
        lost: copies.map(|copy| Loser { path: copy.clone(), reason: why_lost(mounted, load, copy) }).collect(),
        dependencies,
        unknown: Vec::new(),
    }
}

fn why_lost(mounted: &MountedImage, load: &Load, copy: &str) -> String {
    let files = mounted.files();
    let request = &load.request;
    let real_folder = |file: &str| files.real_path(path::parent(file));
    if let Some(step) = request.steps.iter().find(|step| {
        step.result != Tried::Absent && !step.path.is_empty() && real_folder(&step.path) == real_folder(copy)
    }) {
        return step.result.to_string();
    }
    let is_here = |folder: &str| files.real_path(folder).is_some() && files.real_path(folder) == real_folder(copy);
    let requester = load.process.objects.iter().find(|object| object.path == request.requester);
    let own_paths = requester.into_iter().flat_map(|it| {
        it.elf
            .runpath
            .iter()
            .chain(&it.elf.rpath)
            .map(|list| list.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", path::parent(&it.opened)))
    });
    let later = [
        (load.process.library_path.split([':', ';']).any(is_here), "LD_LIBRARY_PATH"),
        (own_paths.collect::<Vec<_>>().join(":").split(':').any(is_here), "the requester's own search path"),
        (
            mounted
                .loader
                .cache
                .entries
                .iter()
                .any(|entry| entry.key == request.name && is_here(path::parent(&entry.path))),
            "ld.so.cache",
        ),
        (load.process.libc.default_folders.iter().any(|folder| is_here(folder)), "the default folders"),
    ];
    let component = files
        .elf(copy)
        .and_then(|(real, elf)| ComponentFile::at(files, &real, &elf))
        .map(|installed| format!("{installed}; "))
        .unwrap_or_default();
    let reason = match (request.decisive().map(|step| &step.via), later.iter().find(|(is_in, _)| *is_in)) {
        (Some(Via::Path), _) => "the winner was opened by its path".to_owned(),
        (Some(_), Some((_, mechanism))) => format!("it is in {mechanism}, and the search ended before it got there"),
        _ => "its folder is on no search path".to_owned(),
    };
    component + &reason
}

/// Each library's own needs are shown once.
fn descend(process: &Process, object: usize, depth: usize, shown: &mut HashSet<usize>, rows: &mut Vec<Dependency>) {
    let needs = &process.objects[object].needs;
    let first_here: Vec<bool> =
        needs.iter().map(|(_, needed)| needed.is_none_or(|needed| shown.insert(needed))).collect();
    for ((request, needed), _) in needs.iter().zip(first_here).filter(|(_, is_first)| *is_first) {
        let found = needed.map(|needed| &process.objects[needed]);
        let via = found.and_then(|found| found.request.decisive()).map(|step| step.via.to_string());
        rows.push(Dependency { depth, name: request.name.clone(), path: found.map(|found| found.path.clone()), via });
        if let Some(needed) = *needed {
            stacker::maybe_grow(64 << 10, 1 << 20, || descend(process, needed, depth + 1, shown, rows));
        }
    }
}

fn show(page: &mut Page, answer: &Answer, library: &str) {
    page.gap();
    let verdict = match (&answer.path, answer.faults.is_empty()) {
        (Some(file), loads) => {
            (if loads { GOOD } else { BAD }, format!("is {file}{}", if loads { "" } else { ", which does not load" }))
        }
        (None, _) => (BAD, "does not load".to_owned()),
    };
    page.spans(&[(BOLD, &format!("{}: {library} ", answer.name)), (verdict.0, &verdict.1)]);
    let about = [&answer.component, &answer.origin].into_iter().flatten().cloned().collect::<Vec<_>>();
    about.iter().take(1).for_each(|_| page.line(&format!("  {}", about.join(", "))));
    answer.faults.iter().filter(|_| answer.path.is_some()).for_each(|fault| page.line(&format!("  {fault}")));
    answer.unknown.iter().for_each(|doubt| page.line(&format!("  not known: {}", doubt.why)));
    if !answer.tried.is_empty() {
        page.line(&format!("  asked for by {}; tried:", answer.requester));
    }
    let row = |place: &Place| {
        vec![
            (DIM, place.via.clone()),
            (if place.result == "found" { GOOD } else { PLAIN }, place.result.clone()),
            (PLAIN, place.path.clone()),
        ]
    };
    page.table("    ", &answer.tried.iter().map(row).collect::<Vec<_>>());
    if !answer.lost.is_empty() {
        page.line("  other copies:");
        page.table(
            "    ",
            &answer
                .lost
                .iter()
                .map(|loser| vec![(PLAIN, loser.path.clone()), (DIM, loser.reason.clone())])
                .collect::<Vec<_>>(),
        );
    }
    if !answer.dependencies.is_empty() {
        page.line("  needs:");
        let row = |it: &Dependency| {
            let file = it.path.clone().map_or((BAD, "not found".to_owned()), |file| (PLAIN, file));
            vec![
                (PLAIN, format!("{}{}", "  ".repeat(it.depth), it.name)),
                file,
                (DIM, it.via.clone().unwrap_or_default()),
            ]
        };
        page.table("    ", &answer.dependencies.iter().map(row).collect::<Vec<_>>());
    }
}
