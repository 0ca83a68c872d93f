//! Which failures deserve another try, how long to wait, and how to word the rest.

use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::header::RETRY_AFTER;
use serde_json::Value;
use tracing::info;

use super::failure::Failure;
use super::wire::{Interruption, Response, Wire};
use crate::base::explained::{Explained, helped};
use crate::base::text::{printable, shortened};
use crate::image::read_document;

/// Docker Hub's pull limit asks for hours, and that is better said than waited out.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub fn pauses() -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(5).build()
}

pub fn retrying<T>(wire: &Wire, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let mut pauses = pauses();
    loop {
        match attempt() {
            Ok(done) => return Ok(done),
            Err(Failure::Final(error)) => return Err(error),
            Err(Failure::Passing { cause, wait }) => {
                let Some(pause) = pauses.next() else {
                    return Err(helped(
                        format!("{cause:#}"),
                        "six tries failed; check the registry and the network, then run again",
                    ));
                };
                info!("  {}; trying again", Explained::of(cause.as_ref()).one_line());
                wire.pause(wait.unwrap_or(pause).max(pause))?;
            }
        }
    }
}

/// Passes on any reply that another try would not change.
fn settled(response: Response) -> Result<Response, Failure> {
    if ![408, 429, 499, 500, 502, 503, 504, 522].contains(&response.status().as_u16()) {
        return Ok(response);
    }
    let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let wait = header(RETRY_AFTER.as_str()).and_then(|value| parse_wait(&value));
    let exhausted = header("ratelimit-remaining").is_some_and(|left| left.split(';').next() == Some("0"));
    let cause = refusal(response);
    if exhausted || wait.is_some_and(|wait| wait > LONGEST_WAIT) {
        return Err(helped(
            cause.to_string(),
            "the registry's rate limit is used up; log in, use a mirror or run again later",
        )
        .into());
    }
    Err(Failure::Passing { cause: anyhow!(cause), wait })
}

fn parse_wait(value: &str) -> Option<Duration> {
    let until = || {
        Some(
            jiff::fmt::rfc2822::parse(value)
                .ok()?
                .timestamp()
                .duration_since(jiff::Timestamp::now())
                .try_into()
                .unwrap_or_default(),
        )
    };
    value.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

/// How the secrets of a request start. It travels with the reply, since a server may repeat what it was sent.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn and(mut self, secret: &str) -> Self {
        self.0.extend(Some(secret.chars().take(10).collect::<String>()).filter(|start| !start.is_empty()));
        self
    }

    pub fn settle(self, mut response: Response) -> Result<Response, Failure> {
        response.remember(self);
        settled(response)
    }
}

/// The status and the registry's own words. Other bodies are HTML or XML, and may echo a signed URL.
pub fn refusal(response: Response) -> String {
    let Secrets(secrets) = response.extensions().get().cloned().unwrap_or_default();
    let status = format!("{} answered {}", response.url().authority(), response.status());
    let body: Value = serde_json::from_reader(response.take(1 << 16)).unwrap_or_default();
    match body["errors"][0]["message"].as_str() {
        Some(message) if !message.is_empty() && !secrets.iter().any(|it| message.contains(it)) => {
            format!("{status} ({})", printable(&shortened(message, 200)))
        }
        _ => status,
    }
}

/// A manifest, a list or a token. One that breaks off is worth another try.
pub fn document(response: Response, what: &str) -> Result<Vec<u8>, Failure> {
    read_document(response).map_err(|cause| match cause.downcast::<io::Error>() {
        Ok(broken) => {
            let is_final = Interruption::is_final(&broken);
            let cause = anyhow!("the {what} broke off: {}", without_url(broken));
            if is_final { Failure::Final(cause) } else { Failure::passing(cause) }
        }
        Err(refused) => Failure::Final(refused),
    })
}

/// The outer messages of a `reqwest` error quote the URL, whose query may be a signature.
pub fn without_url(error: io::Error) -> String {
    Error::from(error).root_cause().to_string()
}
