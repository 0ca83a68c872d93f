//! Reading the ConfigMaps, Secrets, service accounts and other objects that a pod names, from the API server.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Certificate, Client, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::kinds::{self, Found};
use super::memo::{Limits, Memo, Miss, Patience};
use super::memory::Room;
use super::turns::Task;
use super::weight;
use crate::registry::Keyring;
use crate::workload::{Query, Store, StoreKind};

const TIMEOUT: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 8;
/// The API server takes no larger object.
const OBJECT_LIMIT: usize = 3 << 20;
const NAME_LIMIT: usize = 253;
/// What a key of a ConfigMap or Secret costs beside its bytes, there and as a container's variable.
const KEY_WEIGHT: usize = 400;
/// The memory for parsing a pull secret, which is enough for thousands of logins.
const LOGINS_LIMIT: usize = 8 << 20;
const MEMORY: u64 = 12 << 20;

/// A ConfigMap or Secret.
pub struct Object {
    pub store: Arc<Store>,
    pub keyring: Keyring,
    pub weight: usize,
}

/// A resource such as `secrets`, a namespace and a name.
type Key = (&'static str, String, String);

/// In both memos `None` is an object that does not exist.
pub struct Cluster {
    api: Arc<Api>,
    objects: Memo<Key, Option<Arc<Object>>>,
    /// The names of each service account's pull secrets.
    accounts: Memo<Key, Option<Arc<[String]>>>,
    others: Memo<Query, Arc<Found>>,
}

struct Api {
    client: Client,
    root: Url,
    token_file: PathBuf,
    requests: Semaphore,
    room: Arc<Room>,
}

impl Cluster {
    /// As every pod finds its API server.
    pub fn find(account: &Path, limits: Limits, room: &Arc<Room>) -> Result<Option<Self>> {
        let variable = |name| std::env::var(name).ok();
        let token_file = account.join("token");
        let Some(host) = variable("KUBERNETES_SERVICE_HOST").filter(|_| token_file.exists()) else { return Ok(None) };
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let root = format!("https://{host}:{}/", variable("KUBERNETES_SERVICE_PORT").as_deref().unwrap_or("443"));
        let ca_file = account.join("ca.crt");
        let roots = Certificate::from_pem_bundle(
            &fs::read(&ca_file).with_context(|| format!("cannot read {}", ca_file.display()))?,
        )?;
        let client = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT)
            .tls_certs_only(roots)
            .build()?;
        let root = root.parse().context("KUBERNETES_SERVICE_HOST is no host")?;
        Ok(Some(Self {
            api: Arc::new(Api { client, root, token_file, requests: Semaphore::new(AT_ONCE), room: Arc::clone(room) }),
            objects: Memo::new(Limits { memory: MEMORY, ..limits }, |it| it.as_ref().map_or(0, |it| it.weight)),
            accounts: Memo::new(limits, |names| names.iter().flat_map(|it| &**it).map(|it| it.len() + 64).sum()),
            others: Memo::new(Limits { memory: MEMORY, ..limits }, |found| found.weight),
        }))
    }

    pub async fn get(
        &self,
        kind: StoreKind,
        namespace: &str,
        name: &str,
        patience: Patience,
    ) -> Result<Option<Arc<Object>>, Miss> {
        let resource = if kind == StoreKind::Secret { "secrets" } else { "configmaps" };
        let key = key(resource, namespace, name)?;
        self.objects.get(key.clone(), patience, || self.fetch(key, move |json, name| object(kind, json, name))).await
    }

    pub async fn pull_secrets_of(
        &self,
        account: &str,
        namespace: &str,
        patience: Patience,
    ) -> Result<Arc<[String]>, Miss> {
        let names = |json: &Value, _: &str| {
            let listed = json["imagePullSecrets"].as_array().into_iter().flatten();
            listed.filter_map(|secret| secret["name"].as_str().map(str::to_owned)).collect()
        };
        let key = key("serviceaccounts", namespace, account)?;
        Ok(self.accounts.get(key.clone(), patience, || self.fetch(key, names)).await?.unwrap_or_default())
    }

    pub async fn look_up(&self, query: &Query, patience: Patience) -> Result<Arc<Found>, Miss> {
        let paths = kinds::paths(query, is_name);
        let Some(name) = paths.first().cloned() else { return Ok(Arc::default()) };
        let api = Arc::clone(&self.api);
        let asked = query.clone();
        let work = async move {
            let _permit = api.requests.acquire().await?;
            for path in paths {
                let Some(body) = api.body(&path).await? else { continue };
                let weight = weight::parsed(&body);
                let share = api.room.take(weight, Instant::now() + TIMEOUT).await?;
                return share.work(|| Ok(Arc::new(Found::of(&asked, serde_json::from_slice(&body)?, weight))));
            }
            Ok(Arc::default())
        };
        let task = Task::new(query.namespace.as_deref().unwrap_or_default(), name, 0);
        self.others.get(query.clone(), patience, || (task, work)).await
    }

    /// `digest` gets the object and its name, and gives what is kept of it.
    fn fetch<T, F: FnOnce(&Value, &str) -> T>(
        &self,
        key: Key,
        digest: F,
    ) -> (Arc<Task>, impl Future<Output = Result<Option<T>>> + use<T, F>) {
        let api = Arc::clone(&self.api);
        let task = Task::new(&key.1, format!("{} {}/{}", key.0, key.1, key.2), 0);
        let work = async move {
            let _permit = api.requests.acquire().await?;
            let path = format!("api/v1/namespaces/{}/{}/{}", key.1, key.0, key.2);
            let Some(body) = api.body(&path).await? else { return Ok(None) };
            let share = api.room.take(weight::parsed(&body), Instant::now() + TIMEOUT).await?;
            share.work(|| Ok(Some(digest(&serde_json::from_slice(&body)?, &key.2))))
        };
        (task, work)
    }
}

