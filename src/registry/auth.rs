//! Answering a registry's challenge, and keeping the token fresh.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{HeaderValue, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Client, StatusCode, Url};
use serde_json::Value;

use super::credentials::{self, Credentials, Secret};
use super::failure::Failure;
use super::pace::Stopped;
use super::proxy::is_loopback;
use super::retry::{Secrets, document, refusal};
use super::wire::{Response, Wire};
use crate::base::explained::helped;
use crate::image::Reference;

/// Those from a credential program expire, and a pull can outlast them.
const CREDENTIALS_LAST: Duration = Duration::from_secs(300);
const SCOPE_LIMIT: usize = 16;
const TOKEN_LIMIT: usize = 64 << 10;
const WRITING_ACTIONS: [&str; 3] = ["push", "delete", "*"];

#[derive(Clone)]
enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String> },
}

pub struct Session {
    /// The credential programs that `registries.conf` names.
    helpers: Vec<String>,
    reference: Reference,
    /// Ours come first, with that of a push in front: a challenge may carry none, and some servers read only one.
    scopes: Vec<String>,
    /// The first one is kept. NGC answers an expired token with another realm, where anonymous renewal dead-ends.
    challenge: Option<Challenge>,
    credentials: Option<Arc<Credentials>>,
    /// `None` when the credentials were given.
    search: Option<Search>,
    header: Option<HeaderValue>,
    renew_at: Option<Instant>,
}

/// How far the search for this machine's logins has got.
struct Search {
    again_at: Instant,
    next_place: usize,
    refused: Vec<Arc<Credentials>>,
}

impl Session {
    pub fn new(
        reference: &Reference,
        scopes: &[String],
        given: Option<&Arc<Credentials>>,
        helpers: Vec<String>,
    ) -> Self {
        Self {
            helpers,
            reference: reference.clone(),
            scopes: scopes.to_vec(),
            challenge: None,
            credentials: given.cloned(),
            search: given.is_none().then(|| Search { again_at: Instant::now(), next_place: 0, refused: Vec::new() }),
            header: None,
            renew_at: None,
        }
    }

    pub fn header(&mut self, client: &Client, wire: &Wire) -> Result<Option<HeaderValue>, Failure> {
        if self.renew_at.is_some_and(|time| Instant::now() >= time) {
            self.renew(client, wire)?;
        }
        Ok(self.header.clone())
    }

    pub fn is_logged_in(&self) -> bool {
        self.credentials.is_some() && self.header.is_some()
    }

    /// Gets a new header after `sent` drew a 401, unless another thread has done so meanwhile.
    pub fn answer(
        &mut self,
        client: &Client,
        refused: &Response,
        sent: Option<&HeaderValue>,
        wire: &Wire,
    ) -> Result<(), Failure> {
        if self.header.as_ref() != sent {
            return Ok(());
        }
        if self.challenge.is_none() {
            self.challenge = challenge_in(refused)?;
        }
        for scope in bearer_parameter(refused, "scope").unwrap_or_default().split_whitespace() {
            self.add_scope(scope)?;
        }
        self.renew(client, wire)
    }

    /// Moves on to another tool's login after `sent` was refused for good. False when there is none.
    pub fn try_another(&mut self, client: &Client, sent: Option<&HeaderValue>, wire: &Wire) -> Result<bool, Failure> {
        if self.header.as_ref() != sent {
            return Ok(true);
        }
        let has_another = self.next_login(wire)?;
        if has_another {
            self.renew(client, wire)?;
        }
        Ok(has_another)
    }

    pub fn secrets(&self) -> Secrets {
        let sent = self.header.as_ref().and_then(|header| header.to_str().ok()?.split_once(' '));
        let secrets = Secrets::default().and(sent.unwrap_or_default().1);
        match self.credentials.as_ref().map(|credentials| &credentials.secret) {
            Some(Secret::Password { user, password }) => secrets.and(password).and(&basic(user, password)),
            Some(Secret::Identity(token) | Secret::Bearer(token)) => secrets.and(token),
            None => secrets,
        }
    }

