//! Requests to one repository at one endpoint, with their logins and redirects.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow};
use reqwest::header::{AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Method, RequestBuilder, StatusCode, Url};

use super::auth::{Session, is_a_registrys_challenge};
use super::connect::connect;
use super::failure::Failure;
use super::pool::Connection;
use super::retry::{refusal, retrying};
use super::route::Route;
use super::settings::Settings;
use super::wire::Response;
use crate::base::explained::helped;
use crate::image::Reference;

const REDIRECT_LIMIT: usize = 10;
/// Two, because a token that another thread just fetched may have expired on the way.
const LOGIN_TRIES: usize = 2;
/// More than there are places for logins.
const LOGIN_LIMIT: usize = 32;

/// Adds what is particular to a request.
pub type Fill<'a> = &'a dyn Fn(RequestBuilder) -> RequestBuilder;

pub struct Client {
    pub route: Route,
    pub settings: Settings,
    session: Arc<Mutex<Session>>,
}

impl Client {
    /// `named` is the registry that the given credentials are for.
    pub fn new(route: Route, scopes: &[String], named: &str, settings: &Settings) -> Self {
        let host = route.endpoint.host.clone();
        let given = settings.credentials.as_ref().filter(|_| host == named || route.upstream.is_some());
        let there = Reference { host, repository: route.repository.clone(), tag: None, digest: None };
        Self { session: settings.pool.session(&there, scopes, given), route, settings: settings.clone() }
    }

    fn connection(&self) -> Result<Connection, Failure> {
        if let Some(file) = &self.route.blocked_by {
            return Err(anyhow!("{} is blocked in {file}", self.route.endpoint.host).into());
        }
        self.settings.pool.connection(&self.route.endpoint, || connect(&self.route.endpoint, &self.settings))
    }

    /// Below the API's root.
    pub fn api_url(&self, path: &str) -> Result<Url, Failure> {
        let mut url = self.connection()?.root.join(&format!("./{path}")).context("the name is no path")?;
        if let Some(upstream) = &self.route.upstream {
            url.query_pairs_mut().append_pair("ns", upstream);
        }
        Ok(url)
    }

    /// Below the repository.
    pub fn url(&self, path: &str) -> Result<Url, Failure> {
        self.api_url(&format!("{}/{path}", self.route.repository))
    }

    pub fn is_logged_in(&self) -> bool {
        locked(&self.session).is_logged_in()
    }

    /// What the API's root says to a stranger.
    pub fn probe(&self) -> Result<Response, Failure> {
        let Connection { client, root } = self.connection()?;
        self.settings.wire().send(self.with_headers(client.get(root), None, true))
    }

    /// Answers the challenge that another request drew.
    pub fn log_in(&self, challenge: &Response) -> Result<(), Failure> {
        locked(&self.session).answer(&self.connection()?.client, challenge, None, &self.settings.wire())
    }

    /// Sends a request for a path below the repository, until the answer is one that another try would not change.
    pub fn send(&self, method: &Method, path: &str, fill: Fill) -> Result<Response> {
        retrying(&self.settings.wire(), || self.send_once(method, &self.url(path)?, fill))
    }

    pub fn send_once(&self, method: &Method, url: &Url, fill: Fill) -> Result<Response, Failure> {
        self.exchange(method, url, &mut |request| self.settings.wire().send(fill(request)))
    }

