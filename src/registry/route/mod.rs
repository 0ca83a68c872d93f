//! Where an image is really fetched from: the mirrors and other settings of Podman, containerd and Docker.

mod docker_daemon;
mod hosts_toml;
mod registries_conf;

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};
use tracing::warn;

use super::tls::Trust;
use crate::base::toml_file::TomlFile;
use crate::image::Reference;
use docker_daemon::DockerDaemon;
use registries_conf::RegistriesConf;

/// A server with the registry API.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// As references spell it.
    pub host: String,
    pub scheme: Scheme,
    /// Such as `/v2`.
    pub path: String,
    pub trust: Trust,
    pub proxy: Option<String>,
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scheme {
    Https,
    Http,
    /// TLS if the server speaks it.
    Either,
}

/// One place that may have a repository.
#[derive(Clone)]
pub struct Route {
    pub endpoint: Endpoint,
    /// The repository's name there.
    pub repository: String,
    /// It may be asked which digest a tag has.
    pub resolves: bool,
    /// It may be asked for content by digest.
    pub serves: bool,
    /// The registry that it stands in for in containerd's way. It is told which, and gets a pod's login.
    pub upstream: Option<String>,
    /// The file that forbids its use.
    pub blocked_by: Option<String>,
}

impl Endpoint {
    fn of_host(host: &str) -> Self {
        Self {
            host: host.to_owned(),
            scheme: Scheme::Https,
            path: "/v2".into(),
            trust: Trust::default(),
            proxy: None,
            headers: Vec::new(),
        }
    }

    /// An address whose scheme may be left out. `/v2` is added to its path, unless that is `whole`.
    fn of_address(text: &str, whole: bool) -> Result<Self> {
        let text = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
        let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.with_context(|| format!("{text:?} is no HTTP address"))?;
        let host = url.authority().rsplit('@').next().unwrap_or_default();
        let path = url.path().trim_end_matches('/');
        Ok(Self {
            scheme: if url.scheme() == "http" { Scheme::Http } else { Scheme::Https },
            path: if whole || path.ends_with("/v2") { path.to_owned() } else { format!("{path}/v2") },
            ..Self::of_host(Reference::usual_host(host))
        })
    }

    fn make_insecure(&mut self) {
        self.trust.skips_verifying = true;
        if self.scheme == Scheme::Https {
            self.scheme = Scheme::Either;
        }
    }

    pub fn root(&self, scheme: &str) -> Result<Url> {
        let host = if self.host == Reference::DOCKER_HUB { "registry-1.docker.io" } else { &self.host };
        Ok(Url::parse(&format!("{scheme}://{host}{}/", self.path))?)
    }
}

impl Route {
    fn new(endpoint: Endpoint, repository: &str) -> Self {
        Self {
            endpoint,
            repository: repository.to_owned(),
            resolves: true,
            serves: true,
            upstream: None,
            blocked_by: None,
        }
    }
}

pub struct Routes {
    registries_conf: RegistriesConf,
    docker_daemon: DockerDaemon,
}

impl Routes {
    pub fn load() -> Result<Self> {
        Ok(Self { registries_conf: RegistriesConf::load()?, docker_daemon: DockerDaemon::load() })
    }

    /// The credential programs to ask for every registry.
    pub fn credential_helpers(&self) -> &[String] {
        &self.registries_conf.credential_helpers
    }

    /// In the order in which to try them. The last is the registry itself, or what has taken its place.
    pub fn for_pull(&self, reference: &Reference) -> Result<Vec<Route>> {
        let (mut routes, moved) = self.registries_conf.redirections(reference)?;
        routes.extend(self.docker_daemon.mirrors(reference));
        let hosts = hosts_toml::hosts(reference);
        let mut hosts: Vec<Route> = hosts.into_iter().map(|host| host.route).collect();
        if moved.is_some() {
            hosts.pop();
        }
        routes.extend(hosts.into_iter().chain(moved));
        Ok(routes.into_iter().map(|route| self.with_policy(route, reference)).collect())
    }

    /// A push goes where it is sent, unless `hosts.toml` says outright that another host takes pushes.
    pub fn for_push(&self, reference: &Reference) -> Route {
        let hosts = hosts_toml::hosts(reference);
        let named = hosts.iter().find(|host| host.route.endpoint.host == reference.host);
        let route = hosts.iter().find(|host| host.takes_pushes).or(named).map(|host| host.route.clone());
        let plain = || Route::new(Endpoint::of_host(&reference.host), &reference.repository);
        self.with_policy(route.unwrap_or_else(plain), reference)
    }

    fn with_policy(&self, mut route: Route, reference: &Reference) -> Route {
        let there =
            Reference { host: route.endpoint.host.clone(), repository: route.repository.clone(), ..reference.clone() };
        self.registries_conf.restrict(&mut route, &there);
        if self.docker_daemon.is_insecure(&route.endpoint) {
            route.endpoint.make_insecure();
        }
        route
    }
}

/// Another tool's file. One that is there and cannot be read is worth a warning.
fn read_if_there(path: &Path) -> Option<TomlFile> {
    let is_absent = |error: &anyhow::Error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        // A folder that is closed to this user does not even tell whether it has the file.
        kind == Some(io::ErrorKind::NotFound) || !path.exists()
    };
    match TomlFile::read(path) {
        Err(error) if !is_absent(&error) => warn!("{error:#}; going on without it"),
        result => return result.ok(),
    }
    None
}
