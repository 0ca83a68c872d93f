//! Reading one object into the pod templates that it will run.

use std::collections::{BTreeMap, BTreeSet};

use super::library::Library;
use super::node::Node;
use super::spec::{ContainerSpec, PodSpec};
use super::store::StoreKind;
use super::{Budget, Malformed, Spot, claims, kinds, mpi, networks, nodes, yaml};
use crate::base::doubt::{Doubt, Unjudged};
use crate::base::text::{UNKNOWN, shortened};
use crate::target::{Devices, Gap, Matters, NodeLabels, Span};

/// The memory for the pod templates of one object, with all that it refers to.
pub const TEMPLATES_LIMIT: usize = 32 << 20;
/// For objects inside objects, such as a job that a workflow's step creates.
const NESTING_LIMIT: usize = 4;
/// The document of a spot in a template as it was put together, and not in the input.
const ASSEMBLED: usize = usize::MAX;
pub(super) const LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

pub struct Workload {
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// The parts of it that cannot be judged.
    pub skipped: Vec<(Spot, Unjudged)>,
    /// The kinds of the objects that made it.
    pub(super) owners: Vec<String>,
    pub(super) mpi: mpi::Style,
    pub(super) templates: Vec<Template>,
    /// What reading it has spent.
    pub(super) size: usize,
}

pub struct Template {
    pub role: Option<String>,
    pub spec: PodSpec,
    pub span: Span,
    pub nodes: Vec<NodeLabels>,
    /// What all its containers get, from its annotations.
    pub attached: Devices,
    /// What each resource gives, and each claim, by its name in the pod.
    pub resources: BTreeMap<String, Devices>,
    pub claims: BTreeMap<String, Vec<claims::Request>>,
    pub gaps: Vec<Gap>,
    /// Files that the operator writes into its containers.
    pub files: Vec<(String, String)>,
    copies: u64,
    origins: BTreeMap<String, Spot>,
}

/// A pod template as an operator would make it.
#[derive(Clone, Default)]
pub(super) struct Pod<'a> {
    pub role: Option<String>,
    pub metadata: Node<'a>,
    pub spec: Node<'a>,
    pub span: Span,
    /// How many of it one job has. See [`Reader::join`].
    pub copies: u64,
    pub gaps: Vec<Unjudged>,
    pub files: Vec<(String, String)>,
}

pub(super) struct Reader<'a> {
    pub library: &'a Library,
    pub object: Node<'a>,
    pub workload: Workload,
    /// Objects that it holds or creates.
    pub inner: Vec<Node<'a>>,
    pub budget: Budget,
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

fn assembled() -> Spot {
    Spot { document: ASSEMBLED, pointer: String::new() }
}

fn locate(origins: &BTreeMap<String, Spot>, spot: &Spot) -> Spot {
    let pointer = &spot.pointer;
    let ends = [pointer.len()].into_iter().chain(pointer.rmatch_indices('/').map(|(end, _)| end));
    let nearest =
        ends.filter(|_| spot.document == ASSEMBLED).find_map(|end| Some((origins.get(&pointer[..end])?, end)));
    nearest
        .map_or_else(|| spot.clone(), |(at, end)| Spot { pointer: format!("{}{}", at.pointer, &pointer[end..]), ..*at })
}

impl Workload {
    /// The object itself comes first, then those that it holds or creates.
    pub(super) fn read<'a>(object: Node<'a>, library: &'a Library, limit: usize) -> Result<Vec<Self>, Malformed> {
        let mut budget = Budget::new(limit, "pod templates");
        let mut workloads = Vec::new();
        let mut waiting = vec![(object, 0, library.namespace.clone())];
        while let Some((object, depth, namespace)) = waiting.pop() {
            let before = budget.left;
            let mut reader = Reader::new(object, namespace, library, budget);
            if depth > NESTING_LIMIT {
                reader.skip("", Doubt::new(format!("objects nest deeper than the limit of {NESTING_LIMIT}")));
            } else {
                kinds::read(&mut reader)?;
            }
            let namespace = &reader.workload.namespace;
            waiting.extend(reader.inner.into_iter().rev().map(|inner| (inner, depth + 1, namespace.clone())));
            budget = reader.budget;
            workloads.push(Self { size: before - budget.left, ..reader.workload });
        }
        Ok(workloads)
    }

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

impl<'a> Reader<'a> {
    fn new(object: Node<'a>, outer_namespace: Option<String>, library: &'a Library, budget: Budget) -> Self {
        let metadata = object.get("metadata");
        let name = |field: &str| metadata.text_at(field).map(|name| shortened(&name, 253));
        let workload = Workload {
            kind: object.text_at("kind").map_or_else(|| "Pod".into(), |kind| shortened(&kind, 253)),
            name: name("name").or_else(|| name("generateName")).unwrap_or_default(),
            namespace: name("namespace").or(outer_namespace),
            skipped: Vec::new(),
            owners: metadata.get("ownerReferences").items().iter().filter_map(|it| it.text_at("kind")).collect(),
            mpi: mpi::Style::of(&object),
            templates: Vec::new(),
            size: 0,
        };
        Self { library, object, workload, inner: Vec::new(), budget }
    }

