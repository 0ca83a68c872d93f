//! What each kind of object runs. An operator that puts its pods together from parts has a file here, and any other
//! kind is read by its shape.

mod argo;
mod dynamo;
mod kserve;
mod nim;
mod ray;
mod shape;
mod trainer;

use super::node::Node;
use super::reader::Reader;
use super::{DATA, Malformed};
use crate::base::doubt::Doubt;
use crate::base::pattern::Glob;

/// It is there for other objects to refer to.
pub fn is_shared(object: &Node) -> bool {
    let ends = ["ServingRuntime", "TrainingRuntime", "WorkflowTemplate", "LLMInferenceServiceConfig"];
    object.text_at("kind").is_some_and(|kind| ends.iter().any(|end| kind.ends_with(end)))
}

pub fn read(reader: &mut Reader) -> Result<(), Malformed> {
    let version = reader.object.text_at("apiVersion").unwrap_or_default();
    // Other projects use the same kinds, such as Workflow and InferenceService.
    let is_in = |group: &str| version.split_once('/').is_none_or(|(own, _)| own == group);
    let is_shared = is_shared(&reader.object);
    let read = match reader.workload.kind.as_str() {
        "Workflow" | "WorkflowTemplate" | "ClusterWorkflowTemplate" | "CronWorkflow" if is_in("argoproj.io") => {
            argo::read
        }
        _ if is_shared && reader.library.is_used(&reader.object) => return Ok(()),
        "DynamoGraphDeployment" if is_in("nvidia.com") => dynamo::graph,
        "DynamoComponentDeployment" if is_in("nvidia.com") => dynamo::component,
        "NIMService" if is_in("apps.nvidia.com") => nim::service,
        "NIMPipeline" if is_in("apps.nvidia.com") => nim::pipeline,
        "NIMCache" if is_in("apps.nvidia.com") => nim::cache,
        "TrainJob" if is_in("trainer.kubeflow.org") => trainer::job,
        "TrainingRuntime" | "ClusterTrainingRuntime" if is_in("trainer.kubeflow.org") => trainer::runtime,
        "InferenceService" if is_in("serving.kserve.io") => kserve::inference_service,
        "LLMInferenceService" if is_in("serving.kserve.io") => kserve::llm_service,
        "LLMInferenceServiceConfig" if is_in("serving.kserve.io") => kserve::llm_config,
        "RayCluster" | "RayJob" | "RayCronJob" | "RayService" if is_in("ray.io") => ray::read,
        _ => return shape::read(reader),
    };
    read(reader)?;
    let workload = &reader.workload;
    // It is not laid out as its type is, perhaps since it is of a later version.
    if !is_shared && workload.templates.is_empty() && workload.skipped.is_empty() && reader.inner.is_empty() {
        shape::read(reader)?;
    }
    Ok(())
}

fn text(text: &str) -> Node<'static> {
    Node::made(text, None)
}

fn words(words: &[&str]) -> Node<'static> {
    Node::list(words.iter().map(|word| text(word)))
}

fn no_image() -> Doubt {
    Doubt::new("it names no image").help("give it one in the manifest")
}

/// For a container whose operator works out how many GPUs it needs.
fn with_gpus(container: Node) -> Node {
    let resources = container.get("resources");
    let names = ["limits", "requests"].into_iter().flat_map(|side| resources.get(side).fields().into_keys());
    let mut gpus = names.filter(|name| Glob::any(&DATA.gpu_resources, name));
    if gpus.next().is_some() || resources.get("claims").exists() || !container.is_map() {
        return container;
    }
    let limits = resources.get("limits").patched(Node::map([("nvidia.com/gpu", text("1"))]));
    container.with("resources.limits", limits)
}
