//! A process as the loader has built it.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::libc::Libc;
use super::shared::Loader;
use super::trace::{Fault, Search};
use crate::base::doubt::Doubt;
use crate::base::path;
use crate::elf::Elf;
use crate::rootfs::Found;

/// The name of the plain program behind the `system` stack.
pub(super) const PLAIN_PROGRAM: &str = "the program";

#[derive(Clone, Debug)]
pub struct Object {
    /// With symlinks resolved.
    pub path: String,
    /// As it was opened, which is what `$ORIGIN` goes by.
    pub opened: String,
    pub elf: Arc<Elf>,
    /// The search that brought it in.
    pub request: Rc<Search>,
    /// One for each `DT_NEEDED`: its search, and the object that it gave.
    pub needs: Vec<(Rc<Search>, Option<usize>)>,
    /// Whose `DT_NEEDED` loaded it first. `dlopen` leaves none, which cuts the chain of RPATHs.
    pub(super) parent: Option<usize>,
    /// The names that it was asked for by.
    pub(super) names: Vec<String>,
    pub inode: Option<u64>,
}

impl Object {
    /// A search path of its own, with its folder in place of `$ORIGIN`.
    pub fn with_origin_expanded(&self, list: &str) -> String {
        list.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", path::parent(&self.opened))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// `RTLD_NOW | RTLD_LOCAL`, as NCCL and Python open things.
    Local,
    /// `RTLD_NOW | RTLD_GLOBAL`
    Global,
    /// `RTLD_LAZY | RTLD_LOCAL`
    Lazy,
}

#[derive(Clone)]
pub struct Process {
    pub loader: Rc<Loader>,
    pub libc: Rc<Libc>,
    /// In load order. The program is first.
    pub objects: Vec<Rc<Object>>,
    /// Preloads that did not load. The loader prints a line and goes on.
    pub lost_preloads: Vec<Rc<Search>>,
    pub library_path: Rc<str>,
    /// Why that list is not sure, and whether all of it is in doubt or only its unknown parts.
    pub path_doubts: Rc<[Doubt]>,
    pub is_path_unsure: bool,
    pub global: Vec<usize>,
}

/// The outcome of a start or a `dlopen`.
#[derive(Clone)]
pub struct Load {
    /// With all that was mapped on the way. After a fault the real process would have none of that.
    pub process: Process,
    pub request: Rc<Search>,
    pub object: Option<usize>,
    pub faults: Vec<Fault>,
}

impl Load {
    pub fn is_ok(&self) -> bool {
        self.faults.is_empty()
    }

    /// The file that the search ended at, if it could be mapped.
    pub fn found(&self) -> Option<&Object> {
        self.object.map(|object| &*self.process.objects[object])
    }

    /// That file and all that it needs.
    pub fn closure(&self) -> impl Iterator<Item = &Object> {
        self.process.closure(self.object).into_iter().map(|object| &*self.process.objects[object])
    }

    /// The dependency whose own need this fault is about. `None` when it is about the file itself.
    pub fn dependency_in_need(&self, fault: &Fault) -> Option<&Object> {
        self.closure().skip(1).find(|object| object.path == fault.object())
    }
}

/// What a search ends with, unless it finds nothing.
pub(super) enum Hit {
    Loaded(usize),
    File { opened: String, found: Found, elf: Arc<Elf> },
}

impl Process {
    /// Where the symbols of `roots` are looked up, in order.
    pub fn scope(&self, roots: &[usize]) -> Vec<usize> {
        let own = self.closure(roots.iter().copied()).into_iter().filter(|object| !self.global.contains(object));
        self.global.iter().copied().chain(own).collect()
    }

    /// Breadth first, as the loader orders them.
    pub fn closure(&self, roots: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut order = Vec::new();
        let mut seen = vec![false; self.objects.len()];
        let mut queue = VecDeque::from_iter(roots);
        while let Some(object) = queue.pop_front() {
            if !std::mem::replace(&mut seen[object], true) {
                order.push(object);
                queue.extend(self.objects[object].needs.iter().filter_map(|(_, needed)| *needed));
            }
        }
        order
    }
}
