//! An image's files and config, whatever form they came in.

use std::rc::Rc;

use anyhow::{Context, Result};

use crate::base::version::Version;
use crate::image::{Config, Digest, Layer};
use crate::loader::Bindings;
use crate::rootfs::Files;
use crate::target::Machine;

#[derive(Clone)]
pub struct ImageView {
    pub config: Rc<Config>,
    pub machine: &'static Machine,
    /// As the user sees them, in the working folder.
    pub files: Files,
    pub origin: Rc<Origin>,
    pub bindings: Rc<Bindings>,
}

/// The form that an image came in.
pub enum Origin {
    Layers {
        digest: Digest,
        /// Lowest first.
        layers: Vec<Layer>,
        /// Symlinks that a layer wrote through.
        hidden_symlinks: Vec<String>,
        /// The registry whose published indexes stand in for layers, and for how many.
        trusted: Option<(String, usize)>,
    },
    /// A squashfs or a folder. Only the first has a digest.
    Root {
        digest: Option<Digest>,
        /// The runtime that it was made for. That holds unless the user names another.
        runtime: Option<&'static str>,
    },
    /// What a process sees now, with the facts of its node.
    Running { fabric_target: Option<String>, driver_version: Option<Version> },
}

impl ImageView {
    pub fn new(files: Files, config: Config, origin: Origin) -> Result<Self> {
        let machine = Machine::of(&config.platform).context("its platform cannot be judged")?;
        Ok(Self { config: Rc::new(config), machine, files, origin: Rc::new(origin), bindings: Rc::default() })
    }
}

impl Origin {
    pub fn digest(&self) -> Option<&Digest> {
        match self {
            Self::Layers { digest, .. } => Some(digest),
            Self::Root { digest, .. } => digest.as_ref(),
            Self::Running { .. } => None,
        }
    }

    pub fn layers(&self) -> &[Layer] {
        if let Self::Layers { layers, .. } = self { layers } else { &[] }
    }

    pub fn runtime(&self) -> Option<&'static str> {
        if let Self::Root { runtime, .. } = self { *runtime } else { None }
    }

    /// A plain folder has nowhere to keep ENV.
    pub fn lacks_env(&self) -> bool {
        matches!(self, Self::Root { digest: None, runtime: None })
    }
}
