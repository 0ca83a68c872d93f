//! `docker-daemon:` images, streamed from `docker save` or `podman save`. Contexts, rootless sockets and ssh come free.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};

use super::archive::Archive;
use super::{BlobReader, Request};
use crate::base::text::{printable, shortened};

#[derive(Debug, thiserror::Error)]
#[error(
    "`{engine} save` failed: {said}\n  help: check that the daemon runs and that `{engine} images` lists the image"
)]
pub struct Failed {
    engine: &'static str,
    said: String,
}

/// The engines on `PATH`, Docker first.
pub fn engines() -> Result<Vec<&'static str>> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found: Vec<_> = ["docker", "podman"]
        .into_iter()
        .filter(|engine| std::env::split_paths(&folders).any(|folder| folder.join(engine).is_file()))
        .collect();
    if found.is_empty() {
        bail!("neither docker nor podman is on PATH\n  help: use a registry reference, or docker-archive:FILE");
    }
    Ok(found)
}

pub fn save(name: &str, request: &Request) -> Result<Archive> {
    let mut first_failure = None;
    for engine in engines()? {
        request.settings.progress.say(&format!("reading {name} from `{engine} save`"));
        let name = name.to_owned();
        match Archive::stream(move || start(engine, &name), request.passing) {
            Ok(archive) => return Ok(archive),
            Err(error) => first_failure = first_failure.or(Some(error)),
        }
    }
    Err(first_failure.context("no engine answered")?)
}

fn start(engine: &'static str, name: &str) -> Result<BlobReader> {
    // A file, since a full stderr pipe would stall the engine.
    let messages = tempfile::tempfile()?;
    let child = Command::new(engine)
        .args(["save", name])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(messages.try_clone()?)
        .spawn();
    Ok(Box::new(Saving { engine, child: child.with_context(|| format!("cannot run {engine}"))?, messages }))
}

struct Saving {
    engine: &'static str,
    child: Child,
    messages: File,
}

impl Read for Saving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.child.stdout.as_mut().map_or(Ok(0), |output| output.read(buffer))?;
        if count == 0 && !buffer.is_empty() && !self.child.wait()?.success() {
            self.messages.rewind()?;
            let said = printable(&shortened(io::read_to_string(&self.messages).unwrap_or_default().trim(), 300));
            return Err(io::Error::other(Failed { engine: self.engine, said }));
        }
        Ok(count)
    }
}

impl Drop for Saving {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
