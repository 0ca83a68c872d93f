//! glibc's search for one name (`_dl_map_object` in `dl-load.c`).

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;
use std::sync::Arc;

use goblin::elf64::dynamic::{DF_1_NODEFLIB, DF_1_NOOPEN, DF_1_PIE};

use super::process::{Hit, Object, PLAIN_PROGRAM, Process};
use super::search_path::within_list_limit;
use super::trace::{Step, Tried, Via};
use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::elf::{Binary, Elf};
use crate::rootfs::{Found, Kind, Miss};
use crate::target::PLATFORMS;

/// `Break` ends the search: with a file, or with a refusal.
type Flow = ControlFlow<Option<Hit>>;

pub fn search(process: &Process, name: &str, requester: usize, by_dlopen: bool, steps: &mut Vec<Step>) -> Option<Hit> {
    Searcher { process, name, by_dlopen, steps }.run(requester).break_value().flatten()
}

struct Searcher<'a> {
    process: &'a Process,
    name: &'a str,
    by_dlopen: bool,
    steps: &'a mut Vec<Step>,
}

impl Searcher<'_> {
    fn run(&mut self, requester: usize) -> Flow {
        let process = self.process;
        let name = self.name;
        let program = &*process.objects[0];
        let asking = &*process.objects[requester];
        let answers = |object: &Rc<Object>| {
            object.opened == name
                || object.elf.soname.as_deref() == Some(name)
                || object.names.iter().any(|known| known == name)
        };
        if let Some(loaded) = process.objects.iter().position(answers) {
            self.steps.push(Step {
                via: Via::AlreadyLoaded,
                path: process.objects[loaded].path.clone(),
                result: Tried::Found,
            });
            return Break(Some(Hit::Loaded(loaded)));
        }
        if name.contains('/') {
            self.try_file(&Via::Path, self.expand(name, asking))?;
            return Continue(());
        }
        if asking.elf.runpath.is_none() {
            let mut chain: Vec<usize> =
                std::iter::successors(Some(requester), |&object| process.objects[object].parent).collect();
            chain.extend((!chain.contains(&0)).then_some(0));
            // An object with both tags loses its RPATH, for its descendants too.
            for owner in
                chain.into_iter().map(|owner| &*process.objects[owner]).filter(|owner| owner.elf.runpath.is_none())
            {
                self.try_list(
                    &Via::Rpath(owner.path.clone()),
                    self.folders(owner.elf.rpath.as_deref(), &[':'], owner),
                )?;
            }
        }
        self.try_list(&Via::LibraryPath, self.folders(Some(&process.library_path), &[':', ';'], program))?;
        self.try_list(&Via::Runpath(asking.path.clone()), self.folders(asking.elf.runpath.as_deref(), &[':'], asking))?;
        let defaults = &process.libc.default_folders;
        let no_defaults = asking.elf.flags & DF_1_NODEFLIB != 0;
        let doubts = process.loader.cache_doubts.iter().filter(|it| it.bears_on(name));
        process.loader.files.doubts.raise_all(doubts.map(|it| &it.doubt));
        let cached = process.loader.cache.lookup(name, process.loader.machine, &process.libc);
        match cached.filter(|cached| !no_defaults || !defaults.iter().any(|folder| path::is_within(cached, folder))) {
            Some(cached) => self.try_file(&Via::Cache, cached.to_owned())?,
            None => self.steps.push(Step { via: Via::Cache, path: String::new(), result: Tried::Absent }),
        }
        self.try_list(&Via::DefaultFolders, if no_defaults { Vec::new() } else { defaults.clone() })
    }

    /// An empty element is the working folder, but a wholly empty list is no list.
    fn folders(&self, list: Option<&str>, separators: &[char], owner: &Object) -> Vec<String> {
        let elements = list.filter(|list| !list.is_empty()).into_iter().flat_map(|list| list.split(separators));
        let folder = |element: &str| {
            format!("{}/", self.expand(if element.is_empty() { "." } else { element }, owner).trim_end_matches('/'))
        };
        let mut seen = HashSet::new();
        within_list_limit(&self.process.loader.files, elements.map(folder).filter(|folder| seen.insert(folder.clone())))
    }

    fn expand(&self, text: &str, owner: &Object) -> String {
        // The CPU decides what `$PLATFORM` is, and a plain program may be anywhere.
        let unknown = UNKNOWN.to_string();
        let origin = if owner.opened == PLAIN_PROGRAM { &unknown } else { path::parent(&owner.opened) };
        let tokens = [("ORIGIN", origin), ("LIB", &self.process.libc.lib_token), ("PLATFORM", &unknown)];
        let mut pieces = text.split('$');
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let bare = |token: &str| {
                piece
                    .strip_prefix(token)
                    .filter(|rest| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'))
            };
            let known = tokens.iter().find_map(|(token, value)| {
                Some((*value, bare(token).or_else(|| piece.strip_prefix(&format!("{{{token}}}")))?))
            });
            let (value, rest) = known.unwrap_or(("$", piece));
            expanded.extend([value, rest]);
        }
        expanded
    }

    fn try_list(&mut self, via: &Via, folders: Vec<String>) -> Flow {
        for folder in folders {
            for subfolder in self.subfolders(&folder).iter().chain([&folder]) {
                self.try_file(via, path::join(subfolder, self.name))?;
            }
            // Only the last error counts, and only in a folder that exists. A relative one is never checked.
            if let Some(step) = self.steps.last_mut()
                && matches!(step.result, Tried::EndsList(_))
            {
                if !folder.starts_with('/') || self.process.loader.files.is_folder(&folder) {
                    break;
                }
                step.result = Tried::Absent;
            }
        }
        Continue(())
    }

    /// Those of a folder's optimised subfolders that exist, best first.
    fn subfolders(&self, folder: &str) -> Rc<[String]> {
        let loader = &self.process.loader;
        let libc = &self.process.libc;
        if folder.contains(UNKNOWN) {
            return Rc::default();
        }
        let find = || {
            let levels = loader
                .machine
                .hwcaps
                .iter()
                .filter(|_| libc.is(&PLATFORMS.glibc.searches_hwcaps))
                .map(|level| format!("glibc-hwcaps/{level}"));
            let parts = if libc.is(&PLATFORMS.glibc.searches_legacy_subfolders) {
                &loader.machine.legacy_subfolders[..]
            } else {
                &[]
            };
            let combination = |set: usize| {
                parts
                    .iter()
                    .enumerate()
                    .filter(|(at, _)| set >> (parts.len() - 1 - at) & 1 == 1)
                    .map(|(_, part)| part.name.as_str())
                    .collect::<Vec<_>>()
                    .join("/")
            };
            levels
                .chain((1..1 << parts.len()).rev().map(combination))
                .map(|name| path::join(folder, &name))
                .filter(|path| loader.files.is_folder(path))
                .collect()
        };
        Rc::clone(loader.subfolders.borrow_mut().entry(folder.to_owned()).or_insert_with(find))
    }

    fn try_file(&mut self, via: &Via, path: String) -> Flow {
        let judged = self.judge(&path);
        self.steps.push(Step {
            via: via.clone(),
            path: path.clone(),
            result: judged.as_ref().err().cloned().unwrap_or(Tried::Found),
        });
        match judged {
            Ok((found, elf)) => Break(Some(Hit::File { opened: path, found, elf })),
            Err(Tried::Refused(_)) => Break(None),
            Err(_) => Continue(()),
        }
    }

    /// glibc's `open_verify`, and the checks made while mapping.
    fn judge(&self, path: &str) -> Result<(Found, Arc<Elf>), Tried> {
        let loader = &self.process.loader;
        let libc = &self.process.libc;
        let glibc = &PLATFORMS.glibc;
        // Whether that matters is told once the search has ended.
        if path.contains(UNKNOWN) {
            return Err(Tried::Skipped("not known"));
        }
        let found = loader.files.open(path).map_err(|miss| match miss {
            Miss::Denied(at) => Tried::Denied(at),
            Miss::Loop => Tried::EndsList("a symlink loop"),
            Miss::NotAFolder if libc.is(&glibc.gives_up_list_at_a_file) => {
                Tried::EndsList("a file stands where a folder should")
            }
            Miss::Unknown => Tried::Skipped("not known"),
            Miss::Absent if loader.files.resolve_link(path).is_ok() => Tried::Skipped("a dangling symlink"),
            _ => Tried::Absent,
        })?;
        let refused = |cause: &str| Err(Tried::Refused(cause.to_owned()));
        let foreign = |machine: u16| machine != loader.machine.elf_machine;
        let elf = match loader.files.binary(&found).ok_or(Tried::Skipped("not known"))? {
            Binary::Elf(elf) if !foreign(elf.machine) => elf,
            Binary::Malformed { machine, cause } if !machine.is_some_and(foreign) => return refused(&cause),
            Binary::NotElf if found.node.kind != Kind::File => return refused("cannot read file data"),
            Binary::NotElf | Binary::Script { .. } => {
                return refused(if found.node.size < 64 { "file too short" } else { "invalid ELF header" });
            }
            Binary::OtherClass => return Err(Tried::Skipped("a 32-bit file")),
            Binary::Elf(_) | Binary::Malformed { .. } => return Err(Tried::Skipped("built for another architecture")),
        };
        let wants_executable_stack = elf.executable_stack.unwrap_or(loader.machine.stack_is_executable_by_default);
        if !elf.shared || elf.flags & DF_1_PIE != 0 && libc.is(&glibc.refuses_programs) {
            refused("it is a program, not a library")
        } else if self.by_dlopen && elf.flags & DF_1_NOOPEN != 0 {
            refused("it is linked with -z nodlopen")
        } else if self.by_dlopen && wants_executable_stack && libc.is(&glibc.refuses_executable_stacks) {
            refused("it needs an executable stack")
        } else {
            Ok((found, elf))
        }
    }
}
