//! Finding the program that a command's name stands for.

use super::disk::Sight;
use super::step::Step;
use super::text::{flat, is_known, is_spread};
use crate::base::path;
use crate::base::pattern::Glob;
use crate::launch::programs::PROGRAMS;
use crate::loader::DEFAULT_PATH;
use crate::rootfs::Kind;

/// A script of a known name in one of these is the distribution's own, as Debian's `which` is.
pub const SYSTEM_FOLDERS: [&str; 4] = ["/bin", "/usr/bin", "/sbin", "/usr/sbin"];

#[derive(Clone, PartialEq)]
pub enum Program {
    At(String),
    Missing,
    Unknown,
}

impl Step<'_, '_> {
    pub fn search_path(&mut self) -> Vec<String> {
        self.variable("PATH");
        let list = self.state.variables.guess("PATH").unwrap_or(DEFAULT_PATH);
        list.split(':').map(|folder| if folder.is_empty() { "." } else { folder }.to_owned()).collect()
    }

    pub fn find_program(&mut self, command: &str) -> Program {
        if !is_known(command) || is_spread(command) {
            return Program::Unknown;
        }
        let is_path = command.contains('/');
        let folders = if is_path { Vec::new() } else { self.search_path() };
        let mut is_unseen = !is_path && self.state.variables.slot("PATH")[0].doubt.is_some();
        for file in folders.iter().map(|folder| path::join(folder, command)).chain(is_path.then(|| flat(command))) {
            match self.look(&file) {
                Sight::There(found) if found.node.kind == Kind::File && found.node.owner.mode & 0o111 != 0 => {
                    return Program::At(file);
                }
                Sight::There(_) if is_path => return Program::Missing,
                sight => is_unseen |= sight == Sight::Unknown,
            }
        }
        let name = path::file_name(command);
        let may_be_made = self.state.world.disk.has_run_unknown && (is_path || !self.state.world.unjudged.is_empty());
        // An image without even these is no whole system, so what it lacks says nothing.
        let is_whole = ["/bin/cat", "/usr/bin/cat"].iter().any(|file| self.look(file) != Sight::Absent);
        let is_granted = !is_whole && (!is_path || SYSTEM_FOLDERS.contains(&path::parent(command)));
        if is_unseen || may_be_made || is_granted || Glob::any(&PROGRAMS.from_host, name) {
            Program::Unknown
        } else {
            Program::Missing
        }
    }
}
