//! Turning what a check knows into fixes, from what the image really holds.

use super::check::fabric::companion;
use super::check::net_plugin::plugins_for;
use super::{Action, Context, Fix};
use crate::base::path;
use crate::loader::{Environment, Fault, LIBRARY_PATH, Load, Mode, PRELOAD, Process};
use crate::stack::{Component, Installed, Nccl, PluginKind, Refusal, Stack};
use crate::target::Pin;

const NET: PluginKind = PluginKind::Net;
const ROUNDS: usize = 8;
/// For links to libraries whose own folders hold others that must not come to the front.
const OWN_FOLDER: &str = "/opt/imglint/lib";
const OWN_CONF: &str = "/etc/ld.so.conf.d/000-imglint.conf";

/// What would mend a fault. Working the fixes out costs simulations, so it is done only for findings that are shown.
#[derive(Clone, Debug, Default)]
pub enum Cure {
    #[default]
    None,
    Ready(Vec<Fix>),
    /// Have NCCL open the fabric's plugin.
    Plugin,
    /// Have this name or path load, with all that it needs.
    Open(String),
    /// Have one of these files win its SONAME.
    Prefer(Vec<String>),
    /// Have a copy within this range win.
    Version(Pin),
    /// Give a versioned library this unversioned name too.
    BareName {
        name: String,
    },
}

impl Cure {
    /// For two faults of one finding, both of which must go.
    pub fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Ready(mut fixes), Self::Ready(more)) => {
                fixes
                    .iter_mut()
                    .for_each(|fix| fix.actions.extend(more.first().into_iter().flat_map(|next| next.actions.clone())));
                Self::Ready(fixes)
            }
            (Self::None, cure) | (cure, _) => cure,
        }
    }

    /// Best first, and `most` at the most.
    pub fn fixes(&self, context: &Context, most: usize) -> Vec<Fix> {
        let inventory = &context.site.inventory;
        let fixes: Box<dyn Iterator<Item = Fix>> = match self {
            Self::None => return Vec::new(),
            Self::Ready(fixes) => Box::new(fixes.iter().cloned()),
            Self::Plugin => {
                Box::new(context.running().into_iter().flat_map(|(stack, nccl)| plugin_fixes(context, stack, nccl)))
            }
            Self::Open(name) => Box::new(opening_fixes(context, name).into_iter()),
            Self::Prefer(files) => Box::new(files.iter().flat_map(|file| preferring(context, file))),
            Self::Version(pin) => {
                let mut copies: Vec<_> = inventory.of(&pin.component).filter(|copy| copy.is(&pin.range)).collect();
                copies.sort_by(|a, b| b.version.cmp(&a.version));
                Box::new(copies.into_iter().flat_map(|copy| preferring(context, &copy.path)))
            }
            Self::BareName { name } => Box::new(bare_name_fixes(context, name).into_iter()),
        };
        let mut distinct = Vec::new();
        for fix in fixes {
            if !distinct.contains(&fix) {
                distinct.push(fix);
            }
            if distinct.len() == most {
                break;
            }
        }
        distinct
    }
}

/// The same kind of process under another environment, before NCCL opens a plugin.
fn process_under(context: &Context, env: &Environment) -> Process {
    let replayed = context.stack().and_then(|stack| context.site.replay(stack, env)).filter(|stack| stack.root.is_ok());
    let program = context.stack().and_then(|stack| stack.python.as_ref()?.interpreter.as_deref());
    replayed.map_or_else(|| Process::start(&context.site.loader, program, env).process, |stack| stack.process)
}

