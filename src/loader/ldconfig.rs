//! What running ldconfig would do to a tree: the links that it makes or deletes, and the cache that it writes.

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::cache::{CACHE_FILE, CacheEntry, LdCache, compare_names};
use super::ld_conf::conf_entries;
use super::libc::Libc;
use crate::base::doubt::Doubt;
use crate::base::path;
use crate::rootfs::{Change, FileBody, Files, Kind, Miss, Overlay, Ownership, User};
use crate::target::{Machine, PLATFORMS};

/// Why a cache may lack an entry that the real one has.
#[derive(Clone)]
pub struct CacheDoubt {
    /// Set when it is about one file: its name up to `.so`, which its SONAME is taken to share.
    stem: Option<String>,
    pub doubt: Doubt,
}

fn stem(name: &str) -> &str {
    name.split(".so").next().unwrap_or(name)
}

impl CacheDoubt {
    pub fn of_all(doubt: Doubt) -> Self {
        Self { stem: None, doubt }
    }

    /// A file's name may add a variant to its SONAME, as `libnccl-net-ofi` does, and a SONAME may add a version.
    pub fn bears_on(&self, name: &str) -> bool {
        let Some(file) = &self.stem else { return true };
        let adds_variant = |rest: &str| !rest.starts_with(char::is_alphabetic);
        let adds_version = |rest: &str| rest.trim_start_matches(['-', '_', '.']).starts_with(char::is_numeric);
        file.strip_prefix(stem(name)).is_some_and(adds_variant)
            || stem(name).strip_prefix(file).is_some_and(adds_version)
    }
}

/// Applies its changes to `overlay`, which `files` must show. `first` are the folders on its command line.
pub fn ldconfig(files: &Files, machine: &Machine, first: &[String], overlay: &mut Overlay) -> Vec<CacheDoubt> {
    let mut unread = Vec::new();
    let ((), doubts) = files.doubts.during(|| rebuild(files, machine, first, overlay, &mut unread));
    unread.into_iter().chain(doubts.into_iter().map(CacheDoubt::of_all)).collect()
}

fn rebuild(files: &Files, machine: &Machine, first: &[String], overlay: &mut Overlay, unread: &mut Vec<CacheDoubt>) {
    let files = &files.with_user(User::root());
    let libc = Libc::find(files, machine, None);
    if libc.glibc.is_none() {
        return;
    }
    // Upstream's ldconfig also scans the plain sibling of each 64-bit folder, which its loader does not.
    let built_in = libc
        .default_folders
        .iter()
        .flat_map(|folder| folder.strip_suffix("64").into_iter().chain([folder.as_str()]))
        .map(str::to_owned);
    let listed = first.iter().cloned().chain(conf_entries(files).into_iter().map(|entry| entry.folder)).chain(built_in);
    let mut queue: VecDeque<(String, Option<String>)> = listed.map(|folder| (folder, None)).collect();
    let mut seen = HashSet::new();
    let mut entries = Vec::new();
    while let Some((folder, hwcaps)) = queue.pop_front() {
        let Some(real) = files.real_path(&folder).filter(|real| files.is_folder(real) && seen.insert(real.clone()))
        else {
            continue;
        };
        let mut legacy = 0;
        if hwcaps.is_none() && libc.is(&PLATFORMS.glibc.searches_hwcaps) {
            let base = path::join(&folder, "glibc-hwcaps");
            queue.extend(files.list(&base).into_iter().map(|level| (path::join(&base, &level), Some(level))));
        }
        if hwcaps.is_none() && libc.is(&PLATFORMS.glibc.searches_legacy_subfolders) {
            let bit = |name: &str| {
                machine.legacy_subfolders.iter().find(|known| known.name == name).map(|known| 1u64 << known.bit)
            };
            legacy = folder.rsplit('/').map_while(bit).fold(0, |bits, bit| bits | bit);
            queue.extend(machine.legacy_subfolders.iter().map(|known| (path::join(&folder, &known.name), None)));
        }
        for (key, library) in scan(files, machine, &libc, &real, hwcaps.is_some(), overlay, unread) {
            if hwcaps.is_none() && !library.is_link {
                link(files, &real, &key, &library.name, overlay);
            }
            let path = path::join(&folder, if hwcaps.is_some() { &library.name } else { &key });
            entries.push(CacheEntry { key, path, flags: machine.cache_flags, hwcaps: hwcaps.clone(), legacy });
        }
    }
    // Files of other architectures are not summarised, so their entries are carried over.
    let old = files.doubts.during(|| LdCache::of(files)).0;
    entries.extend(
        old.entries.into_iter().filter(|entry| entry.flags != machine.cache_flags && files.exists(&entry.path)),
    );
    if let Some(destination) = files.real_destination(CACHE_FILE) {
        overlay.set(
            &destination,
            Change::File { body: FileBody::plain(LdCache::sorted(entries).to_bytes()), owner: Ownership::root(0o644) },
        );
    }
}

