//! Programs that give a login.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use tracing::warn;

use super::secret::Secret;
use super::text_field;
use crate::base::child::Child;
use crate::registry::wire::Wire;

/// A cloud's program needs some seconds just to start.
const LEAST_TIME: Duration = Duration::from_secs(10);
const NOT_FOUND: &str = "credentials not found";

pub fn name(helper: &str) -> String {
    format!("docker-credential-{helper}")
}

/// A program that fails is worth a warning. Its output is left out of that, since it may hold a secret.
pub fn ask(helper: &str, key: &str, named_in: &str, wire: &Wire) -> Option<Secret> {
    let program = name(helper);
    let trouble = match run(Command::new(&program).arg("get"), key, wire) {
        Ok(Ended { succeeded: true, output, .. }) => match serde_json::from_str(&output) {
            Ok(answer) => return secret_in(&answer),
            Err(_) => "did not answer in JSON".to_owned(),
        },
        Ok(ended) if ended.output.contains(NOT_FOUND) || ended.messages.contains(NOT_FOUND) => return None,
        Err(error) if error.kind() != io::ErrorKind::NotFound => format!("failed: {error}"),
        _ => "is missing or failed".to_owned(),
    };
    warn!("{program}, named in {named_in}, {trouble}; going on without it");
    None
}

/// An empty answer means that it knows no login.
fn secret_in(answer: &Value) -> Option<Secret> {
    let secret = text_field(answer, "Secret")?.to_owned();
    Some(match text_field(answer, "Username").unwrap_or_default() {
        "<token>" => Secret::Identity(secret),
        user => Secret::Password { user: user.to_owned(), password: secret },
    })
}

pub struct Ended {
    pub succeeded: bool,
    pub output: String,
    messages: String,
}

pub fn run(command: &mut Command, input: &str, wire: &Wire) -> io::Result<Ended> {
    let _waiting = wire.pace.waiting();
    let pace = wire.pace.clone();
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = Child::start(command, wire.idle_timeout.max(LEAST_TIME))?.until(move || pace.is_stopped());
    // It may answer without reading its input.
    let _ = child.write_all(input.as_bytes());
    let (succeeded, output) = child.answer()?;
    Ok(Ended { succeeded, output: String::from_utf8_lossy(&output).into_owned(), messages: child.messages() })
}
