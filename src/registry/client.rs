//! One repository of a registry, and requests to it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{AUTHORIZATION, LOCATION};
use reqwest::{Method, StatusCode, Url};

use super::auth::Session;
use super::connect::{Connection, Settings};
use super::retry::{Failure, refusal, retrying};
use crate::image::Reference;

const REDIRECT_LIMIT: usize = 10;

pub struct Repository {
    pub reference: Reference,
    pub(super) settings: Settings,
    client: Client,
    /// `…/v2/<repository>/`
    base: Url,
    session: Arc<Mutex<Session>>,
}

impl Repository {
    pub fn for_pull(reference: &Reference, settings: &Settings) -> Result<Self> {
        Self::new(reference, vec![format!("repository:{}:pull", reference.repository)], settings)
    }

    /// `mount_from` is another repository of the same registry, whose blobs may be mounted.
    pub fn for_push(reference: &Reference, mount_from: Option<&str>, settings: &Settings) -> Result<Self> {
        let push = format!("repository:{}:pull,push", reference.repository);
        Self::new(
            reference,
            [push].into_iter().chain(mount_from.map(|source| format!("repository:{source}:pull"))).collect(),
            settings,
        )
    }

    pub(super) fn new(reference: &Reference, scopes: Vec<String>, settings: &Settings) -> Result<Self> {
        let Connection { client, root } = settings.pool.connection(&reference.host, settings)?;
        Ok(Self {
            reference: reference.clone(),
            settings: settings.clone(),
            client,
            base: root.join(&format!("./{}/", reference.repository))?,
            session: settings.pool.session(reference, scopes, settings),
        })
    }

    pub(super) fn url(&self, path: &str) -> Result<Url> {
        Ok(self.base.join(path)?)
    }

    fn session(&self) -> MutexGuard<'_, Session> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends a request until the answer is one that another try would not change.
    pub(super) fn send(
        &self,
        method: &Method,
        url: &Url,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        retrying(&self.settings.progress, || self.send_once(method, url, &fill))
    }

    /// One try, with its login and redirects. Only the registry's own origin ever sees the token.
    pub(super) fn send_once(
        &self,
        method: &Method,
        first: &Url,
        fill: &dyn Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let (mut url, mut logins) = (first.clone(), 0);
        for _ in 0..REDIRECT_LIMIT {
            let at_home = url.origin() == self.base.origin();
            let header = if at_home { self.session().header(&self.client)? } else { None };
            let secrets = self.session().secrets();
            let request = header.iter().fold(self.client.request(method.clone(), url.clone()), |request, header| {
                request.header(AUTHORIZATION, header)
            });
            let response = secrets.send(fill(request))?;
            match response.status() {
                status if status.is_redirection() => url = location(&response)?,
                // Two, because a token that another thread just fetched may have expired on the way.
                StatusCode::UNAUTHORIZED if at_home && logins < 2 => {
                    logins += 1;
                    self.session().answer(&self.client, &response, header.as_ref())?;
                }
                // A signed URL has expired. The next try asks the registry for a new one.
                StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED
                    if url != *first && (!at_home || url.query().is_some()) =>
                {
                    return Err(Failure::Passing { cause: anyhow!(refusal(response)), wait: None });
                }
                _ => return Ok(response),
            }
        }
        Err(anyhow!("{} redirects more than {REDIRECT_LIMIT} times", self.reference.host).into())
    }

    pub(super) fn successful(&self, response: Response) -> Result<Response> {
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.session().denied(response)),
            StatusCode::NOT_FOUND => {
                Err(anyhow!("not found: {}\n  help: check the repository's name and the tag", refusal(response)))
            }
            _ => Err(anyhow!(refusal(response))),
        }
    }
}

/// The `Location` header, which may be relative.
pub(super) fn location(response: &Response) -> Result<Url> {
    let next = response.headers().get(LOCATION).and_then(|value| response.url().join(value.to_str().ok()?).ok());
    next.with_context(|| {
        format!("{} answered {} with no valid Location", response.url().authority(), response.status())
    })
}
