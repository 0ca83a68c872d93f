//! What the user names, once it is opened.

use super::root::RootImage;
use crate::image::{Config, Digest, Image};
use crate::source::Source;

pub enum Input {
    Layers(Box<Source>),
    Root(Box<RootImage>),
}

/// One platform's image of an input.
#[derive(Clone, Copy)]
pub enum InputImage<'a> {
    Layered(&'a Source, &'a Image),
    Root(&'a RootImage),
}

impl Input {
    pub fn images(&self) -> Vec<InputImage<'_>> {
        match self {
            Self::Layers(source) => source.images.iter().map(|image| InputImage::Layered(source, image)).collect(),
            Self::Root(root) => vec![InputImage::Root(root)],
        }
    }

    pub fn source(&self) -> Option<&Source> {
        if let Self::Layers(source) = self { Some(source) } else { None }
    }

    /// Of its index, or else of its one image.
    pub fn digest(&self) -> Digest {
        match self {
            Self::Layers(source) => source.digest(),
            Self::Root(root) => root.digest.clone(),
        }
    }
}

impl<'a> InputImage<'a> {
    pub fn config(self) -> &'a Config {
        match self {
            Self::Layered(_, image) => &image.config,
            Self::Root(root) => &root.config,
        }
    }

    pub fn digest(self) -> &'a Digest {
        match self {
            Self::Layered(_, image) => &image.digest,
            Self::Root(root) => &root.digest,
        }
    }
}
