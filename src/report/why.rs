//! `imglint why`: for each stack, the file that a library's name gives, and why the others lost.

use std::collections::HashSet;
use std::rc::Rc;

use serde::Serialize;

use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page};
use crate::base::path;
use crate::base::text::nearest;
use crate::lint::Judgement;
use crate::loader::{Fault, Load, Mode, Process, Request, Step, Tried, Via};
use crate::stack::{Installed, Site, Stack};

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
    pub fn new(reference: &str, platform: String, judgement: &Judgement, library: &str) -> Self {
        let (site, run) = (&judgement.site, judgement.reported());
        let mut stacks: Vec<Answer> =
            run.stacks.iter().map(|stack| answer(site, &stack.name, &load_in(stack, library))).collect();
        if stacks.is_empty() {
            stacks.push(answer(
                site,
                "a plain program",
                &Process::start(&site.loader, None, &run.launch.env).process.open(library, 0, Mode::Local),
            ));
        }
        let is_absent = stacks.iter().all(|answer| answer.path.is_none() && answer.lost.is_empty());
        let names = || site.inventory.paths_starting("").map(|file| path::file_name(file));
        let nearest = is_absent.then(|| {
            nearest(library, names().filter(|name| name.contains(library)))
                .or_else(|| nearest(library, names()).filter(|(_, edits)| *edits <= 3))
        });
        Self {
            reference: reference.to_owned(),
            platform,
            target: site.place.label(),
            library: library.to_owned(),
            nearest: nearest.flatten().map(|(name, _)| name.to_owned()),
            stacks,
        }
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

/// The search that the stack really makes for this name. If it makes none, the one that NCCL would.
pub(super) fn load_in(stack: &Stack, library: &str) -> Load {
    let loads = || {
        stack
            .net
            .opened
            .iter()
            .map(|plugin| &plugin.load)
            .chain(&stack.net.failures)
            .chain(&stack.modules)
            .chain([&stack.root])
    };
    let inside = |load: &Load| {
        let objects = &load.process.objects;
        let is_it = |request: &Request| {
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
    loads()
        .find(|load| load.request.name == library && !load.is_ok())
        .cloned()
        .or_else(|| loads().find_map(inside))
        .unwrap_or_else(asked)
}

pub(super) fn answer(site: &Site, name: &str, load: &Load) -> Answer {
    let (files, request, found) = (site.files(), &load.request, load.found());
    let place = |step: &Step| Place {
        via: step.via.to_string(),
        path: step.path.clone(),
        result: if step.path.is_empty() { "no entry".into() } else { step.result.to_string() },
    };
    let mut seen: HashSet<String> = found.map(|found| found.path.clone()).into_iter().collect();
    let copies = site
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
        component: found.and_then(|found| Installed::of(files, found)).map(|installed| installed.to_string()),
        origin: found.and_then(|found| files.tree.origin(&found.path)),
        faults: load.faults.iter().map(ToString::to_string).collect(),
        tried: request.steps.iter().map(place).collect(),
        lost: copies.map(|copy| Loser { path: copy.clone(), reason: why_lost(site, load, copy) }).collect(),
        dependencies,
    }
}

fn why_lost(site: &Site, load: &Load, copy: &str) -> String {
    let (files, request) = (site.files(), &load.request);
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
            site.loader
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
        .and_then(|(real, elf)| Installed::at(files, &real, &elf))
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
    for ((request, needed), is_first) in needs.iter().zip(first_here).filter(|(_, is_first)| *is_first) {
        let found = needed.map(|needed| &process.objects[needed]);
        let via = found.and_then(|found| found.request.decisive()).map(|step| step.via.to_string());
        rows.push(Dependency { depth, name: request.name.clone(), path: found.map(|found| found.path.clone()), via });
        needed
            .filter(|_| is_first && depth < 64)
            .into_iter()
            .for_each(|needed| descend(process, needed, depth + 1, shown, rows));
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
    page.line(&format!("  asked for by {}; tried:", answer.requester));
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
