//! Reading the ConfigMaps and Secrets that a pod names, from the API server.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::blocking::Client;
use reqwest::{Certificate, StatusCode, Url, redirect};
use serde_json::Value;

use super::memo::{Limits, Memo, Miss, Patience, blocking};
use crate::image::read_document;
use crate::workload::{Store, StoreKind};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A ConfigMap or Secret.
pub struct Object {
    pub store: Arc<Store>,
    /// The logins of a pull secret, by registry.
    pub auths: Value,
}

pub struct Cluster {
    api: Api,
    /// By kind, namespace and name. `None` is one that does not exist.
    objects: Memo<(StoreKind, String, String), Option<Arc<Object>>>,
}

#[derive(Clone)]
struct Api {
    client: Client,
    root: Url,
    token_file: PathBuf,
}

impl Cluster {
    /// As every pod finds its API server.
    pub fn find(account: &Path, limits: Limits) -> Result<Option<Self>> {
        let (variable, token_file) = (|name| std::env::var(name).ok(), account.join("token"));
        let Some(host) = variable("KUBERNETES_SERVICE_HOST").filter(|_| token_file.exists()) else { return Ok(None) };
        let (host, ca_file) = (if host.contains(':') { format!("[{host}]") } else { host }, account.join("ca.crt"));
        let root = format!("https://{host}:{}/", variable("KUBERNETES_SERVICE_PORT").as_deref().unwrap_or("443"));
        let roots = Certificate::from_pem_bundle(
            &fs::read(&ca_file).with_context(|| format!("cannot read {}", ca_file.display()))?,
        )?;
        let client = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT)
            .tls_certs_only(roots)
            .build()?;
        let size =
            |object: &Option<Arc<Object>>| object.as_ref().map_or(0, |it| it.store.size() + it.auths.to_string().len());
        let api = Api { client, root: root.parse().context("KUBERNETES_SERVICE_HOST is no host")?, token_file };
        Ok(Some(Self { api, objects: Memo::new(limits, size) }))
    }

    pub async fn get(
        &self,
        kind: StoreKind,
        namespace: &str,
        name: &str,
        patience: Patience,
    ) -> Result<Option<Arc<Object>>, Miss> {
        let key = (kind, namespace.to_owned(), name.to_owned());
        let (api, wanted) = (self.api.clone(), key.clone());
        self.objects.get(key, patience, || blocking(move || api.fetch(kind, &wanted.1, &wanted.2))).await
    }
}

impl Api {
    fn fetch(&self, kind: StoreKind, namespace: &str, name: &str) -> Result<Option<Arc<Object>>> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        ensure!(is_name(namespace) && is_name(name), "that is no valid name");
        let url =
            self.root.join(&format!("api/v1/namespaces/{namespace}/{}s/{name}", format!("{kind:?}").to_lowercase()))?;
        // The kubelet renews the token.
        let token = fs::read_to_string(&self.token_file).context("cannot read the service account's token")?;
        let response = self.client.get(url).bearer_auth(token.trim()).send()?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        ensure!(response.status().is_success(), "the API server answered {}", response.status());
        let object: Value = serde_json::from_slice(&read_document(response)?)?;
        let config = |key: &str| {
            serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(object["data"][key].as_str()?).ok()?).ok()
        };
        let auths = config(".dockerconfigjson").map(|config| config["auths"].clone()).or_else(|| config(".dockercfg"));
        Ok(Some(Arc::new(Object { store: Arc::new(Store::of(kind, &object, None)), auths: auths.unwrap_or_default() })))
    }
}
