//! KubeRay: a cluster's pods, with the variables that a runtime environment gives the job's processes.
//! After ray-project/kuberay, ray-operator/controllers/ray/common/pod.go.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{no_image, words};
use crate::base::doubt::{Doubt, Unjudged};
use crate::base::pattern::Glob;
use crate::base::text::{UNKNOWN, shortened};
use crate::target::Span;
use crate::workload::node::Node;
use crate::workload::reader::{Pod, Reader};
use crate::workload::{DATA, Malformed};

const CLUSTER_LABEL: &str = "ray.io/cluster";
const OWN_COMMAND_ANNOTATION: &str = "ray.io/overwrite-container-cmd";

/// A runtime environment, and the name of the Serve application that has it.
type Environment<'a> = (Option<String>, Node<'a>);

pub fn read(reader: &mut Reader) -> Result<(), Malformed> {
    let spec = reader.object.get("spec.jobTemplate").or(reader.object.get("spec"));
    let cluster = match spec.get("clusterSelector").key(CLUSTER_LABEL).text() {
        None => spec.get("rayClusterSpec").or(spec.get("rayClusterConfig")).or(spec.clone()),
        Some(name) => reader.find("RayCluster", &name).map(|cluster| cluster.get("spec")).unwrap_or_else(|| {
            reader.skip("", reader.library.missing("RayCluster", &name));
            Node::Absent
        }),
    };
    let head = (Some("headGroupSpec".to_owned()), cluster.get("headGroupSpec"));
    let workers = cluster.get("workerGroupSpecs").items().into_iter().map(|it| (it.text_at("groupName"), it));
    let groups: Vec<_> = [head].into_iter().chain(workers).filter(|(_, it)| it.get("template.spec").exists()).collect();
    for (application, environment) in environments(reader, &spec)? {
        let first = reader.workload.templates.len();
        for (name, group) in &groups {
            let role = [name.clone(), application.clone()].into_iter().flatten().collect::<Vec<_>>().join(" for ");
            let pod = Pod { role: Some(role).filter(|role| !role.is_empty()), ..pod(group, &environment) };
            reader.add_assembled(pod, &no_image())?;
        }
        reader.join(first);
    }
    // Serve's replicas mostly work alone, each on one node.
    if reader.workload.kind == "RayService" && groups.iter().all(|(_, it)| it.count("numOfHosts").unwrap_or(1) < 2) {
        reader.workload.templates.iter_mut().for_each(|template| template.span = template.span.min(Span::Unknown));
    }
    let submitter = spec.get("submitterPodTemplate");
    if submitter.get("spec").exists() {
        let role = Some("submitterPodTemplate".to_owned());
        let pod = Pod { role, metadata: submitter.get("metadata"), spec: submitter.get("spec"), ..Pod::default() };
        reader.add_assembled(Pod { span: Span::One, ..pod }, &no_image())?;
    }
    Ok(())
}

/// Each that some process of the job gets. There is always one.
fn environments<'a>(reader: &mut Reader<'a>, spec: &Node<'a>) -> Result<Vec<Environment<'a>>, Malformed> {
    // Before KubeRay 1.0 it was JSON in base64.
    let encoded = spec.get("runtimeEnv");
    let decoded = encoded.text().and_then(|text| String::from_utf8(BASE64_STANDARD.decode(&*text).ok()?).ok());
    let of_job = reader.parse(&spec.get("runtimeEnvYAML").or(Node::made(decoded, encoded.spot())))?;
    let mut environments: indexmap::IndexMap<String, Environment> = indexmap::IndexMap::new();
    for application in reader.parse(&spec.get("serveConfigV2"))?.get("applications").items() {
        let shared = application.get("runtime_env");
        let mut inner = Vec::new();
        inner_environments(&application.pick(&["deployments", "args"]), &mut inner);
        // A deployment that is not listed, or has none of its own, gets the application's. Models are listed in full.
        let has_models = application.get("args.llm_configs").items().iter().any(|it| it.get("runtime_env").exists());
        for own in inner.into_iter().chain((!has_models).then_some(Node::Absent)) {
            let environment = shared.clone().patched(own);
            reader.spend(&environment)?;
            let key = (variables(&environment).to_value(), gaps(&environment));
            environments.entry(format!("{key:?}")).or_insert((application.text_at("name"), environment));
        }
    }
    Ok(match environments.len() {
        0 => vec![(None, of_job)],
        1 => environments.into_values().map(|(_, environment)| (None, environment)).collect(),
        _ => environments.into_values().collect(),
    })
}

