//! enroot's credentials file, which has netrc's lines: `machine HOST login USER password PASSWORD`.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::program;
use super::secret::Secret;
use crate::image::Reference;
use crate::registry::wire::Wire;

/// enroot asks the token server, so older files name that and not the registry.
const ALIASES: [(&str, &[&str]); 2] =
    [(Reference::DOCKER_HUB, &["auth.docker.io", "registry-1.docker.io"]), ("nvcr.io", &["authn.nvidia.com"])];

pub fn look_up(text: &str, host: &str, wire: &Wire) -> Result<Option<Secret>> {
    let without_port = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(name, _)| name);
    let is_it = |machine: &str| {
        [host, without_port].contains(&machine)
            || ALIASES.iter().any(|(own, others)| *own == host && others.contains(&machine))
    };
    let mut machine = "";
    let mut user = "";
    for mut rest in text.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        while let Some((key, after)) = rest.split_once([' ', '\t']) {
            let after = after.trim_start();
            // A password that starts with `$` is shell text up to the end of its line.
            let is_shell = key == "password" && after.starts_with('$');
            let (value, next) = after.split_once([' ', '\t']).filter(|_| !is_shell).unwrap_or((after, ""));
            rest = next.trim_start();
            match key {
                "machine" => (machine, user) = (value, ""),
                "login" => user = value,
                "password" if is_it(machine) => {
                    let password = if is_shell { evaluated(value, wire)? } else { value.to_owned() };
                    return Ok(Some(Secret::Password { user: user.to_owned(), password }));
                }
                _ => {}
            }
        }
    }
    Ok(None)
}

/// As enroot does. The file is the user's own, like the credential programs that Docker's config names.
fn evaluated(text: &str, wire: &Wire) -> Result<String> {
    let script = format!("password={text}\nprintf %s \"$password\"");
    let ended = program::run(Command::new("/bin/sh").args(["-ec", &script]), "", wire);
    let ended = ended.context("its password's command failed")?;
    ensure!(ended.succeeded && !ended.output.is_empty(), "its password's command failed or gave nothing");
    Ok(ended.output)
}
