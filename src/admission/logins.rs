//! The logins that a pod brings for its image.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Gate;
use super::cluster::Cluster;
use super::memo::Patience;
use crate::base::text::shortened;
use crate::image::Reference;
use crate::registry::{Credentials, Keyring};
use crate::workload::{Container, StoreKind};

const SECRET_LIMIT: usize = 64;
const LOGIN_LIMIT: usize = 16;

/// Where a container's pull secrets are named.
pub enum PullSecrets {
    Listed(Vec<String>),
    OfAccount(String),
}

impl PullSecrets {
    /// The API server gives a pod that names none those of its service account. It does not do so for a template.
    pub fn of(container: &Container, object: &Value) -> Self {
        if !container.pull_secrets.is_empty() || object["kind"] == "Pod" {
            return Self::Listed(container.pull_secrets.clone());
        }
        Self::OfAccount(container.service_account.clone().unwrap_or_else(|| "default".into()))
    }
}

#[derive(Default)]
pub struct Logins {
    /// In the order in which to try them.
    pub found: Vec<Arc<Credentials>>,
    /// What could not be used, and why. It matters only if the image cannot be pulled.
    pub troubles: Vec<String>,
}

impl Gate {
    pub(super) async fn logins(
        &self,
        secrets: &PullSecrets,
        namespace: &str,
        image: &Reference,
        patience: Patience,
    ) -> Logins {
        let mut logins = Logins::default();
        let of_account;
        let names: &[String] = match (secrets, &self.cluster) {
            (PullSecrets::Listed(names), _) => names,
            (PullSecrets::OfAccount(_), None) => &[],
            (PullSecrets::OfAccount(account), Some(cluster)) => {
                of_account = cluster.pull_secrets_of(account, namespace, patience).await.unwrap_or_else(|miss| {
                    logins
                        .troubles
                        .push(format!("cannot read the service account {}: {miss}", shortened(account, 100)));
                    Arc::default()
                });
                &of_account
            }
        };
        if names.len() > SECRET_LIMIT {
            logins.troubles.push(format!("its pull secrets past the limit of {SECRET_LIMIT} were not read"));
        }
        let mut matches = Vec::new();
        for name in names.iter().take(SECRET_LIMIT) {
            let mut trouble =
                |why: &str| logins.troubles.push(format!("cannot use the pull secret {}: {why}", shortened(name, 100)));
            match keyring_for(self.cluster.as_ref(), namespace, name, image, patience).await {
                Ok(keyring) => {
                    keyring.flaw.iter().for_each(|flaw| trouble(flaw));
                    matches.push(keyring);
                }
                Err(error) => trouble(&error.to_string()),
            }
        }
        logins.found = Keyring::logins(matches.iter(), image);
        if logins.found.len() > LOGIN_LIMIT {
            logins.found.truncate(LOGIN_LIMIT);
            logins.troubles.push(format!("its logins past the limit of {LOGIN_LIMIT} were not tried"));
        }
        logins
    }
}

/// Only the part for this image is kept, since a review may name many large secrets.
async fn keyring_for(
    cluster: Option<&Cluster>,
    namespace: &str,
    name: &str,
    image: &Reference,
    patience: Patience,
) -> Result<Keyring> {
    let cluster = cluster.context("imglint runs outside a cluster")?;
    let secret = cluster.get(StoreKind::Secret, namespace, name, patience).await?.context("it does not exist")?;
    Ok(secret.keyring.part_for(image, LOGIN_LIMIT + 1))
}
