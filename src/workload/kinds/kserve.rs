//! KServe: an InferenceService on top of its ServingRuntime, and an LLMInferenceService on top of its configs.
//! After kserve/kserve, pkg/controller/v1beta1/inferenceservice and pkg/controller/v1alpha1/llmisvc.

use super::{no_image, text, with_gpus};
use crate::base::doubt::Doubt;
use crate::target::Span;
use crate::workload::Malformed;
use crate::workload::node::Node;
use crate::workload::reader::{Pod, Reader};

const SERVER: &str = "kserve-container";
const WORKER: &str = "worker-container";
/// Before `model`, each format had a field of its own.
const FORMAT_FIELDS: [&str; 10] =
    ["huggingface", "triton", "pytorch", "tensorflow", "onnx", "sklearn", "xgboost", "lightgbm", "paddle", "pmml"];
const CONTAINER_FIELDS: [&str; 9] =
    ["image", "command", "args", "workingDir", "env", "envFrom", "resources", "volumeMounts", "securityContext"];
const POD_FIELDS: [&str; 10] = [
    "serviceAccountName",
    "containers",
    "initContainers",
    "volumes",
    "nodeSelector",
    "affinity",
    "securityContext",
    "imagePullSecrets",
    "hostNetwork",
    "resourceClaims",
];
const RUNTIME_KINDS: &str = "ServingRuntime,ClusterServingRuntime";
const CONFIG: &str = "LLMInferenceServiceConfig";

pub fn inference_service(reader: &mut Reader) -> Result<(), Malformed> {
    predictor(reader)?;
    for role in ["transformer", "explainer"] {
        let component = reader.object.get("spec").key(role);
        if component.get("containers").exists() {
            let pod = pod(reader, role, &Node::Absent, &component, Span::One);
            reader.add_assembled(pod, &no_image())?;
        }
    }
    Ok(())
}

fn pod<'a>(reader: &Reader<'a>, role: &str, runtime: &Node<'a>, component: &Node<'a>, span: Span) -> Pod<'a> {
    let layers = [runtime, &reader.object.get("metadata"), component].map(|it| it.pick(&["annotations", "labels"]));
    let metadata = layers.into_iter().fold(Node::Absent, Node::patched);
    let spec = runtime.pick(&POD_FIELDS).patched(component.pick(&POD_FIELDS));
    Pod { role: Some(role.to_owned()), metadata, spec, span, ..Pod::default() }
}

fn predictor(reader: &mut Reader) -> Result<(), Malformed> {
    let predictor = reader.object.get("spec.predictor");
    let workers = predictor.get("workerSpec");
    let span = if workers.exists() { Span::Many } else { Span::One };
    let older = FORMAT_FIELDS.iter().find(|format| predictor.get(format).exists());
    let model = predictor
        .get("model")
        .or(older.map(|it| predictor.get(it).with("modelFormat.name", text(it))).unwrap_or_default());
    let mut gaps = Vec::new();
    let mut imageless = no_image();
    let runtime = match model.exists().then(|| runtime(reader, &model, workers.exists())) {
        None => Node::Absent,
        Some(Ok(runtime)) => {
            reader.library.mark_used(&runtime);
            runtime.get("spec")
        }
        Some(Err(doubt)) => {
            gaps.push(doubt.clone().about("what its runtime adds to the pod"));
            imageless = doubt;
            Node::Absent
        }
    };
    let mut head = pod(reader, "predictor", &runtime, &predictor, span);
    if model.exists() {
        let (name, server) = merged(&runtime, SERVER, &model);
        let server = versioned(server, &model);
        let others = head.spec.get("containers").items().into_iter().filter(|it| it.text_at("name") != name);
        let server = if workers.exists() { with_gpus(server) } else { server };
        head.spec = head.spec.with("containers", Node::list([server].into_iter().chain(others)));
    }
    if head.spec.get("containers").exists() {
        reader.add_assembled(Pod { gaps: gaps.clone(), ..head }, &imageless)?;
    }
    if workers.exists() {
        let runtime = runtime.get("workerSpec");
        let own = workers.get("containers").items().into_iter().next().unwrap_or_default();
        let pod = pod(reader, "workerSpec", &runtime, &workers, span);
        let spec = pod.spec.with("containers", Node::list([with_gpus(merged(&runtime, WORKER, &own).1)]));
        reader.add_assembled(Pod { spec, gaps, ..pod }, &imageless)?;
    }
    Ok(())
}