/// The copies in the image that must come first for `name` to load, by the names that they are asked for under.
fn needed_copies(context: &Context, name: &str, mut copies: Vec<String>) -> Option<Vec<String>> {
    let (files, machine) = (context.files(), context.site.ground.machine);
    for _ in 0..ROUNDS {
        let env = Fix::new([Action::prepend(LIBRARY_PATH, &folders(&copies))]).applied_to(context.env());
        let load: Load = process_under(context, &env).open(name, 0, Mode::Local);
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
        let named = |name: &String| context.site.inventory.paths_named(name);
        // If nothing has what a dependency lacks, another copy of that dependency may not need it.
        let dependency = load.closure().skip(1).find(|object| object.path == fault.object());
        let rivals = dependency.into_iter().flat_map(|object| {
            named(&object.request.name)
                .iter()
                .filter(|copy| files.elf(copy).is_some_and(|(real, _)| real != object.path))
        });
        copies.push(choose(names.iter().flat_map(named).filter(helps).collect()).or_else(|| choose(rivals.collect()))?);
    }
    None
}

fn folders(files: &[String]) -> Vec<String> {
    let mut folders: Vec<String> = Vec::new();
    for folder in files.iter().map(|file| path::parent(file)) {
        if !folders.iter().any(|known| known == folder) {
            folders.push(folder.to_owned());
        }
    }
    folders
}

/// The names and components of these files.
fn moved(context: &Context, files: &[String]) -> Vec<String> {
    let component = |file: &String| {
        context.files().elf(file).and_then(|(real, elf)| Component::of(&real, &elf)).map(|it| it.name.clone())
    };
    files.iter().flat_map(|file| [Some(path::file_name(file).to_owned()), component(file)]).flatten().collect()
}

/// Ways to put folders on the search path. The end comes first, since it takes nothing from anyone.
fn on_path(folders: &[String]) -> Vec<Vec<Action>> {
    if folders.is_empty() {
        vec![Vec::new()]
    } else {
        vec![vec![Action::append(LIBRARY_PATH, folders)], vec![Action::prepend(LIBRARY_PATH, folders)]]
    }
}

/// Links to exactly these files, in a folder at the front of the search path.
fn linked(links: impl Iterator<Item = (String, String)>) -> Vec<Action> {
    let links = links.map(|(name, target)| Action::Symlink { path: path::join(OWN_FOLDER, &name), target });
    links.chain([Action::prepend(LIBRARY_PATH, &[OWN_FOLDER.to_owned()])]).collect()
}

fn under_own_names(files: &[String]) -> impl Iterator<Item = (String, String)> {
    files.iter().map(|file| (path::file_name(file).to_owned(), file.clone()))
}

fn in_conf(context: &Context, folders: &[String]) -> Vec<Action> {
    let content = context.files().text(OWN_CONF).unwrap_or_default()
        + &folders.iter().map(|folder| format!("{folder}\n")).collect::<String>();
    vec![Action::WriteFile { path: OWN_CONF.into(), content }, Action::Ldconfig {}]
}

fn opening_fixes(context: &Context, name: &str) -> Vec<Fix> {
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

fn preferring(context: &Context, file: &str) -> Vec<Fix> {
    let Some((real, elf)) =
        context.files().elf(file).filter(|(_, elf)| elf.machine == context.site.ground.machine.elf_machine)
    else {
        return Vec::new();
    };
    let soname = elf.soname.clone().unwrap_or_else(|| path::file_name(file).to_owned());
    let alias = context
        .site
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
        let replayed = context.stack().and_then(|stack| context.site.replay(stack, &fix.applied_to(context.env())));
        replayed.is_none_or(|stack| {
            if is_collectives {
                stack.nccl.is_some_and(|nccl| nccl.installed.path == real)
            } else {
                stack.objects().any(|object| object.path == real)
            }
        })
    };
    let by_variable: Vec<Fix> = ways.into_iter().map(Fix::new).filter(wins).collect();
    let moves = moved(context, std::slice::from_ref(&real));
    let all = by_variable.into_iter().chain([Fix::new(linked([(soname, real.clone())].into_iter()))]);
    all.map(|fix| Fix { is_unsafe: is_collectives, ..fix.moving(&moves) }).collect()
}

