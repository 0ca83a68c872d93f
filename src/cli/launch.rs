//! Reading the flags that describe a launch, as `docker run` reads them.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tracing::warn;

use super::options::LintOptions;
use crate::base::explained::helped;
use crate::base::path;
use crate::base::toml_file::read_text;
use crate::mount::{Invocation, Mount, Start};

/// Docker's rules: the value is taken as it stands, quotes and all, and a bare name takes this process's value.
pub fn assignment(text: &str) -> Result<Option<(String, String)>> {
    let (name, value) =
        text.split_once('=').map_or((text.trim_end(), None), |(name, value)| (name, Some(value.to_owned())));
    ensure!(
        !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control()),
        helped(
            format!("{name:?} is no variable name"),
            "write NAME=value, with no `export` and no blanks around the name"
        )
    );
    Ok(value.or_else(|| std::env::var(name).ok()).map(|value| (name.to_owned(), value)))
}

impl LintOptions {
    pub fn invocation(&self) -> Result<Invocation> {
        Ok(Invocation {
            env: self.launch_env()?,
            start: self.launch.map(Start::from),
            user: self.user.clone(),
            is_read_only: self.read_only,
            mounts: self.launch_mounts()?,
            ..Invocation::default()
        })
    }

    /// The files, then the flags.
    fn launch_env(&self) -> Result<Vec<(String, String)>> {
        let mut env = Vec::new();
        for file in &self.env_file {
            for (at, line) in read_text(file)?
                .lines()
                .map(str::trim_start)
                .enumerate()
                .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            {
                let place = format!("{}:{}", file.display(), at + 1);
                ensure!(
                    !line.contains('\r'),
                    "{place}: its lines end in carriage returns alone; save it with LF or CRLF"
                );
                // Compose and enroot would strip these, so the user may have meant either.
                if line.contains("=\"") || line.contains("='") || line.contains(" #") || line.ends_with([' ', '\t']) {
                    warn!("{place}: quotes, comments and trailing blanks stay in the value, as with docker run");
                }
                env.extend(assignment(line).context(place)?);
            }
        }
        for setting in &self.env {
            env.extend(assignment(setting).context("--env")?);
        }
        Ok(env)
    }

    fn launch_mounts(&self) -> Result<Vec<(String, Mount)>> {
        let mount = |text: &String| {
            let spec = text.strip_suffix(":ro").or(text.strip_suffix(":rw")).unwrap_or(text);
            let Some((source, at)) =
                spec.rsplit_once(':').filter(|(_, at)| at.starts_with('/') && path::clean(at) != "/")
            else {
                bail!("--mount {text}: expected FOLDER:PATH, where PATH is absolute and below /");
            };
            let source = PathBuf::from(source)
                .canonicalize()
                .with_context(|| format!("--mount {text}: cannot read {source}"))?;
            Ok((at.to_owned(), Mount::Local(source)))
        };
        self.mount.iter().map(mount).collect()
    }
}
