//! How the loader builds a process: its program, its preloads, and each `dlopen` after that.

use std::rc::Rc;
use std::sync::Arc;

use super::environment::Environment;
use super::process::{Hit, Load, Mode, Object, PLAIN_PROGRAM, Process};
use super::search_path::{LIBRARY_PATH, PRELOAD};
use super::shared::Loader;
use super::trace::{Fault, Search, Step, Tried, Via};
use super::{glibc, musl, symbols};
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::text::UNKNOWN;
use crate::elf::Elf;
use crate::target::PLATFORMS;

const OBJECT_LIMIT: usize = 2000;

impl Process {
    /// Starts `program`, or a plain one that needs only the C library.
    pub fn start(loader: &Rc<Loader>, program: Option<&str>, env: &Environment) -> Load {
        let program = program
            .and_then(|program| loader.files.elf(program))
            .filter(|(_, elf)| elf.machine == loader.machine.elf_machine);
        let libc = loader.libc(program.as_ref().and_then(|(_, elf)| elf.interpreter.as_deref()));
        let plain = || (PLAIN_PROGRAM.to_owned(), Arc::new(Elf { needed: vec!["libc.so.6".into()], ..Elf::default() }));
        let (path, elf) = program.unwrap_or_else(plain);
        let library_path = env.get(LIBRARY_PATH).map_or("", String::as_str).into();
        let mut process = Self {
            loader: Rc::clone(loader),
            libc,
            objects: Vec::new(),
            lost_preloads: Vec::new(),
            library_path,
            path_doubts: env.doubts_about(LIBRARY_PATH).into(),
            is_path_unsure: env.is_unsure(LIBRARY_PATH),
            global: Vec::new(),
        };
        let request = Rc::new(Search { name: path.clone(), requester: String::new(), steps: Vec::new() });
        let given = |path: &str, opened: &str, elf| {
            let inode = loader.files.resolve(opened).ok().map(|found| found.node.inode);
            Rc::new(Object {
                path: path.into(),
                opened: opened.into(),
                elf,
                request: Rc::clone(&request),
                needs: Vec::new(),
                parent: None,
                names: Vec::new(),
                inode,
            })
        };
        process.objects.push(given(&path, &path, elf));
        if let Some(interpreter) = process.libc.loader.clone() {
            process.objects.extend(loader.files.elf(&interpreter).map(|(path, elf)| given(&path, &interpreter, elf)));
        }
        let mut roots = vec![0];
        for name in process.preloads(env) {
            match process.request(&name, 0, Some(0)) {
                (_, Some(object)) => roots.push(object),
                (request, None) => process.lost_preloads.push(request),
            }
        }
        // musl defers symbols only for a `dlopen` that asks for it.
        let mode = if process.libc.glibc.is_some() { Mode::Lazy } else { Mode::Local };
        let faults = process.link(&roots, 0, mode);
        process.global = process.closure(roots);
        Load { process, request, object: Some(0), faults }
    }

    /// `dlopen(name)` by the code of the object `caller`.
    pub fn open(&self, name: &str, caller: usize, mode: Mode) -> Load {
        let mut process = self.clone();
        // musl searches on the program's behalf, whoever calls.
        let (request, object) = process.request(name, if self.libc.glibc.is_some() { caller } else { 0 }, None);
        let Some(root) = object else {
            return Load { process, faults: vec![Fault::Unloadable(Rc::clone(&request))], request, object };
        };
        let faults = process.link(&[root], self.objects.len(), mode);
        if mode == Mode::Global {
            process.global = process.scope(&[root]);
        }
        Load { process, request, object, faults }
    }

    /// The real path that the program's search for `name` ends at, whatever that file needs in turn.
    pub fn locate(&self, name: &str) -> Option<String> {
        let mut process = self.clone();
        process.request(name, 0, None).1.map(|object| process.objects[object].path.clone())
    }

    fn preloads(&self, env: &Environment) -> Vec<String> {
        let file =
            self.libc.glibc.as_ref().and_then(|_| self.loader.files.text("/etc/ld.so.preload")).unwrap_or_default();
        let in_file =
            file.split('\n').flat_map(|line| line.split('#').next().unwrap_or_default().split([' ', '\t', ':']));
        let in_variable = env.get(PRELOAD).into_iter().flat_map(|list| list.split([' ', ':']));
        // The caller knows which libraries an unknown preload could stand in for.
        let mut names = in_variable.chain(in_file).filter(|name| !name.is_empty() && !name.contains(UNKNOWN));
        let kept = names.by_ref().take(OBJECT_LIMIT).map(str::to_owned).collect();
        if names.next().is_some() {
            self.loader.files.doubt(format!("there are more than the limit of {OBJECT_LIMIT} preloads"));
        }
        kept
    }

