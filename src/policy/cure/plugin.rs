//! Ways to have NCCL open the fabric's plugin.

use std::cmp::Reverse;

use super::library::{folders, in_conf, linked, load_with, moved, needed_copies, on_path, under_own_names};
use crate::base::path;
use crate::inventory::ComponentFile;
use crate::nccl::{Nccl, NcclLibrary, Plugin, PluginKind, PluginRejection, companion, plugins_for};
use crate::policy::action::{Action, Fix};
use crate::policy::check::Context;

const NET: PluginKind = PluginKind::Net;
const PLUGINS_TRIED: usize = 4;
const FIXES_BY_VARIABLES: usize = 4;

/// Each fix of variables costs a simulation, so only `most` are worked out.
pub fn plugin_fixes(context: &Context, most: usize) -> Vec<Fix> {
    let Some((nccl, library)) = context.running() else { return Vec::new() };
    let accepted = library.accepts(NET);
    let mut plugins = plugins_for(context.mounted, context.fabric());
    plugins.retain(|plugin| NET.offered_by(&plugin.elf).iter().any(|abi| accepted.contains(abi)));
    // Within a release the default name comes first: it needs no variable.
    let default_name = format!("{}.so", library.prefix(NET));
    plugins.sort_by_key(|plugin| (Reverse(plugin.version.clone()), path::file_name(&plugin.path) != default_name));
    let ways: Vec<_> = plugins
        .into_iter()
        .take(PLUGINS_TRIED)
        .filter_map(|plugin| PluginWays::new(context, nccl, library, plugin))
        .collect();
    let by_variables =
        ways.iter().flat_map(PluginWays::by_variables).filter(|fix| opens_the_plugin(context, nccl, fix));
    by_variables.take(FIXES_BY_VARIABLES).chain(ways.iter().flat_map(PluginWays::by_files)).take(most).collect()
}

fn opens_the_plugin(context: &Context, nccl: &Nccl, fix: &Fix) -> bool {
    let replayed = nccl.replayed(context.mounted, &fix.applied_to(context.env()));
    let serves = |plugin: &Plugin| {
        context.fabric().is_none_or(|fabric| plugin.serves(fabric) == Some(true))
            && !matches!(plugin.rejection, Some(PluginRejection::NoCommonAbi))
    };
    replayed.is_some_and(|nccl| nccl.net.plugin().is_some_and(serves))
}

/// The ways to have NCCL open one plugin file.
struct PluginWays<'a> {
    context: &'a Context<'a>,
    nccl: &'a Nccl,
    library: &'a NcclLibrary,
    plugin: &'a ComponentFile,
    /// The libraries that it needs and would not get.
    copies: Vec<String>,
    moves: Vec<String>,
}

impl<'a> PluginWays<'a> {
    fn new(context: &'a Context, nccl: &'a Nccl, library: &'a NcclLibrary, plugin: &'a ComponentFile) -> Option<Self> {
        let mut copies = needed_copies(context, &plugin.path, Vec::new())?;
        // It may load with the distribution's libfabric, and still should get its own.
        if let Some(own) = companion(context.mounted, plugin) {
            let load = load_with(context, &plugin.path, &copies);
            let alias = context
                .mounted
                .inventory
                .aliases(&own.path)
                .iter()
                .find(|alias| own.elf.soname.as_deref() == Some(path::file_name(alias)));
            if let Some(alias) = alias.filter(|_| load.closure().all(|object| object.path != own.path)) {
                copies = needed_copies(context, &plugin.path, vec![alias.clone()]).unwrap_or(copies);
            }
        }
        let moves = moved(context, &[&copies[..], std::slice::from_ref(&plugin.path)].concat());
        Some(Self { context, nccl, library, plugin, copies, moves })
    }

    fn fix(&self, actions: Vec<Action>) -> Fix {
        Fix::new(actions).moving(&self.moves)
    }

    fn folder_sets(&self) -> Vec<Vec<String>> {
        let mounted = self.context.mounted;
        let own = folders(&[std::slice::from_ref(&self.plugin.path), &self.copies].concat());
        if self.plugin.is_from_host() {
            // Nodes differ, so every folder that it may be in is added.
            let mut all: Vec<String> = mounted
                .scenario
                .place
                .libraries
                .iter()
                .flat_map(|library| library.folders(mounted.view.machine))
                .collect();
            all.dedup();
            return vec![all];
        }
        vec![folders(&self.copies), own]
    }

    /// A baked-in name switches off other fabrics' plugins, so the default name comes before a suffix.
    fn by_variables(&self) -> Vec<Fix> {
        let variable = NET.variable();
        let prefix = self.library.prefix(NET);
        let is_set = self.nccl.settings.values.get(variable);
        let folder = path::parent(&self.plugin.path);
        let beside = self
            .context
            .mounted
            .inventory
            .aliases(&self.plugin.path)
            .iter()
            .filter(|alias| path::parent(alias) == folder);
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
        let asked = self.library.names(NET, self.nccl.settings.get(NET.variable())).concat();
        let Some(name) =
            asked.iter().rfind(|name| !name.is_empty() && !name.contains('/')).filter(|_| !self.plugin.is_from_host())
        else {
            return Vec::new();
        };
        let file = &self.plugin.path;
        let files = self.context.files();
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
        let default_folder = self.nccl.process.libc.default_folders.first();
        ways.push(in_conf(self.context, &all_folders));
        ways.extend(
            default_folder
                .and_then(|folder| link_in(folder))
                .map(|link| [vec![link], in_conf(self.context, &all_folders)].concat()),
        );
        ways.into_iter().map(|actions| self.fix(actions)).collect()
    }
}
