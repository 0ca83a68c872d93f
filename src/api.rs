//! The library's facade. All of it is a promise, so it stays small.

use std::path::Path;

use anyhow::{Context, anyhow};

use crate::base::explained::Explained;
use crate::lint::{self, RunOptions, lint_images};
use crate::patch::{Planner, dockerfile};
use crate::report::Report;

/// Why a job could not be done. Its text names the input, the cause and what to try.
#[derive(Debug, thiserror::Error)]
#[error("{}", Explained::of(.0.as_ref()))]
pub struct Error(anyhow::Error);

/// What to judge images for. Each method is the command line's flag of that name.
///
/// Unlike the command, the library reads no `imglint.toml` unless it is given one.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    inner: RunOptions,
    pins: Vec<String>,
    platform: Option<String>,
}

impl Options {
    /// The defaults: the built-in rules, and the `nvidia` runtime.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a place, such as `aws-efa,gb300`.
    pub fn target(mut self, place: &str) -> Self {
        self.inner.rules.targets.push(place.to_owned());
        self
    }

    /// Adds a pin, such as `nccl==2.29.7`.
    pub fn pin(mut self, pin: &str) -> Self {
        self.pins.push(pin.to_owned());
        self
    }

    /// Chooses from a multi-platform image: `linux/arm64`, say, or `all`.
    pub fn platform(mut self, platform: &str) -> Self {
        self.platform = Some(platform.to_owned());
        self
    }

    /// Reads a config file, with its rule files and waivers.
    pub fn config(mut self, file: impl AsRef<Path>) -> Self {
        self.inner.rules.config = Some(file.as_ref().to_owned());
        self
    }

    /// Keeps layer indexes in this folder.
    pub fn cache_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.inner.cache_folder = Some(folder.as_ref().to_owned()).filter(|folder| !folder.as_os_str().is_empty());
        self
    }
}

/// Rules that are loaded once, for any number of images. It prints nothing.
pub struct Linter(lint::Linter);

impl Linter {
    /// Fails on an unknown target, a malformed pin or a wrong file.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let invalid = |message: String| Error(anyhow!(message));
        let mut inner = options.inner.clone();

        inner.rules.pins = options.pins.iter().map(|pin| pin.parse()).collect::<Result<_, _>>().map_err(invalid)?;
        inner.platform = options.platform.as_deref().map(str::parse).transpose().map_err(invalid)?.unwrap_or_default();
        lint::Linter::new(inner).map(Self).map_err(Error)
    }

    /// Judges an image, named as on the command line. An image that cannot be read is an error, and never clean.
    pub fn lint(&self, image: &str) -> Result<Report, Error> {
        let mut report = lint_images(&self.0, &[image.to_owned()], false);
        report.errors.pop().map_or(Ok(report), |unread| Err(Error(unread.explained().into_error())))
    }

    /// The safe fixes that can be proved, as a Dockerfile. With none, it has only its `FROM`.
    pub fn dockerfile_patch(&self, image: &str) -> Result<String, Error> {
        let patch = || {
            let input = self.0.open(image)?;
            let planner = Planner {
                rules: &self.0.rules,
                image_name: image,
                supplied: &[],
                allow_unsafe: false,
                variables_only: false,
                for_dockerfile: true,
            };
            dockerfile(&input, &self.0.plans(&planner, &input)?)
        };
        patch().with_context(|| image.to_owned()).map_err(Error)
    }
}