    /// One try, with its logins and redirects. A token goes only to the origin that asked for it.
    pub fn exchange(
        &self,
        method: &Method,
        first: &Url,
        transmit: &mut dyn FnMut(RequestBuilder) -> Result<Response, Failure>,
    ) -> Result<Response, Failure> {
        let Connection { client, root } = self.connection()?;
        let mut url = first.clone();
        let mut redirects = 0;
        let mut logins = 0;
        loop {
            let at_home = url.origin() == root.origin();
            let session = if at_home { Some(Arc::clone(&self.session)) } else { self.session_at(&url, logins > 0) };
            let header = session.as_ref().map_or(Ok(None), |it| locked(it).header(&client, &self.settings.wire()))?;
            let secrets = locked(session.as_ref().unwrap_or(&self.session)).secrets();
            let request = self.with_headers(client.request(method.clone(), url.clone()), header.as_ref(), at_home);
            let response = secrets.settle(transmit(request)?)?;
            let status = response.status();
            if status.is_redirection() {
                redirects += 1;
                if redirects > REDIRECT_LIMIT {
                    return Err(anyhow!("{} redirects more than {REDIRECT_LIMIT} times", root.authority()).into());
                }
                url = location(&response)?;
                logins = 0;
                continue;
            } else if ![StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status) {
                return Ok(response);
            }
            let session = session.or_else(|| self.session_at(&url, is_a_registrys_challenge(&response)));
            let may_be_signed = url != *first && (!at_home || url.query().is_some());
            match session {
                Some(session) if status == StatusCode::UNAUTHORIZED && logins < LOGIN_TRIES => {
                    logins += 1;
                    locked(&session).answer(&client, &response, header.as_ref(), &self.settings.wire())?;
                }
                Some(session) if !(at_home && may_be_signed) => {
                    logins += 1;
                    if logins > LOGIN_LIMIT
                        || !locked(&session).try_another(&client, header.as_ref(), &self.settings.wire())?
                    {
                        return if at_home { Ok(response) } else { Err(locked(&session).denied(response).into()) };
                    }
                }
                // A signed URL has expired. The next try asks the registry for a new one.
                _ => return Err(Failure::passing(anyhow!(refusal(response)))),
            }
        }
    }

    fn with_headers(&self, mut request: RequestBuilder, login: Option<&HeaderValue>, at_home: bool) -> RequestBuilder {
        for (name, value) in self.route.endpoint.headers.iter().filter(|_| at_home) {
            if name != AUTHORIZATION || login.is_none() {
                request = request.header(name, value);
            }
        }
        login.into_iter().fold(request, |request, login| request.header(AUTHORIZATION, login))
    }

    /// For another registry that a redirect led to, once it `has_challenged`. It gets only this machine's login for it,
    /// and only over the scheme that the first registry speaks or a better one.
    fn session_at(&self, url: &Url, has_challenged: bool) -> Option<Arc<Mutex<Session>>> {
        let is_as_safe = url.scheme() == "https" || self.connection().is_ok_and(|home| home.root.scheme() == "http");
        if !has_challenged || !is_as_safe {
            return None;
        }
        let below_api = url.path().split_once("/v2/").map_or("", |(_, rest)| rest);
        let repository = ["/manifests/", "/blobs/", "/tags/"].iter().find_map(|kind| below_api.rsplit_once(kind));
        let repository = repository.map(|(name, _)| name.to_owned());
        let scopes = Vec::from_iter(repository.iter().map(|name| format!("repository:{name}:pull")));
        let host = Reference::usual_host(url.authority()).to_owned();
        let there = Reference { host, repository: repository.unwrap_or_default(), tag: None, digest: None };
        Some(self.settings.pool.session(&there, &scopes, None))
    }

    pub fn successful(&self, response: Response) -> Result<Response> {
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(locked(&self.session).denied(response)),
            StatusCode::NOT_FOUND => {
                Err(helped(NotFound(refusal(response)), "check the repository's name and the tag"))
            }
            _ => Err(anyhow!(refusal(response))),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not found: {0}")]
pub struct NotFound(String);

fn locked(session: &Mutex<Session>) -> MutexGuard<'_, Session> {
    session.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The `Location` header, which may be relative.
pub fn location(response: &Response) -> Result<Url> {
    let next = response.headers().get(LOCATION).and_then(|value| response.url().join(value.to_str().ok()?).ok());
    next.with_context(|| {
        format!("{} answered {} with no valid Location", response.url().authority(), response.status())
    })
}