struct Library {
    name: String,
    /// A symlink that is its own key, and needs no link made.
    is_link: bool,
}

/// The winner for each key in one folder.
fn scan(
    files: &Files,
    machine: &Machine,
    libc: &Libc,
    folder: &str,
    is_hwcaps: bool,
    overlay: &mut Overlay,
    unread: &mut Vec<CacheDoubt>,
) -> BTreeMap<String, Library> {
    let mut libraries = BTreeMap::<String, Library>::new();
    for name in files.list(folder) {
        let file = path::join(folder, &name);
        let is_symlink = files.tree.stat(&file).is_some_and(|node| matches!(node.kind, Kind::Symlink(_)));
        // While it looked for legacy subfolders, ldconfig let any symlink in a hwcaps folder pass its test of the name.
        let is_let_through = is_symlink && is_hwcaps && libc.is(&PLATFORMS.glibc.searches_legacy_subfolders);
        if !is_library_name(&name, libc) && !is_let_through {
            continue;
        }
        let (elf, doubts) = files.doubts.during(|| {
            if is_symlink && name.contains(".so.") && files.resolve(&file).is_err_and(|miss| miss != Miss::Unknown) {
                overlay.set(&file, Change::Removed);
            }
            files.elf(&file)
        });
        unread.extend(doubts.into_iter().map(|doubt| CacheDoubt { stem: Some(stem(&name).to_owned()), doubt }));
        let Some((_, elf)) = elf.filter(|(_, elf)| elf.shared && elf.machine == machine.elf_machine) else { continue };
        let soname = elf.soname.clone().unwrap_or_else(|| name.clone());
        let is_link = is_symlink && (name == soname || name.ends_with(".so") && soname.starts_with(&name));
        let key = if is_link { name.clone() } else { soname };
        let beats =
            |old: &Library| if old.is_link == is_link { compare_names(&old.name, &name).is_lt() } else { old.is_link };
        if libraries.get(&key).is_none_or(beats) {
            libraries.insert(key, Library { name, is_link });
        }
    }
    libraries
}

fn is_library_name(name: &str, libc: &Libc) -> bool {
    let leftover = libc.is(&PLATFORMS.glibc.skips_package_leftovers)
        && (name.contains(';') || name.ends_with(".dpkg-new") || name.ends_with(".dpkg-tmp"));
    !leftover
        && ((name.starts_with("lib") || name.starts_with("ld-")) && name.contains(".so")
            || name.starts_with("ld.so.")
            || name.starts_with("ld64.so."))
}

/// A hand-made symlink of that name is overwritten. A regular file stays.
fn link(files: &Files, folder: &str, soname: &str, target: &str, overlay: &mut Overlay) {
    let link = path::join(folder, soname);
    let inode = |path: &str| files.resolve(path).ok().map(|found| found.node.inode);
    let replaceable = files.tree.stat(&link).is_none_or(|node| matches!(node.kind, Kind::Symlink(_)));
    if replaceable
        && inode(&link) != inode(&path::join(folder, target))
        && !soname.contains('/')
        && !["", ".", ".."].contains(&soname)
    {
        overlay.set(&link, Change::Symlink(target.to_owned()));
    }
}
