//! The files as the scripts find and leave them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::text::{covering, is_known};
use crate::base::path;
use crate::base::text::to_name;
use crate::elf::{Binary, is_shell_script};
use crate::loader::CacheDoubt;
use crate::rootfs::{Change, FileBody, Files, Found, Overlay, Ownership, User};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Written {
    /// It may have unknown parts.
    Text(String),
    /// Anything else, in words that tell it from other changes.
    Other(String),
    Unknown,
}

#[derive(Clone)]
pub struct Disk {
    pub files: Files,
    overlay: Arc<Overlay>,
    /// By real path.
    pub written: Rc<BTreeMap<String, Written>>,
    /// Folders in which a program that is not followed may have made files.
    pub touched: Rc<BTreeSet<String>>,
    /// Such a program has run, so a file that a later line needs may be there by now.
    pub has_run_unknown: bool,
    pub cache_doubts: Vec<CacheDoubt>,
}

impl PartialEq for Disk {
    fn eq(&self, other: &Self) -> bool {
        (&self.written, &self.touched, self.has_run_unknown, self.cache_doubts.len())
            == (&other.written, &other.touched, other.has_run_unknown, other.cache_doubts.len())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sight {
    There(Found),
    Absent,
    Unknown,
}

impl Disk {
    pub fn new(files: &Files) -> Self {
        Self {
            files: files.with_user(User::root()),
            overlay: Arc::new(Overlay::new(Arc::clone(&files.tree), "made by a start-up script")),
            written: Rc::default(),
            touched: Rc::default(),
            has_run_unknown: false,
            cache_doubts: Vec::new(),
        }
    }

    /// `edit` must change nothing but `real_path`, or else `written` must tell what it did.
    pub fn change(&mut self, real_path: &str, written: Written, edit: impl FnOnce(&Files, &mut Overlay)) {
        let mut overlay = Overlay::clone(&self.overlay);
        edit(&self.files, &mut overlay);
        self.overlay = Arc::new(overlay);
        self.files = self.files.with_tree(Arc::clone(&self.overlay) as _);
        let all = Rc::make_mut(&mut self.written);
        all.retain(|other, _| !path::is_within(other, real_path));
        all.insert(real_path.to_owned(), written);
    }

    pub fn forget(&mut self, real_path: &str, why: &str) {
        self.change(real_path, Written::Unknown, |_, overlay| overlay.set_unknown(real_path, why));
    }

    pub fn put_text(&mut self, real_path: &str, text: String, owner: Ownership, place: &str) {
        let why = format!("{place} writes text that is not in the image to {real_path}");
        let bytes = is_known(&text).then(|| to_name(&text));
        self.change(real_path, Written::Text(text), |_, overlay| match bytes {
            Some(bytes) => {
                let is_script = bytes.starts_with(b"#!");
                let binary =
                    if is_script { Binary::Script { for_shell: is_shell_script(&bytes) } } else { Binary::NotElf };
                overlay.set(real_path, Change::File { body: FileBody { bytes: bytes.into(), binary }, owner });
            }
            None => overlay.set_unknown(real_path, &why),
        });
    }

    /// What differs between the two becomes unknown.
    pub fn join(&mut self, other: &Self) {
        let own = Rc::clone(&self.written);
        let theirs = &other.written;
        for file in own.keys().chain(theirs.keys()).filter(|file| own.get(*file) != theirs.get(*file)) {
            match (own.get(file), theirs.get(file)) {
                (Some(Written::Text(a)), Some(Written::Text(b))) => {
                    self.put_text(file, covering(a, b), Ownership::root(0o755), "a start-up script")
                }
                _ => self.forget(file, &format!("whether a start-up script changes {file} is not known")),
            }
        }
        Rc::make_mut(&mut self.touched).extend(other.touched.iter().cloned());
        self.has_run_unknown |= other.has_run_unknown;
        if other.cache_doubts.len() > self.cache_doubts.len() {
            self.cache_doubts.clone_from(&other.cache_doubts);
        }
    }

    /// The changes that the loader or NCCL may notice, unlike a log's.
    pub fn bearing_changes(&self) -> Vec<String> {
        let bears = |(file, written): &(&String, &Written)| {
            let is_config = file.starts_with("/etc/") || file.ends_with(".conf");
            is_config
                || file.contains(".so")
                || file.contains("/lib")
                || matches!(written, Written::Other(words) if words != "folder")
        };
        let doubts = self.cache_doubts.iter().map(|it| it.doubt.why.clone());
        self.written.iter().filter(bears).map(|(file, written)| format!("{file} {written:?}")).chain(doubts).collect()
    }

    pub fn may_have_been_made(&self, path: &str) -> bool {
        let path = path::clean(path);
        self.touched.iter().any(|folder| path::is_within(&path, folder))
    }
}
