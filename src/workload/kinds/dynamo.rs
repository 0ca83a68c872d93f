//! NVIDIA Dynamo. In v1alpha1 a component has fields of its own, and from v1beta1 a pod template.
//! After ai-dynamo/dynamo, deploy/operator/internal/dynamo/graph.go.

use super::{no_image, text, words};
use crate::workload::Malformed;
use crate::workload::node::Node;
use crate::workload::reader::{Pod, Reader, span_of};

const MAIN: &str = "main";

pub fn graph(reader: &mut Reader) -> Result<(), Malformed> {
    let spec = reader.object.get("spec");
    let services = spec.get("services").fields().into_iter().map(|(name, service)| (Some(name), service));
    let components = spec.get("components").items().into_iter().map(|component| (component.text_at("name"), component));
    services.chain(components).try_for_each(|(name, component)| add(reader, name, &component, &spec))
}

pub fn component(reader: &mut Reader) -> Result<(), Malformed> {
    let spec = reader.object.get("spec");
    add(reader, spec.text_at("name").or_else(|| spec.text_at("serviceName")), &spec, &Node::Absent)
}

fn add<'a>(
    reader: &mut Reader<'a>,
    name: Option<String>,
    component: &Node<'a>,
    graph: &Node<'a>,
) -> Result<(), Malformed> {
    let shared_env = graph.get("envs").or(graph.get("env"));
    let own_template = component.get("podTemplate");
    let roles: Vec<Node> = component.get("roles").items();
    let mut templates = Vec::new();
    for role in roles.iter().filter(|role| role.get("podTemplate").exists()) {
        let role_name = [name.clone(), role.text_at("name")].into_iter().flatten().collect::<Vec<_>>().join(" ");
        templates.push((Some(role_name), own_template.clone().patched(role.get("podTemplate"))));
    }
    if templates.is_empty() || templates.len() < roles.len() {
        templates.push((name, own_template));
    }
    for (role, template) in templates {
        let template = if template.exists() {
            let under_own = |main: Node<'a>| main.clone().with("env", shared_env.clone()).setting(&main.get("env"));
            template.changing("spec.containers", |it| if it.is("name", MAIN) { under_own(it) } else { it })
        } else {
            from_fields(component, &shared_env)
        };
        let mut spec = template.get("spec").changing("containers", |it| with_defaults(it, component));
        if !spec.get("securityContext").exists() {
            spec = spec.with("securityContext.fsGroup", Node::made(1000, None));
        }
        let metadata = graph.pick(&["annotations", "labels"]).patched(template.get("metadata"));
        let span = span_of(component.count("multinode.nodeCount").unwrap_or(1));
        reader.add_assembled(Pod { role, metadata, spec, span, ..Pod::default() }, &no_image())?;
    }
    Ok(())
}

/// The pod template of a v1alpha1 component.
fn from_fields<'a>(component: &Node<'a>, shared_env: &Node<'a>) -> Node<'a> {
    let extra = component.get("extraPodSpec");
    let resources = component.get("resources");
    let mounts = [component.get("volumeMounts").items(), component.get("pvc").items()].concat();
    let mounts: Vec<_> = mounts.into_iter().filter(|mount| mount.get("mountPoint").exists()).collect();
    let own_resources = Node::map([
        ("limits", amounts(&resources.get("limits"))),
        ("requests", amounts(&resources.get("requests"))),
        ("claims", resources.get("claims")),
    ]);
    let main = extra
        .get("mainContainer")
        .with("name", text(MAIN))
        .setting(shared_env)
        .setting(&component.get("envs"))
        .patched(Node::map([("resources", own_resources)]))
        .adding("envFrom", secret_of(component))
        .adding("volumeMounts", mounts.iter().map(|it| it.pick(&["name"]).with("mountPath", it.get("mountPoint"))));
    let sidecar = Some(component.get("frontendSidecar")).filter(Node::is_map).map(|sidecar| {
        let container = sidecar.pick(&["image", "args"]).with("name", text("sidecar-frontend"));
        container.setting(&sidecar.get("envs")).adding("envFrom", secret_of(&sidecar))
    });
    let claim = |mount: &Node<'a>| mount.pick(&["name"]).with("persistentVolumeClaim.claimName", mount.get("name"));
    let spec =
        extra.adding("containers", [main].into_iter().chain(sidecar)).adding("volumes", mounts.iter().map(claim));
    let metadata = component.pick(&["annotations", "labels"]).patched(component.get("extraPodMetadata"));
    Node::map([("metadata", metadata), ("spec", spec)])
}

fn secret_of<'a>(component: &Node<'a>) -> Option<Node<'a>> {
    Some(Node::Absent.with("secretRef.name", component.get("envFromSecret"))).filter(Node::exists)
}

/// `gpu: 8` and `custom: {NAME: 1}` as Kubernetes spells them.
fn amounts<'a>(side: &Node<'a>) -> Node<'a> {
    let gpu = side.text_at("gpuType").unwrap_or_else(|| "nvidia.com/gpu".into());
    Node::map([(gpu, side.get("gpu"))].into_iter().chain(side.get("custom").fields()))
}

/// The operator always gives the main container a command, so the image's entrypoint never runs.
fn with_defaults<'a>(container: Node<'a>, component: &Node<'a>) -> Node<'a> {
    if !container.is("name", MAIN) || component.get("dynamoSidecar").exists() {
        return container;
    }
    let kind = component.text_at("type").or_else(|| component.text_at("componentType")).unwrap_or_default();
    let has_arguments = container.get("args").or(Node::Absent).exists();
    let runs_module = ["frontend", "planner"].contains(&kind.as_str()) || !has_arguments;
    let command = container.get("command").or(words(if runs_module { &["python3"] } else { &["/bin/sh", "-c"] }));
    container.with("command", command)
}
