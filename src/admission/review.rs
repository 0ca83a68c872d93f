//! One AdmissionReview, and its answer.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Gate;
use super::images::Verdict;
use super::memo::Patience;
use super::options::{Answer, Mode};
use crate::base::text::{printable, shortened};
use crate::image::Reference;
use crate::lint::Scheduled;
use crate::policy::Severity;
use crate::registry::Credentials;
use crate::report::ImageReport;
use crate::workload::{Container, Spot, StoreKind, Stores, Workload};

/// The API server cuts warnings past these.
const WARNING_LENGTH: usize = 250;
const WARNING_COUNT: usize = 15;
const MESSAGE_LENGTH: usize = 4000;
/// ConfigMaps and Secrets that are fetched for one review. Any more count as unseen.
const REFERENCE_LIMIT: usize = 32;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an AdmissionReview")]
pub struct Review {
    api_version: String,
    kind: String,
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    namespace: Option<String>,
    operation: Option<String>,
    dry_run: Option<bool>,
    object: Option<Value>,
    old_object: Option<Value>,
}

/// Worst last.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    #[default]
    Skipped,
    Passed,
    Pending,
    Unknown,
    Failed,
}

#[derive(Default)]
struct Outcome {
    standing: Standing,
    objections: Vec<Objection>,
    images: Vec<String>,
}

struct Objection {
    /// In enforce mode, it denies the pod.
    blocks: bool,
    /// `error[rule]`, `pending` or `unknown`
    label: String,
    about: String,
    /// The message first, and the cure last.
    lines: Vec<String>,
}

impl Review {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let review: Self = serde_json::from_slice(body).context("the body is no AdmissionReview")?;
        ensure!(review.kind == "AdmissionReview", "the body's kind is {:?}, and not AdmissionReview", review.kind);
        let versions = ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"];
        ensure!(
            versions.contains(&review.api_version.as_str()),
            "the apiVersion {:?} is not {}",
            review.api_version,
            versions[0]
        );
        let request = &review.request;
        ensure!(!request.uid.is_empty(), "the AdmissionReview's request has no uid");
        ensure!(
            !request.writes() || request.object.as_ref().is_some_and(Value::is_object),
            "the AdmissionReview's request has no object"
        );
        Ok(review)
    }
}

impl Request {
    fn writes(&self) -> bool {
        !matches!(self.operation.as_deref(), Some("DELETE" | "CONNECT"))
    }
}

impl Gate {
    pub(super) async fn answer(self: &Arc<Self>, review: Review, patience: Patience) -> Value {
        let (request, mode, mut outcome) = (&review.request, self.options.mode, Outcome::default());
        let object = request.object.as_ref().filter(|_| request.writes()).unwrap_or(&Value::Null);
        let namespace = request.namespace.as_deref().or(object["metadata"]["namespace"].as_str()).unwrap_or("default");
        match self.changed_containers(object, request.old_object.as_ref(), namespace, patience).await {
            Ok(containers) => self.judge_all(containers, namespace, patience, &mut outcome).await,
            Err(error) => {
                outcome.lacks_verdict(Standing::Unknown, self.denies_unknown(), "the object", &format!("{error:#}"))
            }
        }
        outcome.objections.sort_by_key(|objection| !objection.blocks);
        let blocks = outcome.objections.first().is_some_and(|objection| objection.blocks);
        let (allowed, verdict) = (
            !blocks || mode != Mode::Enforce,
            ["skipped", "passed", "pending", "unknown", "failed"][outcome.standing as usize],
        );
        let labels: Vec<&str> = outcome.objections.iter().map(|it| it.label.as_str()).collect();
        let mut response = json!({ "uid": request.uid, "allowed": allowed });
        if outcome.standing != Standing::Skipped {
            response["auditAnnotations"] =
                json!({ "verdict": verdict, "findings": shortened(&labels.join(", "), MESSAGE_LENGTH) });
        }
        if !allowed {
            let reasons: Vec<String> =
                outcome.objections.iter().filter(|it| it.blocks).map(Objection::in_full).collect();
            response["status"] = json!({ "code": 403, "reason": "Forbidden", "message": shortened(&reasons.join("\n"), MESSAGE_LENGTH) });
        }
        let warnings: Value = outcome
            .objections
            .iter()
            .filter(|it| allowed || !it.blocks)
            .flat_map(Objection::as_warnings)
            .take(WARNING_COUNT)
            .collect();
        if mode != Mode::Audit && warnings != json!([]) {
            response["warnings"] = warnings;
        }
        // A dry run gets the same answer, and leaves no record.
        if request.dry_run != Some(true) {
            self.metrics.count_review(verdict, allowed);
            if outcome.standing != Standing::Skipped {
                let (metadata, findings) = (&object["metadata"], outcome.objections.iter().map(Objection::headline));
                let name = metadata.get("name").filter(|name| **name != "").unwrap_or(&metadata["generateName"]);
                let fields = json!({
                    "uid": request.uid, "kind": object["kind"], "namespace": namespace, "name": name, "images": outcome.images,
                    "verdict": verdict, "allowed": allowed, "findings": findings.take(WARNING_COUNT).collect::<Value>(),
                });
                self.log.write(if blocks { "warning" } else { "info" }, "review", fields);
            }
        }
        json!({ "apiVersion": review.api_version, "kind": review.kind, "response": response })
    }

