//! Finding a registry's credentials where Docker, Podman and enroot keep them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, anyhow, bail};
use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};
use serde::Deserialize;
use serde_json::{Value, json};

use super::netrc;
use crate::base::pattern::Glob;
use crate::base::progress::Progress;
use crate::base::toml_file::{built_in, read_text};
use crate::image::Reference;

const HUB_KEY: &str = "https://index.docker.io/v1/";
/// It holds the `auths` alone.
const OLD_FILE: &str = ".dockercfg";
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(60);

/// Not `Debug`, so that it cannot end up in a message.
#[derive(PartialEq, Eq, Hash)]
pub enum Secret {
    Password { user: String, password: String },
    Identity(String),
    Bearer(String),
}

#[derive(PartialEq, Eq, Hash)]
pub struct Credentials {
    pub(super) secret: Secret,
    /// The file or variable that they came from.
    pub origin: String,
}

/// A cloud's registries, and the program that turns a workload's identity into a login there.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cloud {
    hosts: Vec<Glob>,
    program: String,
}

static CLOUDS: LazyLock<BTreeMap<String, Cloud>> =
    LazyLock::new(|| built_in(include_str!("../../rules/registries.toml")));

impl Credentials {
    /// `auths` is that part of a Docker config. No other part is read, so a secret cannot name a program to run.
    pub fn in_pull_secret(auths: &Value, reference: &Reference, origin: &str) -> Result<Option<Self>> {
        // The kubelet lets a `*` stand for one part of the host's name.
        let fits = |host: &str| {
            Glob::new(&host.replace('.', "/")).is_ok_and(|it| it.matches(&reference.host.replace('.', "/")))
        };
        let spelt_out = |(key, entry): (&String, &Value)| {
            let host = key.rsplit("://").next().unwrap_or(key).split('/').next().unwrap_or(key);
            (
                if host.contains('*') && fits(host) { key.replacen(host, &reference.host, 1) } else { key.clone() },
                entry.clone(),
            )
        };
        let auths: Value = auths.as_object().into_iter().flatten().map(spelt_out).collect();
        let secret = look_up(&json!({ "auths": auths }), reference, origin, &Progress::Silent)?;
        Ok(secret.map(|secret| Self { secret, origin: origin.to_owned() }))
    }
}

