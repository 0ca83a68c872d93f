//! What all processes on one tree share.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::bindings::Bindings;
use super::cache::LdCache;
use super::ldconfig::CacheDoubt;
use super::libc::Libc;
use crate::base::doubt::Answer;
use crate::rootfs::Files;
use crate::target::Machine;

/// Every path that is named like a shared library, by that name.
pub type Copies = BTreeMap<String, Vec<String>>;

/// What all processes on one tree share.
pub struct Loader {
    pub files: Files,
    pub machine: &'static Machine,
    pub cache: LdCache,
    pub cache_doubts: Vec<CacheDoubt>,
    /// All that a folder of unknown name could hold. `None` when something unseen is mounted, which may hold anything.
    pub copies: Option<Rc<Copies>>,
    libcs: RefCell<HashMap<Option<String>, Answer<Rc<Libc>>>>,
    /// By folder: its subfolders that the loader would look in first.
    pub subfolders: RefCell<HashMap<String, Rc<[String]>>>,
    pub bindings: Rc<Bindings>,
}

impl Loader {
    /// `bindings` may be shared between trees, since it depends on the files' contents alone.
    pub fn new(files: Files, machine: &'static Machine, bindings: Rc<Bindings>) -> Self {
        let (cache, doubts) = files.doubts.during(|| LdCache::of(&files));
        Self {
            cache,
            cache_doubts: doubts.into_iter().map(CacheDoubt::of_all).collect(),
            copies: None,
            files,
            machine,
            libcs: RefCell::default(),
            subfolders: RefCell::default(),
            bindings,
        }
    }

    /// That of a program with this `PT_INTERP`, or of an ordinary program in this image.
    pub fn libc(&self, interpreter: Option<&str>) -> Rc<Libc> {
        let find = || self.files.doubts.answer(|| Rc::new(Libc::find(&self.files, self.machine, interpreter)));
        Rc::clone(self.libcs.borrow_mut().entry(interpreter.map(str::to_owned)).or_insert_with(find))
    }

    /// Whether a search that went elsewhere could end at a file of this name other than `winner`.
    pub fn may_have_rival(&self, name: &str, winner: Option<&str>) -> bool {
        let is_rival = |copy: &String| self.files.real_path(copy).is_some_and(|real| Some(real.as_str()) != winner);
        self.copies.as_ref().is_none_or(|copies| copies.get(name).is_some_and(|paths| paths.iter().any(is_rival)))
    }
}