    /// A folder of unknown name matters only if there is another file for it to give.
    fn doubt_search(&self, name: &str, steps: &[Step], hit: Option<&Hit>) {
        let met_unknown = steps.iter().any(|step| step.path.contains(UNKNOWN));
        let last = hit.and(steps.last()).map(|step| &step.via);
        let reaches_path = !name.contains('/') && !matches!(last, Some(Via::AlreadyLoaded | Via::Rpath(_)));
        if !(met_unknown || self.is_path_unsure && reaches_path) {
            return;
        }
        let winner = if let Some(Hit::File { found, .. }) = hit { Some(found.path.as_str()) } else { None };
        let may_be_dropped = self.is_path_unsure && last == Some(&Via::LibraryPath);
        if !(name.contains(UNKNOWN) || may_be_dropped || self.loader.may_have_rival(path::file_name(name), winner)) {
            return;
        }
        let files = &self.loader.files;
        match steps.iter().find(|step| step.path.contains(UNKNOWN)) {
            Some(step) if step.via != Via::LibraryPath || self.path_doubts.is_empty() => {
                files.doubt(format!("the path {} depends on a value that is not in the image", step.path))
            }
            _ => files.doubts.raise_all(&*self.path_doubts),
        }
    }

    /// Loads what the new objects need, then checks their versions and symbols. It goes on past a missing library, as
    /// ldd does.
    fn link(&mut self, roots: &[usize], first_new: usize, mode: Mode) -> Vec<Fault> {
        let mut faults = Vec::new();
        let mut next = first_new;
        while let Some(elf) = self.objects.get(next).map(|object| Arc::clone(&object.elf)) {
            let needs: Vec<_> = elf.needed.iter().map(|name| self.request(name, next, Some(next))).collect();
            faults.extend(
                needs
                    .iter()
                    .filter(|(_, object)| object.is_none())
                    .map(|(request, _)| Fault::Unloadable(Rc::clone(request))),
            );
            Rc::make_mut(&mut self.objects[next]).needs = needs;
            next += 1;
        }
        if faults.is_empty() && self.libc.glibc.is_some() {
            faults = symbols::missing_versions(self, first_new);
        }
        if faults.is_empty() {
            faults = symbols::undefined(self, &self.scope(roots), first_new, mode == Mode::Lazy);
        }
        faults
    }

    /// `parent` is the requester for a `DT_NEEDED`, and nobody for a `dlopen`.
    fn request(&mut self, name: &str, requester: usize, parent: Option<usize>) -> (Rc<Search>, Option<usize>) {
        let mut steps = Vec::new();
        let hit = match self.libc.glibc {
            _ if self.objects.len() >= OBJECT_LIMIT => {
                self.loader.files.doubt(format!("a process loads more than the limit of {OBJECT_LIMIT} libraries"));
                None
            }
            // What a start loads is not opened by `dlopen`, whatever it is needed by.
            Some(_) => glibc::search(self, name, requester, !self.global.is_empty(), &mut steps),
            None => musl::search(self, name, requester, &mut steps),
        };
        // Any copy of the driver satisfies a library that needs it. Which one wins has checks of its own.
        if parent.is_none() || !Glob::any(&PLATFORMS.driver.names, name) {
            self.doubt_search(name, &steps, hit.as_ref());
        }
        let ended = steps.last().is_some_and(|step| matches!(step.result, Tried::Found | Tried::Refused(_)));
        let from_host = self.host_symbols(name).filter(|_| !ended);
        steps.extend(from_host.map(|_| Step { via: Via::Host, path: name.to_owned(), result: Tried::Found }));
        let request = Rc::new(Search { name: name.to_owned(), requester: self.objects[requester].path.clone(), steps });
        tracing::trace!(
            "{} asks for {name}: {}",
            request.requester,
            request.decisive().map_or("not found", |step| &step.path)
        );
        let new = |path, opened, elf, inode| Object {
            path,
            opened,
            elf,
            request: Rc::clone(&request),
            needs: Vec::new(),
            parent,
            names: vec![name.to_owned()],
            inode,
        };
        let object = match (hit, from_host) {
            (Some(Hit::Loaded(object)), _) => return (request, Some(object)),
            (Some(Hit::File { opened, found, elf }), _) => {
                if let Some(same) = self.objects.iter().position(|object| object.inode == Some(found.node.inode)) {
                    Rc::make_mut(&mut self.objects[same]).names.push(name.to_owned());
                    return (request, Some(same));
                }
                let opened = if opened.starts_with('/') {
                    opened
                } else {
                    path::join(&self.loader.files.working_folder, &opened)
                };
                new(found.path, opened, elf, Some(found.node.inode))
            }
            (None, Some(symbols)) => new(
                name.to_owned(),
                name.to_owned(),
                Arc::new(Elf::stand_in(self.loader.machine.elf_machine, name, symbols, None)),
                None,
            ),
            (None, None) => return (request, None),
        };
        self.objects.push(Rc::new(object));
        (request, Some(self.objects.len() - 1))
    }

    /// For a library that is taken for granted when the search finds none.
    fn host_symbols(&self, name: &str) -> Option<&'static [String]> {
        if Glob::any(&PLATFORMS.driver.names, name) {
            return Some(&PLATFORMS.driver.symbols);
        }
        (self.libc.loader.is_none() && Glob::any(&PLATFORMS.glibc.runtime, name)).then_some(&[])
    }
}
