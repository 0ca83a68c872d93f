//! Packages that each bring a library of one name. The loader takes the first copy for both.

use std::collections::BTreeMap;

use crate::inventory::PythonEnv;
use crate::loader::{Fault, Load, Object};
use crate::stack::open_with_wheels;

const PAIR_LIMIT: usize = 256;

/// Importing `second` fails once `first` has been imported.
pub struct OrderConflict {
    pub first: String,
    pub second: String,
    pub soname: String,
    /// The copy that `first` loads, and the one that `second` loads alone.
    pub copies: [String; 2],
    pub fault: Fault,
    /// The other order fails too.
    pub is_mutual: bool,
}

/// A module that loads, by its package and its path.
pub struct Loaded<'a> {
    pub package: &'a str,
    pub load: &'a Load,
    pub is_required: Box<dyn Fn() -> bool + 'a>,
}

/// One for each library's name.
pub fn conflicts(python: &PythonEnv, modules: &[Loaded]) -> Vec<OrderConflict> {
    let mut users = BTreeMap::<&str, Vec<(&Loaded, &Object)>>::new();
    for module in modules {
        for object in module.load.closure().skip(1) {
            users
                .entry(object.elf.soname.as_deref().unwrap_or(&object.request.name))
                .or_default()
                .push((module, object));
        }
    }
    users.retain(|_, users| users.iter().any(|(_, object)| object.elf.fingerprint != users[0].1.elf.fingerprint));
    let conflict = |(soname, mut users): (&str, Vec<(&Loaded, &Object)>)| {
        users.retain(|(module, _)| (module.is_required)());
        let mut firsts = users.clone();
        firsts.sort_by_key(|(_, object)| object.elf.fingerprint);
        firsts.dedup_by_key(|(_, object)| object.elf.fingerprint);
        let pairs = firsts.iter().flat_map(|first| users.iter().map(move |second| (first, second)));
        let mut pairs = pairs.filter(|((first, a), (second, b))| {
            first.package != second.package && a.elf.fingerprint != b.elf.fingerprint
        });
        let found = pairs.by_ref().take(PAIR_LIMIT).find_map(|((first, theirs), (second, own))| {
            Some(OrderConflict {
                first: first.package.to_owned(),
                second: second.package.to_owned(),
                soname: soname.to_owned(),
                copies: [theirs.path.clone(), own.path.clone()],
                fault: fault_after(python, (first, theirs), (second, own))?,
                is_mutual: fault_after(python, (second, own), (first, theirs)).is_some(),
            })
        });
        if let Some(((first, _), _)) = pairs.next().filter(|_| found.is_none()) {
            first
                .load
                .process
                .loader
                .files
                .doubt(format!("more than the limit of {PAIR_LIMIT} pairs of modules differ on {soname}"));
        }
        found
    };
    users.into_iter().filter_map(conflict).collect()
}

/// Each module comes with the copy that it loads alone.
fn fault_after(
    python: &PythonEnv,
    (first, theirs): (&Loaded, &Object),
    (second, own): (&Loaded, &Object),
) -> Option<Fault> {
    // A symbol that its own copy lacks too comes from a library that Python code opens.
    let is_the_copys_doing = |fault: &Fault| match fault {
        Fault::Version { provider, .. } => *provider == theirs.path,
        Fault::Symbols { names, .. } => names.iter().any(|name| own.elf.exports(name)),
        Fault::Unloadable(_) => false,
    };
    open_with_wheels(python, &first.load.process, &second.load.found()?.opened)
        .faults
        .into_iter()
        .find(is_the_copys_doing)
}
