//! Following a package's imports from its `__init__.py`, to learn which of its modules it cannot do without.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use crate::base::path;
use crate::excerpt::{Excerpt, Need, Statement};
use crate::rootfs::Files;

const MODULE_LIMIT: usize = 50_000;

/// What importing some top-level packages imports.
#[derive(Default)]
pub struct Reach {
    /// Modules within them, each by its path without a suffix.
    pub inside: HashMap<String, Need>,
    /// The other top-level modules that they require.
    pub outside: HashSet<String>,
    /// Their code loads a library itself, which may be what a compiled module lacks.
    pub opens_libraries: bool,
}

impl Reach {
    /// `tops` are the packages' folders.
    pub fn of(files: &Files, tops: &[String]) -> Self {
        let mut walk = Walk { files, tops, listings: HashMap::new(), pending: BTreeSet::new(), reach: Self::default() };
        walk.pending.extend(tops.iter().map(|top| (Need::Required, top.clone())));
        // The required ones come first, so each module is met first with its greatest need.
        while let Some((need, module)) = walk.pending.pop_first() {
            if walk.reach.inside.len() == MODULE_LIMIT {
                files.doubt(format!("{} imports more than the limit of {MODULE_LIMIT} modules", tops[0]));
                break;
            } else if !walk.reach.inside.contains_key(&module) {
                walk.follow(&module, need);
                walk.reach.inside.insert(module, need);
            }
        }
        walk.reach
    }
}

struct Walk<'a> {
    files: &'a Files,
    tops: &'a [String],
    /// By folder: the names in it, each up to its first dot.
    listings: HashMap<String, Rc<HashSet<String>>>,
    pending: BTreeSet<(Need, String)>,
    reach: Reach,
}

impl Walk<'_> {
    fn follow(&mut self, module: &str, own_need: Need) {
        let as_package = self.files.excerpt(&path::join(module, "__init__.py"), Excerpt::Source).map(|it| (it, module));
        let as_file = || Some((self.files.excerpt(&format!("{module}.py"), Excerpt::Source)?, path::parent(module)));
        let Some((excerpt, package)) = as_package.or_else(as_file) else { return };
        for statement in excerpt.lines().filter_map(Statement::parse) {
            match statement {
                Statement::OpensLibraries => self.reach.opens_libraries = true,
                Statement::Import { need, module, names } => self.import(package, module, &names, need.max(own_need)),
            }
        }
    }

    fn import(&mut self, package: &str, dotted: &str, names: &[&str], need: Need) {
        let relative = dotted.trim_start_matches('.');
        let mut parts = relative.split('.').filter(|part| !part.is_empty());
        let start = match dotted.len() - relative.len() {
            0 => {
                let first = parts.next().unwrap_or_default();
                let top = self.tops.iter().find(|top| path::file_name(top) == first);
                self.reach.outside.extend((top.is_none() && need == Need::Required).then(|| first.to_lowercase()));
                top.map(String::as_str)
            }
            dots => std::iter::successors(Some(package), |it| Some(path::parent(it))).nth(dots - 1),
        };
        let start = start.filter(|start| self.tops.iter().any(|top| path::is_within(start, top))).map(str::to_owned);
        if let Some(module) =
            start.and_then(|start| parts.try_fold(start, |folder, part| self.enter(&folder, part, need)))
        {
            names.iter().for_each(|name| drop(self.enter(&module, name, need)));
        }
    }

    /// Imports `name` from `folder`, if it is a module there.
    fn enter(&mut self, folder: &str, name: &str, need: Need) -> Option<String> {
        let stem = |name: &String| name.split('.').next().unwrap_or_default().to_owned();
        let list = || Rc::new(self.files.list(folder).iter().map(stem).collect());
        let module = self
            .listings
            .entry(folder.to_owned())
            .or_insert_with(list)
            .contains(name)
            .then(|| path::join(folder, name))?;
        if !self.reach.inside.contains_key(&module) {
            self.pending.insert((need, module.clone()));
        }
        Some(module)
    }
}
