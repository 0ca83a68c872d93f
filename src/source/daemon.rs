//! Images of a container engine: from its store, or else streamed from `docker save` or `podman save`, with which
//! contexts, rootless sockets and ssh come free.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tracing::{debug, info};

use super::archive::Archive;
use super::engine::{Call, engines};
use super::stores::{Opened, containers, docker};
use super::{BlobReader, OpenOptions, local};
use crate::base::child::is_on_path;
use crate::image::Engine;

pub fn open(engine: Engine, name: &str, options: &OpenOptions) -> Result<Opened> {
    match options.in_place.then(|| from_store(engine, name, options)) {
        Some(Ok(opened)) => {
            debug!("reading {name} from the engine's store");
            return Ok(opened);
        }
        // Buildah has a store, and no `save`.
        Some(Err(error)) if matches!(engine, Engine::Podman) && !is_on_path("podman") => {
            return Err(error.context("podman is not on PATH, and its store cannot be read"));
        }
        Some(Err(error)) => debug!("not reading the engine's store: {error:#}"),
        None => {}
    }
    local(Arc::new(save(engine, name, options)?), None, true, options)
}

fn from_store(engine: Engine, name: &str, options: &OpenOptions) -> Result<Opened> {
    if !matches!(engine, Engine::Podman) && engines(engine)?[0] == "docker" {
        return docker::open_image(name, options);
    }
    let is_remote = ["CONTAINER_HOST", "CONTAINER_CONNECTION"].iter().any(|it| std::env::var_os(it).is_some());
    ensure!(!is_remote, "Podman is set to use another machine");
    containers::open_image(None, name, options)
}

fn save(engine: Engine, name: &str, options: &OpenOptions) -> Result<Archive> {
    let patience = Call::patience(options.settings);
    let mut first_failure = None;
    for engine in engines(engine)? {
        for name in spellings(name) {
            info!("reading {name} from `{engine} save`");
            let start = move || Ok(Box::new(Call::start(engine, "save", &[&name], patience)?) as BlobReader);
            match Archive::stream(start, options.passing) {
                Ok(archive) => return Ok(archive),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
    }
    Err(first_failure.context("no engine answered")?)
}

/// Without a tag Docker would save every tag, where `docker run` takes `latest`. Hex digits may also be an image's ID.
fn spellings(name: &str) -> Vec<String> {
    let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
    let is_hex = name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_whole_id = is_hex && name.len() == 64;
    let latest = (!has_tag && !is_whole_id).then(|| format!("{name}:latest"));
    latest.into_iter().chain((has_tag || is_hex).then(|| name.to_owned())).collect()
}
