//! Path resolution as the kernel does it, for one user and working folder.

use std::sync::Arc;

use super::tree::{Kind, Stat, Tree, Unread};
use super::user::User;
use crate::base::doubt::{Doubt, Doubts};
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::text::{UNKNOWN, from_name};
use crate::elf::{Binary, Elf, OVER_LIMIT, Reading};
use crate::excerpt::Excerpt;

const LINK_LIMIT: usize = 40;
const PATH_LIMIT: usize = 4096;
const GLOB_LIMIT: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    /// With every symlink resolved.
    pub path: String,
    pub node: Stat,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Miss {
    Absent,
    NotAFolder,
    Loop,
    /// The user may not read or enter this path.
    Denied(String),
    Unknown,
}

/// Whatever cannot be known raises a doubt, and the work goes on as if it were absent.
#[derive(Clone)]
pub struct Files {
    pub tree: Arc<dyn Tree>,
    pub user: User,
    pub working_folder: String,
    pub doubts: Doubts,
}

impl Files {
    /// As root, in `/`.
    pub fn new(tree: Arc<dyn Tree>) -> Self {
        Self { tree, user: User::root(), working_folder: "/".into(), doubts: Doubts::default() }
    }

    pub fn with_tree(&self, tree: Arc<dyn Tree>) -> Self {
        Self { tree, ..self.clone() }
    }

    pub fn with_user(&self, user: User) -> Self {
        Self { user, ..self.clone() }
    }

    pub fn doubt(&self, doubt: impl Into<Doubt>) {
        self.doubts.raise(doubt);
    }

    fn doubt_about(&self, path: &str, why: &str) {
        self.doubt(Doubt::new(why).help(format!("give its content with --mount SOURCE:{path}")));
    }

    fn known<T>(&self, path: &str, result: Result<T, Unread>) -> Option<T> {
        result.map_err(|Unread(why)| self.doubt_about(path, &why)).ok()
    }

    pub fn resolve(&self, path: &str) -> Result<Found, Miss> {
        self.walk(path, true)
    }

    /// Does not follow a symlink in the last part.
    pub fn resolve_link(&self, path: &str) -> Result<Found, Miss> {
        self.walk(path, false)
    }

    fn walk(&self, path: &str, follow_last: bool) -> Result<Found, Miss> {
        if path.contains(UNKNOWN) {
            self.doubt(format!("the path {path} depends on a value that is not in the image"));
            return Err(Miss::Unknown);
        } else if path.is_empty() || path.len() > PATH_LIMIT {
            return Err(Miss::Absent);
        }
        let root = || self.tree.stat("/").map(|node| Found { path: "/".into(), node }).ok_or(Miss::Absent);
        let mut rest = if path.starts_with('/') { path.to_owned() } else { path::join(&self.working_folder, path) };
        let mut here = root()?;
        let mut links = 0;
        let mut position = 0;
        while position <= rest.len() {
            let name = rest[position..].split('/').next().unwrap_or_default();
            position += name.len() + 1;
            if here.node.kind != Kind::Folder {
                return Err(Miss::NotAFolder);
            } else if name.is_empty() {
                continue;
            } else if !self.user.may(User::SEARCH, here.node.owner) {
                return Err(Miss::Denied(here.path));
            }
            let next = match name {
                "." => continue,
                ".." => path::parent(&here.path).to_owned(),
                _ => path::join(&here.path, name),
            };
            let node = self.tree.stat(&next).ok_or(Miss::Absent)?;
            match &node.kind {
                Kind::Symlink(target) if follow_last || position <= rest.len() => {
                    links += 1;
                    if links > LINK_LIMIT || target.is_empty() {
                        return Err(if target.is_empty() { Miss::Absent } else { Miss::Loop });
                    } else if target.starts_with('/') {
                        here = root()?;
                    }
                    (rest, position) = (format!("{target}{}", &rest[position - 1..]), 0);
                }
                Kind::Unknown(reason) => {
                    self.doubt_about(&next, reason);
                    return Err(Miss::Unknown);
                }
                _ => here = Found { path: next, node },
            }
        }
        Ok(here)
    }

    /// Resolves a path and checks that the user may read it.
    pub fn open(&self, path: &str) -> Result<Found, Miss> {
        let found = self.resolve(path)?;
        if self.user.may(User::READ, found.node.owner) { Ok(found) } else { Err(Miss::Denied(found.path)) }
    }

    pub fn real_path(&self, path: &str) -> Option<String> {
        self.resolve(path).ok().map(|found| found.path)
    }

