//! NVIDIA's NIM operator. After NVIDIA/k8s-nim-operator, api/apps/v1alpha1/nimservice_types.go.

use super::{no_image, text, with_gpus};
use crate::workload::Malformed;
use crate::workload::node::Node;
use crate::workload::reader::{Pod, Reader, span_of};

pub fn service(reader: &mut Reader) -> Result<(), Malformed> {
    let spec = reader.object.get("spec");
    let name = reader.workload.name.clone();
    add(reader, None, &name, &spec)
}

pub fn pipeline(reader: &mut Reader) -> Result<(), Malformed> {
    for service in reader.object.get("spec.services").items().iter().filter(|it| !it.is("enabled", "false")) {
        let name = service.text_at("name").unwrap_or_default();
        add(reader, Some(name.clone()), &name, &service.get("spec"))?;
    }
    Ok(())
}

/// Its job downloads a model with the NIM's own image.
pub fn cache(reader: &mut Reader) -> Result<(), Malformed> {
    let spec = reader.object.get("spec");
    for source in spec.get("source").fields().into_values() {
        let container =
            spec.pick(&["env"]).with("name", text("nim-cache-ctr")).with("image", source.get("modelPuller"));
        let secret = Some(Node::Absent.with("name", source.get("pullSecret"))).filter(Node::exists);
        let spec = Node::Absent.adding("containers", [container]).adding("imagePullSecrets", secret);
        reader.add_assembled(Pod { spec, span: span_of(1), ..Pod::default() }, &no_image())?;
    }
    Ok(())
}

fn add<'a>(reader: &mut Reader<'a>, role: Option<String>, name: &str, service: &Node<'a>) -> Result<(), Malformed> {
    let claims: Vec<Node> = service.get("draResources").items().iter().enumerate().map(claim).collect();
    let used = |claim: &Node<'a>| {
        let requests = claim.get("chosen").items();
        let each = requests.into_iter().map(|request| claim.pick(&["name"]).with("request", request));
        Node::list(each).or(claim.pick(&["name"])).items()
    };
    // Claims under `resources` are ignored.
    let resources =
        service.get("resources").pick(&["limits", "requests"]).adding("claims", claims.iter().flat_map(used));
    let main = container(service).with("name", text(&format!("{name}-ctr"))).with("resources", resources);
    let others = |field: &str| service.get(field).items().iter().map(container).collect::<Vec<_>>();
    let secrets = service.get("image.pullSecrets").items().into_iter().map(|name| Node::map([("name", name)]));
    let group = service.get("groupID").or(Node::made(2000, None));
    let spec = service
        .pick(&["nodeSelector", "affinity"])
        .with("securityContext.runAsUser", service.get("userID").or(Node::made(1000, None)))
        .with("securityContext.runAsGroup", group)
        .adding("initContainers", others("initContainers"))
        .adding("containers", [with_gpus(main)].into_iter().chain(others("sidecarContainers")))
        .adding("imagePullSecrets", secrets)
        .adding("resourceClaims", claims);
    let group = service.get("multiNode");
    let nodes =
        group.count("parallelism.pipeline").or(group.count("size")).unwrap_or(if group.exists() { 2 } else { 1 });
    let metadata = service.pick(&["annotations", "labels"]);
    reader.add_assembled(Pod { role, metadata, spec, span: span_of(nodes), ..Pod::default() }, &no_image())
}

fn container<'a>(written: &Node<'a>) -> Node<'a> {
    let repository = written.get("image.repository");
    let image = repository.text().map(|name| match written.text_at("image.tag") {
        Some(tag) if tag.starts_with("sha256:") && !name.ends_with("@sha256") => format!("{name}@{tag}"),
        Some(tag) => format!("{name}:{tag}"),
        None => name.into_owned(),
    });
    written.pick(&["name", "command", "args", "env", "workingDir"]).with("image", Node::made(image, repository.spot()))
}

/// An entry of the pod's `resourceClaims`. The requests of a template that the operator makes stand in it.
fn claim<'a>((number, written): (usize, &Node<'a>)) -> Node<'a> {
    let request = |device: Node<'a>| {
        let of_attribute = |it: Node<'a>| {
            let value = it.text_at("value.stringValue").or(it.text_at("value.boolValue"))?;
            let operator = if it.is("op", "NotEqual") { "!=" } else { "==" };
            Some(text(&format!("{} {operator} '{value}'", it.text_at("key")?)))
        };
        let attributes = device.get("attributeSelectors").items().into_iter().filter_map(of_attribute);
        let expressions = device.get("celExpressions").items().into_iter().chain(attributes);
        let selectors = expressions.map(|expression| Node::Absent.with("cel.expression", expression));
        let class = device.get("deviceClassName").or(text("gpu.nvidia.com"));
        device.pick(&["name"]).with("deviceClassName", class).adding("selectors", selectors)
    };
    written
        .pick(&["resourceClaimName", "resourceClaimTemplateName"])
        .with("name", text(&format!("claim-{number}")))
        .with("chosen", written.get("requests"))
        .adding("requests", written.get("claimCreationSpec.devices").items().into_iter().map(request))
}