fn is_name(name: &str) -> bool {
    name.len() <= NAME_LIMIT
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

fn key(resource: &'static str, namespace: &str, name: &str) -> Result<Key, Miss> {
    if !is_name(namespace) || !is_name(name) {
        return Err(Miss::Failed("that is no valid name".into()));
    }
    Ok((resource, namespace.to_owned(), name.to_owned()))
}

fn object(kind: StoreKind, json: &Value, name: &str) -> Arc<Object> {
    let origin = format!("the pull secret {name}");
    let read = |key: &str, keyring: fn(&Value, &str) -> Keyring| {
        let text = BASE64_STANDARD.decode(json["data"][key].as_str()?).ok()?;
        if weight::parsed(&text) > LOGINS_LIMIT {
            return Some(Keyring::flawed("its Docker config has too many entries"));
        }
        Some(
            serde_json::from_slice(&text)
                .map_or_else(|_| Keyring::flawed("it is not valid JSON"), |it| keyring(&it, &origin)),
        )
    };
    let keyring = read(".dockerconfigjson", Keyring::of_config).or_else(|| read(".dockercfg", Keyring::of_auths));
    let keyring = keyring.unwrap_or_else(|| Keyring::flawed("it holds no Docker config"));
    let store = Store::of(kind, json, None);
    let keys: usize = ["data", "binaryData"].iter().filter_map(|it| json[it].as_object()).map(|it| it.len()).sum();
    Arc::new(Object { weight: store.size() + keyring.size() + keys * KEY_WEIGHT, store: Arc::new(store), keyring })
}

impl Api {
    async fn body(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let url = self.root.join(path)?;
        // The kubelet renews the token.
        let token = fs::read_to_string(&self.token_file).context("cannot read the service account's token")?;
        let mut response = self.client.get(url).bearer_auth(token.trim()).send().await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        ensure!(response.status().is_success(), "the API server answered {}", response.status());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= OBJECT_LIMIT, "it is over the limit of {} MiB", OBJECT_LIMIT >> 20);
        }
        Ok(Some(body))
    }
}
