//! What a review brings to be judged.

use std::sync::Arc;

use serde_json::Value;

use super::logins::PullSecrets;
use crate::assess::Scheduled;
use crate::base::doubt::Unjudged;
use crate::base::text::shortened;

pub const NOTE_LIMIT: usize = 8;
/// What is kept of a review's object.
#[derive(Default)]
pub struct Submitted {
    pub kind: Option<String>,
    pub name: Option<String>,
    pub namespace: String,
    pub candidates: Vec<Candidate>,
    /// The parts of it that cannot be judged.
    pub skipped: Vec<Unjudged>,
    /// The objects that could not be read, each with the cause.
    pub unread: Vec<String>,
}

impl Submitted {
    pub fn of(object: &Value, namespace: Option<&str>) -> Self {
        let metadata = &object["metadata"];
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(|it| shortened(it, NAME_LENGTH));
        let namespace = namespace.map(|it| shortened(it, NAME_LENGTH)).or_else(|| text(&metadata["namespace"]));
        Self {
            kind: text(&object["kind"]),
            name: text(&metadata["name"]).or_else(|| text(&metadata["generateName"])),
            namespace: namespace.unwrap_or_else(|| "default".into()),
            ..Self::default()
        }
    }
}

/// A container to judge.
pub struct Candidate {
    pub scheduled: Arc<Scheduled>,
    pub pull_secrets: PullSecrets,
    pub weight: usize,
}

pub const NAME_LENGTH: usize = 300;
