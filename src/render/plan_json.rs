//! What a fix does and leaves, for tools.

use indexmap::IndexMap;
use serde::Serialize;

use crate::base::doubt::Unjudged;
use crate::image::Digest;
use crate::input::InputImage;
use crate::nccl::Readiness;
use crate::patch::Plan;
use crate::report::{Finding, SCHEMA};

#[derive(Serialize)]
pub struct PlansJson<'a> {
    schema: u32,
    images: Vec<PlanJson<'a>>,
    /// The digest of the patched image.
    written: Option<&'a str>,
}

#[derive(Serialize)]
struct PlanJson<'a> {
    reference: &'a str,
    digest: &'a str,
    platform: String,
    steps: Vec<StepJson<'a>>,
    /// `None` unsets it.
    env: IndexMap<&'a str, Option<&'a str>>,
    paths: Vec<&'a String>,
    readiness: Vec<ReadinessJson<'a>>,
    remaining: Vec<RemainingJson>,
    unjudged: &'a [Unjudged],
}

#[derive(Serialize)]
struct StepJson<'a> {
    rule: &'a str,
    message: &'a str,
    actions: Vec<String>,
}

#[derive(Serialize)]
struct ReadinessJson<'a> {
    stack: &'a str,
    fabric: &'a str,
    before: Readiness,
    after: Readiness,
    worse: bool,
}

#[derive(Serialize)]
struct RemainingJson {
    finding: Finding,
    reason: String,
}

pub fn plans_as_json<'a>(
    reference: &'a str,
    patched: &[(InputImage<'a>, &'a Plan)],
    written: Option<&'a Digest>,
) -> PlansJson<'a> {
    let images = patched.iter().map(|&(image, plan)| PlanJson::new(reference, image, plan)).collect();
    PlansJson { schema: SCHEMA, images, written: written.map(Digest::as_str) }
}

impl<'a> PlanJson<'a> {
    fn new(reference: &'a str, image: InputImage<'a>, plan: &'a Plan) -> Self {
        let steps = plan.steps.iter().map(|step| StepJson {
            rule: &step.rule,
            message: &step.message,
            actions: step.fix.actions.iter().map(ToString::to_string).collect(),
        });
        let readiness = plan.readiness.iter().map(|it| ReadinessJson {
            stack: &it.stack,
            fabric: &it.fabric,
            before: it.before,
            after: it.after,
            worse: it.is_worse(),
        });
        let remaining = plan
            .remaining
            .iter()
            .map(|(finding, why)| RemainingJson { finding: Finding::from(finding), reason: why.to_string() });
        Self {
            reference,
            digest: image.digest().as_str(),
            platform: image.config().platform.to_string(),
            steps: steps.collect(),
            env: plan.variables.iter().map(|(name, value)| (name.as_str(), value.as_deref())).collect(),
            paths: plan.files.keys().collect(),
            readiness: readiness.collect(),
            remaining: remaining.collect(),
            unjudged: &plan.unjudged,
        }
    }
}