pub fn find(reference: &Reference, progress: &Progress) -> Result<Option<Credentials>> {
    let inline = env::var("DOCKER_AUTH_CONFIG")
        .ok()
        .filter(|text| !text.is_empty())
        .map(|text| ("DOCKER_AUTH_CONFIG".to_owned(), Ok(text)));
    let files =
        files().into_iter().filter(|file| file.is_file()).map(|file| (file.display().to_string(), read_text(&file)));
    for (origin, text) in inline.into_iter().chain(files) {
        let text = match text {
            Ok(text) if text.trim().is_empty() => continue,
            Ok(text) => text,
            Err(error) => {
                progress.warn(&format!("{error:#}; going on without it"));
                continue;
            }
        };
        // serde's own message could quote a secret.
        let config: Value = serde_json::from_str(&text).map_err(|error| {
            anyhow!("{origin} is not valid JSON (line {})\n  help: mend it, or log in again", error.line())
        })?;
        let config = if origin.ends_with(OLD_FILE) { json!({ "auths": config }) } else { config };
        if let Some(secret) = look_up(&config, reference, &origin, progress)? {
            return Ok(Some(Credentials { secret, origin }));
        }
    }
    let usual = || variable("XDG_CONFIG_HOME").or(in_home(".config")).map(|folder| folder.join("enroot"));
    if let Some(file) = variable("ENROOT_CONFIG_PATH")
        .or_else(usual)
        .map(|folder| folder.join(".credentials"))
        .filter(|file| file.is_file())
    {
        let origin = file.display().to_string();
        match read_text(&file).and_then(|text| netrc::look_up(&text, &reference.host)) {
            Ok(Some(secret)) => return Ok(Some(Credentials { secret, origin })),
            Ok(None) => {}
            Err(error) => progress.warn(&format!("{origin}: {error:#}; going on without it")),
        }
    }
    let Some(cloud) = CLOUDS.values().find(|cloud| Glob::any(&cloud.hosts, &reference.host)) else { return Ok(None) };
    let (origin, folders) = (format!("docker-credential-{}", cloud.program), env::var_os("PATH").unwrap_or_default());
    if !env::split_paths(&folders).any(|folder| folder.join(&origin).is_file()) {
        return Ok(None);
    }
    let secret = look_up(&json!({ "credsStore": cloud.program }), reference, "rules/registries.toml", progress)?;
    Ok(secret.map(|secret| Credentials { secret, origin }))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn in_home(name: &str) -> Option<PathBuf> {
    etcetera::home_dir().ok().map(|home| home.join(name))
}

fn files() -> Vec<PathBuf> {
    [
        variable("REGISTRY_AUTH_FILE"),
        variable("DOCKER_CONFIG").or(in_home(".docker")).map(|folder| folder.join("config.json")),
        variable("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        variable("XDG_CONFIG_HOME").or(in_home(".config")).map(|folder| folder.join("containers/auth.json")),
        in_home(OLD_FILE),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Docker's order: the host's program, the general store, then `auths`.
fn look_up(config: &Value, reference: &Reference, origin: &str, progress: &Progress) -> Result<Option<Secret>> {
    let key = if reference.host == Reference::DOCKER_HUB { HUB_KEY } else { &reference.host };
    let programs = [&config["credHelpers"][key], &config["credHelpers"][&reference.host], &config["credsStore"]];
    if let Some(program) = programs.into_iter().find_map(Value::as_str).filter(|program| !program.is_empty()) {
        match resolve(json!({ "credHelpers": { key: program } }), key) {
            Ok(secret) => return Ok(Some(secret)),
            Err(Failure::HelperFailure { stdout, stderr, .. })
                if (stdout.clone() + &stderr).contains("credentials not found") => {}
            // Its output is left out: it may hold a secret.
            Err(_) => progress.warn(&format!(
                "docker-credential-{program}, named in {origin}, is missing or failed; going on without it"
            )),
        }
    }
    let Some(entry) = best_entry(config, reference) else { return Ok(None) };
    if let Some(token) = entry["registrytoken"].as_str().filter(|token| !token.is_empty()) {
        return Ok(Some(Secret::Bearer(token.to_owned())));
    }
    let filled: serde_json::Map<_, _> = entry
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| *value != "")
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    match resolve(json!({ "auths": { key: filled } }), key) {
        Ok(secret) => Ok(Some(secret)),
        Err(Failure::NoCredentialConfigured) => Ok(None),
        Err(_) => bail!("the entry for {} in {origin} is malformed\n  help: log in again", reference.host),
    }
}

/// Podman's keys may name a namespace or a repository, and the longest wins. Docker's may carry a scheme and a path.
fn best_entry<'a>(config: &'a Value, reference: &Reference) -> Option<&'a Value> {
    let whole = format!("{}/{}/", reference.host, reference.repository);
    let fit = |key: &str| {
        let bare =
            key.split_once("://").map_or(key, |(_, rest)| rest.split('/').next().unwrap_or(rest)).trim_end_matches('/');
        let bare =
            if ["index.docker.io", "registry-1.docker.io"].contains(&bare) { Reference::DOCKER_HUB } else { bare };
        whole.starts_with(&format!("{bare}/")).then_some((bare.len(), bare == key))
    };
    config["auths"]
        .as_object()?
        .iter()
        .filter_map(|(key, entry)| Some((fit(key)?, entry)))
        .max_by_key(|(fit, _)| *fit)
        .map(|(_, entry)| entry)
}

/// On a thread, since a credential program can hang and the crate gives it no timeout.
fn resolve(config: Value, key: &str) -> Result<Secret, Failure> {
    let (sender, receiver) = mpsc::channel();
    let key = key.to_owned();
    thread::spawn(move || {
        sender.send(docker_credential::get_credential_from_reader(config.to_string().as_bytes(), &key))
    });
    Ok(match receiver.recv_timeout(PROGRAM_TIMEOUT).unwrap_or(Err(Failure::HelperCommunicationError))? {
        DockerCredential::IdentityToken(token) => Secret::Identity(token),
        DockerCredential::UsernamePassword(user, password) => Secret::Password { user, password },
    })
}
