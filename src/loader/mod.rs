//! A model of the dynamic loader: which file each request gets, and why the others lost.

mod cache;
mod environment;
mod glibc;
mod ld_conf;
mod ldconfig;
mod libc;
mod musl;
mod process;
mod symbols;
mod trace;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

pub use cache::{CACHE_FILE, LdCache};
pub use environment::{Environment, Names, Unsure};
pub use ld_conf::{CONF_FILE, conf_entries};
pub use ldconfig::{CacheDoubt, ldconfig};
pub use libc::Libc;
pub use process::{Load, Mode, Object, Process};
pub use symbols::Bindings;
pub use trace::{Fault, Search, Step, Tried, Via};

use crate::base::doubt::Answer;
use crate::rootfs::Files;
use crate::target::Machine;

/// Every path that is named like a shared library, by that name.
pub type Copies = BTreeMap<String, Vec<String>>;

const LIST_LIMIT: usize = 1000;

pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
pub const PRELOAD: &str = "LD_PRELOAD";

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
    subfolders: RefCell<HashMap<String, Rc<[String]>>>,
    bindings: Rc<Bindings>,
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

/// The folders of one search path.
fn within_list_limit(files: &Files, mut folders: impl Iterator<Item = String>) -> Vec<String> {
    let kept = folders.by_ref().take(LIST_LIMIT).collect();
    if folders.next().is_some() {
        files.doubt(format!("a search path has more than the limit of {LIST_LIMIT} folders"));
    }
    kept
}

/// Whether the working folder bears on a search path.
pub fn has_relative_folder(list: &str) -> bool {
    !list.is_empty() && list.split(':').any(|folder| !folder.starts_with('/'))
}
