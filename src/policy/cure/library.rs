//! Ways to make one library load, or one copy of it win.

use crate::base::path;
use crate::inventory::Component;
use crate::loader::{Environment, Fault, LIBRARY_PATH, Load, Mode, PRELOAD, Process};
use crate::nccl::Nccl;
use crate::policy::action::{Action, Fix};
use crate::policy::check::Context;

const ROUNDS: usize = 8;
/// For links to libraries whose own folders hold others that must not come to the front.
const OWN_FOLDER: &str = "/opt/imglint/lib";
const OWN_CONF: &str = "/etc/ld.so.conf.d/000-imglint.conf";

/// The same kind of process under another environment, before NCCL opens a plugin.
fn process_under(context: &Context, env: &Environment) -> Process {
    let stack = context.stack().restarted(context.mounted, env);
    let nccl = context.nccl().and_then(|_| Nccl::of(&stack)).filter(|nccl| nccl.root.is_ok());
    nccl.map_or_else(|| stack.start.process.clone(), |nccl| nccl.process.into_value())
}

/// How `name` loads with the folders of these copies at the front of the search path.
pub fn load_with(context: &Context, name: &str, copies: &[String]) -> Load {
    let env = Fix::new([Action::prepend(LIBRARY_PATH, &folders(copies))]).applied_to(context.env());
    process_under(context, &env).open(name, 0, Mode::Local)
}

/// The copies in the image that must come first for `name` to load, by the names that they are asked for under.
pub fn needed_copies(context: &Context, name: &str, mut copies: Vec<String>) -> Option<Vec<String>> {
    let files = context.files();
    let machine = context.mounted.view.machine;
    for _ in 0..ROUNDS {
        let load = load_with(context, name, &copies);
        let Some(fault) = load.faults.first() else { return Some(copies) };
        let (names, version, symbol) = match fault {
            Fault::Unloadable(request) => (vec![request.name.clone()], None, None),
            Fault::Version { needed_as, version, .. } => (vec![needed_as.clone()], Some(version), None),
            Fault::Symbols { object, names } => {
                (load.closure().find(|it| it.path == *object)?.elf.needed.clone(), None, names.first())
            }
        };
        let helps = |copy: &&String| {
            let elf = files
                .open(copy)
                .ok()
                .and_then(|_| files.elf(copy))
                .map(|(_, elf)| elf)
                .filter(|elf| elf.machine == machine.elf_machine && !copy.contains("/stubs/"));
            elf.is_some_and(|elf| {
                symbol.is_none_or(|symbol| elf.exports(symbol))
                    && version.is_none_or(|wanted| {
                        elf.versions.iter().any(|it| it.name == *wanted && it.needed_from.is_none())
                    })
            })
        };
        // A wheel's folder holds much else, so it is the last choice.
        let choose = |candidates: Vec<&String>| {
            candidates
                .into_iter()
                .filter(|copy| !copies.contains(copy))
                .min_by_key(|copy| copy.contains("-packages/"))
                .cloned()
        };
        let named = |name: &String| context.mounted.inventory.paths_named(name);
        // If nothing has what a dependency lacks, another copy of that dependency may not need it.
        let dependency = load.dependency_in_need(fault);
        let rivals = dependency.into_iter().flat_map(|object| {
            named(&object.request.name)
                .iter()
                .filter(|copy| files.elf(copy).is_some_and(|(real, _)| real != object.path))
        });
        copies.push(choose(names.iter().flat_map(named).filter(helps).collect()).or_else(|| choose(rivals.collect()))?);
    }
    None
}

pub fn folders(files: &[String]) -> Vec<String> {
    let mut folders: Vec<String> = Vec::new();
    for folder in files.iter().map(|file| path::parent(file)) {
        if !folders.iter().any(|known| known == folder) {
            folders.push(folder.to_owned());
        }
    }
    folders
}

/// The names and components of these files.
pub fn moved(context: &Context, files: &[String]) -> Vec<String> {
    let component = |file: &String| {
        context.files().elf(file).and_then(|(real, elf)| Component::of(&real, &elf)).map(|it| it.name.clone())
    };
    files.iter().flat_map(|file| [Some(path::file_name(file).to_owned()), component(file)]).flatten().collect()
}

/// Ways to put folders on the search path. The end comes first, since it takes nothing from anyone.
pub fn on_path(folders: &[String]) -> Vec<Vec<Action>> {
    if folders.is_empty() {
        vec![Vec::new()]
    } else {
        vec![vec![Action::append(LIBRARY_PATH, folders)], vec![Action::prepend(LIBRARY_PATH, folders)]]
    }
}