    /// An update is judged only for what it changes. Otherwise a faulty pod could not even lose its finalizers.
    async fn changed_containers(
        &self,
        object: &Value,
        old: Option<&Value>,
        namespace: &str,
        patience: Patience,
    ) -> Result<Vec<Container>> {
        let workload = Workload::of(object, &Spot::default())?;
        if !self.options.all_pods && !workload.asks_for_gpus() {
            return Ok(Vec::new());
        }
        let mut stores = Stores::new();
        for (kind, name) in workload.references().into_iter().take(REFERENCE_LIMIT) {
            if let Some(cluster) = &self.cluster
                && let Ok(object) = cluster.get(kind, namespace, &name, patience).await
            {
                stores.insert((kind, name), object.map(|object| Arc::clone(&object.store)));
            }
        }
        let before = old
            .and_then(|old| Workload::of(old, &Spot::default()).and_then(|old| old.containers(&stores)).ok())
            .unwrap_or_default();
        let is_new =
            |it: &Container| !before.iter().any(|old| old.essence() == it.essence() && old.placement == it.placement);
        Ok(workload
            .containers(&stores)?
            .into_iter()
            .filter(|it| !it.is_helper && !it.image.is_empty() && is_new(it))
            .collect())
    }

    /// All at once, so that one cold image does not keep the next from being started.
    async fn judge_all(
        self: &Arc<Self>,
        containers: Vec<Container>,
        namespace: &str,
        patience: Patience,
        outcome: &mut Outcome,
    ) {
        let scheduled: Vec<Scheduled> =
            containers.into_iter().map(|container| self.linter.schedule(container)).collect();
        let verdicts =
            futures_util::future::join_all(scheduled.iter().map(|it| self.verdict(it, namespace, patience))).await;
        for (scheduled, verdict) in scheduled.iter().zip(verdicts) {
            let container = &scheduled.container;
            let about = format!("container {} ({})", container.name, container.image);
            outcome.images.push(shortened(&container.image, 300));
            match &verdict {
                Verdict::Judged(_) => {}
                Verdict::Pending(why) => {
                    outcome.lacks_verdict(Standing::Pending, self.options.on_pending == Answer::Deny, &about, why)
                }
                Verdict::Unknown(why) => outcome.lacks_verdict(Standing::Unknown, self.denies_unknown(), &about, why),
            }
            let reports = if let Verdict::Judged(reports) = verdict {
                reports
            } else {
                Arc::new(ImageReport::without_image(&self.linter, scheduled))
            };
            self.weigh(&reports, &about, outcome);
        }
    }

    fn weigh(&self, reports: &[ImageReport], about: &str, outcome: &mut Outcome) {
        outcome.standing = outcome.standing.max(Standing::Passed);
        for (report, finding) in
            reports.iter().flat_map(|report| report.findings.iter().map(move |finding| (report, finding)))
        {
            let blocks = finding.fails(&self.linter.rules);
            let standing = match () {
                () if finding.unknown => Standing::Unknown,
                () if blocks => Standing::Failed,
                () if finding.severity > Severity::Note => Standing::Passed,
                () => continue,
            };
            let (label, mut lines) = (format!("{}[{}]", finding.word(), finding.rule), finding.lines());
            lines.splice(1..1, report.remarks().iter().map(|remark| printable(remark)));
            outcome.standing = outcome.standing.max(standing);
            if !outcome
                .objections
                .iter()
                .any(|known| (&known.label, &known.lines[0], known.about.as_str()) == (&label, &lines[0], about))
            {
                outcome.objections.push(Objection { blocks, label, about: about.to_owned(), lines });
            }
        }
    }

    fn denies_unknown(&self) -> bool {
        self.options.on_unknown.map_or(self.linter.rules.fail_on_unknown, |answer| answer == Answer::Deny)
    }

    /// The logins for this image, and words on the secrets that could not be used.
    pub(super) async fn pull_secrets(
        &self,
        names: &[String],
        namespace: &str,
        image: &Reference,
        patience: Patience,
    ) -> (Vec<Arc<Credentials>>, String) {
        let (mut logins, mut unread) = (Vec::new(), String::new());
        for name in names.iter().take(REFERENCE_LIMIT) {
            let origin = format!("the pull secret {name}");
            let login = async {
                let secret = self.cluster.as_ref().context("imglint runs outside a cluster")?.get(
                    StoreKind::Secret,
                    namespace,
                    name,
                    patience,
                );
                Credentials::in_pull_secret(&secret.await?.context("it does not exist")?.auths, image, &origin)
            };
            match login.await {
                Ok(login) => logins.extend(login.map(Arc::new)),
                Err(error) => unread += &format!("; cannot use {origin}: {error}"),
            }
        }
        (logins, unread)
    }
}

impl Outcome {
    fn lacks_verdict(&mut self, standing: Standing, blocks: bool, about: &str, why: &str) {
        self.standing = self.standing.max(standing);
        let label = if standing == Standing::Pending { "pending" } else { "unknown" }.to_owned();
        self.objections.push(Objection {
            blocks,
            label,
            about: about.to_owned(),
            lines: vec![printable(&format!("not judged: {why}"))],
        });
    }
}

impl Objection {
    fn headline(&self) -> String {
        shortened(&printable(&format!("{}: {}, in {}", self.label, self.lines[0], self.about)), MESSAGE_LENGTH)
    }

    fn in_full(&self) -> String {
        [self.headline()].into_iter().chain(self.lines[1..].iter().cloned()).collect::<Vec<_>>().join("\n  ")
    }

    /// A warning is one short line, so the fix gets its own. One that would be cut is left out.
    fn as_warnings(&self) -> Vec<String> {
        let fix = self.lines.last().filter(|line| line.starts_with("fix") && line.len() < WARNING_LENGTH - 10);
        [self.headline()].iter().chain(fix).map(|line| shortened(&format!("imglint: {line}"), WARNING_LENGTH)).collect()
    }
}
