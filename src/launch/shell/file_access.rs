//! A script's reads and writes of files.

use std::rc::Rc;

use super::disk::{Disk, Sight, Written};
use super::state::Stream;
use super::step::{Step, VALUE_LIMIT};
use super::text::{is_known, outside, unknown};
use crate::base::doubt::Doubt;
use crate::base::path;
use crate::base::text::from_name;
use crate::rootfs::{Files, Found, Kind, Miss, Ownership, Stat, User};

/// Of a file that is read as data. A script may be as large as any file that imglint reads.
const DATA_LIMIT: u64 = 1 << 20;

impl Step<'_, '_> {
    /// The result of `work` on the files as this user sees them. `None` if it met something that is not known.
    pub fn with_files<T>(&mut self, work: impl FnOnce(&Files) -> T) -> Option<T> {
        self.shell.spend(1);
        let files = self.state.world.disk.files.with_user(self.state.process.user.clone());
        let (result, doubts) = files.doubts.during(|| work(&files));
        doubts.is_empty().then_some(result)
    }

    pub fn disk(&mut self) -> &mut Disk {
        self.shell.spend(4 + self.state.world.disk.written.len() / 2);
        &mut self.state.world_mut().disk
    }

    pub fn look(&mut self, file: &str) -> Sight {
        self.look_with(file, Files::resolve)
    }

    pub fn look_at_link(&mut self, file: &str) -> Sight {
        self.look_with(file, Files::resolve_link)
    }

    fn look_with(&mut self, file: &str, resolve: fn(&Files, &str) -> Result<Found, Miss>) -> Sight {
        let file = self.state.absolute(file);
        if !is_known(&file) {
            return Sight::Unknown;
        }
        match self.with_files(|files| resolve(files, &file)) {
            Some(Ok(found)) if !self.shell.mounted.is_kernels(&found.path) => Sight::There(found),
            Some(Err(_)) if !self.may_hold_more(&file) => Sight::Absent,
            _ => self.half_known(&file).map_or(Sight::Unknown, |(found, _)| Sight::There(found)),
        }
    }

    /// Whether the node, or a program that was not followed, may have put something at this path or in it.
    pub fn may_hold_more(&self, file: &str) -> bool {
        let disk = &self.state.world.disk;
        let is_ours = disk.written.contains_key(&path::clean(file));
        !is_ours && self.shell.mounted.is_host_path(&path::clean(file)) || disk.may_have_been_made(file)
    }

    /// A file that the scripts wrote unknown text to. To the loader all of it is unknown.
    fn half_known(&mut self, file: &str) -> Option<(Found, String)> {
        let path = self.destination(file)?;
        let Some(Written::Text(text)) = self.state.world.disk.written.get(&path) else { return None };
        let node = Stat { kind: Kind::File, owner: self.own(0o755), size: text.len() as u64, inode: 0 };
        Some((Found { path, node }, text.clone()))
    }

    /// `None` if it cannot be read. Its text is unknown if the image does not tell.
    pub fn read(&mut self, file: &str) -> Option<String> {
        self.read_up_to(file, DATA_LIMIT).map(|read| read.unwrap_or_else(|_| unknown()))
    }

    pub fn read_script(&mut self, file: &str) -> Option<Result<String, Doubt>> {
        self.read_up_to(file, u64::MAX)
    }

    fn read_up_to(&mut self, file: &str, limit: u64) -> Option<Result<String, Doubt>> {
        if file == "/dev/null" {
            return Some(Ok(String::new()));
        } else if let Some(stream) = self.state.stream_at(file) {
            return Some(Ok(self.drain(stream)));
        }
        let absolute = outside(&self.state.absolute(file));
        let unseen = || {
            let help = is_known(&absolute).then(|| format!("give its content with --mount SOURCE:{absolute}"));
            Doubt { why: format!("{absolute}, which is not in the image"), help }
        };
        let found = match self.look(file) {
            Sight::There(found) if found.node.kind == Kind::Folder => return None,
            Sight::There(found) if !self.state.process.user.may(User::READ, found.node.owner) => return None,
            Sight::There(found) if found.node.kind == Kind::File && found.node.size <= limit => found,
            Sight::Absent => return None,
            _ => return Some(Err(unseen())),
        };
        if let Some(Written::Text(text)) = self.state.world.disk.written.get(&found.path) {
            return Some(Ok(text.clone()));
        }
        let files = &self.state.world.disk.files;
        let (bytes, doubts) = files.doubts.during(|| files.read(&found.path));
        self.shell.spend(found.node.size as usize / 256);
        let unread = || doubts.into_iter().next().map(|it| Doubt { why: format!("{absolute}, but {}", it.why), ..it });
        Some(bytes.map(|bytes| from_name(&bytes)).ok_or_else(|| unread().unwrap_or_else(unseen)))
    }

