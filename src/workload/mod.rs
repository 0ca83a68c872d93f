//! Kubernetes objects: finding their pod templates, and working out how each container will start.

mod assemble;
mod change;
mod claims;
mod env;
mod kinds;
mod library;
mod manifests;
mod mending;
mod mpi;
mod networks;
mod node;
mod nodes;
mod objects;
mod placement;
mod pools;
mod reader;
mod spec;
mod splice;
mod store;
mod template;
mod volumes;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

pub use change::{Setting, changes};
pub use library::{Library, Query};
pub use manifests::Manifests;
pub use mending::Mending;
pub use reader::TEMPLATES_LIMIT;
pub use store::{Store, StoreKind, Stores};
pub use template::Workload;

use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::text::shortened;
use crate::base::toml_file::built_in;
use crate::mount::{Command, Invocation, Mount};
use crate::target::Placement;
use node::Node;
use spec::ContainerSpec;
use template::Template;

const CONTAINER_LIMIT: usize = 256;
/// For the variables, commands and mounted files of one object, once expanded. The kernel takes 2 MiB for a process.
const EXPANSION_LIMIT: usize = 4 << 20;
/// For what the containers of one object show of their places.
const PLACEMENT_LIMIT: usize = 16 << 20;

static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/kubernetes.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Data {
    gpu_resources: Vec<Glob>,
    plain_resources: Vec<Glob>,
    nic_resources: Vec<Glob>,
    gpu_device_classes: Vec<Glob>,
    plain_device_classes: Vec<Glob>,
    lone_kinds: Vec<String>,
    joint_kinds: Vec<String>,
    inert_kinds: Vec<Glob>,
    node_count_variables: Vec<String>,
    collective_packages: Vec<Glob>,
    per_pod_variables: Vec<Glob>,
    mpi_owners: Vec<String>,
}

/// A value in the input: its document, and a JSON pointer into that.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    pub document: usize,
    pub pointer: String,
}

impl Spot {
    /// A key that is longer than any of Kubernetes is cut, and then points at the value above it.
    fn below(&self, name: impl std::fmt::Display) -> Self {
        Self { document: self.document, pointer: format!("{}/{}", self.pointer, shortened(&name.to_string(), 128)) }
    }