fn inner_environments<'a>(value: &Node<'a>, found: &mut Vec<Node<'a>>) {
    if value.is_list() {
        value.items().iter().for_each(|item| inner_environments(item, found));
    }
    for (key, inner) in value.fields() {
        if key == "runtime_env" { found.push(inner) } else { inner_environments(&inner, found) }
    }
}

/// As entries of a container's `env`.
fn variables<'a>(environment: &Node<'a>) -> Node<'a> {
    let entry = |(name, value): (String, Node<'a>)| Node::map([("value", value), ("name", Node::made(name, None))]);
    Node::list(environment.get("env_vars").fields().into_iter().map(entry))
}

fn pod<'a>(group: &Node<'a>, environment: &Node<'a>) -> Pod<'a> {
    let metadata = group.get("template.metadata");
    let annotation = metadata.get("annotations").key(OWN_COMMAND_ANNOTATION);
    let keeps_command = annotation.text().is_some_and(|text| text.eq_ignore_ascii_case("true"));
    // The first container is Ray's.
    let mut is_first = true;
    let spec = group.get("template.spec").changing("containers", |container| {
        if std::mem::take(&mut is_first) { started(container, environment, keeps_command) } else { container }
    });
    let replicas = group.count("replicas").max(group.count("maxReplicas")).unwrap_or(1);
    let copies = replicas.saturating_mul(group.count("numOfHosts").unwrap_or(1));
    Pod { metadata, spec, copies, gaps: gaps(environment), ..Pod::default() }
}

/// KubeRay runs the container's own command and then `ray start` in a shell, in place of the image's entrypoint.
/// Ray sets the runtime environment's variables last, and expands `${NAME}` in them as that shell would.
fn started<'a>(container: Node<'a>, environment: &Node<'a>, keeps_command: bool) -> Node<'a> {
    if !container.is_map() {
        return container;
    }
    let own = [container.get("command").items(), container.get("args").items()].concat();
    let own = own.iter().filter_map(Node::text).collect::<Vec<_>>().join(" ");
    let variables = variables(environment);
    let refers = |variable: &Node| variable.text_at("value").is_some_and(|value| value.contains('$'));
    if keeps_command || own.contains("ray start") {
        let unknown = |text: &str| text.contains('$').then(|| UNKNOWN.to_string());
        return container.setting(&variables.rewritten(&mut { unknown }));
    }
    let (referring, plain): (Vec<_>, Vec<_>) = variables.items().into_iter().partition(refers);
    let again = plain.iter().filter(|it| it.text_at("name").is_some_and(|name| own.contains(&name)));
    let exports = again.chain(&referring).filter_map(export);
    let steps: Vec<String> =
        Some(own.trim().to_owned()).filter(|own| !own.is_empty()).into_iter().chain(exports).collect();
    let script = [steps, vec!["ray start".to_owned()]].concat().join("\n");
    container.setting(&Node::list(plain)).with("command", words(&["/bin/bash", "-c"])).with("args", words(&[&script]))
}

fn export(variable: &Node) -> Option<String> {
    let name = variable.text_at("name").filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))?;
    let value = variable.text_at("value").unwrap_or_default();
    let quoted = value.replace('\\', r"\\").replace('"', "\\\"").replace('`', "\\`").replace("$(", "$\"\"(");
    Some(format!("export {name}=\"{quoted}\""))
}

/// What the environment brings that is not in the image.
fn gaps(environment: &Node) -> Vec<Unjudged> {
    let mut gaps = Vec::new();
    if let Some(image) = environment.text_at("image_uri").or_else(|| environment.text_at("container.image")) {
        let doubt = Doubt::new(format!("its runtime environment runs the job in {}", shortened(&image, 200)));
        gaps.push(doubt.help("lint that image by itself").about("the job's own image"));
    }
    for installer in ["pip", "uv", "conda"] {
        let written = environment.get(installer);
        let packages = written.get("packages").or(written.clone());
        let brings_nccl = |requirement: &Node| {
            let text = requirement.text().unwrap_or_default().to_lowercase();
            let name = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next().unwrap_or_default();
            name == "-r" || Glob::any(&DATA.collective_packages, name)
        };
        // What is no list is a file or an environment, which may hold anything.
        if written.exists() && (!packages.is_list() || packages.items().iter().any(brings_nccl)) {
            let doubt =
                Doubt::new(format!("its runtime environment has {installer} install packages that may bring NCCL"));
            gaps.push(doubt.help("install them in the image").about("the packages that are installed at the start"));
        }
    }
    gaps
}
