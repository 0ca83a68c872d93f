//! A workload, and the pod templates that were read from it.

use std::collections::{BTreeMap, BTreeSet};

use super::Spot;
use super::node::Node;
use super::spec::{ContainerSpec, PodSpec};
use super::store::StoreKind;
use crate::base::doubt::Unjudged;
use crate::target::{Devices, Gap, NodeLabels, Span};

/// The document of a spot in a template as it was put together, and not in the input.
const ASSEMBLED: usize = usize::MAX;
pub(super) const LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

pub struct Template {
    pub role: Option<String>,
    pub spec: PodSpec,
    pub span: Span,
    pub nodes: Vec<NodeLabels>,
    /// What all its containers get, from its annotations.
    pub attached: Devices,
    /// What each resource gives, and each claim, by its name in the pod.
    pub resources: BTreeMap<String, Devices>,
    pub claims: BTreeMap<String, Vec<DeviceRequest>>,
    pub gaps: Vec<Gap>,
    /// Files that the operator writes into its containers.
    pub files: Vec<(String, String)>,
    pub copies: u64,
    pub origins: BTreeMap<String, Spot>,
}

impl Template {
    pub fn containers(&self) -> impl Iterator<Item = (Spot, &ContainerSpec)> {
        let spec = &self.spec;
        let lists = LISTS.into_iter().zip([&spec.init_containers, &spec.containers, &spec.ephemeral_containers]);
        lists.flat_map(|(field, list)| {
            list.iter().enumerate().map(move |(at, it)| (assembled().below(field).below(at), it))
        })
    }

    /// Where a part of it is written.
    pub fn locate(&self, spot: &Spot) -> Spot {
        locate(&self.origins, spot)
    }
}

pub fn assembled() -> Spot {
    Spot { document: ASSEMBLED, pointer: String::new() }
}

pub fn locate(origins: &BTreeMap<String, Spot>, spot: &Spot) -> Spot {
    let pointer = &spot.pointer;
    let ends = [pointer.len()].into_iter().chain(pointer.rmatch_indices('/').map(|(end, _)| end));
    let nearest =
        ends.filter(|_| spot.document == ASSEMBLED).find_map(|end| Some((origins.get(&pointer[..end])?, end)));
    nearest
        .map_or_else(|| spot.clone(), |(at, end)| Spot { pointer: format!("{}{}", at.pointer, &pointer[end..]), ..*at })
}

pub struct Workload {
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// The parts of it that cannot be judged.
    pub skipped: Vec<(Spot, Unjudged)>,
    /// The kinds of the objects that made it.
    pub(super) owners: Vec<String>,
    pub(super) mpi: MpiStyle,
    pub(super) templates: Vec<Template>,
    /// What reading it has spent.
    pub(super) size: usize,
}

impl Workload {
    /// `PyTorchJob ml/llama`
    pub fn title(&self) -> String {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        format!("{} {namespace}{}", self.kind, self.name).trim_end().to_owned()
    }

    /// The ConfigMaps and Secrets that may bear on a container's start.
    pub fn references(&self) -> BTreeSet<(StoreKind, String)> {
        let mut named = Vec::new();
        for template in &self.templates {
            named.extend(template.spec.volumes.iter().map(|volume| (StoreKind::ConfigMap, &volume.config_map)));
            for (_, container) in template.containers() {
                let values = container.env.iter().filter_map(|variable| variable.value_from.as_ref());
                named.extend(values.map(|from| (StoreKind::ConfigMap, &from.config_map_key_ref)));
                for from in &container.env_from {
                    named.extend([(StoreKind::ConfigMap, &from.config_map_ref), (StoreKind::Secret, &from.secret_ref)]);
                }
            }
        }
        named.into_iter().filter_map(|(kind, named)| Some((kind, named.as_ref()?.name.0.clone()))).collect()
    }
}

/// One of the things that a claim asks for.
#[derive(Default)]
pub struct DeviceRequest {
    /// `None` when the claim cannot be seen.
    pub name: Option<String>,
    pub devices: Devices,
    pub is_for_gpus: bool,
    /// The products that its conditions choose from.
    pub gpu_models: BTreeSet<String>,
    pub gaps: Vec<Gap>,
}

/// How an operator has the ranks started.
#[derive(Clone, Copy, Debug)]
pub struct MpiStyle {
    pub over_ssh: bool,
    pub is_hydra: bool,
}

impl MpiStyle {
    /// The training operator's MPIJob uses `kubectl exec`, and the MPI operator's uses ssh.
    pub fn of(object: &Node) -> Self {
        let by_exec = object.is("kind", "MPIJob") && object.is("apiVersion", "kubeflow.org/v1");
        Self { over_ssh: !by_exec, is_hydra: false }.with_implementation(&object.get("spec"))
    }

    pub fn with_implementation(self, settings: &Node) -> Self {
        Self { is_hydra: ["MPICH", "Intel"].iter().any(|name| settings.is("mpiImplementation", name)), ..self }
    }
}
