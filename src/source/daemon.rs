//! Images of a container engine, streamed from `docker save` or `podman save`. Contexts, rootless sockets and ssh come free.

use anyhow::{Context, Result};
use tracing::info;

use super::archive::Archive;
use super::engine::{Call, engines};
use super::{BlobReader, OpenOptions};
use crate::image::Engine;

pub fn save(engine: Engine, name: &str, options: &OpenOptions) -> Result<Archive> {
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
