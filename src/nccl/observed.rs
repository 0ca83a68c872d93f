//! What a running process really has in memory, to set beside the prediction.

use std::collections::BTreeSet;

use super::state::Stack;
use crate::base::path;
use crate::inventory::{Component, ComponentFile};
use crate::mount::MountedImage;
use crate::stack::SYSTEM;

pub struct Observed<'a> {
    /// The stack that describes this process, if any does.
    pub stack: Option<&'a Stack>,
    pub nccl: Vec<ComponentFile>,
    /// Each by its path, with its family if that is known.
    pub plugins: Vec<(String, Option<ComponentFile>)>,
}

impl<'a> Observed<'a> {
    pub fn of(mounted: &MountedImage, stacks: &'a [Stack], mapped: &BTreeSet<String>) -> Self {
        let files = mounted.files();
        let mut nccl = Vec::new();
        let mut plugins = Vec::new();
        let is_candidate =
            |file: &&String| path::file_name(file).contains("ccl") || Component::may_be(path::file_name(file));
        for (real, elf) in mapped.iter().filter(is_candidate).filter_map(|file| files.elf(file)) {
            match ComponentFile::at(files, &real, &elf) {
                Some(installed) if installed.component.collectives.is_some() => nccl.push(installed),
                installed if elf.markers.iter().any(|it| it.contains("NetPlugin_v") && elf.exports(it)) => {
                    plugins.push((real, installed))
                }
                _ => {}
            }
        }
        let in_use = |stack: &&Stack| {
            let libraries = stack.python.iter().flat_map(|python| &python.libraries);
            libraries.filter(|library| files.real_path(library).is_some_and(|real| mapped.contains(&real))).count()
        };
        let python = stacks.iter().filter(|stack| in_use(stack) > 0).max_by_key(in_use);
        Self { stack: python.or_else(|| stacks.iter().find(|stack| stack.name == SYSTEM)), nccl, plugins }
    }
}
