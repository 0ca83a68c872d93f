//! The ways in which a request fails, and whether another try may help.

use std::time::Duration;

use anyhow::Error;

use crate::base::explained::helped;

pub enum Failure {
    Passing { cause: Error, wait: Option<Duration> },
    Final(Error),
}

impl Failure {
    pub fn passing(cause: impl Into<Error>) -> Self {
        Self::Passing { cause: cause.into(), wait: None }
    }

    pub fn unanswered(&self) -> Option<&Unanswered> {
        let (Self::Passing { cause, .. } | Self::Final(cause)) = self;
        cause.downcast_ref()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let host = error.url().map(|url| url.authority().to_owned()).unwrap_or_default();
        let unreached = error.is_connect();
        // The URL is dropped: its query may be a signature.
        let cause = Error::from(error.without_url()).root_cause().to_string();
        if cause.to_lowercase().contains("certificate") {
            let help = format!("for a private CA, pass --ca-file or put it in /etc/docker/certs.d/{host}/");
            return Self::Final(helped(Untrusted { host, cause }, help));
        }
        let says = |words: &[&str]| unreached && words.iter().any(|word| cause.contains(word));
        let lacks_tls = says(&["corrupt message", "handshake eof", "reset by peer"]);
        let message = format!("{} {host}: {cause}", if unreached { "cannot reach" } else { "no answer from" });
        if says(&["lookup", "corrupt message"]) {
            let help =
                format!("check the host's name and HTTPS_PROXY; a registry without TLS needs --plain-http {host}");
            return Self::Final(helped(Unanswered { message, lacks_tls }, help));
        }
        Self::passing(Unanswered { message, lacks_tls })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot trust {host}: {cause}")]
pub struct Untrusted {
    host: String,
    cause: String,
}

/// A request that got no reply at all.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Unanswered {
    pub message: String,
    /// The server took the connection, and then made nothing of the handshake.
    pub lacks_tls: bool,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Passing { cause, .. } | Failure::Final(cause)) = failure;
        cause
    }
}