/// Links to exactly these files, in a folder at the front of the search path.
pub fn linked(links: impl Iterator<Item = (String, String)>) -> Vec<Action> {
    let links = links.map(|(name, target)| Action::Symlink { path: path::join(OWN_FOLDER, &name), target });
    links.chain([Action::prepend(LIBRARY_PATH, &[OWN_FOLDER.to_owned()])]).collect()
}

pub fn under_own_names(files: &[String]) -> impl Iterator<Item = (String, String)> {
    files.iter().map(|file| (path::file_name(file).to_owned(), file.clone()))
}

pub fn in_conf(context: &Context, folders: &[String]) -> Vec<Action> {
    let content = context.files().text(OWN_CONF).unwrap_or_default()
        + &folders.iter().map(|folder| format!("{folder}\n")).collect::<String>();
    vec![Action::WriteFile { path: OWN_CONF.into(), content }, Action::Ldconfig {}]
}

pub fn opening_fixes(context: &Context, name: &str) -> Vec<Fix> {
    let Some(copies) = needed_copies(context, name, Vec::new()).filter(|copies| !copies.is_empty()) else {
        return Vec::new();
    };
    let by_path = on_path(&folders(&copies))
        .into_iter()
        .map(Fix::new)
        .filter(|fix| process_under(context, &fix.applied_to(context.env())).open(name, 0, Mode::Local).is_ok());
    by_path
        .chain([linked(under_own_names(&copies)), in_conf(context, &folders(&copies))].map(Fix::new))
        .map(|fix| fix.moving(moved(context, &copies)))
        .collect()
}

pub fn preferring(context: &Context, file: &str) -> Vec<Fix> {
    let Some((real, elf)) =
        context.files().elf(file).filter(|(_, elf)| elf.machine == context.mounted.view.machine.elf_machine)
    else {
        return Vec::new();
    };
    let soname = elf.soname.clone().unwrap_or_else(|| path::file_name(file).to_owned());
    let alias = context
        .mounted
        .inventory
        .aliases(&real)
        .iter()
        .filter(|alias| path::file_name(alias) == soname)
        .min_by_key(|alias| alias.contains("/.cache/"));
    let mut ways: Vec<_> =
        alias.map(|alias| vec![Action::prepend(LIBRARY_PATH, &[path::parent(alias).to_owned()])]).into_iter().collect();
    let is_collectives = Component::of(&real, &elf).is_some_and(|component| component.collectives.is_some());
    if is_collectives {
        // Only a preload beats a wheel's DT_RPATH.
        let preloads = context.env().get(PRELOAD).into_iter().flat_map(|list| list.split([' ', ':']));
        let rivals: Vec<String> = preloads
            .filter(|preload| {
                Component::by_file_name(path::file_name(preload)).is_some_and(|it| it.collectives.is_some())
            })
            .map(str::to_owned)
            .collect();
        let removal = (!rivals.is_empty()).then(|| Action::remove_entries(PRELOAD, &rivals));
        ways.push(removal.into_iter().chain([Action::prepend(PRELOAD, &[alias.unwrap_or(&real).clone()])]).collect());
    }
    let wins = |fix: &Fix| {
        let replayed = context.nccl().and_then(|nccl| nccl.replayed(context.mounted, &fix.applied_to(context.env())));
        replayed.is_none_or(|nccl| {
            if is_collectives {
                nccl.library.as_ref().is_some_and(|library| library.installed.path == real)
            } else {
                nccl.objects().any(|object| object.path == real)
            }
        })
    };
    let by_variable: Vec<Fix> = ways.into_iter().map(Fix::new).filter(wins).collect();
    let moves = moved(context, std::slice::from_ref(&real));
    let all = by_variable.into_iter().chain([Fix::new(linked([(soname, real.clone())].into_iter()))]);
    all.map(|fix| Fix { is_unsafe: is_collectives, ..fix.moving(&moves) }).collect()
}

pub fn bare_name_fixes(context: &Context, name: &str) -> Vec<Fix> {
    let process = context.process();
    let prefix = format!("{name}.");
    let loaded =
        process.objects.iter().map(|object| &object.opened).find(|file| path::file_name(file).starts_with(&prefix));
    let versioned = loaded
        .or_else(|| context.mounted.inventory.paths_starting(&prefix).find(|file| context.files().elf(file).is_some()));
    let link = versioned
        .zip(process.libc.default_folders.first())
        .map(|(target, folder)| Action::Symlink { path: path::join(folder, name), target: target.clone() });
    let own = versioned.map(|target| linked([(name.to_owned(), target.clone())].into_iter()));
    opening_fixes(context, name)
        .into_iter()
        .chain(own.into_iter().chain(link.map(|link| vec![link])).map(|actions| Fix::new(actions).moving([name])))
        .collect()
}
