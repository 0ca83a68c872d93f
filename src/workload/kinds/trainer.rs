//! Kubeflow Trainer: a TrainJob on top of its runtime's JobSet.
//! After kubeflow/trainer, pkg/runtime/framework/plugins/jobset/builder.go.

use serde_json::json;

use super::no_image;
use crate::workload::Malformed;
use crate::workload::node::Node;
use crate::workload::reader::{Pod, Reader};

const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The job and the container that train. Early releases called them `trainer-node` and `trainer`.
const NODE_NAMES: [&str; 3] = ["node", "trainer-node", "trainer"];

pub fn job(reader: &mut Reader) -> Result<(), Malformed> {
    let spec = reader.object.get("spec");
    let name = spec.text_at("runtimeRef.name").unwrap_or_default();
    let (kind, runtime) = if spec.is("runtimeRef.kind", "TrainingRuntime") {
        ("TrainingRuntime", reader.find("TrainingRuntime", &name))
    } else {
        ("ClusterTrainingRuntime", reader.library.find("ClusterTrainingRuntime", &name, None))
    };
    match runtime {
        Some(runtime) => {
            reader.library.mark_used(&runtime);
            add(reader, &runtime.get("spec"), &spec, Pod::default())
        }
        None if spec.get("trainer.image").exists() => {
            let job = json!({ "name": "node", "template": { "spec": { "template": { "spec": { "containers": [{ "name": "node" }] } } } } });
            let runtime = Node::made(json!({ "template": { "spec": { "replicatedJobs": [job] } } }), None);
            let gaps = vec![reader.library.missing(kind, &name).about("what its runtime adds to the pod")];
            add(reader, &runtime, &spec, Pod { gaps, ..Pod::default() })
        }
        None => {
            reader.skip("", reader.library.missing(kind, &name));
            Ok(())
        }
    }
}

/// As a TrainJob that changes nothing would run it.
pub fn runtime(reader: &mut Reader) -> Result<(), Malformed> {
    let spec = reader.object.get("spec");
    add(reader, &spec, &Node::Absent, Pod::default())
}

fn add<'a>(reader: &mut Reader<'a>, runtime: &Node<'a>, train_job: &Node<'a>, base: Pod<'a>) -> Result<(), Malformed> {
    let jobs = runtime.get("template.spec.replicatedJobs").items();
    let is_labelled =
        |job: &Node| job.get("template.metadata.labels").key(STEP_LABEL).text().is_some_and(|it| it == "trainer");
    let is_node = |named: &Node| NODE_NAMES.iter().any(|name| named.is("name", name));
    let has_label = jobs.iter().any(is_labelled);
    let is_mpi = runtime.get("mlPolicy.mpi").exists();
    reader.workload.mpi = reader.workload.mpi.with_implementation(&runtime.get("mlPolicy.mpi"));
    let launcher_is_node = runtime.is("mlPolicy.mpi.runLauncherAsNode", "true");
    let trainer = train_job.get("trainer");
    let nodes = trainer.count("numNodes").or(runtime.count("mlPolicy.numNodes")).unwrap_or(1);
    for job in &jobs {
        reader.spend(train_job)?;
        let role = job.text_at("name");
        let is_trainer = if has_label { is_labelled(job) } else { is_node(job) };
        let mut template =
            overridden(job.get("template.spec.template"), role.as_deref().unwrap_or_default(), train_job);
        template = template.changing("spec.containers", |mut container| {
            if is_node(&container) && is_trainer {
                container = container.patched(trainer.pick(&["image", "command", "args"]));
            }
            if is_node(&container) && (is_trainer || launcher_is_node && is_node(job)) {
                let resources = trainer.get("resourcesPerNode").pick(&["limits", "requests"]).or(Node::Absent);
                container = container.with("resources", resources).setting(&trainer.get("env"));
            }
            container
        });
        let copies = match () {
            () if is_mpi && is_node(job) => nodes.saturating_sub(launcher_is_node.into()).max(1),
            () if is_trainer && !is_mpi => nodes,
            () => 1,
        };
        let pod = Pod { role, metadata: template.get("metadata"), spec: template.get("spec"), copies, ..base.clone() };
        reader.add_assembled(pod, &no_image())?;
    }
    reader.join(0);
    Ok(())
}

/// Each release has had its own field for this.
fn overridden<'a>(template: Node<'a>, job: &str, train_job: &Node<'a>) -> Node<'a> {
    let is_for_job = |change: &Node| {
        change
            .get("targetJobs")
            .items()
            .iter()
            .any(|it| it.is("name", job) || it.text().is_some_and(|name| name == job))
    };
    let of_spec = train_job.get("podSpecOverrides").items().into_iter().filter(is_for_job);
    let of_template = train_job.get("podTemplateOverrides").items().into_iter().filter(is_for_job);
    let patches = train_job.get("runtimePatches").items().into_iter();
    let patched_jobs = patches.flat_map(|it| it.get("trainingRuntimeSpec.template.spec.replicatedJobs").items());
    of_spec
        .map(|spec| Node::map([("spec", spec)]))
        .chain(of_template)
        .chain(patched_jobs.filter(|it| it.is("name", job)).map(|it| it.get("template.spec.template")))
        .fold(template, Node::patched)
}
