//! Kubernetes objects: finding their pod templates, and working out how each container will start.

mod env;
mod find;
mod manifests;
mod mpi;
mod spec;
mod store;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

pub use find::Workload;
pub use manifests::Manifests;
pub use store::{Store, StoreKind, Stores};

use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;
use crate::stack::{Command, Invocation};
use crate::target::Placement;
use find::Template;
use spec::ContainerSpec;

const CONTAINER_LIMIT: usize = 256;
/// For the variables, commands and mounted files of one object, once expanded. The kernel takes 2 MiB for a process.
const EXPANSION_LIMIT: usize = 4 << 20;

static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/kubernetes.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Data {
    gpu_resources: Vec<Glob>,
    per_pod_variables: Vec<Glob>,
    mpi_owners: Vec<String>,
}

/// A value in the input: its document, and a JSON pointer into that.
#[derive(Clone, Debug, Default)]
pub struct Spot {
    pub document: usize,
    pub pointer: String,
}

impl Spot {
    fn below(&self, name: impl std::fmt::Display) -> Self {
        Self { document: self.document, pointer: format!("{}/{name}", self.pointer) }
    }

    fn refuse(&self, cause: impl Into<String>) -> Malformed {
        Malformed { spot: self.clone(), cause: cause.into() }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", spot.pointer.trim_start_matches('/').replace('/', "."))]
pub struct Malformed {
    pub spot: Spot,
    cause: String,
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
    pub is_privileged: bool,
    /// Others in its workload ask for GPUs, and it asks for no device. So it does not run NCCL.
    pub is_helper: bool,
    pub pull_secrets: Vec<String>,
    pub image_at: Spot,
    pub variables_at: BTreeMap<String, Spot>,
}

impl Container {
    /// All that its verdict rests on.
    pub fn essence(&self) -> (&str, &Invocation, &BTreeSet<String>, bool, bool) {
        (&self.image, &self.invocation, &self.resources, self.is_privileged, self.is_helper)
    }
}

impl ContainerSpec {
    /// A claim may be for any device, and in a cluster that needs imglint it is likely a GPU.
    fn asks_for_gpus(&self) -> bool {
        !self.resources.claims.is_empty() || self.resources.names().any(|name| Glob::any(&DATA.gpu_resources, name))
    }
}

impl Workload {
    pub fn asks_for_gpus(&self) -> bool {
        self.templates.iter().flat_map(Template::containers).any(|(_, container)| container.asks_for_gpus())
    }

    pub fn containers(&self, stores: &Stores) -> Result<Vec<Container>, Malformed> {
        let (mut containers, mut budget, has_gpus) = (Vec::new(), Budget(EXPANSION_LIMIT), self.asks_for_gpus());
        for template in &self.templates {
            for (at, spec) in template.containers() {
                if containers.len() == CONTAINER_LIMIT {
                    return Err(at.refuse(format!("there are more than the limit of {CONTAINER_LIMIT} containers")));
                }
                // A debugging container cannot ask for devices, and is there to try the pod's.
                let has_devices = spec.asks_for_gpus() || spec.resources.names().any(|name| name.contains('/'));
                let is_helper = has_gpus && !has_devices && !at.pointer.contains("/ephemeralContainers/");
                containers.push(Container { is_helper, ..container(template, spec, &at, stores, &mut budget)? });
            }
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
    let (pod, variables) = (&template.spec, env::Variables::of(spec, at, stores, budget)?);
    let mut expanded =
        |words: &[spec::Text]| words.iter().map(|word| variables.expand(&word.0, at, budget)).collect::<Result<_, _>>();
    let command = Command { entrypoint: expanded(&spec.command)?, arguments: expanded(&spec.args)? };
    let (own, shared) = (&spec.security_context, &pod.security_context);
    let (user, group) = (own.run_as_user.or(shared.run_as_user), own.run_as_group.or(shared.run_as_group));
    let resources: BTreeSet<String> = spec.resources.names().map(str::to_owned).collect();
    let of_pod = template.containers().flat_map(|(_, other)| other.resources.names()).map(str::to_owned);
    Ok(Container {
        name: spec.name.0.clone(),
        role: template.role.clone(),
        image: spec.image.as_ref().map(|image| image.0.clone()).unwrap_or_default(),
        placement: Placement {
            resources: if spec.asks_for_gpus() { resources.clone() } else { of_pod.collect() },
            node_labels: pod.node_labels(),
            host_mounts: volumes::host_mounts(pod, spec),
        },
        resources,
        invocation: Invocation {
            command: Some(command),
            user: user.map(|user| group.map_or_else(|| user.to_string(), |group| format!("{user}:{group}"))),
            groups: shared.supplemental_groups.iter().copied().chain(shared.fs_group).chain(group).collect(),
            working_folder: spec.working_dir.clone().filter(|folder| !folder.is_empty()),
            mounts: volumes::mounts(pod, spec, at, stores, budget)?,
            env: variables.values.into_iter().collect(),
            unsure: variables.unsure,
            is_pod: true,
            ..Invocation::default()
        },
        is_privileged: own.privileged,
        is_helper: false,
        pull_secrets: pod.image_pull_secrets.iter().map(|secret| secret.name.0.clone()).collect(),
        image_at: at.below("image"),
        variables_at: variables.set_at,
    })
}

/// The bytes that an object may still expand to.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, bytes: usize, at: &Spot) -> Result<(), Malformed> {
        let over =
            || at.refuse(format!("variables and volumes expand past the limit of {} MiB", EXPANSION_LIMIT >> 20));
        self.0 = self.0.checked_sub(bytes).ok_or_else(over)?;
        Ok(())
    }
}
