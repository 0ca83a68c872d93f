//! Running one command of Docker or Podman.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::base::child::{Child, is_on_path};
use crate::base::explained::{Notes, helped};
use crate::base::text::{printable, shortened};
use crate::image::Engine;
use crate::registry::Settings;

/// How many idle timeouts an engine may stay silent. Docker copies a whole image before it sends the first byte.
const PATIENCE: u32 = 15;

#[derive(Debug, thiserror::Error)]
#[error("`{engine} {verb}` failed: {said}")]
pub struct Failed {
    engine: &'static str,
    verb: &'static str,
    said: String,
    #[source]
    help: Notes,
}

/// The programs on `PATH` that may stand for `engine`, Docker first.
pub fn engines(engine: Engine) -> Result<Vec<&'static str>> {
    let (programs, lack): (&[&str], _) = match engine {
        Engine::Either => (&["docker", "podman"], "neither docker nor podman is"),
        Engine::Docker => (&["docker"], "docker is not"),
        Engine::Podman => (&["podman"], "podman is not"),
    };
    let found: Vec<_> = programs.iter().copied().filter(|program| is_on_path(program)).collect();
    ensure!(!found.is_empty(), helped(format!("{lack} on PATH"), "use a registry reference, or docker-archive:FILE"));
    Ok(found)
}

/// One command of an engine.
pub struct Call {
    engine: &'static str,
    verb: &'static str,
    pub child: Child,
}

impl Call {
    /// Its input is a pipe for `load`, and its output for any other verb.
    pub fn start(engine: &'static str, verb: &'static str, words: &[&str], patience: Duration) -> Result<Self> {
        let piped_if = |is_piped: bool| if is_piped { Stdio::piped() } else { Stdio::null() };
        let mut command = Command::new(engine);
        command.arg(verb).args(words).stdin(piped_if(verb == "load")).stdout(piped_if(verb != "load"));
        let child = Child::start(&mut command, patience).with_context(|| format!("cannot run {engine}"))?;
        Ok(Self { engine, verb, child })
    }

    /// For a command that moves an image.
    pub fn patience(settings: &Settings) -> Duration {
        settings.idle_timeout * PATIENCE
    }

    /// The one line that it prints.
    pub fn answer(mut self) -> Result<String> {
        let (succeeded, answer) = self.child.answer().map_err(|error| self.broke(&error))?;
        ensure!(
            succeeded,
            "`{} {}` failed: {}",
            self.engine,
            self.verb,
            printable(&shortened(&self.child.messages(), 300))
        );
        Ok(String::from_utf8_lossy(&answer).trim().to_owned())
    }

    /// Waits for its end, which must be a success.
    pub fn finish(&mut self) -> Result<(), Failed> {
        if self.child.succeeds().map_err(|error| self.broke(&error))? {
            return Ok(());
        }
        let said = printable(&shortened(&self.child.messages(), 300));
        let listed = if self.verb == "save" {
            format!(" and that `{} images` lists the image", self.engine)
        } else {
            String::new()
        };
        Err(Failed {
            engine: self.engine,
            verb: self.verb,
            said,
            help: Notes::help(format!("check that the daemon runs{listed}")),
        })
    }

    pub fn broke(&self, error: &io::Error) -> Failed {
        let help = Notes::help("check that the daemon answers, or allow it more time with --idle-timeout");
        Failed { engine: self.engine, verb: self.verb, said: error.to_string(), help }
    }
}

impl Read for Call {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.child.read(buffer).map_err(|error| io::Error::other(self.broke(&error)))?;
        if count == 0 && !buffer.is_empty() {
            self.finish().map_err(io::Error::other)?;
        }
        Ok(count)
    }
}