    fn refuse(&self, cause: impl Into<String>) -> Malformed {
        Malformed { spot: self.clone(), cause: cause.into(), is_over_limit: false }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", spot.pointer.trim_start_matches('/').replace('/', "."))]
pub struct Malformed {
    pub spot: Spot,
    cause: String,
    pub is_over_limit: bool,
}

#[derive(Clone, Debug)]
pub struct Container {
    pub name: String,
    /// Which of a workload's templates it is in, such as `Worker`.
    pub role: Option<String>,
    pub image: String,
    pub invocation: Invocation,
    pub placement: Placement,
    /// What it asks for itself.
    pub resources: BTreeSet<String>,
    /// Others in its workload ask for GPUs, and it asks for no device. So it does not run NCCL.
    pub is_helper: bool,
    pub pull_secrets: Vec<String>,
    pub service_account: Option<String>,
    pub image_at: Spot,
    pub variables_at: BTreeMap<String, Spot>,
}

impl Container {
    /// All that its verdict rests on.
    pub fn essence(&self) -> (&str, &Invocation, &BTreeSet<String>, &Placement, bool) {
        (&self.image, &self.invocation, &self.resources, &self.placement, self.is_helper)
    }
}

impl ContainerSpec {
    /// A claim may be for any device, and in a cluster that needs imglint it is likely a GPU.
    fn asks_for_gpus(&self) -> bool {
        !self.resources.claims.is_empty() || self.resources.names().any(|name| Glob::any(&DATA.gpu_resources, name))
    }
}

impl Workload {
    /// An object by itself, and those that it holds or creates. Its spots are in document 0.
    pub fn all_of(object: &Value, library: &Library, limit: usize) -> Result<Vec<Self>, Malformed> {
        library.forget_uses();
        Self::read(Node::written(object, Spot::default()), library, limit)
    }

    /// About the memory that it and its containers take. Each container gets a copy of much of its pod.
    pub fn weight(&self) -> usize {
        2 * self.size + PLACEMENT_LIMIT.min(self.container_count() * self.size)
    }

    pub fn container_count(&self) -> usize {
        self.templates.iter().flat_map(Template::containers).count()
    }

    pub fn asks_for_gpus(&self) -> bool {
        self.templates.iter().flat_map(Template::containers).any(|(_, container)| container.asks_for_gpus())
    }

    pub fn containers(&self, stores: &Stores) -> Result<Vec<Container>, Malformed> {
        let mut specs = Vec::new();
        for template in &self.templates {
            for (at, spec) in template.containers() {
                let at_source = template.locate(&at);
                if specs.len() == CONTAINER_LIMIT {
                    return Err(
                        at_source.refuse(format!("there are more than the limit of {CONTAINER_LIMIT} containers"))
                    );
                }
                volumes::check_limits(&template.spec, spec, &at_source)?;
                specs.push((template, at, spec));
            }
        }
        let has_gpus = self.asks_for_gpus();
        let mut budget = Budget::new(EXPANSION_LIMIT, "variables and volumes");
        let mut containers = Vec::new();
        for (template, at, spec) in &specs {
            // A debugging container cannot ask for devices, and is there to try the pod's.
            let has_devices = spec.asks_for_gpus() || spec.resources.names().any(|name| name.contains('/'));
            let is_helper = has_gpus && !has_devices && !at.pointer.starts_with("/ephemeralContainers/");
            let container = container(template, spec, at, stores, &mut budget)
                .map_err(|error| Malformed { spot: template.locate(&error.spot), ..error })?;
            containers.push(Container { is_helper, ..container });
        }
        let launcher = containers.iter().find(|container| placement::is_launcher(&container.invocation));
        let launched = launcher.map(|launcher| placement::variables(&launcher.invocation)).unwrap_or_default();
        let mut budget = Budget::new(PLACEMENT_LIMIT, "node labels, devices and variables");
        for (container, (template, _, spec)) in containers.iter_mut().zip(specs) {
            container.placement = placement::of(template, spec, &container.invocation, &launched);
            budget.spend(container.placement.size(), &container.image_at)?;
        }
        mpi::hand_down(self, &mut containers);
        Ok(containers)
    }
}

fn container(
    template: &Template,
    spec: &ContainerSpec,
    at: &Spot,
    stores: &Stores,
    budget: &mut Budget,
) -> Result<Container, Malformed> {
    let pod = &template.spec;
    let variables = env::Variables::of(spec, at, stores, budget)?;
    let mut expanded =
        |words: &[spec::Text]| words.iter().map(|word| variables.expand(&word.0, at, budget)).collect::<Result<_, _>>();
    let command = Command { entrypoint: expanded(&spec.command)?, arguments: expanded(&spec.args)? };
    let shared = &pod.security_context;
    let user = spec.security_context.run_as_user.or(shared.run_as_user);
    let group = spec.security_context.run_as_group.or(shared.run_as_group);
    let accounts = [&pod.service_account_name.0, &pod.service_account.0];
    let mut mounts = volumes::mounts(pod, spec, at, stores, budget)?;
    for (file, text) in &template.files {
        budget.spend(text.len(), at)?;
        mounts.push((path::parent(file).to_owned(), Mount::EmptyFolder));
        mounts.push((file.clone(), Mount::File(text.as_bytes().into())));
    }
    Ok(Container {
        name: spec.name.0.clone(),
        role: template.role.clone(),
        image: spec.image.as_ref().map(|image| image.0.clone()).unwrap_or_default(),
        placement: Placement::default(),
        resources: spec.resources.names().map(str::to_owned).collect(),
        invocation: Invocation {
            command: Some(command),
            user: user.map(|user| group.map_or_else(|| user.to_string(), |group| format!("{user}:{group}"))),
            groups: shared.supplemental_groups.iter().copied().chain(shared.fs_group).chain(group).collect(),
            working_folder: spec.working_dir.clone().filter(|folder| !folder.is_empty()),
            mounts,
            env: variables.values.into_iter().collect(),
            unsure: variables.unsure,
            is_pod: true,
            is_read_only: spec.security_context.read_only_root_filesystem,
            ..Invocation::default()
        },
        is_helper: false,
        pull_secrets: pod.image_pull_secrets.iter().map(|secret| secret.name.0.clone()).collect(),
        service_account: accounts.into_iter().find(|name| !name.is_empty()).cloned(),
        image_at: template.locate(&at.below("image")),
        variables_at: variables.set_at.into_iter().map(|(name, at)| (name, template.locate(&at))).collect(),
    })
}

/// The bytes that some part of an object may still expand to.
struct Budget {
    left: usize,
    limit: usize,
    what: &'static str,
}

impl Budget {
    fn new(limit: usize, what: &'static str) -> Self {
        Self { left: limit, limit, what }
    }

    fn spend(&mut self, bytes: usize, at: &Spot) -> Result<(), Malformed> {
        let over = || at.refuse(format!("{} expand past the limit of {} MiB", self.what, self.limit >> 20));
        self.left = self.left.checked_sub(bytes).ok_or_else(|| Malformed { is_over_limit: true, ..over() })?;
        Ok(())
    }
}
