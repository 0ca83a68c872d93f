//! What a running process really has in memory, to set beside the prediction.

use std::collections::BTreeSet;

use super::state::Nccl;
use crate::base::path;
use crate::inventory::{Component, ComponentFile};
use crate::mount::MountedImage;
use crate::stack::SYSTEM;

pub struct Observed<'a> {
    /// That of the stack which describes this process, if any does.
    pub predicted: Option<&'a Nccl>,
    pub nccl: Vec<ComponentFile>,
    /// Each by its path, with its family if that is known.
    pub plugins: Vec<(String, Option<ComponentFile>)>,
}

impl<'a> Observed<'a> {
    pub fn of(
        mounted: &MountedImage,
        stacks: impl Iterator<Item = &'a Nccl> + Clone,
        mapped: &BTreeSet<String>,
    ) -> Self {
        let files = mounted.files();
        let mut nccl = Vec::new();
        let mut plugins = Vec::new();
        let is_candidate = |file: &&String| {
            let name = path::file_name(file);
            Component::may_be_plugin(name) || Component::may_be(name)
        };
        for (real, elf) in mapped.iter().filter(is_candidate).filter_map(|file| files.elf(file)) {
            match ComponentFile::at(files, &real, &elf) {
                Some(installed) if installed.component.collectives.is_some() => nccl.push(installed),
                installed if elf.markers.iter().any(|it| it.contains("NetPlugin_v") && elf.exports(it)) => {
                    plugins.push((real, installed))
                }
                _ => {}
            }
        }
        let in_use = |nccl: &&Nccl| {
            let libraries = nccl.stack.python.iter().flat_map(|python| &python.libraries);
            libraries.filter(|library| files.real_path(library).is_some_and(|real| mapped.contains(&real))).count()
        };
        let python = stacks.clone().filter(|nccl| in_use(nccl) > 0).max_by_key(in_use);
        Self { predicted: python.or_else(|| stacks.clone().find(|nccl| nccl.stack.name == SYSTEM)), nccl, plugins }
    }

    /// The first thing that is not as predicted, if the prediction is sure.
    pub fn surprise(&self, mapped: &BTreeSet<String>) -> Option<Surprise<'_>> {
        let predicted = self.predicted.filter(|nccl| nccl.outcome.doubts.is_empty())?;
        let first = self.nccl.first()?;
        let library = predicted.library.as_ref().map(|it| &it.installed.path);
        let plugin = predicted.net.selected().map(|it| &it.path);
        if self.nccl.iter().all(|it| Some(&it.path) != library) {
            return Some(Surprise { what: "NCCL", predicted: library, found: Some(&first.path) });
        }
        // One that NCCL opens and passes over may stay mapped.
        let is_foreseen = |file: &String| predicted.net.opened.iter().any(|opened| opened.path == *file);
        let found = self.plugins.iter().map(|(file, _)| file).find(|file| !is_foreseen(file));
        let is_absent = plugin.is_some_and(|file| !mapped.contains(file));
        (found.is_some() || is_absent).then_some(Surprise { what: "net plugin", predicted: plugin, found })
    }
}

pub struct Surprise<'a> {
    /// Baselines know the finding by this.
    pub what: &'static str,
    pub predicted: Option<&'a String>,
    pub found: Option<&'a String>,
}
