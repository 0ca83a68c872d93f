//! The answer of `/mutate`: a pod with the variables that are proved to mend it.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Gate;
use super::containers::Objects;
use super::images::Verdict;
use super::memo::Patience;
use super::submitted::Submitted;
use crate::base::text::{listed, shortened};
use crate::workload::changes;

const ANNOTATION: &str = "imglint/fixed";
const ANNOTATION_LENGTH: usize = 4000;

#[derive(Default)]
pub struct Mutation {
    operations: Vec<Value>,
    /// One for each variable, such as `main: LD_LIBRARY_PATH (nccl-plugin-unreachable)`.
    pub records: Vec<String>,
    /// For each container, the rules whose findings are mended.
    pub rules: Vec<String>,
}

impl Gate {
    /// `None` when there is nothing to mend, or when any part of the pod has no verdict yet.
    pub(super) async fn mutation(
        self: &Arc<Self>,
        pod: &RawValue,
        namespace: Option<&str>,
        patience: Patience,
        submitted: &mut Submitted,
    ) -> Option<Mutation> {
        let mut share = self.take_in(&Objects { new: pod, old: None, namespace }, patience, submitted).await.ok()?;
        // A controller would find its template changed, and its pods come by here anyway.
        submitted.kind.as_ref().filter(|kind| *kind == "Pod" && submitted.skipped.is_empty())?;
        let verdicts =
            submitted.candidates.iter().map(|candidate| self.verdict(candidate, &submitted.namespace, patience));
        let certain = |verdict| match verdict {
            Verdict::Judged(judgement) => Some(judgement).filter(|it| it.is_certain()),
            Verdict::Pending(_) | Verdict::Unknown(_) => None,
        };
        let judgements: Vec<_> =
            futures_util::future::join_all(verdicts).await.into_iter().map(certain).collect::<Option<_>>()?;
        judgements.iter().find(|it| !it.settings.is_empty())?;
        let held: usize = submitted.candidates.iter().map(|candidate| candidate.weight).sum();
        share.at_least(held + super::weight::parsed(pod.get().as_bytes())).ok()?;
        let pod: Value = share.work(|| serde_json::from_str(pod.get())).ok()?;
        let mut mutation = Mutation::default();
        for (candidate, judgement) in submitted.candidates.iter().zip(&judgements) {
            let container = &candidate.scheduled.container;
            let Ok(changes) = changes(&pod, &container.image_at, &judgement.settings) else { continue };
            mutation.operations.extend(changes.iter().flat_map(|change| change.operations("")));
            let settings = judgement.settings.iter();
            mutation.records.extend(
                settings.clone().map(|it| format!("{}: {} ({})", container.name, it.name, listed(&it.rules, 8))),
            );
            mutation.rules.extend(settings.flat_map(|it| it.rules.clone()).collect::<BTreeSet<_>>());
        }
        mutation.records.first()?;
        mutation.operations.push(annotation(&pod, &mutation.records));
        Some(mutation)
    }
}

/// Another webhook may add a container, and the API server then asks again.
fn annotation(pod: &Value, records: &[String]) -> Value {
    let annotations = &pod["metadata"]["annotations"];
    let earlier = annotations[ANNOTATION].as_str().into_iter().flat_map(|text| text.split("; "));
    let all: indexmap::IndexSet<&str> = earlier.chain(records.iter().map(String::as_str)).collect();
    let text = shortened(&Vec::from_iter(all).join("; "), ANNOTATION_LENGTH);
    let (path, value) = match annotations {
        Value::Object(_) => (format!("/metadata/annotations/{}", ANNOTATION.replace('/', "~1")), text.into()),
        _ if pod["metadata"].is_object() => ("/metadata/annotations".to_owned(), json!({ ANNOTATION: text })),
        _ => ("/metadata".to_owned(), json!({ "annotations": { ANNOTATION: text } })),
    };
    json!({ "op": "add", "path": path, "value": value })
}

impl Mutation {
    pub fn add_to(&self, response: &mut Value) {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(json!(self.operations).to_string()).into();
    }
}
