//! Push events from Distribution and Harbor. Each pushed image is judged, and its verdict logged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tracing::{Level, warn};

use super::memo::{Limits, Memo, Miss};
use super::options::ServeOptions;
use super::turns::Task;
use super::{Gate, log};
use crate::base::text::shortened;
use crate::base::toml_file::read_text;
use crate::image::{Digest, Location, MANIFEST_TYPES, NoImage, PlatformChoice, Reference};
use crate::lint::lint_input;
use crate::registry::{Settings, may_be_run};
use crate::report::{ImageReport, Report};

const SECRET_VARIABLE: &str = "IMGLINT_EVENTS_SECRET";
const FINDING_LIMIT: usize = 50;
/// A sender repeats an event until it has an answer.
const REPEATS_WITHIN: Duration = Duration::from_secs(600);

pub struct Pushes {
    /// Digests are compared, so that the time taken tells nothing of the secret.
    secret: Digest,
    pub seen: Memo<Reference, ()>,
}

/// What an event says. Nothing in it is trusted.
struct Event<'a> {
    /// The names that it gives its registry.
    hosts: [Option<&'a str>; 2],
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

impl Event<'_> {
    fn reference(&self, host: &str) -> Result<Reference> {
        let (repository, digest) =
            self.repository.zip(self.digest).context("an event lacks its repository or digest")?;
        let tag = self.tag.filter(|tag| !tag.is_empty() && !tag.contains(':')).map(|tag| format!(":{tag}"));
        let reference = format!("{host}/{repository}{}@{digest}", tag.as_deref().unwrap_or_default()).parse().ok();
        reference.context("an event's repository, tag or digest is malformed")
    }

    fn name(&self) -> String {
        let parts = [self.hosts[0], self.repository, self.tag.or(self.digest)];
        let [host, repository, tag] = parts.map(|part| shortened(part.unwrap_or_default(), 255));
        format!("{host}/{repository}:{tag}")
    }
}

impl Gate {
    /// The images that a body announces. `named` is the registry that the request's address gives.
    ///
    /// Distribution sends a refused event for ever, and none after it. So one that can never be used is taken, and logged.
    pub(super) fn pushed_images(&self, body: &[u8], named: Option<&str>) -> Result<Vec<Reference>> {
        let body: Value = serde_json::from_slice(body).context("the body is not JSON")?;
        let listed = |host: &str| self.options.listed(host).or_else(|| self.options.listed(host.strip_suffix(":443")?));
        let named = named.map(|host| listed(host).with_context(|| format!("{host:?} is not a listed registry")));
        let named = named.transpose()?;
        // The payload can only choose among the listed registries. It often has an internal name for the only one.
        let only = self.options.registries.first().filter(|_| self.options.registries.len() == 1);
        let mut images = Vec::new();
        for event in events(&body)?.iter().filter(|event| !event.tag.is_some_and(Reference::is_attachment_tag)) {
            let Some(host) = named.or_else(|| event.hosts.into_iter().flatten().find_map(listed)).or(only) else {
                let why = "the event is from no listed registry; name one, as in /events?registry=HOST";
                self.log_unjudged_push(&event.name(), why);
                continue;
            };
            match event.reference(host) {
                Ok(reference) => images.push(reference),
                Err(error) if body["events"].is_array() => self.log_unjudged_push(&event.name(), &error.to_string()),
                // Harbor shows a refusal to its user, and goes on.
                Err(error) => return Err(error),
            }
        }
        Ok(images)
    }

    pub(super) fn queue_push(self: &Arc<Self>, pushes: &Pushes, reference: Reference) -> Result<(), Miss> {
        if reference.tag.is_some() {
            self.images.tags.forget_all();
        }
        pushes.seen.ensure(reference.clone(), || {
            let digest = reference.digest.clone().filter(|_| reference.tag.is_none());
            let task = Task::new(&reference.host, Reference { digest, ..reference.clone() }, 0);
            let settings = self.settings_for(&task, None);
            let name = task.name.clone();
            let gate = Arc::clone(self);
            (Arc::clone(&task), Arc::clone(self).reading(task, move || gate.judge_push(&reference, &name, &settings)))
        })
    }

    fn judge_push(&self, reference: &Reference, name: &str, settings: &Settings) -> Result<()> {
        let linter = &self.linter;
        let mut report = Report::empty();
        let platform = if matches!(linter.platform, PlatformChoice::Usual | PlatformChoice::Preferred(_)) {
            &PlatformChoice::All
        } else {
            &linter.platform
        };
        let input = linter.open_with(Location::Registry(reference.clone()), platform, settings);
        let result = input.and_then(|input| {
            lint_input(linter, name, &input, self.options.publish, &mut report, &mut BTreeSet::new())
        });
        // It gave way, and will be run again.
        if result.is_err() && settings.pace.is_stopped() {
            return result;
        }
        report.images.iter().for_each(|image| self.log_push(image));
        report.skipped.iter().for_each(|gap| self.log_unjudged_push(&gap.what, &gap.doubt.why));
        match &result {
            // Among these are the artifacts that we attach ourselves.
            Err(error) if error.downcast_ref().is_some_and(|it: &NoImage| !may_be_run(it)) => return Ok(()),
            Err(error) if report.images.is_empty() => self.log_unjudged_push(name, &format!("{error:#}")),
            Err(error) => warn!("{name}: {error:#}"),
            Ok(()) => {}
        }
        result
    }

    fn log_push(&self, image: &ImageReport) {
        let verdict = match () {
            () if image.findings.iter().any(|it| !it.unknown && it.fails(self.linter.rules.threshold)) => "failed",
            () if image.has_unknowns() => "unknown",
            () => "passed",
        };
        let findings = image.findings.iter().map(|it| format!("{}[{}]: {}", it.word(), it.rule, it.message));
        let gaps = image.unjudged.iter().filter(|gap| gap.finding.is_none());
        let mut lines = findings.chain(gaps.map(|gap| format!("unknown: not judged: {}: {}", gap.what, gap.doubt.why)));
        let mut told: Vec<String> = lines.by_ref().take(FINDING_LIMIT).map(|line| shortened(&line, 400)).collect();
        told.extend(Some(lines.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
        let fields = json!({
            "image": image.reference, "digest": image.digest, "platform": image.platform, "target": image.target,
            "verdict": verdict, "findings": told, "remarks": image.remarks(),
        });
        self.metrics.count_push(verdict);
        log::record(if verdict == "failed" { Level::WARN } else { Level::INFO }, "push", fields);
    }

    pub(super) fn log_unjudged_push(&self, image: &str, why: &str) {
        self.metrics.count_push("unknown");
        log::record(Level::WARN, "push", json!({ "image": image, "verdict": "unknown", "error": why }));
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
            hosts: [
                event["request"]["host"].as_str(),
                event["target"]["url"].as_str().and_then(|url| url.split('/').nth(2)),
            ],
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
            hosts: [resource["resource_url"].as_str().and_then(|url| url.split('/').next()), None],
            repository: data["repository"]["repo_full_name"].as_str(),
            tag: resource["tag"].as_str(),
            digest: resource["digest"].as_str(),
        });
    Ok(found.collect())
}
