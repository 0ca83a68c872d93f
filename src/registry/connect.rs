//! The HTTP client for one endpoint, and whether that speaks TLS.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Client, StatusCode, Url, redirect};

use super::failure::{Failure, Untrusted};
use super::pool::Connection;
use super::route::{Endpoint, Scheme};
use super::settings::Settings;
use super::tls::Trust;
use super::{DATA, proxy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A server without TLS may sit on a handshake, waiting for the end of its first line.
const HANDSHAKE_PROBE: Duration = Duration::from_secs(2);
const IDLE_CONNECTIONS: usize = 16;

pub fn connect(endpoint: &Endpoint, settings: &Settings) -> Result<Connection, Failure> {
    let mut trust = endpoint.trust.clone();
    trust.ca_files.extend(settings.ca_files.iter().cloned());
    DATA.certificate_folders().for_each(|folder| trust.add_folder(&folder.join(&endpoint.host)));
    let client = client(&trust, endpoint.proxy.as_deref(), settings)?;
    let secure = endpoint.root("https")?;
    let plain = endpoint.root("http")?;
    let is_plain = match endpoint.scheme {
        _ if settings.plain_http.contains(&endpoint.host) => true,
        Scheme::Http => true,
        Scheme::Https if !proxy::is_loopback(&secure) => false,
        Scheme::Https | Scheme::Either => !speaks_tls(&client, &secure, &plain, settings)?,
    };
    Ok(Connection { root: if is_plain { plain } else { secure }, client })
}

/// A server that gives no sign either way is asked again later, so that a bad moment is not remembered.
fn speaks_tls(client: &Client, secure: &Url, plain: &Url, settings: &Settings) -> Result<bool, Failure> {
    let wire = settings.wire();
    let failure = match wire.clone().within(HANDSHAKE_PROBE).send(client.get(secure.clone())) {
        Ok(_) => return Ok(true),
        // A bad certificate shows that the server does speak TLS, and is no reason to drop it.
        Err(Failure::Final(error)) if error.is::<Untrusted>() => return Ok(true),
        Err(failure) => failure,
    };
    if failure.unanswered().is_some_and(|it| it.lacks_tls) {
        return Ok(false);
    }
    match wire.send(client.get(plain.clone())) {
        // That is how Go and nginx answer plain HTTP on a TLS port.
        Ok(response) if response.status() != StatusCode::BAD_REQUEST => Ok(false),
        _ => wire.send(client.get(secure.clone())).map(|_| true),
    }
}

fn client(trust: &Trust, proxy: Option<&str>, settings: &Settings) -> Result<Client> {
    Client::builder()
        .user_agent(concat!("imglint/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(settings.idle_timeout.min(CONNECT_TIMEOUT))
        .pool_max_idle_per_host(IDLE_CONNECTIONS)
        .proxy(proxy::choose(proxy)?)
        .tls_backend_preconfigured(trust.config()?)
        .build()
        .context("cannot set up TLS")
}
