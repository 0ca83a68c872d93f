//! containerd's `certs.d/HOST/hosts.toml` (containerd, `docs/hosts.md`).

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;
use tracing::warn;

use super::{Endpoint, Route, Scheme, read_if_there};
use crate::base::explained::Explained;
use crate::base::toml_file::TomlFile;
use crate::image::Reference;
use crate::registry::{DATA, expanded};

const FILE: &str = "hosts.toml";

pub struct Host {
    pub route: Route,
    /// Only when its capabilities say so. By default containerd would push to a mirror.
    pub takes_pushes: bool,
}

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    server: String,
    #[serde(default)]
    host: IndexMap<Spanned<String>, Table>,
    #[serde(flatten)]
    own: Table,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Table {
    capabilities: Vec<String>,
    ca: Option<OneOrMore<PathBuf>>,
    client: Option<OneOrMore<OneOrMore<PathBuf>>>,
    skip_verify: Option<bool>,
    header: IndexMap<String, OneOrMore<String>>,
    override_path: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OneOrMore<T> {
    More(Vec<T>),
    One(T),
}

impl<T> OneOrMore<T> {
    fn items(&self) -> &[T] {
        match self {
            Self::More(items) => items,
            Self::One(item) => std::slice::from_ref(item),
        }
    }
}

/// Its mirrors in order, and then its server. As in containerd, a malformed file is passed over with a warning.
pub fn hosts(reference: &Reference) -> Vec<Host> {
    let mut endpoint = Endpoint::of_host(&reference.host);
    if let Some(folder) = folder_for(&reference.host) {
        match read_if_there(&folder.join(FILE)).map(|file| parse(&file, &folder, reference)) {
            Some(Ok(hosts)) => return hosts,
            Some(Err(error)) => {
                // The line that follows the cause may be a header with a secret.

                warn!("{}; going on without it", Explained::of(error.as_ref()).cause);
            }
            None => {}
        }
        endpoint.trust.add_folder(&folder);
    }
    vec![Host { route: Route::new(endpoint, &reference.repository), takes_pushes: false }]
}

fn folder_for(host: &str) -> Option<PathBuf> {
    let with_port = host.rsplit_once(':').map(|(name, port)| format!("{name}_{port}_"));
    let names: Vec<&str> = with_port.as_deref().into_iter().chain([host, "_default"]).collect();
    let roots = DATA.hosts_folders.iter().filter_map(|root| expanded(root));
    roots.into_iter().find_map(|root| names.iter().map(|name| root.join(name)).find(|folder| folder.is_dir()))
}

fn parse(file: &TomlFile, folder: &Path, reference: &Reference) -> Result<Vec<Host>> {
    let mut parsed: File = file.parse()?;
    parsed.host.sort_by_cached_key(|address, _| address.span().start);
    let server = if parsed.server.is_empty() { &reference.host } else { &parsed.server };
    let tables = parsed.host.iter().map(|(address, table)| (address.get_ref(), table)).chain([(server, &parsed.own)]);
    tables.map(|(address, table)| table.host(address, folder, reference).with_context(|| file.name.clone())).collect()
}

impl Table {
    fn host(&self, address: &str, folder: &Path, reference: &Reference) -> Result<Host> {
        let has = |wanted: &str| self.capabilities.iter().any(|it| it.eq_ignore_ascii_case(wanted));
        let known = ["pull", "resolve", "push", "referrers"];
        if let Some(odd) = self.capabilities.iter().find(|it| !known.contains(&it.to_lowercase().as_str())) {
            bail!("the capability {odd:?} is unknown");
        }
        let mut endpoint = Endpoint::of_address(address, self.override_path)?;
        endpoint.trust.skips_verifying = self.skip_verify == Some(true);
        endpoint.trust.ca_files = self.ca.iter().flat_map(OneOrMore::items).map(|file| folder.join(file)).collect();
        // A pair names the certificate and its key, and one file holds both.
        if let Some(files @ [certificate, ..]) =
            self.client.iter().flat_map(OneOrMore::items).map(OneOrMore::items).next()
        {
            let key = files.get(1).filter(|key| !key.as_os_str().is_empty()).unwrap_or(certificate);
            endpoint.trust.identity = Some((folder.join(certificate), folder.join(key)));
        }
        let has_tls_settings = self.ca.is_some() || self.client.is_some() || self.skip_verify.is_some();
        if endpoint.scheme == Scheme::Http && has_tls_settings && endpoint.host.contains(':') {
            endpoint.scheme = Scheme::Either;
        }
        for (name, values) in &self.header {
            for value in values.items() {
                let header = name.parse().ok().zip(value.parse().ok());
                endpoint.headers.push(header.with_context(|| format!("the header {name:?} is malformed"))?);
            }
        }
        let route = Route {
            resolves: self.capabilities.is_empty() || has("resolve"),
            serves: self.capabilities.is_empty() || has("pull"),
            upstream: Some(reference.host.clone()).filter(|host| *host != endpoint.host),
            ..Route::new(endpoint, &reference.repository)
        };
        Ok(Host { route, takes_pushes: has("push") })
    }
}
