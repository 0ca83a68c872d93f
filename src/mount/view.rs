//! An image's files and config, whatever form they came in.

use std::rc::Rc;

use anyhow::{Result, anyhow};

use super::invocation::Invocation;
use crate::base::explained::helped;
use crate::base::path::clean;
use crate::host::Node;
use crate::image::Image;
use crate::loader::Bindings;
use crate::rootfs::{Files, User};
use crate::target::Machine;

/// An image's files, and how the user starts it.
#[derive(Clone)]
pub struct Ground {
    /// As the user sees them, in the working folder.
    pub files: Files,
    pub machine: &'static Machine,
    pub invocation: Rc<Invocation>,
    pub bindings: Rc<Bindings>,
}

/// An image as it is judged, which may have a patch on top.
#[derive(Clone)]
pub struct Subject<'a> {
    pub image: &'a Image,
    pub ground: Ground,
    pub env: Vec<(String, String)>,
    pub hidden_symlinks: &'a [String],
    /// The registry whose published indexes stand in for layers, and for how many.
    pub trusted: Option<(&'a str, usize)>,
    pub implied: Implied,
}

/// As the invocation's user sees them, in its working folder.
pub fn files_for(mut files: Files, image: &Image, invocation: &Invocation) -> Result<Files> {
    files.user = match &invocation.user {
        Some(user) => User::resolve(user, &files).ok_or_else(|| {
            helped(format!("it has no user or group {user:?}"), "give --user as numbers, such as 1000:1000")
        })?,
        // The runtime will refuse such a name unless the launch gives another.
        None => User::resolve(&image.config.user, &files).unwrap_or_else(User::stranger),
    };
    files.user.groups.extend(&invocation.groups);
    files.working_folder = clean(invocation.working_folder.as_ref().unwrap_or(&image.config.working_dir));
    Ok(files)
}

/// What the form of an input says of where it runs.
#[derive(Clone, Default)]
pub struct Implied {
    /// It holds unless the user names another.
    pub runtime: Option<&'static str>,
    /// For a running system: the node that it is on.
    pub node: Option<Rc<Node>>,
    pub is_folder: bool,
    /// The input has nowhere to keep ENV.
    pub lacks_env: bool,
}
