//! The HTTP client for one registry: trusted roots, client certificates, proxies and timeouts.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity, Url, redirect};

use super::{Credentials, Lanes, Pool};
use crate::base::progress::Progress;
use crate::image::Reference;

#[derive(Clone)]
pub struct Settings {
    /// PEM files with roots to trust beside the usual ones.
    pub ca_files: Vec<PathBuf>,
    /// Hosts that speak HTTP although they are not on loopback.
    pub plain_http: Vec<String>,
    /// How long a connection may stay silent. A whole request has no time limit: a layer can take an hour.
    pub idle_timeout: Duration,
    pub progress: Progress,
    /// To use in place of this machine's own, as a pod's pull secret is.
    pub credentials: Option<Arc<Credentials>>,
    pub pool: Pool,
    pub lanes: Lanes,
}

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    /// `https://HOST/v2/`, or the same with `http`.
    pub root: Url,
}

/// CI containers often have no CA store, and companies have their own, so both are trusted.
static USUAL_ROOTS: LazyLock<Vec<Certificate>> = LazyLock::new(|| {
    // One malformed root in the system's store would fail the whole client.
    let mut store = rustls::RootCertStore::empty();
    let system =
        rustls_native_certs::load_native_certs().certs.into_iter().filter(|root| store.add(root.clone()).is_ok());
    let usual = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned().chain(system);
    usual.filter_map(|root| Certificate::from_der(&root).ok()).collect()
});

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

pub fn connect(host: &str, settings: &Settings) -> Result<Connection> {
    let served_by = if host == Reference::DOCKER_HUB { "registry-1.docker.io" } else { host };
    let url = |scheme: &str| Url::parse(&format!("{scheme}://{served_by}/v2/"));
    let secure = url("https")?;
    let loopback = is_loopback(&secure);
    let client = client(host, loopback, settings)?;
    // A bad certificate shows that the server does speak TLS, and is no reason to drop it.
    let speaks_tls = || {
        let answer = client.get(secure.clone()).timeout(Duration::from_secs(2)).send();
        answer.map_or_else(
            |error| Error::from(error).root_cause().to_string().to_lowercase().contains("certificate"),
            |_| true,
        )
    };
    let plain = settings.plain_http.iter().any(|plain| plain == host) || loopback && !speaks_tls();
    Ok(Connection { root: if plain { url("http")? } else { secure }, client })
}

fn client(host: &str, loopback: bool, settings: &Settings) -> Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("imglint/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(settings.idle_timeout.min(Duration::from_secs(20)))
        .timeout(settings.idle_timeout);
    if loopback {
        builder = builder.no_proxy();
    }
    let mut roots = USUAL_ROOTS.clone();
    let mut ca_files = settings.ca_files.clone();
    for file in certs_d(host) {
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("crt") => ca_files.push(file),
            Some("cert") => {
                let pem = [read(&file)?, b"\n".to_vec(), read(&file.with_extension("key"))?].concat();
                builder = builder.identity(
                    Identity::from_pem(&pem).with_context(|| format!("{} is no client certificate", file.display()))?,
                );
            }
            _ => {}
        }
    }
    for file in &ca_files {
        let found = Certificate::from_pem_bundle(&read(file)?).unwrap_or_default();
        ensure!(!found.is_empty(), "{} holds no PEM certificate", file.display());
        roots.extend(found);
    }
    builder.tls_certs_only(roots).build().context("cannot set up TLS")
}

fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

/// The files that Docker and Podman keep for this host.
fn certs_d(host: &str) -> impl Iterator<Item = PathBuf> {
    let of_user = etcetera::home_dir()
        .into_iter()
        .flat_map(|home| [".docker", ".config/docker", ".config/containers"].map(|folder| home.join(folder)));
    let folders = of_user.chain(["/etc/docker", "/etc/containers"].map(PathBuf::from));
    folders
        .filter_map(move |folder| fs::read_dir(folder.join("certs.d").join(host)).ok())
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
