//! Docker's `daemon.json`: mirrors of Docker Hub, and insecure registries.

use anyhow::Result;
use ipnet::IpNet;
use serde::Deserialize;
use tracing::warn;

use super::{Endpoint, Route};
use crate::base::toml_file::read_text;
use crate::image::Reference;
use crate::registry::proxy::ip_address;
use crate::registry::{DATA, expanded};

#[derive(Default)]
pub struct DockerDaemon {
    mirrors: Vec<Endpoint>,
    insecure: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    registry_mirrors: Vec<String>,
    insecure_registries: Vec<String>,
}

impl DockerDaemon {
    pub fn load() -> Self {
        let mut files = DATA.docker_daemon_files.iter().filter_map(|file| expanded(file));
        // It is often for root's eyes only, and seldom has either setting.
        let Some((text, path)) = files.find_map(|path| Some((read_text(&path).ok()?, path))) else {
            return Self::default();
        };
        let parse = || -> Result<Self> {
            let file: File = if text.trim().is_empty() { File::default() } else { serde_json::from_str(&text)? };
            let mirrors = file.registry_mirrors.iter().map(|address| Endpoint::of_address(address, false));
            Ok(Self { mirrors: mirrors.collect::<Result<_>>()?, insecure: file.insecure_registries })
        };
        parse().unwrap_or_else(|error| {
            warn!("{}: {error:#}; going on without it", path.display());
            Self::default()
        })
    }

    pub fn mirrors(&self, reference: &Reference) -> impl Iterator<Item = Route> {
        let mirrors = self.mirrors.iter().filter(|_| reference.host == Reference::DOCKER_HUB);
        mirrors.map(|endpoint| Route::new(endpoint.clone(), &reference.repository))
    }

    /// A network covers a registry that is named by its address.
    pub fn is_insecure(&self, endpoint: &Endpoint) -> bool {
        let address = endpoint.root("https").ok().and_then(|url| ip_address(url.host_str()?));
        self.insecure.iter().any(|entry| match entry.parse::<IpNet>() {
            Ok(network) => address.is_some_and(|address| network.contains(&address)),
            Err(_) => entry.rsplit("://").next().is_some_and(|host| host.trim_end_matches('/') == endpoint.host),
        })
    }
}
