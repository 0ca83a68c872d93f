//! Answering a registry's challenge, and keeping the token fresh.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;
use reqwest::blocking::{Client, Response};
use reqwest::header::{HeaderValue, LOCATION, WWW_AUTHENTICATE};
use serde_json::Value;

use super::connect::{Settings, is_loopback};
use super::credentials::{self, Credentials, Secret};
use super::retry::{Failure, Secrets, refusal};
use crate::base::progress::Progress;
use crate::image::Reference;

/// Those from a credential program expire, and a pull can outlast them.
const CREDENTIALS_LAST: Duration = Duration::from_secs(300);

#[derive(Clone)]
enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String> },
}

pub struct Session {
    reference: Reference,
    /// Built here, since a challenge may carry none or too much. The push scope is first: some servers read only one.
    scopes: Vec<String>,
    /// The first one is kept. NGC answers an expired token with another realm, where anonymous renewal dead-ends.
    challenge: Option<Challenge>,
    credentials: Option<Arc<Credentials>>,
    /// When to look for them anew. Never for those that were given.
    search_at: Option<Instant>,
    progress: Progress,
    header: Option<HeaderValue>,
    renew_at: Option<Instant>,
}

impl Session {
    pub fn new(reference: &Reference, scopes: Vec<String>, settings: &Settings) -> Self {
        Self {
            reference: reference.clone(),
            scopes,
            challenge: None,
            credentials: settings.credentials.clone(),
            search_at: settings.credentials.is_none().then(Instant::now),
            progress: settings.progress.clone(),
            header: None,
            renew_at: None,
        }
    }

    pub fn header(&mut self, client: &Client) -> Result<Option<HeaderValue>, Failure> {
        if self.renew_at.is_some_and(|time| Instant::now() >= time) {
            self.renew(client)?;
        }
        Ok(self.header.clone())
    }

    /// Gets a new header after `sent` drew a 401, unless another thread has done so meanwhile.
    pub fn answer(&mut self, client: &Client, refused: &Response, sent: Option<&HeaderValue>) -> Result<(), Failure> {
        if self.header.as_ref() != sent {
            return Ok(());
        }
        if self.challenge.is_none() {
            self.challenge = parse_challenge(refused)?;
        }
        self.renew(client)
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
        let (host, refusal) = (&self.reference.host, refusal(response));
        match &self.credentials {
            Some(credentials) => {
                let origin = &credentials.origin;
                anyhow!(
                    "access denied with the credentials from {origin}: {refusal}\n  \
                     help: check the name and your rights to it, or run `docker login {host}` again"
                )
            }
            None => anyhow!(
                "access denied, and no credentials were found: {refusal}\n  \
                 help: check the name; a private image needs `docker login {host}`"
            ),
        }
    }

    fn renew(&mut self, client: &Client) -> Result<(), Failure> {
        if self.search_at.is_some_and(|time| Instant::now() >= time) {
            self.credentials = credentials::find(&self.reference, &self.progress)?.map(Arc::new);
            self.search_at = Some(Instant::now() + CREDENTIALS_LAST);
        }
        let secret = self.credentials.as_ref().map(|credentials| &credentials.secret);
        let header = match (self.challenge.clone(), secret) {
            (_, Some(Secret::Bearer(token))) => format!("Bearer {token}"),
            (Some(Challenge::Basic), Some(Secret::Password { user, password })) => {
                format!("Basic {}", basic(user, password))
            }
            (Some(Challenge::Bearer { realm, service }), _) => {
                let reply = self.fetch_token(client, &realm, service.as_deref())?;
                let token = ["token", "access_token"]
                    .iter()
                    .find_map(|field| reply[field].as_str().filter(|token| !token.is_empty()));
                let lifetime = Duration::from_secs(reply["expires_in"].as_u64().unwrap_or(60).min(86_400));
                self.renew_at = Some(Instant::now() + lifetime.mul_f32(0.9));
                format!("Bearer {}", token.with_context(|| format!("{} sent no token", realm.authority()))?)
            }
            _ => return Ok(()),
        };
        let mut header = HeaderValue::try_from(header).context("the token is not valid in a header")?;
        header.set_sensitive(true);
        self.header = Some(header);
        Ok(())
    }

    fn fetch_token(&self, client: &Client, realm: &Url, service: Option<&str>) -> Result<Value, Failure> {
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
            let response = self.secrets().send(client.post(realm.clone()).form(&[&form[..], &service].concat()))?;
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
        let mut response = match posted {
            Some(response) => response,
            None => self.secrets().send(get(realm).query(&service).query(&scopes))?,
        };
        if let Some(next) =
            response.headers().get(LOCATION).and_then(|location| realm.join(location.to_str().ok()?).ok())
        {
            response = self.secrets().send(get(&next))?;
        }
        if !response.status().is_success() {
            return Err(self.denied(response).into());
        }
        Ok(serde_json::from_reader(response.take(1 << 20))
            .map_err(|_| anyhow!("{} did not answer with a token", realm.authority()))?)
    }
}

fn basic(user: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{user}:{password}"))
}

fn parse_challenge(response: &Response) -> Result<Option<Challenge>> {
    let headers = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|header| header.to_str().ok());
    let offered: Vec<_> = headers.filter_map(|header| http_auth::parse_challenges(header).ok()).flatten().collect();
    let scheme = |name: &str| offered.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(name));
    let Some(bearer) = scheme("bearer") else { return Ok(scheme("basic").map(|_| Challenge::Basic)) };
    let parameter = |name: &str| {
        bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
    };
    let realm = parameter("realm")
        .and_then(|realm| response.url().join(&realm).ok())
        .context("the registry's challenge names no token server")?;
    let downgrade = realm.scheme() != "https" && response.url().scheme() == "https" && !is_loopback(response.url());
    anyhow::ensure!(!downgrade, "the registry asks for a login at {} without TLS", realm.authority());
    Ok(Some(Challenge::Bearer { realm, service: parameter("service") }))
}
