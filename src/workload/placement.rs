//! Gathering what a pod shows of where one of its containers will run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use super::reader::span_of;
use super::spec::ContainerSpec;
use super::template::{DeviceRequest, Template};
use super::{DATA, volumes};
use crate::base::pattern::Glob;
use crate::launch::is_mpi;
use crate::mount::{Invocation, Mount};
use crate::target::{Devices, Placement, Span};

/// `NAME=value` wherever a shell, `env` or `mpirun -x` takes it, and Hydra's `-genv NAME value`.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?-u:\b)([A-Z][A-Z0-9_]*)=["']?([^ \t"';]*)|-g?env[ \t]+([A-Z][A-Z0-9_]*)[ \t]+["']?([^ \t"';]*)"#;
    Regex::new(pattern).expect("a valid pattern")
});
static NODE_COUNT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"--(?:nnodes|num[-_]nodes|num_machines)[= ]["']?([^ "'\n]+)"#).expect("a valid pattern")
});

/// `launched` are the variables that an MPI launcher of the same workload sets.
pub fn of(template: &Template, spec: &ContainerSpec, invocation: &Invocation, launched: &str) -> Placement {
    let pod = &template.spec;
    let lasting = || pod.init_containers.iter().chain(&pod.containers);
    // One that asks for no GPU itself, such as a debugging container, is there for the pod's.
    let asking: Vec<&ContainerSpec> = if spec.asks_for_gpus() { vec![spec] } else { lasting().collect() };
    // The steps of a workflow are jobs of their own.
    let launched = if template.span == Span::One { "" } else { launched };
    let mut placement = Placement {
        nodes: template.nodes.clone(),
        devices: template.attached.clone(),
        host_mounts: volumes::host_mounts(pod, spec),
        sidecars: lasting().filter(|other| !std::ptr::eq(*other, spec)).flat_map(names).collect(),
        variables: launched.to_owned() + &variables(invocation),
        span: span(template, spec, invocation),
        gpu_models: BTreeSet::new(),
        has_gpus: false,
        is_privileged: spec.security_context.privileged,
        is_on_host_network: pod.host_network,
        gaps: template.gaps.clone(),
    };
    for name in asking.iter().flat_map(|container| container.resources.names()) {
        placement.devices.extend(template.resources.get(name).unwrap_or(&Devices::default()));
        if Glob::any(&DATA.gpu_resources, name) {
            placement.has_gpus = true;
            placement.gpu_models.insert(name.to_owned());
        }
    }
    let referred: BTreeSet<&str> = lasting().flat_map(|it| &it.resources.claims).map(|it| it.name.0.as_str()).collect();
    let mut own = BTreeMap::<&str, BTreeSet<Option<&str>>>::new();
    for claim in asking.iter().flat_map(|container| &container.resources.claims) {
        own.entry(&claim.name.0).or_default().insert(claim.request.as_deref().filter(|name| !name.is_empty()));
    }
    // A network driver puts its NICs into the pod, whether or not a container refers to the claim.
    let whole = BTreeSet::from([None]);
    for (name, claim) in &template.claims {
        let Some(chosen) = own.get(name.as_str()).or((!referred.contains(name.as_str())).then_some(&whole)) else {
            continue;
        };
        let is_chosen =
            |it: &&DeviceRequest| it.name.is_none() || chosen.contains(&None) || chosen.contains(&it.name.as_deref());
        for request in claim.iter().filter(is_chosen) {
            placement.devices.extend(&request.devices);
            placement.has_gpus |= request.is_for_gpus;
            placement.gpu_models.extend(request.gpu_models.iter().cloned());
            placement.gaps.extend(request.gaps.iter().cloned());
        }
    }
    placement
}

fn names(container: &ContainerSpec) -> [String; 2] {
    let image = container.image.as_ref().map_or("", |image| image.0.split('@').next().unwrap_or_default());
    let repository = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name);
    [container.name.0.clone(), repository.to_owned()]
}

fn command_text(invocation: &Invocation) -> String {
    let words = invocation.command.iter().flat_map(|command| command.entrypoint.iter().chain(&command.arguments));
    words.map(String::as_str).collect::<Vec<_>>().join(" ")
}

/// Its mounted files and its command, without their comments.
fn scripts(invocation: &Invocation) -> String {
    let files = invocation.mounts.iter().filter_map(|(_, mount)| match mount {
        Mount::File(bytes) => std::str::from_utf8(bytes).ok().map(str::to_owned),
        _ => None,
    });
    let code = |line: &str| {
        let is_comment = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
        line[..line.match_indices('#').map(|(at, _)| at).find(is_comment).unwrap_or(line.len())].to_owned() + "\n"
    };
    files.chain([command_text(invocation)]).map(|text| text.lines().map(code).collect::<String>()).collect()
}

/// They are read as text, whatever way a script goes, since they only hint at the place.
pub fn variables(invocation: &Invocation) -> String {
    let mut variables: String = invocation.env.iter().map(|(name, value)| Placement::setting(name, value)).collect();
    for line in scripts(invocation).lines() {
        let settings = SETTING.captures_iter(line).map(|found| found.extract().1);
        variables.extend(settings.map(|[name, value]| Placement::setting(name, value)));
    }
    variables
}

pub fn is_launcher(invocation: &Invocation) -> bool {
    scripts(invocation).split([' ', '\t', '\n', '"', '\'', ';']).any(is_mpi)
}

/// The kind may not tell, as of a bare Pod, and the container's own settings may.
fn span(template: &Template, spec: &ContainerSpec, invocation: &Invocation) -> Span {
    let command = command_text(invocation);
    let by_flag = NODE_COUNT.captures_iter(&command).map(|found| found.extract::<1>().1[0]);
    let counting = spec.env.iter().filter(|variable| DATA.node_count_variables.contains(&variable.name.0));
    let told = by_flag.chain(counting.map(|variable| variable.value.0.as_str())).map(|count| {
        // An elastic job gives its least and its most: `1:4`.
        match count.rsplit(':').next().unwrap_or(count).parse::<u64>() {
            Ok(nodes) => span_of(nodes),
            Err(_) => Span::Unknown,
        }
    });
    match (template.span, told.max()) {
        (Span::Unknown, Some(told)) => told,
        (span, told) => span.max(told.unwrap_or(span)),
    }
}
