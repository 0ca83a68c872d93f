//! Finding a registry's credentials where Docker, Podman, Apptainer and enroot keep them.

mod auths;
mod keyring;
mod netrc;
mod program;
mod secret;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::{debug, warn};

pub use keyring::Keyring;
pub use secret::{Credentials, Secret};

use super::wire::Wire;
use super::{DATA, expanded};
use crate::base::child::is_on_path;
use crate::base::explained::helped;
use crate::base::pattern::Glob;
use crate::base::toml_file::read_text;
use crate::image::Reference;

const INLINE: &str = "DOCKER_AUTH_CONFIG";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoginFile {
    paths: Vec<String>,
    form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Form {
    Docker,
    Podman,
    /// It holds the `auths` alone.
    Dockercfg,
    Netrc,
}

/// Where a login may be.
enum Place<'a> {
    Variable,
    File(&'a LoginFile),
    /// A program that `registries.conf` names.
    Helper(&'a str),
    Cloud(&'a str),
}

/// The first login from the place numbered `first` on, and the number of the place after it.
pub fn find(
    reference: &Reference,
    helpers: &[String],
    first: usize,
    wire: &Wire,
) -> Result<Option<(Credentials, usize)>> {
    let clouds = DATA.cloud.iter().filter(|cloud| Glob::any(&cloud.hosts, &reference.host));
    let places = [Place::Variable]
        .into_iter()
        .chain(DATA.login_file.iter().map(Place::File))
        .chain(helpers.iter().map(|helper| Place::Helper(helper)))
        .chain(clouds.map(|cloud| Place::Cloud(&cloud.program)));
    for (number, place) in places.enumerate().skip(first) {
        if let Some(found) = place.look_up(reference, wire)? {
            debug!("logging in to {} with {}", reference.host, found.origin);
            return Ok(Some((found, number + 1)));
        }
    }
    Ok(None)
}

impl Place<'_> {
    fn look_up(&self, reference: &Reference, wire: &Wire) -> Result<Option<Credentials>> {
        let ask = |helper: &str, named_in: &str| {
            let secret = program::ask(helper, &reference.host, named_in, wire)?;
            Some(Credentials { secret, origin: program::name(helper) })
        };
        match self {
            Self::Variable => {
                in_text(&std::env::var(INLINE).unwrap_or_default(), INLINE, Form::Docker, reference, wire)
            }
            Self::File(file) => {
                let path = file.paths.iter().find_map(|path| expanded(path)).filter(|path| path.is_file());
                let Some(path) = path else { return Ok(None) };
                match read_text(&path) {
                    Ok(text) => return in_text(&text, &path.display().to_string(), file.form, reference, wire),
                    Err(error) => warn!("{error:#}; going on without it"),
                }
                Ok(None)
            }
            Self::Helper(helper) => Ok(ask(helper, "registries.conf")),
            Self::Cloud(helper) if is_on_path(&program::name(helper)) => Ok(ask(helper, "rules/registries.toml")),
            Self::Cloud(_) => Ok(None),
        }
    }
}

fn in_text(text: &str, origin: &str, form: Form, reference: &Reference, wire: &Wire) -> Result<Option<Credentials>> {
    let secret = if text.trim().is_empty() {
        None
    } else if form == Form::Netrc {
        netrc::look_up(text, &reference.host, wire).unwrap_or_else(|error| {
            warn!("{origin}: {error:#}; going on without it");
            None
        })
    } else {
        // serde's own message could quote a secret.
        let config: Value = serde_json::from_str(text).map_err(|error| {
            helped(format!("{origin} is not valid JSON (line {})", error.line()), "mend it, or log in again")
        })?;
        let config = if form == Form::Dockercfg { json!({ "auths": config }) } else { config };
        auths::look_up(&config, form, reference, origin, wire)?
    };
    Ok(secret.map(|secret| Credentials { secret, origin: origin.to_owned() }))
}

/// Go takes a field's name in any case.
fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

fn text_field<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    field(object, name).as_str().filter(|text| !text.is_empty())
}