fn bare_name_fixes(context: &Context, name: &str) -> Vec<Fix> {
    let (process, prefix) = (context.process(), format!("{name}."));
    let loaded =
        process.objects.iter().map(|object| &object.opened).find(|file| path::file_name(file).starts_with(&prefix));
    let versioned = loaded
        .or_else(|| context.site.inventory.paths_starting(&prefix).find(|file| context.files().elf(file).is_some()));
    let link = versioned
        .zip(process.libc.default_folders.first())
        .map(|(target, folder)| Action::Symlink { path: path::join(folder, name), target: target.clone() });
    let own = versioned.map(|target| linked([(name.to_owned(), target.clone())].into_iter()));
    opening_fixes(context, name)
        .into_iter()
        .chain(own.into_iter().chain(link.map(|link| vec![link])).map(|actions| Fix::new(actions).moving([name])))
        .collect()
}

fn plugin_fixes<'a>(context: &'a Context, stack: &'a Stack, nccl: &'a Nccl) -> impl Iterator<Item = Fix> + 'a {
    let accepted = nccl.accepts(NET);
    let plugins = plugins_for(context.site, context.fabric())
        .into_iter()
        .filter(move |plugin| NET.offered_by(&plugin.elf).iter().any(|abi| accepted.contains(abi)));
    // The default name first: it needs no variable.
    let mut plugins: Vec<_> = plugins.collect();
    plugins.sort_by_key(|plugin| {
        (std::cmp::Reverse(plugin.version.clone()), path::file_name(&plugin.path) != format!("{}.so", nccl.prefix(NET)))
    });
    let ways = plugins.into_iter().take(4).filter_map(move |plugin| PluginWays::new(context, stack, nccl, plugin));
    let ways: std::rc::Rc<[PluginWays]> = ways.collect();
    let (first, second) = (std::rc::Rc::clone(&ways), ways);
    let by_variables = (0..first.len())
        .flat_map(move |at| first[at].by_variables())
        .filter(move |fix| opens_the_plugin(context, stack, fix));
    by_variables.take(6).chain((0..second.len()).flat_map(move |at| second[at].by_files()))
}

fn opens_the_plugin(context: &Context, stack: &Stack, fix: &Fix) -> bool {
    let replayed = context.site.replay(stack, &fix.applied_to(context.env()));
    let serves = |plugin: &crate::stack::Plugin| {
        context.fabric().is_none_or(|fabric| plugin.serves(fabric) == Some(true))
            && !matches!(plugin.refusal, Some(Refusal::NoCommonAbi))
    };
    replayed.is_some_and(|stack| stack.net.plugin().is_some_and(serves))
}

/// The ways to have NCCL open one plugin file.
struct PluginWays<'a> {
    context: &'a Context<'a>,
    stack: &'a Stack,
    nccl: &'a Nccl,
    plugin: &'a Installed,
    /// The libraries that it needs and would not get.
    copies: Vec<String>,
    moves: Vec<String>,
}

impl<'a> PluginWays<'a> {
    fn new(context: &'a Context, stack: &'a Stack, nccl: &'a Nccl, plugin: &'a Installed) -> Option<Self> {
        let mut copies = needed_copies(context, &plugin.path, Vec::new())?;
        // It may load with the distribution's libfabric, and still should get its own.
        if let Some(own) = companion(context, plugin) {
            let load = process_under(
                context,
                &Fix::new([Action::prepend(LIBRARY_PATH, &folders(&copies))]).applied_to(context.env()),
            )
            .open(&plugin.path, 0, Mode::Local);
            let alias = context
                .site
                .inventory
                .aliases(&own.path)
                .iter()
                .find(|alias| own.elf.soname.as_deref() == Some(path::file_name(alias)));
            if let Some(alias) = alias.filter(|_| load.closure().all(|object| object.path != own.path)) {
                copies = needed_copies(context, &plugin.path, vec![alias.clone()]).unwrap_or(copies);
            }
        }
        let moves = moved(context, &[&copies[..], std::slice::from_ref(&plugin.path)].concat());
        Some(Self { context, stack, nccl, plugin, copies, moves })
    }