    /// The error for a 401 or 403 that stays.
    pub fn denied(&self, response: Response) -> Error {
        let host = &self.reference.host;
        let refusal = refusal(response);
        let earlier = self.search.iter().flat_map(|search| &search.refused);
        let origins: Vec<&str> = earlier.chain(&self.credentials).map(|it| it.origin.as_str()).collect();
        if origins.is_empty() {
            return helped(
                format!("access denied, and no credentials were found: {refusal}"),
                format!("check the name; a private image needs `docker login {host}`"),
            );
        }
        helped(
            format!("access denied with the credentials from {}: {refusal}", origins.join(" and ")),
            format!("check the name and your rights to it, or run `docker login {host}` again"),
        )
    }

    /// Adds what a challenge asks for, but no right to write: NGC has asked for `push` on a pull.
    fn add_scope(&mut self, scope: &str) -> Result<()> {
        let Some((resource, actions)) = scope.rsplit_once(':') else { return Ok(()) };
        let is_held = |action: &str| {
            let mut held = self.scopes.iter().filter_map(|scope| scope.rsplit_once(':'));
            held.any(|(known, actions)| known == resource && actions.split(',').any(|it| it == action))
        };
        let pushes = self.scopes.first().is_some_and(|scope| scope.ends_with(",push"));
        let is_too_much =
            |action: &str| !pushes && resource.starts_with("repository") && WRITING_ACTIONS.contains(&action);
        let new: Vec<&str> = actions.split(',').filter(|action| !is_held(action) && !is_too_much(action)).collect();
        if !new.is_empty() {
            ensure!(
                self.scopes.len() < SCOPE_LIMIT,
                "the registry asks for more than the limit of {SCOPE_LIMIT} scopes"
            );
            self.scopes.push(format!("{resource}:{}", new.join(",")));
        }
        Ok(())
    }

