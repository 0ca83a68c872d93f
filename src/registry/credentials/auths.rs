//! Docker's `config.json` and Podman's `auth.json`.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde_json::Value;

use super::secret::Secret;
use super::{Form, field, program, text_field};
use crate::base::explained::helped;
use crate::image::Reference;
use crate::registry::wire::Wire;

const HUB_KEY: &str = "https://index.docker.io/v1/";
/// Docker's web login keeps these beside the real login. They are no passwords.
const WEB_TOKENS: [&str; 2] = ["/access-token", "/refresh-token"];

/// How well a key fits an image, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// Podman's `HOST/NAMESPACE`. The longest wins.
    Namespace(Reverse<usize>),
    /// What the file's own tool writes for the host.
    Exact,
    /// An address whose path leads to the image.
    Address(Reverse<usize>),
    /// Docker drops any path. Podman does so only after a scheme.
    SameHost,
}

/// Docker's order: the host's program, the general store, then `auths`.
pub fn look_up(config: &Value, form: Form, reference: &Reference, origin: &str, wire: &Wire) -> Result<Option<Secret>> {
    let fitting = |table: &str| {
        let entries = field(config, table).as_object().into_iter().flatten();
        let mut entries: Vec<_> =
            entries.filter_map(|(key, it)| Some((fit(key, form, reference)?, key.as_str(), it))).collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries
    };
    let entries = fitting("auths");
    let is_for_host = |fit: &Fit| matches!(fit, Fit::Exact | Fit::Address(_));
    let own = fitting("credHelpers").into_iter().find(|(fit, ..)| is_for_host(fit));
    let own = own.and_then(|(_, key, helper)| Some((key, helper.as_str()?)));
    // A store has a login under the key that `auths` lists for it.
    let listed = entries.iter().find(|(fit, ..)| is_for_host(fit));
    let stored_as = listed.map_or(exact_key(Form::Docker, reference), |(_, key, _)| key);
    let general = text_field(config, "credsStore").map(|helper| (stored_as, helper));
    if let Some((key, helper)) = own.or(general).filter(|(_, helper)| !helper.is_empty())
        && let Some(secret) = program::ask(helper, key, origin, wire)
    {
        return Ok(Some(secret));
    }
    let first = entries.iter().find_map(|(.., entry)| secret_in(entry).transpose()).transpose();
    first
        .ok()
        .ok_or_else(|| helped(format!("the entry for {} in {origin} is malformed", reference.host), "log in again"))
}

fn exact_key(form: Form, reference: &Reference) -> &str {
    if reference.host == Reference::DOCKER_HUB && form != Form::Podman { HUB_KEY } else { &reference.host }
}

fn fit(key: &str, form: Form, reference: &Reference) -> Option<Fit> {
    let address = key.strip_prefix("https://").or(key.strip_prefix("http://"));
    let bare = address.unwrap_or(key);
    let (host, path) = bare.split_at(bare.find('/').unwrap_or(bare.len()));
    let is_web_token = reference.host == Reference::DOCKER_HUB && WEB_TOKENS.iter().any(|end| path.ends_with(end));
    if !Reference::usual_host(host).eq_ignore_ascii_case(&reference.host) || is_web_token {
        return None;
    }
    let path = format!("{}/", path.trim_end_matches('/'));
    let leads_to_it = |path: &str| format!("/{}/", reference.repository).starts_with(path);
    let below_api = ["/v1", "/v2"].iter().find_map(|api| path.strip_prefix(api).filter(|rest| rest.starts_with('/')));
    let below_api = below_api.unwrap_or(&path);
    match () {
        () if key == exact_key(form, reference) => Some(Fit::Exact),
        () if address.is_none() && path != "/" && leads_to_it(&path) => Some(Fit::Namespace(Reverse(path.len()))),
        () if leads_to_it(below_api) => Some(Fit::Address(Reverse(below_api.len()))),
        () => (address.is_some() || form != Form::Podman).then_some(Fit::SameHost),
    }
}

/// `None` for an entry that holds nothing, as those beside a credential store do.
pub fn secret_in(entry: &Value) -> Result<Option<Secret>> {
    if let Some(token) = text_field(entry, "registrytoken") {
        return Ok(Some(Secret::Bearer(token.to_owned())));
    } else if let Some(token) = text_field(entry, "identitytoken") {
        return Ok(Some(Secret::Identity(token.to_owned())));
    }
    let password = |user: &str, password: &str| {
        let is_empty = user.is_empty() && password.is_empty();
        (!is_empty).then(|| Secret::Password { user: user.to_owned(), password: password.to_owned() })
    };
    let Some(auth) = text_field(entry, "auth") else {
        let [user, secret] = ["username", "password"].map(|name| text_field(entry, name).unwrap_or_default());
        return Ok(password(user, secret));
    };
    // `base64` breaks its lines, and the kubelet needs no padding.
    let encoded: String = auth.split_whitespace().collect();
    let pair = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('='))?)?;
    let (user, secret) = pair.split_once(':').context("it has no colon")?;
    Ok(password(user, secret.trim_matches('\0')))
}
