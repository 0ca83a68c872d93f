//! Push events from Distribution and Harbor. Each pushed image is judged, and its verdict logged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::memo::{Limits, Memo, Miss};
use super::{Gate, ServeOptions};
use crate::base::text::shortened;
use crate::base::toml_file::read_text;
use crate::image::{Digest, Location, MANIFEST_TYPES, NoImage, PlatformChoice, Reference};
use crate::report::Report;

const SECRET_VARIABLE: &str = "IMGLINT_EVENTS_SECRET";
/// A sender repeats an event until it has an answer.
const REPEATS_WITHIN: Duration = Duration::from_secs(600);

pub struct Pushes {
    /// Digests are compared, so that the time taken tells nothing of the secret.
    secret: Digest,
    pub seen: Memo<Reference, ()>,
}

/// What an event says. Nothing in it is trusted.
struct Event<'a> {
    host: Option<&'a str>,
    repository: Option<&'a str>,
    tag: Option<&'a str>,
    digest: Option<&'a str>,
}

impl Pushes {
    pub fn new(options: &ServeOptions) -> Result<Option<Self>> {
        let from_file = options.events_secret_file.as_deref().map(read_text).transpose()?;
        let Some(secret) = from_file.or_else(|| std::env::var(SECRET_VARIABLE).ok()) else {
            ensure!(!options.publish, "--publish is for push events, and those need --events-secret-file");
            return Ok(None);
        };
        ensure!(!secret.trim().is_empty(), "the secret for push events is empty");
        let seen = Memo::new(Limits { lifetime: REPEATS_WITHIN, ..options.limits() }, |()| 0);
        Ok(Some(Self { secret: Digest::of(secret.trim().as_bytes()), seen }))
    }

    /// Harbor sends its header as it was typed, so `Bearer` may be left out.
    pub fn admits(&self, authorization: &[u8]) -> bool {
        [authorization, authorization.strip_prefix(b"Bearer ").unwrap_or_default()]
            .map(Digest::of)
            .contains(&self.secret)
    }
}

impl Gate {
    /// The images that a body announces. `named` is the registry that the request's address gives.
    pub(super) fn pushed_images(&self, body: &[u8], named: Option<&str>) -> Result<Vec<Reference>> {
        let (body, options) = (serde_json::from_slice(body).context("the body is not JSON")?, &self.options);
        let named = named
            .map(|host| options.listed(host).with_context(|| format!("{host:?} is not a listed registry")))
            .transpose()?;
        let reference = |event: Event| -> Result<Reference> {
            // The payload can only choose among the listed registries. It often has an internal name for the only one.
            let only = options.registries.first().filter(|_| options.registries.len() == 1);
            let host = named.or(event.host.and_then(|host| options.listed(host))).or(only);
            let host = host.context("the event is from no listed registry; name one, as in /events?registry=HOST")?;
            let (repository, digest) =
                event.repository.zip(event.digest).context("an event lacks its repository or digest")?;
            let tag = event
                .tag
                .filter(|tag| !tag.is_empty() && !tag.contains(':'))
                .map(|tag| format!(":{tag}"))
                .unwrap_or_default();
            let reference: Reference = format!("{host}/{repository}{tag}@{digest}")
                .parse()
                .ok()
                .context("an event's repository, tag or digest is malformed")?;
            Ok(Reference { tag: reference.tag.filter(|_| !tag.is_empty()), ..reference })
        };
        events(&body)?
            .into_iter()
            .filter(|event| !event.tag.is_some_and(Reference::is_attachment_tag))
            .map(reference)
            .collect()
    }

    pub(super) fn queue_push(self: &Arc<Self>, pushes: &Pushes, reference: Reference) -> Result<(), Miss> {
        if reference.tag.is_some() {
            self.images.tags.forget_all();
        }
        let gate = Arc::clone(self);
        pushes.seen.ensure(reference.clone(), || Arc::clone(self).reading(move || gate.judge_push(&reference)))
    }

    fn judge_push(&self, reference: &Reference) -> Result<()> {
        let (linter, mut report) = (&self.linter, Report::empty());
        let name =
            Reference { digest: reference.digest.clone().filter(|_| reference.tag.is_none()), ..reference.clone() }
                .to_string();
        let platform =
            if matches!(linter.platform, PlatformChoice::Usual) { &PlatformChoice::All } else { &linter.platform };
        let source = linter.open_with(Location::Registry(reference.clone()), platform, &linter.settings);
        let result =
            source.and_then(|source| report.add(linter, &name, &source, self.options.publish, &mut BTreeSet::new()));
        for image in &report.images {
            let verdict = match () {
                () if image.findings.iter().any(|finding| !finding.unknown && finding.fails(&linter.rules)) => "failed",
                () if image.findings.iter().any(|finding| finding.unknown) => "unknown",
                () => "passed",
            };
            let findings =
                image.findings.iter().map(|it| format!("{}[{}]: {}", it.word(), it.rule, shortened(&it.message, 300)));
            let fields = json!({
                "image": name, "digest": image.digest, "platform": image.platform, "target": image.target,
                "verdict": verdict, "findings": findings.take(50).collect::<Value>(), "remarks": image.remarks(),
            });
            self.metrics.count_push(verdict);
            self.log.write(if verdict == "failed" { "warning" } else { "info" }, "push", fields);
        }
        match &result {
            // Among these are the artifacts that we attach ourselves.
            Err(error) if error.is::<NoImage>() => return Ok(()),
            Err(error) if report.images.is_empty() => {
                self.metrics.count_push("unknown");
                self.log.write(
                    "warning",
                    "push",
                    json!({ "image": name, "verdict": "unknown", "error": format!("{error:#}") }),
                );
            }
            Err(error) => linter.settings.progress.warn(&format!("{name}: {error:#}")),
            Ok(()) => {}
        }
        result
    }
}

/// The pushes of manifests, in either sender's form.
fn events(body: &Value) -> Result<Vec<Event<'_>>> {
    if let Some(events) = body["events"].as_array() {
        let is_ours =
            |event: &Value| event["request"]["useragent"].as_str().is_some_and(|agent| agent.starts_with("imglint/"));
        let is_image = |event: &&Value| {
            let target = &event["target"];
            // What `imglint fix` pushes has a tag, and is judged like any other image.
            event["action"] == "push"
                && MANIFEST_TYPES.iter().any(|kind| target["mediaType"] == *kind)
                && (target["tag"].is_string() || !is_ours(event))
        };
        let found = events.iter().filter(is_image).map(|event| Event {
            host: event["request"]["host"].as_str(),
            repository: event["target"]["repository"].as_str(),
            tag: event["target"]["tag"].as_str(),
            digest: event["target"]["digest"].as_str(),
        });
        return Ok(found.collect());
    }
    let data = match body["type"].as_str() {
        Some("PUSH_ARTIFACT") => &body["event_data"],
        Some("harbor.artifact.pushed") => &body["data"],
        Some(_) => return Ok(Vec::new()),
        None => bail!("the body has neither Distribution's events nor Harbor's type"),
    };
    let found =
        data["resources"].as_array().context("Harbor's event lists no resources")?.iter().map(|resource| Event {
            host: resource["resource_url"].as_str().and_then(|url| url.split('/').next()),
            repository: data["repository"]["repo_full_name"].as_str(),
            tag: resource["tag"].as_str(),
            digest: resource["digest"].as_str(),
        });
    Ok(found.collect())
}
