//! Talking to registries: mirrors, credentials, tokens, retries, resuming reads and pushes.
//!
//! Requests are made with `reqwest`, because `oci-client` cannot resume a verified download, cap a body or renew a token.

mod auth;
mod client;
mod connect;
mod credentials;
mod failure;
mod lanes;
mod list;
mod pace;
mod pool;
mod proxy;
mod pull;
mod push;
mod ranged;
mod referrers;
mod repository;
mod resuming;
mod retry;
mod route;
mod settings;
mod tls;
mod wire;

use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;

pub use credentials::{Credentials, Keyring};
pub use list::Listing;
pub use pace::{Pace, STRIDE};
pub use pull::Parts;
pub use referrers::Attachment;
pub use repository::Repository;
pub use settings::{NetworkOptions, Settings};

use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;
use crate::image::NoImage;

static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/registries.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Data {
    login_file: Vec<credentials::LoginFile>,
    certificate_folders: Vec<String>,
    hosts_folders: Vec<String>,
    docker_daemon_files: Vec<String>,
    cloud: Vec<Cloud>,
    /// The types of artifacts that are surely no images, and of those that are images in a form of their own.
    artifact_types: Vec<Glob>,
    foreign_image_types: Vec<Glob>,
}

/// A cloud's registries, and the program that turns a workload's identity into a login there.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cloud {
    hosts: Vec<Glob>,
    program: String,
}

impl Data {
    fn certificate_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.certificate_folders.iter().filter_map(|folder| expanded(folder))
    }
}

/// Whether an artifact that imglint cannot read may be something that people run.
pub fn may_be_run(artifact: &NoImage) -> bool {
    let has = |globs: &[Glob]| artifact.media_types.iter().any(|kind| Glob::any(globs, kind));
    has(&DATA.foreign_image_types) || artifact.looks_like_one && !has(&DATA.artifact_types)
}

/// A path that may start with `~` or a variable, and hold `{uid}`. `None` when that variable is not set.
fn expanded(path: &str) -> Option<PathBuf> {
    let path = path.replace("{uid}", &rustix::process::getuid().as_raw().to_string());
    let (first, rest) = path.split_once('/').unwrap_or((&path, ""));
    let start: PathBuf = match first.strip_prefix('$') {
        Some(name) => std::env::var_os(name).filter(|value| !value.is_empty())?.into(),
        None if first == "~" => etcetera::home_dir().ok()?,
        None => return Some(path.into()),
    };
    Some(if rest.is_empty() { start } else { start.join(rest) })
}