    /// The real path that a new file at `path` would have. `None` when something in the way is no folder.
    pub fn real_destination(&self, path: &str) -> Option<String> {
        let parent = path::parent(path);
        let folder = match self.resolve(parent) {
            Ok(found) => Some(found).filter(|found| found.node.kind == Kind::Folder)?.path,
            Err(Miss::Absent) if self.resolve_link(parent).is_err() => self.real_destination(parent)?,
            Err(_) => return None,
        };
        Some(path::clean(&path::join(&folder, path::file_name(path))))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.resolve(path).is_ok()
    }

    pub fn is_folder(&self, path: &str) -> bool {
        self.resolve(path).is_ok_and(|found| found.node.kind == Kind::Folder)
    }

    pub fn read(&self, path: &str) -> Option<Arc<[u8]>> {
        let found = self.open(path).ok().filter(|found| found.node.kind == Kind::File)?;
        self.known(&found.path, self.tree.read(&found.path))
    }

    /// Byte for byte: a carriage return or a byte-order mark stays, as it does for the file's real reader.
    pub fn text(&self, path: &str) -> Option<String> {
        self.read(path).map(|bytes| from_name(&bytes))
    }

    pub fn excerpt(&self, path: &str, kind: Excerpt) -> Option<Arc<str>> {
        let found = self.open(path).ok().filter(|found| found.node.kind == Kind::File)?;
        self.known(&found.path, self.tree.excerpt(&found.path, kind))
    }

    pub fn binary(&self, found: &Found) -> Option<Binary> {
        if found.node.kind != Kind::File {
            return Some(Binary::NotElf);
        }
        match self.known(&found.path, self.tree.binary(&found.path, Reading::Tables))? {
            Binary::Elf(elf) if elf.lacks_telling_markers(&found.path) => self.read_whole(&found.path).map(Binary::Elf),
            Binary::Malformed { cause, .. } if cause == OVER_LIMIT => {
                self.doubt(format!("{}: {cause}", found.path));
                None
            }
            binary => Some(binary),
        }
    }

    /// The summary with every marker that holds `text`. That may cost reading the whole file, or its layer.
    pub fn searched(&self, real_path: &str, elf: &Arc<Elf>, text: &str) -> Option<Arc<Elf>> {
        if elf.may_lack(text) { self.read_whole(real_path) } else { Some(Arc::clone(elf)) }
    }

    /// The summary with its GPU code, which an older published index lacks.
    pub fn with_gpu_code(&self, real_path: &str, elf: &Arc<Elf>) -> Option<Arc<Elf>> {
        if elf.gpu_code.is_none() { self.read_whole(real_path) } else { Some(Arc::clone(elf)) }
    }

    fn read_whole(&self, real_path: &str) -> Option<Arc<Elf>> {
        match self.known(real_path, self.tree.binary(real_path, Reading::Whole))? {
            Binary::Elf(elf) => Some(elf),
            _ => None,
        }
    }

    /// The real path and summary of a well-formed ELF file.
    pub fn elf(&self, path: &str) -> Option<(String, Arc<Elf>)> {
        let found = self.resolve(path).ok()?;
        match self.binary(&found)? {
            Binary::Elf(elf) => Some((found.path, elf)),
            _ => None,
        }
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        self.open(folder)
            .ok()
            .filter(|found| found.node.kind == Kind::Folder)
            .and_then(|found| self.known(&found.path, self.tree.list(&found.path)))
            .unwrap_or_default()
    }

    /// As glob(3): in byte order, with no wildcard matching a leading dot.
    pub fn glob(&self, pattern: &str) -> Vec<String> {
        let mut paths = vec![if pattern.starts_with('/') { String::new() } else { self.working_folder.clone() }];
        for part in pattern.split('/').filter(|part| !part.is_empty()) {
            let glob = part.contains(['*', '?', '[', '{']).then(|| Glob::new(part).ok()).flatten();
            let expand = |folder: &String| -> Vec<String> {
                let Some(glob) = &glob else { return vec![path::join(folder, part)] };
                let names = self.list(&format!("{folder}/")).into_iter();
                names
                    .filter(|name| glob.matches(name) && (part.starts_with('.') || !name.starts_with('.')))
                    .map(|name| path::join(folder, &name))
                    .collect()
            };
            paths = paths.iter().flat_map(expand).take(GLOB_LIMIT + 1).collect();
            if paths.len() > GLOB_LIMIT {
                self.doubt(format!("{pattern} matches more than the limit of {GLOB_LIMIT} paths"));
            }
        }
        paths.retain(|path| self.resolve_link(path).is_ok());
        paths
    }

    /// `/opt/x  (layer 5: RUN install.sh)`
    pub fn with_origin(&self, real_path: &str) -> String {
        self.noting_origin(real_path, real_path)
    }

    /// `text`, and then where a file came from.
    pub fn noting_origin(&self, text: &str, real_path: &str) -> String {
        self.tree.origin(real_path).map_or_else(|| text.to_owned(), |origin| format!("{text}  ({origin})"))
    }
}
