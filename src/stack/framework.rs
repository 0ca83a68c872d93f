//! What importing a package makes the loader do, where its Python code opens libraries first.

use std::collections::HashSet;

use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::inventory::{DATA, PythonEnv};
use crate::loader::{Fault, Load, Mode, Process};

const WHEEL_LIMIT: usize = 64;

/// The folders in a value of `PYTHONPATH` that are known, and do not depend on where the job starts.
pub fn python_path(value: Option<&str>) -> impl Iterator<Item = &str> {
    value.into_iter().flat_map(|list| list.split(':')).filter(|it| it.starts_with('/') && !it.contains(UNKNOWN))
}

/// Replays `_load_global_deps` from torch's own `__init__.py`, then opens `root`. `package` is its folder.
pub fn import_torch(python: &PythonEnv, sys_path: &[&str], started: &Process, package: &str, root: &str) -> Load {
    let files = &started.loader.files;
    let torch = &DATA.torch;
    let first = path::join(package, &torch.opened_first);
    if !files.exists(&first) {
        return started.open(root, 0, Mode::Local);
    }
    let script = files.text(&path::join(package, "__init__.py")).unwrap_or_default();
    let cuda = python.cuda_version(files).map_or(0, |version| version.major());
    let preload = |mut process: Process| {
        let mut seen = HashSet::new();
        for found in torch.preload_list.0.captures_iter(&script) {
            let wheel = &found[1];
            let name = &found[2];
            if seen.insert(found[0].to_owned()) && seen.len() > WHEEL_LIMIT {
                files.doubt(format!("torch preloads more than the limit of {WHEEL_LIMIT} libraries"));
                break;
            }
            let patterns = sys_path.iter().flat_map(|site| {
                [
                    format!("{site}/nvidia/{wheel}/lib/{name}"),
                    format!("{site}/nvidia/cu{cuda}/lib/{name}"),
                    format!("{site}/{wheel}/lib/{name}"),
                ]
            });
            match patterns
                .flat_map(|pattern| files.glob(&pattern))
                .next()
                .map(|library| process.open(&library, 0, Mode::Local))
            {
                Some(load) if load.is_ok() => process = load.process,
                None if torch.skips_missing.0.is_match(&script) => {}
                _ => break,
            }
        }
        process
    };
    let mut load = started.open(&first, 0, Mode::Global);
    if !load.is_ok() {
        load = preload(started.clone()).open(&first, 0, Mode::Global);
    } else if torch.always_preloads.0.is_match(&script)
        && load.process.objects.iter().any(|object| object.path.contains("libcudart.so"))
    {
        load.process = preload(load.process);
    }
    if load.is_ok() { load.process.open(root, 0, Mode::Local) } else { load }
}

/// Packages often open a wheel's library by path before their own, in Python code that we do not run. So a missing
/// library that the environment has is taken to be opened that way.
pub fn open_with_wheels(python: &PythonEnv, process: &Process, library: &str) -> Load {
    fn open(python: &PythonEnv, process: &Process, library: &str, budget: &mut usize) -> Load {
        let mut process = process.clone();
        loop {
            let load = process.open(library, 0, Mode::Local);
            let supplied = load.faults.iter().find_map(|fault| match fault {
                Fault::Unloadable(request) if request.decisive().is_none() => python.library(&request.name),
                _ => None,
            });
            let Some(wheel) = supplied else { return load };
            if *budget == 0 {
                process
                    .loader
                    .files
                    .doubt(format!("{library} needs more than the limit of {WHEEL_LIMIT} wheels' libraries"));
                return load;
            }
            *budget -= 1;
            match open(python, &process, wheel, budget) {
                opened if opened.is_ok() => process = opened.process,
                _ => return load,
            }
        }
    }
    let mut budget = WHEEL_LIMIT;
    open(python, process, library, &mut budget)
}
