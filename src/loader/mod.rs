//! A model of the dynamic loader: which file each request gets, and why the others lost.

mod cache;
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
pub use ld_conf::conf_entries;
pub use ldconfig::ldconfig;
pub use libc::Libc;
pub use process::{Load, Mode, Object, Process};
pub use trace::{Fault, Request, Step, Tried, Via};

use crate::rootfs::Files;
use crate::target::Machine;

pub type Environment = BTreeMap<String, String>;

pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
pub const PRELOAD: &str = "LD_PRELOAD";

/// What all processes on one tree share.
pub struct Loader {
    pub files: Files,
    pub machine: &'static Machine,
    pub cache: LdCache,
    libcs: RefCell<HashMap<Option<String>, Rc<Libc>>>,
    /// By folder: its subfolders that the loader would look in first.
    subfolders: RefCell<HashMap<String, Rc<[String]>>>,
    bindings: Rc<Bindings>,
}

pub use symbols::Bindings;

impl Loader {
    /// `bindings` may be shared between trees, since it depends on the files' contents alone.
    pub fn new(files: Files, machine: &'static Machine, bindings: Rc<Bindings>) -> Rc<Self> {
        let cache = files.read(CACHE_FILE).map(|bytes| LdCache::parse(&bytes)).unwrap_or_default();
        Rc::new(Self { files, machine, cache, libcs: RefCell::default(), subfolders: RefCell::default(), bindings })
    }

    /// That of a program with this `PT_INTERP`, or of an ordinary program in this image.
    pub fn libc(&self, interpreter: Option<&str>) -> Rc<Libc> {
        let mut known = self.libcs.borrow_mut();
        Rc::clone(
            known
                .entry(interpreter.map(str::to_owned))
                .or_insert_with(|| Rc::new(Libc::find(&self.files, self.machine, interpreter))),
        )
    }
}