/// The runtime's container of this name, or else its first, under the service's own fields. Arguments are added to
/// the runtime's, and do not replace them.
fn merged<'a>(runtime: &Node<'a>, name: &str, own: &Node<'a>) -> (Option<String>, Node<'a>) {
    let containers = runtime.get("containers").items();
    let base = containers.iter().find(|it| it.is("name", name)).or(containers.first()).cloned();
    let base = base.unwrap_or_else(|| Node::map([("name", text(name))]));
    let arguments = Node::list([base.get("args").items(), own.get("args").items()].concat());
    (base.text_at("name"), base.patched(own.pick(&CONTAINER_FIELDS)).with("args", arguments))
}

/// `runtimeVersion` replaces the tag of the runtime's image.
fn versioned<'a>(server: Node<'a>, model: &Node<'a>) -> Node<'a> {
    let version = model.get("runtimeVersion");
    let (Some(image), Some(tag), None) = (server.text_at("image"), version.text(), model.text_at("image")) else {
        return server;
    };
    let repository = image.rsplit_once(':').filter(|(_, old)| !old.contains('/')).map_or(&*image, |(name, _)| name);
    if image.contains('@') {
        server
    } else {
        server.with("image", Node::made(format!("{repository}:{tag}"), version.spot()))
    }
}

/// By its name, or else the one that is chosen for the model's format. The namespace's own come first.
fn runtime<'a>(reader: &Reader<'a>, model: &Node<'a>, has_workers: bool) -> Result<Node<'a>, Doubt> {
    let library = reader.library;
    if let Some(name) = model.text_at("runtime") {
        let found = reader.find("ServingRuntime", &name).or_else(|| library.find("ClusterServingRuntime", &name, None));
        return found.ok_or_else(|| reader.library.missing(RUNTIME_KINDS, &name));
    }
    let format = model.text_at("modelFormat.name").unwrap_or_default();
    let version = model.text_at("modelFormat.version");
    let protocol = model.text_at("protocolVersion");
    let priority = |runtime: &Node| {
        let spec = runtime.get("spec");
        let protocols = spec.get("protocolVersions").items();
        let speaks =
            |wanted: &String| protocols.is_empty() || protocols.iter().filter_map(Node::text).any(|it| it == *wanted);
        let fits = !spec.is("disabled", "true")
            && !spec.is("multiModel", "true")
            && spec.get("workerSpec").exists() == has_workers
            && protocol.as_ref().is_none_or(speaks);
        let is_for_model = |it: &Node| {
            it.is("autoSelect", "true")
                && it.is("name", &format)
                && version.as_ref().is_none_or(|own| it.is("version", own))
        };
        let formats = spec.get("supportedModelFormats").items();
        formats.iter().filter(|it| fits && is_for_model(it)).map(|it| it.count("priority").unwrap_or(0)).max()
    };
    let best = |runtimes: Vec<Node<'a>>| {
        let ranked = runtimes.into_iter().rev().filter_map(|runtime| Some((priority(&runtime)?, runtime)));
        ranked.max_by_key(|(priority, _)| *priority).map(|(_, runtime)| runtime)
    };
    best(library.all("ServingRuntime", reader.workload.namespace.as_deref()))
        .or_else(|| best(library.all("ClusterServingRuntime", None)))
        .ok_or_else(|| {
            Doubt::new(format!("no ServingRuntime {} is chosen for the model format {format}", library.place()))
                .help(library.help(RUNTIME_KINDS))
        })
}