    /// Docker's login may be stale while Podman's works, and either tool would use its own.
    fn next_login(&mut self, wire: &Wire) -> Result<bool> {
        let (Some(search), Some(current)) = (&mut self.search, &mut self.credentials) else { return Ok(false) };
        while let Some((found, next_place)) =
            credentials::find(&self.reference, &self.helpers, search.next_place, wire)?
        {
            search.next_place = next_place;
            if search.refused.iter().chain([&*current]).all(|tried| tried.secret != found.secret) {
                search.refused.push(std::mem::replace(current, Arc::new(found)));
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn renew(&mut self, client: &Client, wire: &Wire) -> Result<(), Failure> {
        if let Some(search) = self.search.as_mut().filter(|search| Instant::now() >= search.again_at) {
            let (found, next_place) = credentials::find(&self.reference, &self.helpers, 0, wire)?.unzip();
            // A search that was cut short must not count as one that found nothing.
            if wire.pace.is_stopped() {
                return Err(Error::from(Stopped).into());
            }
            self.credentials = found.map(Arc::new);
            let again_at = Instant::now() + CREDENTIALS_LAST;
            *search = Search { again_at, next_place: next_place.unwrap_or_default(), refused: Vec::new() };
        }
        let secret = self.credentials.as_ref().map(|credentials| &credentials.secret);
        let header = match (self.challenge.clone(), secret) {
            (_, Some(Secret::Bearer(token))) => format!("Bearer {token}"),
            (Some(Challenge::Basic), Some(Secret::Password { user, password })) => {
                format!("Basic {}", basic(user, password))
            }
            (Some(Challenge::Bearer { realm, service }), _) => {
                let response = self.ask_for_token(client, &realm, service.as_deref(), wire)?;
                let is_refused = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status());
                if is_refused && self.next_login(wire)? {
                    return self.renew(client, wire);
                }
                format!("Bearer {}", self.token_in(response)?)
            }
            _ => return Ok(()),
        };
        let mut header = HeaderValue::try_from(header).context("the token is not valid in a header")?;
        header.set_sensitive(true);
        self.header = Some(header);
        Ok(())
    }

    fn token_in(&mut self, response: Response) -> Result<String, Failure> {
        if !response.status().is_success() {
            return Err(self.denied(response).into());
        }
        let server = response.url().authority().to_owned();
        let reply: Value = serde_json::from_slice(&document(response, "token")?)
            .map_err(|_| anyhow!("{server} did not answer with a token"))?;
        let token = ["token", "access_token"].iter().find_map(|it| reply[it].as_str().filter(|it| !it.is_empty()));
        let token = token.with_context(|| format!("{server} sent no token"))?;
        if token.len() > TOKEN_LIMIT {
            return Err(anyhow!("{server} sent a token over the limit of {} KiB", TOKEN_LIMIT >> 10).into());
        }
        let lifetime = Duration::from_secs(reply["expires_in"].as_u64().unwrap_or(60).min(86_400));
        self.renew_at = Some(Instant::now() + lifetime.mul_f32(0.9));
        Ok(token.to_owned())
    }

    fn ask_for_token(
        &self,
        client: &Client,
        realm: &Url,
        service: Option<&str>,
        wire: &Wire,
    ) -> Result<Response, Failure> {
        let send = |request| self.secrets().settle(wire.send(request)?);
        let secret = self.credentials.as_ref().map(|credentials| &credentials.secret);
        let service: Vec<_> = service.map(|service| ("service", service)).into_iter().collect();
        let mut posted = None;
        if let Some(Secret::Identity(token)) = secret {
            let scope = self.scopes.join(" ");
            let form = [
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "imglint"),
                ("scope", &scope),
            ];
            let response = send(client.post(realm.clone()).form(&[&form[..], &service].concat()))?;
            posted = Some(response).filter(|response| ![400, 401, 404, 405].contains(&response.status().as_u16()));
        }
        let get = |url: &Url| {
            let request = client.get(url.clone());
            match secret.filter(|_| url.origin() == realm.origin()) {
                Some(Secret::Password { user, password }) => request.basic_auth(user, Some(password)),
                Some(Secret::Identity(token)) => {
                    request.basic_auth("00000000-0000-0000-0000-000000000000", Some(token))
                }
                _ => request,
            }
        };
        let scopes: Vec<_> = self.scopes.iter().map(|scope| ("scope", scope)).collect();
        let response = match posted {
            Some(response) => response,
            None => send(get(realm).query(&service).query(&scopes))?,
        };
        match response.headers().get(LOCATION).and_then(|location| realm.join(location.to_str().ok()?).ok()) {
            Some(next) => send(get(&next)),
            None => Ok(response),
        }
    }
}

fn basic(user: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{user}:{password}"))
}

fn offered<'a>(response: &'a Response, scheme: &str) -> Option<http_auth::ChallengeRef<'a>> {
    let headers = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|header| header.to_str().ok());
    let mut challenges = headers.filter_map(|header| http_auth::parse_challenges(header).ok()).flatten();
    challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme))
}

fn bearer_parameter(response: &Response, name: &str) -> Option<String> {
    let bearer = offered(response, "bearer")?;
    bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
}

/// Storage services send challenges of other kinds for a signed URL that has expired.
pub fn is_a_registrys_challenge(response: &Response) -> bool {
    response.status() == StatusCode::UNAUTHORIZED && matches!(challenge_in(response), Ok(Some(_)))
}

fn challenge_in(response: &Response) -> Result<Option<Challenge>> {
    if offered(response, "bearer").is_none() {
        return Ok(offered(response, "basic").map(|_| Challenge::Basic));
    }
    let realm = bearer_parameter(response, "realm")
        .and_then(|realm| response.url().join(&realm).ok())
        .context("the registry's challenge names no token server")?;
    let downgrade = realm.scheme() != "https" && response.url().scheme() == "https" && !is_loopback(response.url());
    ensure!(!downgrade, "the registry asks for a login at {} without TLS", realm.authority());
    Ok(Some(Challenge::Bearer { realm, service: bearer_parameter(response, "service") }))
}
