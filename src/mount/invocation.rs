//! What the one who starts a container adds to its image: flags at a terminal, or a pod's spec.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::path;
use crate::elf::{Binary, is_shell_script};
use crate::image::Config;
use crate::loader::Unsure;
use crate::rootfs::{Change, FileBody, Files, Mounted, Overlay, Ownership, User};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Invocation {
    /// On top of the image's ENV.
    pub env: Vec<(String, String)>,
    /// `None` judges both starts alike.
    pub start: Option<Start>,
    /// Set when it is known what runs. It then decides the start.
    pub command: Option<Command>,
    pub user: Option<String>,
    /// Beside the user's own.
    pub groups: Vec<u32>,
    pub working_folder: Option<String>,
    /// Each with its path, outer ones first.
    pub mounts: Vec<(String, Mount)>,
    /// Nothing but its mounts can be written.
    pub is_read_only: bool,
    /// What may set variables that we do not know of.
    pub unsure: Vec<Unsure>,
    /// Set on a container that only waits for an MPI launcher to start its ranks.
    pub ranks: Option<Box<Ranks>>,
    /// A pod says itself which fabric it runs on, so the image's content implies none.
    pub is_pod: bool,
    /// Set when the image is what a running process sees.
    pub running: Option<Running>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Running {
    /// `None` is imglint itself, which maps nothing of interest.
    pub pid: Option<u32>,
    pub mapped: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ranks {
    /// `None` when it is in another object.
    pub launcher: Option<MpiLauncher>,
    /// Otherwise they start as by `kubectl exec`, with the container's variables.
    pub over_ssh: bool,
    /// MPICH's and Intel's launcher, which passes all variables on.
    pub is_hydra: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MpiLauncher {
    pub invocation: Arc<Invocation>,
    /// Its image, unless that is the worker's, and what that sets once it has been read.
    pub other_image: Option<(String, Option<ImageStart>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageStart {
    pub env: Vec<(String, String)>,
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
}

/// Empty lists leave the image's in place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Command {
    pub entrypoint: Vec<String>,
    pub arguments: Vec<String>,
}

impl Command {
    pub fn words(&self, config: &Config) -> Vec<String> {
        self.words_over(&config.entrypoint, &config.command)
    }

    /// A new entrypoint drops the image's arguments too.
    pub fn words_over(&self, entrypoint: &[String], command: &[String]) -> Vec<String> {
        match (&self.entrypoint[..], &self.arguments[..]) {
            ([], []) => [entrypoint, command].concat(),
            ([], arguments) => [entrypoint, arguments].concat(),
            (own, arguments) => [own, arguments].concat(),
        }
    }

    /// The words that the entrypoint is given.
    pub fn given<'a>(&'a self, config: &'a Config) -> &'a [String] {
        if *self == Self::default() { &config.command } else { &self.arguments }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Mount {
    /// A folder or file of this machine.
    Local(PathBuf),
    EmptyFolder,
    File(Arc<[u8]>),
    /// Only the running container can see it, for this reason.
    Unknown(String),
}

impl Mount {
    pub(super) fn onto(&self, files: &Files, at: &str) -> Files {
        let (real, _) = files.doubts.during(|| mount_point(files, at));
        let mut overlay = Overlay::new(Arc::clone(&files.tree), "mounted");
        match (self, real) {
            (Self::Local(source), Some(real)) => {
                return files.with_tree(Arc::new(Mounted::new(Arc::clone(&files.tree), &real, source.clone())));
            }
            (Self::Local(_), None) => files.doubt(format!("nothing can be mounted at {at}")),
            // Below an unknown volume, or a link that leads nowhere yet. No search gets there either.
            (_, None) => {}
            (Self::EmptyFolder, Some(real)) => overlay.set(&real, Change::Folder),
            (Self::Unknown(reason), Some(real)) => overlay.set_unknown(&real, reason),
            (Self::File(bytes), Some(real)) => {
                let binary = if bytes.starts_with(b"#!") {
                    Binary::Script { for_shell: is_shell_script(bytes) }
                } else {
                    Binary::NotElf
                };
                let body = FileBody { bytes: Arc::clone(bytes), binary };
                overlay.set(&real, Change::File { body, owner: Ownership::root(0o755) });
            }
        }
        files.with_tree(Arc::new(overlay))
    }
}

pub(super) fn mount_point(files: &Files, at: &str) -> Option<String> {
    let files = files.with_user(User::root());
    files.real_path(at).or_else(|| files.real_destination(&path::clean(at))).filter(|real| real != "/")
}

/// How the process in a container is started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Start {
    /// The runtime starts the program itself, with the image's ENV
    #[default]
    Direct,
    /// A login shell reads the profile scripts and BASH_ENV, and then runs the entrypoint
    Shell,
}

impl Start {
    pub fn word(self) -> &'static str {
        if self == Self::Direct { "direct" } else { "shell" }
    }
}
