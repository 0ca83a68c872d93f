//! A repository as the user names it, and the endpoints that are tried for it.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Error, Result, anyhow};

use super::client::Client;
use super::failure::Failure;
use super::pace::Pace;
use super::retry::retrying;
use super::route::Route;
use super::settings::Settings;
use crate::image::Reference;

pub struct Repository {
    pub reference: Reference,
    pub(super) settings: Settings,
    mirrors: Vec<Mirror>,
    /// The registry itself, or what has taken its place. All writes go there.
    pub(super) origin: Client,
}

struct Mirror {
    client: Client,
    has_failed: AtomicBool,
}

impl Repository {
    pub fn for_pull(reference: &Reference, settings: &Settings) -> Result<Self> {
        Self::for_reading(reference, settings, |route| vec![format!("repository:{}:pull", route.repository)])
    }

    pub(super) fn for_reading(
        reference: &Reference,
        settings: &Settings,
        scopes: impl Fn(&Route) -> Vec<String>,
    ) -> Result<Self> {
        let client = |route: Route| Client::new(route.clone(), &scopes(&route), &reference.host, settings);
        let mut clients: Vec<Client> = settings.pool.routes()?.for_pull(reference)?.into_iter().map(client).collect();
        let origin = clients.pop().ok_or_else(|| anyhow!("no endpoint is set for {}", reference.host))?;
        let mirrors = clients.into_iter().map(|client| Mirror { client, has_failed: false.into() }).collect();
        Ok(Self { reference: reference.clone(), settings: settings.clone(), mirrors, origin })
    }

    /// `mount_from` is another repository of the same registry, whose blobs may be mounted.
    pub fn for_push(reference: &Reference, mount_from: Option<&str>, settings: &Settings) -> Result<Self> {
        let mut scopes = vec![format!("repository:{}:pull,push", reference.repository)];
        scopes.extend(mount_from.map(|source| format!("repository:{source}:pull")));
        let route = Route { resolves: true, serves: true, ..settings.pool.routes()?.for_push(reference) };
        let origin = Client::new(route, &scopes, &reference.host, settings);
        Ok(Self { reference: reference.clone(), settings: settings.clone(), mirrors: Vec::new(), origin })
    }

    pub fn pace(&self) -> &Pace {
        &self.settings.pace
    }

    pub(super) fn mirrors(&self) -> impl Iterator<Item = &Client> {
        self.mirrors.iter().map(|mirror| &mirror.client)
    }

    /// The first endpoint's success. Each is asked once before any is asked again, and a mirror that has failed is
    /// asked last.
    pub(super) fn first<T>(&self, by_tag: bool, ask: impl Fn(&Client) -> Result<T, Failure>) -> Result<T> {
        let silent = &self.settings.pool.silent;
        retrying(&self.settings.wire(), || {
            let is_doubtful =
                |it: &&Mirror| it.has_failed.load(Ordering::Relaxed) || silent.contains_key(&it.client.route.endpoint);
            let (doubtful, sound): (Vec<_>, Vec<_>) = self.mirrors.iter().partition(is_doubtful);
            let order = sound.into_iter().map(Some).chain([None]).chain(doubtful.into_iter().map(Some));
            let mut failures = Vec::new();
            for mirror in order {
                let client = mirror.map_or(&self.origin, |mirror| &mirror.client);
                if !(if by_tag { client.route.resolves } else { client.route.serves }) {
                    continue;
                }
                let failure = match ask(client) {
                    Ok(done) => return Ok(done),
                    Err(failure) => failure,
                };
                if let Some(mirror) = mirror.filter(|_| !self.settings.pace.is_stopped()) {
                    mirror.has_failed.store(true, Ordering::Relaxed);
                    if failure.unanswered().is_some() {
                        silent.insert(client.route.endpoint.clone(), ());
                    }
                }
                failures.push((mirror.map(|_| client.route.endpoint.host.as_str()), failure));
            }
            Err(together(failures))
        })
    }
}

/// The origin's failure, and then each mirror's. Another try is worth it if it is for any of them.
fn together(mut failures: Vec<(Option<&str>, Failure)>) -> Failure {
    if let [(None, _)] = failures[..] {
        return failures.remove(0).1;
    } else if failures.is_empty() {
        return anyhow!("no host in its hosts.toml has the capability for that").into();
    }
    failures.sort_by_key(|(mirror, _)| mirror.is_some());
    let is_passing = failures.iter().any(|(_, failure)| matches!(failure, Failure::Passing { .. }));
    let line = |(mirror, failure): (Option<&str>, Failure)| {
        let cause = format!("{:#}", Error::from(failure));
        mirror.map_or(cause.clone(), |host| format!("the mirror {host}: {}", cause.lines().next().unwrap_or_default()))
    };
    let cause = anyhow!(failures.into_iter().map(line).collect::<Vec<_>>().join("\n  "));
    if is_passing { Failure::passing(cause) } else { Failure::Final(cause) }
}