    fn fix(&self, actions: Vec<Action>) -> Fix {
        Fix::new(actions).moving(&self.moves)
    }

    fn folder_sets(&self) -> Vec<Vec<String>> {
        let (site, own) =
            (self.context.site, folders(&[std::slice::from_ref(&self.plugin.path), &self.copies].concat()));
        if self.plugin.is_from_host() {
            // Nodes differ, so every folder that it may be in is added.
            let mut all: Vec<String> =
                site.place.libraries.iter().flat_map(|library| library.folders(site.ground.machine)).collect();
            all.dedup();
            return vec![all];
        }
        vec![folders(&self.copies), own]
    }

    /// A baked-in name switches off other fabrics' plugins, so the default name comes before a suffix.
    fn by_variables(&self) -> Vec<Fix> {
        let (variable, prefix) = (NET.variable(), self.nccl.prefix(NET));
        let is_set = self.stack.settings.values.get(variable);
        let folder = path::parent(&self.plugin.path);
        let beside =
            self.context.site.inventory.aliases(&self.plugin.path).iter().filter(|alias| path::parent(alias) == folder);
        let suffixes =
            beside.filter_map(|alias| path::file_name(alias).strip_prefix(&format!("{prefix}-"))?.strip_suffix(".so"));
        let mut namings = vec![None];
        namings.extend(is_set.map(|_| Some(Action::set(variable, &format!("{prefix}.so")))));
        namings.extend(suffixes.map(|suffix| Some(Action::set(variable, suffix))));
        namings.extend(is_set.map(|setting| Some(setting.change(variable, None))));
        namings.extend((!self.plugin.is_from_host()).then(|| Some(Action::set(variable, &self.plugin.path))));
        let paths: Vec<Vec<Action>> = self.folder_sets().iter().flat_map(|folders| on_path(folders)).collect();
        let combined = namings
            .iter()
            .flat_map(|naming| paths.iter().map(move |paths| paths.iter().chain(naming).cloned().collect::<Vec<_>>()));
        combined.filter(|actions| !actions.is_empty()).map(|actions| self.fix(actions)).collect()
    }

    /// For when a script or another fabric rules the variables out: give the plugin the name that NCCL asks for now.
    fn by_files(&self) -> Vec<Fix> {
        let asked = self.nccl.names(NET, self.stack.settings.get(NET.variable())).concat();
        let Some(name) =
            asked.iter().rfind(|name| !name.is_empty() && !name.contains('/')).filter(|_| !self.plugin.is_from_host())
        else {
            return Vec::new();
        };
        let (file, files) = (&self.plugin.path, self.context.files());
        let link_in = |folder: &str| {
            Some(path::join(folder, name))
                .filter(|link| files.resolve_link(link).is_err())
                .map(|path| Action::Symlink { path, target: file.clone() })
        };
        let all_folders = folders(&[std::slice::from_ref(file), &self.copies].concat());
        let mut ways: Vec<Vec<Action>> = link_in(path::parent(file))
            .into_iter()
            .flat_map(|link| on_path(&all_folders).into_iter().map(move |paths| [vec![link.clone()], paths].concat()))
            .collect();
        ways.push(linked([(name.clone(), file.clone())].into_iter().chain(under_own_names(&self.copies))));
        // With no variable at all: the cache has keys only for SONAMEs, and a default folder needs none.
        let default_folder = self.stack.process.libc.default_folders.first();
        ways.push(in_conf(self.context, &all_folders));
        ways.extend(
            default_folder
                .and_then(|folder| link_in(folder))
                .map(|link| [vec![link], in_conf(self.context, &all_folders)].concat()),
        );
        ways.into_iter().map(|actions| self.fix(actions)).collect()
    }
}
