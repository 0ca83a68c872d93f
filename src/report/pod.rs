//! One container of a workload, at one place.

use serde::{Deserialize, Serialize};

use super::finding::Line;
use super::image::ImageReport;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodReport {
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// Which of the workload's templates it is in.
    pub role: Option<String>,
    pub container: String,
    pub location: Line,
    /// Why its image was not judged. It then has the findings of the pod's own rules alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(flatten)]
    pub image: ImageReport,
}

impl PodReport {
    /// `PyTorchJob ml/llama, Worker, container pytorch`
    pub fn title(&self) -> String {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let role = self.role.as_ref().map(|role| format!("{role}, ")).unwrap_or_default();
        format!("{} {namespace}{}, {role}container {}", self.kind, self.name, self.container)
    }
}
