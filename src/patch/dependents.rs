//! Libraries and programs that find a library by their own `DT_RUNPATH`, which `LD_LIBRARY_PATH` outranks.

use std::collections::BTreeSet;

use crate::base::path;
use crate::loader::{Environment, LIBRARY_PATH, Load, Mode, Process};
use crate::mount::MountedImage;

const PROGRAM_FOLDERS: [&str; 3] = ["bin", "sbin", "libexec"];

/// One that gets another file for a name under the patch.
pub struct Moved {
    pub dependent: String,
    pub name: String,
    pub was: String,
    pub is: Option<String>,
    /// It has a fault that it did not have.
    pub breaks: bool,
}

/// `then` and `now` are a plain program before and after the patch. `names` are those whose search may have changed.
pub fn moved(mounted: &MountedImage, then: &Process, now: &Process, names: &BTreeSet<String>) -> Vec<Moved> {
    let files = mounted.files();
    // Only a copy that no plain search ends at can have been found by a path of someone's own.
    let has_rival = |name: &&String| {
        let ends = [then.locate(name), now.locate(name)];
        let mut copies = mounted.inventory.paths_named(name).iter().map(|copy| files.real_path(copy));
        ends[0] != ends[1] && copies.any(|copy| copy.is_some() && !ends.contains(&copy))
    };
    let contested: BTreeSet<&String> = names.iter().filter(has_rival).collect();
    if contested.is_empty() {
        return Vec::new();
    }
    let folders = files.tree.find("/", &|name| PROGRAM_FOLDERS.contains(&name));
    let programs =
        folders.iter().flat_map(|folder| files.list(folder).into_iter().map(|name| path::join(folder, &name)));
    let mut seen = BTreeSet::new();
    let mut moved = Vec::new();
    for (real, elf) in mounted.inventory.paths_starting("").cloned().chain(programs).filter_map(|file| files.elf(&file))
    {
        let mut needed = elf.needed.iter().filter(|name| contested.contains(name)).peekable();
        if elf.runpath.is_none() || needed.peek().is_none() || !seen.insert(real.clone()) {
            continue;
        }
        let open = |process: &Process| match elf.interpreter {
            Some(_) => Process::start(
                &process.loader,
                Some(&real),
                &Environment::from_iter([(LIBRARY_PATH.to_owned(), process.library_path.to_string())]),
            ),
            None => process.open(&real, 0, Mode::Local),
        };
        let old = open(then);
        let new = open(now);
        let faults = |load: &Load| load.faults.iter().map(ToString::to_string).collect::<BTreeSet<_>>();
        for name in needed {
            let file =
                |load: &Load| load.process.objects.iter().find(|it| it.request.name == *name).map(|it| it.path.clone());
            if let Some(was) = file(&old).filter(|was| Some(was) != file(&new).as_ref()) {
                let breaks = !faults(&new).is_subset(&faults(&old));
                moved.push(Moved { dependent: real.clone(), name: name.clone(), was, is: file(&new), breaks });
            }
        }
    }
    moved
}
