//! Connections, logins and settings that the images of one run share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use moka::sync::Cache;
use reqwest::{Client, Url};

use super::auth::Session;
use super::credentials::Credentials;
use super::failure::Failure;
use super::route::{Endpoint, Routes};
use crate::base::explained::Explained;
use crate::image::Reference;

/// So that a server takes up a new CA file, a new mirror or a changed login.
const LIFETIME: Duration = Duration::from_secs(300);

/// The host, the scopes and the given credentials. A token never serves anyone who could not have got it.
type Access = (String, Vec<String>, Option<Arc<Credentials>>);

#[derive(Clone)]
pub struct Pool {
    routes: Cache<(), Arc<Routes>>,
    connections: Cache<Endpoint, Connection>,
    sessions: Cache<Access, Arc<Mutex<Session>>>,
    /// Mirrors that gave no answer. They are asked last.
    pub(super) silent: Cache<Endpoint, ()>,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            routes: Cache::builder().time_to_live(LIFETIME).build(),
            connections: Cache::builder().max_capacity(64).time_to_live(LIFETIME).build(),
            sessions: Cache::builder().max_capacity(512).time_to_live(LIFETIME).build(),
            silent: Cache::builder().max_capacity(64).time_to_live(LIFETIME).build(),
        }
    }
}

impl Pool {
    pub(super) fn routes(&self) -> Result<Arc<Routes>> {
        let load = || Routes::load().map(Arc::new);
        self.routes.try_get_with((), load).map_err(|error| Explained::of(&**error).into_error())
    }

    /// Nobody waits for another's try, which may hang.
    pub(super) fn connection(
        &self,
        endpoint: &Endpoint,
        connect: impl FnOnce() -> Result<Connection, Failure>,
    ) -> Result<Connection, Failure> {
        if let Some(known) = self.connections.get(endpoint) {
            return Ok(known);
        }
        let made = connect()?;
        Ok(self.connections.get_with_by_ref(endpoint, || made))
    }

    pub(super) fn session(
        &self,
        reference: &Reference,
        scopes: &[String],
        given: Option<&Arc<Credentials>>,
    ) -> Arc<Mutex<Session>> {
        let access = (reference.host.clone(), scopes.to_vec(), given.cloned());
        let helpers = || self.routes().map(|routes| routes.credential_helpers().to_vec()).unwrap_or_default();
        self.sessions.get_with(access, || Arc::new(Mutex::new(Session::new(reference, scopes, given, helpers()))))
    }
}

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    /// Such as `https://HOST/v2/`.
    pub root: Url,
}
