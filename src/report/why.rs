//! `imglint why`: for each stack, the file that a library's name gives, and why the others lost.

use std::rc::Rc;

use anyhow::{Result, anyhow};
use serde::Serialize;

use super::search::{SearchReport, answer};
use crate::assess::Assessment;
use crate::base::explained::Notes;
use crate::base::path;
use crate::base::text::nearest;
use crate::loader::{Environment, Fault, Load, Mode, Process, Search};
use crate::mount::MountedImage;
use crate::nccl::Stack;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Serialize)]
pub struct Why {
    pub reference: String,
    pub platform: String,
    pub target: String,
    pub library: String,
    /// A name in the image that may have been meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<String>,
    pub stacks: Vec<SearchReport>,
}

impl Why {
    pub fn new(reference: &str, assessment: &Assessment, library: &str) -> Result<Self> {
        let run = assessment.reported();
        let mounted = &run.mounted;
        let env = &run.launch.env;
        let doubted = |name: &str, work: &dyn Fn() -> Load| {
            let (load, unknown) = mounted.files().doubts.during(work);
            SearchReport { unknown, ..answer(mounted, name, &load) }
        };
        let stacks: Vec<SearchReport> = match program(mounted, env, library) {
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
            platform: mounted.view.config.platform.to_string(),
            target: mounted.scenario.place.label(),
            library: library.to_owned(),
            nearest: nearest.flatten().map(|(name, _)| name.to_owned()),
            stacks,
        })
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
            let help =
                example.map(|file| Notes::help(format!("ask about one of its libraries by path, such as {file}")));
            let cause = format!("{name} is no library, but the Python package {folder}");
            return Err(match help {
                Some(help) => help.below(cause),
                None => anyhow!(cause),
            });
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
