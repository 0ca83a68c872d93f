//! musl's search for one name (`load_library` in `ldso/dynlink.c`).

use super::process::{Hit, Object, Process};
use super::search_path::musl_folders;
use super::trace::{Step, Tried, Via};
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::text::UNKNOWN;
use crate::elf::Binary;
use crate::rootfs::Miss;
use crate::target::PLATFORMS;

pub fn search(process: &Process, name: &str, requester: usize, steps: &mut Vec<Step>) -> Option<Hit> {
    let is_loader = |object: &Object| process.libc.loader.as_ref() == Some(&object.opened);
    let built_in = Glob::any(&PLATFORMS.musl.built_in, name);
    // Never by SONAME, and only by a name that a search was made for.
    let answers = |object: &Object| {
        if built_in { is_loader(object) } else { !name.contains('/') && object.names.iter().any(|known| known == name) }
    };
    if let Some(loaded) = process.objects.iter().position(|object| answers(object)) {
        steps.push(Step { via: Via::AlreadyLoaded, path: process.objects[loaded].path.clone(), result: Tried::Found });
        return Some(Hit::Loaded(loaded));
    }
    for (via, path) in candidates(process, name, requester) {
        let (result, hit) = judge(process, &path);
        let ended = matches!(result, Tried::Found | Tried::Refused(_));
        steps.push(Step { via, path, result });
        if ended {
            return hit;
        }
    }
    None
}

fn candidates(process: &Process, name: &str, requester: usize) -> Vec<(Via, String)> {
    if name.contains('/') {
        return vec![(Via::Path, name.to_owned())];
    }
    let files = &process.loader.files;
    let mut lists = vec![(Via::LibraryPath, musl_folders(files, &process.library_path))];
    // What `dlopen` loads counts as needed by the program.
    let parent = |&object: &usize| process.objects[object].parent.or((object != 0).then_some(0));
    for owner in std::iter::successors(Some(requester), parent).map(|owner| &process.objects[owner]) {
        let Some(list) = owner.elf.runpath.as_ref().or(owner.elf.rpath.as_ref()) else { continue };
        let via =
            if owner.elf.runpath.is_some() { Via::Runpath(owner.path.clone()) } else { Via::Rpath(owner.path.clone()) };
        // Any other token voids the whole list.
        if !list.replace("${ORIGIN}", "").replace("$ORIGIN", "").contains('$') {
            lists.push((via, musl_folders(files, &owner.with_origin_expanded(list))));
        }
    }
    lists.push((Via::DefaultFolders, process.libc.default_folders.clone()));
    lists
        .into_iter()
        .flat_map(|(via, folders)| folders.into_iter().map(move |folder| (via.clone(), path::join(&folder, name))))
        .collect()
}

/// The first file that opens is final, whatever it holds.
fn judge(process: &Process, path: &str) -> (Tried, Option<Hit>) {
    let files = &process.loader.files;
    if path.contains(UNKNOWN) {
        return (Tried::Skipped("not known"), None);
    }
    let refused = |cause: &str| (Tried::Refused(cause.to_owned()), None);
    match files.open(path).map(|found| (files.binary(&found), found)) {
        Ok((Some(Binary::Elf(elf)), found)) if elf.shared && elf.machine == process.loader.machine.elf_machine => {
            (Tried::Found, Some(Hit::File { opened: path.to_owned(), found, elf }))
        }
        Ok((Some(_), _)) => refused("it is no library for this architecture"),
        Err(Miss::Loop) => refused("a symlink loop"),
        Err(Miss::Denied(at)) => (Tried::Denied(at), None),
        Ok((None, _)) | Err(Miss::Unknown) => (Tried::Skipped("not known"), None),
        Err(Miss::Absent | Miss::NotAFolder) => (Tried::Absent, None),
    }
}