    /// Sorted names. `None` if the image does not tell.
    pub fn list(&mut self, folder: &str) -> Option<Vec<String>> {
        let folder = self.state.absolute(folder);
        if self.may_hold_more(&folder) || self.look(&folder) == Sight::Unknown {
            return None;
        }
        let names = self.with_files(|files| files.list(&folder))?;
        self.shell.spend(names.len() / 16);
        Some(names)
    }

    /// The real path that a file of this name has or would get.
    pub fn destination(&mut self, file: &str) -> Option<String> {
        let file = self.state.absolute(file);
        let files = &self.state.world.disk.files;
        let find = || files.real_path(&file).or_else(|| files.real_destination(&file));
        files.doubts.during(find).0.filter(|real| real != "/" && is_known(real))
    }

    pub fn own(&self, mode: u32) -> Ownership {
        let user = &self.state.process.user;
        Ownership { mode, uid: user.uid, gid: user.groups.last().copied().unwrap_or(0) }
    }

    /// Whether the user can make or remove a file of this real path.
    pub fn may_change(&mut self, real_path: &str) -> bool {
        let folder = path::parent(real_path);
        match self.look(folder) {
            _ if self.shell.mounted.is_host_path(folder) => true,
            _ if self.shell.mounted.scenario.place.runtime.is_read_only => false,
            Sight::There(found) => {
                found.node.kind == Kind::Folder && self.state.process.user.may(User::WRITE, found.node.owner)
            }
            Sight::Absent => folder == "/tmp",
            Sight::Unknown => true,
        }
    }

    /// `None` if that fails.
    pub fn open_to_write(&mut self, file: &str, appends: bool) -> Option<Stream> {
        if let Some(stream) = self.state.stream_at(file) {
            return Some(stream);
        }
        let real = self.destination(file).filter(|real| !self.shell.mounted.is_kernels(real));
        let Some(real) = real else {
            let is_elsewhere = self.look(file) != Sight::Absent || self.shell.mounted.is_kernels(file);
            return is_elsewhere.then_some(Stream::Outside);
        };
        let (owner, text) = match self.look(&real) {
            Sight::There(found) => {
                let is_writable =
                    found.node.kind == Kind::File && self.state.process.user.may(User::WRITE, found.node.owner);
                is_writable.then_some(())?;
                (found.node.owner, if appends { self.read(&real)? } else { String::new() })
            }
            _ if !self.may_change(&real) => return None,
            sight => (self.own(0o644), if appends && sight == Sight::Unknown { unknown() } else { String::new() }),
        };
        self.put_text(&real, text, owner);
        Some(Stream::File(real))
    }

    pub fn put_text(&mut self, real_path: &str, text: String, owner: Ownership) {
        let place = self.shell.place();
        self.shell.spend(text.len() / 256);
        self.disk().put_text(real_path, if text.len() > VALUE_LIMIT { unknown() } else { text }, owner, &place);
    }

    pub fn append(&mut self, real_path: &str, text: &str) {
        if let Some(Written::Text(earlier)) = self.state.world.disk.written.get(real_path).cloned() {
            let owner = if let Sight::There(found) = self.look(real_path) { found.node.owner } else { self.own(0o644) };
            self.put_text(real_path, earlier + text, owner);
        }
    }

    /// A program that is not followed was given this path, and may have written there.
    pub fn touch_unknown(&mut self, file: &str, program: &str) {
        let Some(real) = self.destination(file).filter(|real| !self.shell.mounted.is_kernels(real)) else { return };
        match self.look(&real) {
            Sight::There(found) if found.node.kind == Kind::Folder => {
                Rc::make_mut(&mut self.disk().touched).insert(real);
            }
            Sight::There(found) if found.node.owner.mode & 0o111 != 0 || real.contains(".so") => {}
            Sight::Unknown => {}
            _ => {
                let why = format!("{} runs {program}, which may write {real}", self.shell.place());
                self.disk().forget(&real, &why);
            }
        }
    }
}
