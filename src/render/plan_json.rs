//! What a fix does and leaves, for tools.

use serde_json::{Value, json};

use crate::image::{Digest, Image};
use crate::patch::Plan;
use crate::report::{Finding, SCHEMA};

/// `written` is the digest of the patched image.
pub fn plans_as_json(reference: &str, patched: &[(&Image, &Plan)], written: Option<&Digest>) -> Value {
    let image = |(image, plan): &(&Image, &Plan)| {
        let steps = plan.steps.iter().map(|step| {
            let actions: Value = step.fix.actions.iter().map(ToString::to_string).collect();
            json!({ "rule": step.rule, "message": step.message, "actions": actions })
        });
        let readiness = plan.readiness.iter().map(|it| {
            let before = it.before;
            let after = it.after;
            json!({ "stack": it.stack, "fabric": it.fabric, "before": before, "after": after, "worse": it.is_worse() })
        });
        let remaining = plan
            .remaining
            .iter()
            .map(|(finding, refusal)| json!({ "finding": Finding::from(finding), "reason": refusal.to_string() }));
        json!({
            "reference": reference,
            "digest": image.digest.as_str(),
            "platform": image.platform.to_string(),
            "steps": steps.collect::<Value>(),
            "env": plan.variables.iter().cloned().collect::<Value>(),
            "paths": plan.files.keys().cloned().collect::<Value>(),
            "readiness": readiness.collect::<Value>(),
            "remaining": remaining.collect::<Value>(),
            "unjudged": plan.unjudged,
        })
    };
    let images: Value = patched.iter().map(image).collect();
    json!({ "schema": SCHEMA, "images": images, "written": written.map(Digest::as_str) })
}