    pub fn spot(&self, part: &Node) -> Spot {
        part.spot().or(self.object.spot()).cloned().unwrap_or_default()
    }

    /// Reading `part` once more counts towards the object's limit.
    pub fn spend(&mut self, part: &Node) -> Result<(), Malformed> {
        let at = self.spot(&Node::Absent);
        self.budget.spend(part.size(), &at)
    }

    /// An object of the workload's own namespace.
    pub fn find(&self, kind: &'static str, name: &str) -> Option<Node<'a>> {
        self.library.find(kind, name, self.workload.namespace.as_deref())
    }

    /// `part` is empty for the whole object.
    pub fn skip(&mut self, part: &str, doubt: Doubt) {
        self.skip_at(&Node::Absent, part, doubt);
    }

    pub fn skip_at(&mut self, at: &Node, part: &str, doubt: Doubt) {
        let title = self.workload.title();
        let what = if part.is_empty() { title } else { format!("{title}, {}", shortened(part, 253)) };
        let entry = (self.spot(at), doubt.about(what));
        if self.workload.skipped.last() != Some(&entry) {
            self.workload.skipped.push(entry);
        }
    }

    /// The YAML or JSON in a string.
    pub fn parse(&mut self, text: &Node<'a>) -> Result<Node<'a>, Malformed> {
        let Some(written) = text.text() else { return Ok(text.clone()) };
        // Each of these marks may start a value.
        let marks = written.bytes().filter(|byte| b",:-[{*".contains(byte)).count();
        self.budget.spend(marks * size_of::<Node>(), &self.spot(&Node::Absent))?;
        let value = yaml::embedded(&written).map_err(|why| self.spot(text).refuse(format!("not valid YAML: {why}")))?;
        let parsed = Node::made(value, text.spot());
        self.spend(&parsed)?;
        Ok(parsed)
    }

    /// A container whose image cannot be told is skipped, for the reason `imageless` if it names none.
    pub fn add_assembled(&mut self, mut pod: Pod<'a>, imageless: &Doubt) -> Result<(), Malformed> {
        self.spend(&pod.spec)?;
        for list in LISTS {
            pod.spec = pod.spec.changing(list, |container| {
                let doubt = match container.get("image").text() {
                    // One that is no container, or whose image is no string, is refused when it is read.
                    None if !container.is_map() || container.get("image").is_map() => return container,
                    None => imageless.clone(),
                    Some(image) if image.contains(UNKNOWN) => Doubt::new("its image is chosen when it runs")
                        .help("give the parameter a value, or lint the image by itself"),
                    Some(_) => return container,
                };
                let role = pod.role.as_ref().map(|role| format!("{role}, ")).unwrap_or_default();
                let name = container.text_at("name").unwrap_or_default();
                self.skip_at(&container, &format!("{role}container {name}"), doubt);
                Node::Absent
            });
        }
        self.add_spent(pod)
    }

    pub fn add(&mut self, pod: Pod<'a>) -> Result<(), Malformed> {
        self.spend(&pod.spec)?;
        self.add_spent(pod)
    }

    fn add_spent(&mut self, pod: Pod<'a>) -> Result<(), Malformed> {
        self.spend(&pod.metadata)?;
        let mut origins = BTreeMap::from([(String::new(), self.spot(&pod.spec))]);
        pod.spec.origins(&assembled(), &mut origins);
        let spec: PodSpec = serde_path_to_error::deserialize(pod.spec.to_value()).map_err(|error| {
            let parts = error.path().iter().map(|part| part.to_string().trim_matches(['[', ']']).to_owned());
            locate(&origins, &parts.fold(assembled(), |at, part| at.below(part))).refuse(error.inner().to_string())
        })?;
        let mut template = Template {
            role: pod.role.map(|role| shortened(&role, 253)),
            spec,
            span: pod.span,
            nodes: Vec::new(),
            attached: Devices::default(),
            resources: BTreeMap::new(),
            claims: BTreeMap::new(),
            gaps: pod.gaps.into_iter().map(|unjudged| Gap { unjudged, matters: Matters::Always }).collect(),
            files: pod.files,
            copies: pod.copies,
            origins,
        };
        claims::resolve(self, &mut template, &pod.spec)?;
        networks::resolve(self, &mut template, &pod.metadata)?;
        nodes::resolve(self, &mut template, &pod.spec, &pod.metadata)?;
        self.workload.templates.push(template);
        Ok(())
    }

    /// The templates from this number on are one job, which spans nodes if more than one of its pods has GPUs.
    pub fn join(&mut self, first: usize) {
        let templates = &mut self.workload.templates[first..];
        let has_gpus = |template: &Template| template.containers().any(|(_, container)| container.asks_for_gpus());
        let any_has_gpus = templates.iter().any(has_gpus);
        let counted = templates.iter().filter(|template| has_gpus(template) == any_has_gpus);
        let pods = counted.fold(0, |sum: u64, template| sum.saturating_add(template.copies));
        for template in templates {
            template.span = span_of(pods);
        }
    }
}

pub(super) fn span_of(nodes: u64) -> Span {
    if nodes > 1 { Span::Many } else { Span::One }
}
