//! One AdmissionReview, and its answer.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tracing::Level;

use super::containers::Objects;
use super::images::{Judgement, Verdict};
use super::memo::Patience;
use super::memory::NoRoom;
use super::options::{Answer, Mode};
use super::outcome::{Outcome, Standing};
use super::submitted::Submitted;
use super::{Gate, log};
use crate::base::text::shortened;
use crate::lint::lint_without_image;

const UID_LIMIT: usize = 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an AdmissionReview")]
pub struct Review<'a> {
    api_version: String,
    kind: String,
    #[serde(borrow)]
    request: Request<'a>,
}

/// The objects stay text until there is room for them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: String,
    namespace: Option<String>,
    operation: Option<String>,
    dry_run: Option<bool>,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

impl<'a> Review<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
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
        ensure!(request.uid.len() <= UID_LIMIT, "the AdmissionReview's uid is over the limit of {UID_LIMIT} bytes");
        ensure!(
            !request.writes() || request.object.is_some_and(|object| object.get().starts_with('{')),
            "the AdmissionReview's request has no object"
        );
        Ok(review)
    }
}

impl Request<'_> {
    fn writes(&self) -> bool {
        !matches!(self.operation.as_deref(), Some("DELETE" | "CONNECT"))
    }
}

impl Gate {
    pub(super) async fn answer(self: &Arc<Self>, review: Review<'_>, patience: Patience) -> Value {
        let request = &review.request;
        let mut outcome = Outcome::default();
        let mut submitted = Submitted::default();
        let mut images = Vec::new();
        if let Some(new) = request.object.filter(|_| request.writes()) {
            let objects = Objects { new, old: request.old_object, namespace: request.namespace.as_deref() };
            match self.take_in(&objects, patience, &mut submitted).await {
                Ok(_share) => images = self.judge_all(&mut submitted, patience, &mut outcome).await,
                Err(error) => {
                    let is_busy = matches!(error.downcast_ref(), Some(NoRoom::NotNow));
                    let standing = if is_busy { Standing::Pending } else { Standing::Unknown };
                    outcome.lacks_verdict(standing, self.denies(standing), "the object", &format!("{error:#}"));
                }
            }
        }
        let allowed = !outcome.blocks() || self.options.mode != Mode::Enforce;
        let verdict = outcome.standing.word();
        // A dry run gets the same answer, and leaves no record.
        if request.dry_run != Some(true) {
            self.metrics.count_review(verdict, allowed);
            if outcome.standing != Standing::Skipped {
                let fields = json!({
                    "uid": request.uid, "kind": submitted.kind, "namespace": submitted.namespace, "name": submitted.name,
                    "images": images, "verdict": verdict, "allowed": allowed, "findings": outcome.headlines(),
                });
                log::record(if outcome.blocks() { Level::WARN } else { Level::INFO }, "review", fields);
            }
        }
        let response = self.response(&request.uid, &outcome, allowed);
        json!({ "apiVersion": review.api_version, "kind": review.kind, "response": response })
    }

    /// It denies nothing. A pod's variables cannot change once it exists.
    pub(super) async fn mutate(self: &Arc<Self>, review: Review<'_>, patience: Patience) -> Value {
        let request = &review.request;
        let mut response = json!({ "uid": request.uid, "allowed": true });
        let mut submitted = Submitted::default();
        if let Some(pod) = request.object.filter(|_| request.operation.as_deref().is_none_or(|it| it == "CREATE"))
            && let Some(mutation) = self.mutation(pod, request.namespace.as_deref(), patience, &mut submitted).await
        {
            mutation.add_to(&mut response);
            if request.dry_run != Some(true) {
                mutation.rules.iter().for_each(|rule| self.metrics.count_fix(rule));
                let fields = json!({
                    "uid": request.uid, "namespace": submitted.namespace, "name": submitted.name, "fixed": mutation.records,
                });
                log::record(Level::INFO, "mutation", fields);
            }
        }
        json!({ "apiVersion": review.api_version, "kind": review.kind, "response": response })
    }

    fn response(&self, uid: &str, outcome: &Outcome, allowed: bool) -> Value {
        let mut response = json!({ "uid": uid, "allowed": allowed });
        if outcome.standing != Standing::Skipped {
            response["auditAnnotations"] = json!({ "verdict": outcome.standing.word(), "findings": outcome.labels() });
        }
        if !allowed {
            response["status"] = json!({ "code": 403, "reason": "Forbidden", "message": outcome.message() });
        }
        let warnings = outcome.warnings(!allowed);
        if self.options.mode != Mode::Audit && !warnings.is_empty() {
            response["warnings"] = warnings.into();
        }
        response
    }

    /// All at once, so that one cold image does not keep the next from being started. Returns the images' names.
    async fn judge_all(
        self: &Arc<Self>,
        submitted: &mut Submitted,
        patience: Patience,
        outcome: &mut Outcome,
    ) -> Vec<String> {
        let candidates = std::mem::take(&mut submitted.candidates);
        let verdicts = candidates.iter().map(|candidate| self.verdict(candidate, &submitted.namespace, patience));
        let verdicts = futures_util::future::join_all(verdicts).await;
        let mut images = Vec::new();
        for (candidate, verdict) in candidates.iter().zip(verdicts) {
            let container = &candidate.scheduled.container;
            let image = shortened(&container.image, 300);
            let about = format!("container {} ({image})", shortened(&container.name, 300));
            let mut without_image = |standing: Standing, why: String| {
                outcome.lacks_verdict(standing, self.denies(standing), &about, &why);
                Arc::new(Judgement {
                    reports: lint_without_image(&self.linter.rules, &candidate.scheduled),
                    settings: Vec::new(),
                })
            };
            let judgement = match verdict {
                Verdict::Judged(judgement) => judgement,
                Verdict::Pending(why) => without_image(Standing::Pending, why),
                Verdict::Unknown(why) => without_image(Standing::Unknown, why),
            };
            outcome.weigh(&judgement.reports, &about, &self.linter.rules);
            images.push(image);
        }
        for part in &submitted.skipped {
            outcome.lacks_verdict(
                Standing::Unknown,
                self.linter.rules.threshold.counts_unknown,
                &part.what,
                &part.doubt.why,
            );
        }
        if outcome.standing == Standing::Unknown {
            submitted.unread.iter().for_each(|cause| outcome.explain(cause));
        }
        images
    }

    /// Whether the lack of a verdict is held against a pod.
    fn denies(&self, standing: Standing) -> bool {
        let answer =
            if standing == Standing::Pending { Some(self.options.on_pending) } else { self.options.on_unknown };
        answer.map_or(self.linter.rules.threshold.counts_unknown, |answer| answer == Answer::Deny)
    }
}
