//! Which frameworks an environment has, and whether each was built for a GPU.

use super::data::{DATA, Framework};
use super::packages::Packages;
use crate::base::path;
use crate::stack::Stack;

pub struct Build {
    pub framework: &'static Framework,
    /// The file that shows it.
    pub file: String,
    pub is_for_gpus: bool,
}

pub fn frameworks(stack: &Stack, packages: &Packages) -> Vec<Build> {
    let files = stack.files();
    let first = |pattern: &String| packages.sites.iter().find_map(|site| files.glob(&path::join(site, pattern)).pop());
    let build = |framework: &'static Framework| {
        let file = first(&framework.shown_by)?;
        let says_so =
            framework.gpu_text.iter().any(|sign| files.text(&file).is_some_and(|text| sign.0.is_match(&text)));
        Some(Build {
            framework,
            file,
            is_for_gpus: says_so || framework.gpu_files.iter().any(|it| first(it).is_some()),
        })
    };
    DATA.framework.iter().filter_map(build).collect()
}

/// Why the image is taken to be meant for GPUs, if it is.
pub fn is_meant_for_gpus(stack: &Stack) -> Option<String> {
    let place = &stack.mounted.scenario.place;
    let is_set = |name: &&String| stack.env.get(*name).is_some_and(|value| !["", "void", "none"].contains(&&**value));
    match (&place.gpu, &place.fabric) {
        (Some(gpu), _) => Some(format!("the target's GPU is {}", gpu.name)),
        (None, Some(fabric)) => Some(format!("the target's fabric is {}", fabric.title)),
        (None, None) => DATA.gpu_variables.iter().find(is_set).map(|name| format!("the image sets {name}")),
    }
}
