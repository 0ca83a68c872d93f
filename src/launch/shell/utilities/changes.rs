//! Programs that change files. The loader then finds what they left.

use std::sync::Arc;

use crate::base::path;
use crate::elf::Binary;
use crate::launch::shell::disk::{Sight, Written};
use crate::launch::shell::options::parse_known;
use crate::launch::shell::state::Status;
use crate::launch::shell::step::Step;
use crate::launch::shell::text::{is_known, unknown};
use crate::loader::{self, CACHE_FILE, CacheDoubt, LdCache};
use crate::rootfs::{Change, FileBody, Kind, Ownership};

const LDCONFIG_COST: usize = 4000;

fn apply(step: &mut Step, real_path: &str, change: Change, words: String) -> Status {
    if !step.may_change(real_path) {
        return step.complain();
    }
    step.disk().change(real_path, Written::Other(words), |_, overlay| overlay.set(real_path, change));
    Status::OK
}

fn worst(statuses: impl IntoIterator<Item = Option<Status>>) -> Option<Status> {
    statuses
        .into_iter()
        .try_fold(Status::OK, |worst, next| Some(if worst == Status::OK { next? } else { next.and(Some(worst))? }))
}

/// The real path of the name itself, even if that is a link.
fn own_path(step: &mut Step, file: &str) -> Option<String> {
    let file = step.state.absolute(file);
    let file = file.trim_end_matches('/');
    let folder = if path::parent(file) == "/" { "/".to_owned() } else { step.destination(path::parent(file))? };
    Some(path::clean(&path::join(&folder, path::file_name(file)))).filter(|own| own != "/")
}

/// For what cannot be followed: what it names may have been written, and a library in an unknown place may be anywhere.
pub fn unfollowed(step: &mut Step, name: &str, arguments: &[String]) -> Status {
    let operands: Vec<&String> = arguments.iter().filter(|word| !word.starts_with('-')).collect();
    let written = if ["cp", "ln"].contains(&name) { &operands[operands.len().saturating_sub(1)..] } else { &operands };
    let moves_libraries = ["ln", "cp", "mv", "rm", "find"].contains(&name)
        && arguments.iter().any(|word| word.contains(".so") || word.contains("/lib") && written.contains(&word));
    if moves_libraries || name == "ldconfig" {
        let doubt = step.shell.doubt(&format!("runs {name} on libraries in a way that imglint does not follow"));
        step.disk().cache_doubts.push(CacheDoubt::of_all(doubt));
    }
    for file in written.iter().filter(|file| is_known(file) && (name != "sed" || Some(*file) == written.last())) {
        match (step.look(file), step.destination(file)) {
            (Sight::There(found), Some(real)) if found.node.kind == Kind::File || ["rm", "mv"].contains(&name) => {
                let why = format!("{} runs {name} on {real}", step.shell.place());
                step.disk().forget(&real, &why);
            }
            _ => step.touch_unknown(file, name),
        }
    }
    step.print_unknown()
}

pub fn mkdir(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("pvm: parents=p", words)?;
    worst(options.operands.iter().map(|folder| match step.look(folder) {
        Sight::There(found) if found.node.kind == Kind::Folder && options.has('p') => Some(Status::OK),
        Sight::There(_) => Some(step.complain()),
        // It may have content, which must not be hidden.
        Sight::Unknown => Some(if options.has('p') { Status::OK } else { Status::Unknown }),
        Sight::Absent
            if !options.has('p') && step.look(path::parent(folder.trim_end_matches('/'))) == Sight::Absent =>
        {
            Some(step.complain())
        }
        Sight::Absent => {
            let real = step.destination(folder.trim_end_matches('/'))?;
            let mut first = real.as_str();
            while step.look(path::parent(first)) == Sight::Absent {
                first = path::parent(first);
            }
            if !step.may_change(first) {
                return Some(step.complain());
            }
            step.disk().change(&real, Written::Other("folder".into()), |_, overlay| overlay.set(&real, Change::Folder));
            Some(Status::OK)
        }
    }))
}

pub fn touch(step: &mut Step, words: &[String]) -> Option<Status> {
    worst(parse_known("", words)?.operands.iter().map(|file| match step.look(file) {
        Sight::There(_) => Some(Status::OK),
        _ => Some(step.open_to_write(file, true).map_or_else(|| step.complain(), |_| Status::OK)),
    }))
}

/// For `ln`, `cp` and `mv`: each source with the name that it gets.
fn pairs(step: &mut Step, operands: &[String], enters_folder: bool) -> Option<Vec<(String, String)>> {
    let (last, sources) = operands.split_last().filter(|(_, sources)| !sources.is_empty())?;
    let is_folder = match step.look(last) {
        Sight::There(found) => found.node.kind == Kind::Folder && enters_folder,
        Sight::Absent => false,
        Sight::Unknown => return None,
    };
    let named = |source: &String| {
        if is_folder { path::join(last, path::file_name(source.trim_end_matches('/'))) } else { last.clone() }
    };
    (is_folder || sources.len() == 1).then(|| sources.iter().map(|source| (source.clone(), named(source))).collect())
}

