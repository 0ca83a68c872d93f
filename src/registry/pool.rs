//! Connections and logins that the images of one run share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use moka::sync::Cache;

use super::auth::Session;
use super::connect::{Connection, connect};
use super::{Credentials, Settings};
use crate::image::Reference;

/// So that a server takes up a new CA file or a changed login.
const LIFETIME: Duration = Duration::from_secs(300);

/// The host, the scopes and the given credentials. A token never serves anyone who could not have got it.
type Access = (String, Vec<String>, Option<Arc<Credentials>>);

#[derive(Clone)]
pub struct Pool {
    connections: Cache<String, Connection>,
    sessions: Cache<Access, Arc<Mutex<Session>>>,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            connections: Cache::builder().max_capacity(64).time_to_live(LIFETIME).build(),
            sessions: Cache::builder().max_capacity(1024).time_to_live(LIFETIME).build(),
        }
    }
}

impl Pool {
    pub(super) fn connection(&self, host: &str, settings: &Settings) -> Result<Connection> {
        self.connections.try_get_with_by_ref(host, || connect(host, settings)).map_err(|error| anyhow!("{error:#}"))
    }

    pub(super) fn session(
        &self,
        reference: &Reference,
        scopes: Vec<String>,
        settings: &Settings,
    ) -> Arc<Mutex<Session>> {
        let access = (reference.host.clone(), scopes.clone(), settings.credentials.clone());
        self.sessions.get_with(access, || Arc::new(Mutex::new(Session::new(reference, scopes, settings))))
    }
}