pub fn llm_service(reader: &mut Reader) -> Result<(), Malformed> {
    let own = reader.object.get("spec");
    let mut spec = Node::Absent;
    let mut missing = Vec::new();
    for name in own.get("baseRefs").items().iter().filter_map(|it| it.text_at("name")) {
        match config(reader, &name)? {
            Some(config) => spec = spec.patched(config),
            None => missing.push(reader.library.missing(CONFIG, &name)),
        }
    }
    let spec = spec.patched(own);
    let is_split = spec.get("prefill").exists();
    let sides = [("", if is_split { "decode-" } else { "" }), ("prefill.", "prefill-")];
    for (path, side) in sides.into_iter().take(1 + usize::from(is_split)) {
        let part = |field: &str| spec.get(&format!("{path}{field}"));
        let has_workers = part("worker").exists();
        let parallel = if part("parallelism.pipeline").exists() { "pipeline" } else { "data" };
        let end = if has_workers { format!("worker-{parallel}-parallel") } else { "template".to_owned() };
        let preset_name = format!("kserve-config-llm-{side}{end}");
        let preset = config(reader, &preset_name)?;
        let no_preset = preset.is_none().then(|| reader.library.missing(CONFIG, &preset_name));
        let preset = preset.unwrap_or_default();
        for field in ["template", "worker"].into_iter().take(1 + usize::from(has_workers)) {
            let role = format!("{path}{field}");
            let mut pod_spec = preset.get(&role).patched(part(field));
            if !pod_spec.get("containers").exists() {
                pod_spec = pod_spec.adding("containers", [Node::map([("name", text("main"))])]);
            }
            // The preset gives the image and the command, and little else that bears on NCCL.
            let needs_preset = pod_spec.get("containers").items().iter().any(|it| !it.get("command").exists());
            let doubts: Vec<&Doubt> = missing.iter().chain(no_preset.iter().filter(|_| needs_preset)).collect();
            let pod = Pod {
                metadata: Node::map([("annotations", part("annotations")), ("labels", part("labels"))]),
                spec: pod_spec,
                span: if has_workers { Span::Many } else { Span::One },
                gaps: doubts.iter().map(|doubt| (*doubt).clone().about("what its config adds to the pod")).collect(),
                role: Some(role),
                ..Pod::default()
            };
            let pod = Pod { metadata: reader.object.get("metadata").patched(pod.metadata.clone()), ..pod };
            reader.add_assembled(
                pod,
                &doubts.first().copied().or(no_preset.as_ref()).cloned().unwrap_or_else(no_image),
            )?;
        }
    }
    add_fragment(reader, &spec, "router.scheduler.template")
}

/// From the service's own namespace, or else from KServe's.
fn config<'a>(reader: &mut Reader<'a>, name: &str) -> Result<Option<Node<'a>>, Malformed> {
    let Some(config) = reader.find(CONFIG, name).or_else(|| reader.library.find(CONFIG, name, None)) else {
        return Ok(None);
    };
    reader.library.mark_used(&config);
    reader.spend(&config)?;
    Ok(Some(config.get("spec")))
}

/// One that no service in the input uses.
pub fn llm_config(reader: &mut Reader) -> Result<(), Malformed> {
    let spec = reader.object.get("spec");
    let paths = ["template", "worker", "prefill.template", "prefill.worker", "router.scheduler.template"];
    paths.into_iter().try_for_each(|path| add_fragment(reader, &spec, path))
}

/// Those of its containers that name an image. The others only add to containers that are defined elsewhere.
fn add_fragment<'a>(reader: &mut Reader<'a>, spec: &Node<'a>, path: &str) -> Result<(), Malformed> {
    let with_image =
        |container: Node<'a>| if container.get("image").text().is_some() { container } else { Node::Absent };
    let spec = spec.get(path).changing("containers", with_image).changing("initContainers", with_image);
    if !spec.exists() {
        return Ok(());
    }
    reader.add_assembled(Pod { role: Some(path.to_owned()), spec, ..Pod::default() }, &no_image())
}