pub fn ln(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("sfnTv symbolic=s force=f no-dereference=n", words).filter(|options| options.has('s'))?;
    let last = options.operands.last()?;
    let enters_folder = !(options.has('T') || options.has('n') && step.test_file("-L", last));
    worst(pairs(step, &options.operands, enters_folder)?.into_iter().map(
        |(target, link)| match step.look_at_link(&link) {
            Sight::Unknown => None,
            Sight::There(found) if !options.has('f') || found.node.kind == Kind::Folder => Some(step.complain()),
            _ => {
                let own = own_path(step, &link)?;
                Some(apply(step, &own, Change::Symlink(target.clone()), format!("link to {target}")))
            }
        },
    ))
}

pub fn rm(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("rRfv force=f recursive=r", words)?;
    worst(options.operands.iter().map(|file| match step.look_at_link(file) {
        Sight::Absent => Some(if options.has('f') { Status::OK } else { step.complain() }),
        Sight::Unknown => Some(if options.has('f') { Status::OK } else { Status::Unknown }),
        Sight::There(found) if found.node.kind == Kind::Folder && !options.has('r') && !options.has('R') => {
            Some(step.complain())
        }
        Sight::There(found) => {
            Some(apply(step, &Some(found.path).filter(|real| real != "/")?, Change::Removed, "removed".into()))
        }
    }))
}

/// Of single files. A library is copied as its summary.
pub fn copy(step: &mut Step, words: &[String], moves: bool) -> Option<Status> {
    let options = parse_known("fvpL force=f", words)?;
    worst(pairs(step, &options.operands, true)?.into_iter().map(|(source, name)| {
        let found = match if moves { step.look_at_link(&source) } else { step.look(&source) } {
            Sight::There(found) => found,
            Sight::Absent => return Some(step.complain()),
            Sight::Unknown => return None,
        };
        let real = if moves { own_path(step, &name) } else { step.destination(&name) }?;
        let change = match (&found.node.kind, step.with_files(|files| files.binary(&found)).flatten()?) {
            (Kind::Symlink(target), _) => Change::Symlink(target.clone()),
            (Kind::File, binary @ Binary::Elf(_)) => {
                Change::File { body: FileBody { bytes: Arc::default(), binary }, owner: found.node.owner }
            }
            (Kind::File, binary) => {
                let bytes = step.with_files(|files| files.read(&found.path)).flatten()?;
                Change::File { body: FileBody { bytes, binary }, owner: found.node.owner }
            }
            _ => return None,
        };
        let words = format!("copy of {} {:?}", found.path, step.state.world.disk.written.get(&found.path));
        let status = apply(step, &real, change, words);
        Some(if moves && status == Status::OK && real != found.path {
            apply(step, &found.path, Change::Removed, "removed".into())
        } else {
            status
        })
    }))
}

/// Only making a script executable is followed.
pub fn chmod(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("R", words)?;
    let (mode, files) = options.operands.split_first()?;
    let executes =
        mode.contains('+') && mode.contains('x') || u32::from_str_radix(mode, 8).is_ok_and(|mode| mode & 0o100 != 0);
    for file in files.iter().filter(|_| executes) {
        if let Sight::There(found) = step.look(file)
            && found.node.kind == Kind::File
            && found.node.owner.mode & 0o111 == 0
        {
            let text = step.read(file)?;
            step.put_text(&found.path, text, Ownership { mode: found.node.owner.mode | 0o111, ..found.node.owner });
        }
    }
    None
}

pub fn ldconfig(step: &mut Step, words: &[String]) -> Option<Status> {
    let options = parse_known("pv print-cache=p", words)?;
    if options.has('p') {
        return Some(print_cache(step));
    } else if !step.may_change(CACHE_FILE) {
        return Some(step.complain());
    }
    step.shell.affords(LDCONFIG_COST).then_some(())?;
    let machine = step.shell.mounted.view.machine;
    let first: Vec<String> = options.operands.iter().map(|folder| step.state.absolute(folder)).collect();
    let disk = step.disk();
    let mut doubts = Vec::new();
    let words = format!(
        "ldconfig {first:?} after {:?}",
        disk.written.keys().filter(|file| *file != CACHE_FILE).collect::<Vec<_>>()
    );
    disk.change(CACHE_FILE, Written::Other(words), |files, overlay| {
        doubts = loader::ldconfig(files, machine, &first, overlay)
    });
    disk.cache_doubts.extend(doubts);
    step.print(&unknown().repeat(options.has('v').into()));
    Some(Status::OK)
}

fn print_cache(step: &mut Step) -> Status {
    let machine = step.shell.mounted.view.machine;
    let cache = step
        .is_heard()
        .then(|| step.with_files(LdCache::of))
        .flatten()
        .filter(|_| step.state.world.disk.cache_doubts.is_empty());
    let kind = if machine.architecture == "amd64" { "x86-64" } else { "AArch64" };
    let text = cache.map_or_else(unknown, |cache| {
        let entries = cache.entries.iter().map(|entry| format!("\t{} (libc6,{kind}) => {}\n", entry.key, entry.path));
        format!("{} libs found in cache `{CACHE_FILE}'\n{}", cache.entries.len(), entries.collect::<String>())
    });
    step.print(&text);
    Status::OK
}
