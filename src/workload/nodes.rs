//! The nodes that a pod may land on: by its selector and affinity, its Kueue queue, and the node pools that it names.

use std::collections::BTreeSet;

use super::node::Node;
use super::reader::Reader;
use super::template::Template;
use super::{DATA, Malformed};
use crate::base::pattern::Glob;
use crate::target::{Gap, Matters, NodeLabels};

const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
const NODE_POOL_LABEL: &str = "karpenter.sh/nodepool";
const COMPUTE_CLASS_LABEL: &str = "cloud.google.com/compute-class";

pub(super) fn resolve<'a>(
    reader: &mut Reader<'a>,
    template: &mut Template,
    spec: &Node<'a>,
    metadata: &Node<'a>,
) -> Result<(), Malformed> {
    let terms = spec.get("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    let terms: Vec<NodeLabels> = terms.items().iter().map(|term| required(&term.get("matchExpressions"))).collect();
    let mut nodes = narrowed(reader, vec![equal_to(&spec.get("nodeSelector"))], &terms)?;
    let labels =
        [metadata.get("labels"), reader.object.get("metadata.labels"), reader.object.get("metadata.annotations")];
    let queue = labels.iter().find_map(|labels| labels.key(QUEUE_LABEL).text().map(String::from));
    let mut missing = Vec::new();
    if let Some(queue) = queue.filter(|_| template.containers().any(|(_, it)| it.asks_for_gpus())) {
        for flavors in flavors(reader, &queue, template, &mut missing)? {
            nodes = narrowed(reader, nodes, &flavors)?;
        }
    }
    for (label, kind) in [(NODE_POOL_LABEL, "NodePool"), (COMPUTE_CLASS_LABEL, "ComputeClass")] {
        let mut in_pools = Vec::new();
        for node in nodes {
            let mut choices = Vec::new();
            for name in node.get(label).into_iter().flatten() {
                // Clouds bring pools and classes of their own, so one that is not in the input is no gap.
                let pool = reader.library.find(kind, name, None).unwrap_or_default();
                reader.spend(&pool)?;
                choices.extend(nodes_of(&pool));
            }
            in_pools.extend(narrowed(reader, vec![node], &choices)?);
        }
        nodes = in_pools;
    }
    template.gaps.extend(missing);
    template.nodes = nodes;
    Ok(())
}

fn equal_to(labels: &Node) -> NodeLabels {
    labels.fields().into_iter().map(|(key, value)| (key, [value.text().unwrap_or_default().into()].into())).collect()
}

/// Of a list of `key`, `operator` and `values`.
fn required(tests: &Node) -> NodeLabels {
    let mut labels = NodeLabels::new();
    let mut tests = tests.items();
    tests.sort_by_key(|test| test.is("operator", "NotIn"));
    for test in tests {
        let key = test.text_at("key").unwrap_or_default();
        let values: BTreeSet<String> =
            test.get("values").items().iter().filter_map(Node::text).map(String::from).collect();
        match (test.text_at("operator").as_deref(), labels.get_mut(&key)) {
            (Some("In"), Some(known)) => *known = common(known, &values),
            (Some("In"), None) => drop(labels.insert(key, values)),
            (Some("NotIn"), Some(known)) => values.iter().for_each(|value| _ = known.remove(value)),
            (Some("Exists"), None) => drop(labels.insert(key, [String::new()].into())),
            _ => {}
        }
    }
    labels
}

fn common(a: &BTreeSet<String>, b: &BTreeSet<String>) -> BTreeSet<String> {
    match () {
        () if a.contains("") => b.clone(),
        () if b.contains("") => a.clone(),
        () => a & b,
    }
}

/// The nodes that also meet one of the choices. If none does the pod stays pending, and is judged as it asks.
fn narrowed(reader: &mut Reader, nodes: Vec<NodeLabels>, choices: &[NodeLabels]) -> Result<Vec<NodeLabels>, Malformed> {
    let at = reader.spot(&Node::Absent);
    let mut met = Vec::new();
    for (node, choice) in nodes.iter().flat_map(|node| choices.iter().map(move |choice| (node, choice))) {
        let texts = node.iter().chain(choice).flat_map(|(label, values)| values.iter().chain([label]));
        reader.budget.spend(texts.map(|text| text.len() + size_of::<String>()).sum::<usize>() + 64, &at)?;
        let mut both = node.clone();
        for (label, values) in choice {
            both.entry(label.clone()).and_modify(|known| *known = common(known, values)).or_insert(values.clone());
        }
        met.extend(Some(both).filter(|both| both.values().all(|values| !values.is_empty())));
    }
    Ok(if met.is_empty() { nodes } else { met })
}

/// Kueue picks one flavor from each group that covers a resource of the pod, and adds its labels to the selector.
fn flavors(
    reader: &mut Reader,
    queue: &str,
    template: &Template,
    missing: &mut Vec<Gap>,
) -> Result<Vec<Vec<NodeLabels>>, Malformed> {
    let library = reader.library;
    let gap = |kind, name: &str, matters| Gap { unjudged: library.missing(kind, name).about("its nodes"), matters };
    let Some(local) = reader.find("LocalQueue", queue) else {
        missing.push(gap("LocalQueue", queue, Matters::WithoutFabricOrGpu));
        return Ok(Vec::new());
    };
    let name = local.text_at("spec.clusterQueue").unwrap_or_default();
    let Some(spec) = library.find("ClusterQueue", &name, None).map(|queue| queue.get("spec")) else {
        missing.push(gap("ClusterQueue", &name, Matters::WithoutGpu));
        return Ok(Vec::new());
    };
    reader.spend(&spec)?;
    let can_borrow = spec.get("cohort").or(spec.get("cohortName")).exists();
    let is_asked = |name: &str| template.resources.contains_key(name);
    let mut groups = Vec::new();
    for group in spec.get("resourceGroups").items() {
        if !group.get("coveredResources").items().iter().filter_map(Node::text).any(|name| is_asked(&name)) {
            continue;
        }
        let mut choices = Vec::new();
        for flavor in group.get("flavors").items() {
            let has_no_gpus = |quota: &Node| {
                let is_for_gpus = |name: String| is_asked(&name) && Glob::any(&DATA.gpu_resources, &name);
                quota.text_at("name").is_some_and(is_for_gpus) && quota.is("nominalQuota", "0")
            };
            if !can_borrow && flavor.get("resources").items().iter().any(has_no_gpus) {
                continue;
            }
            let name = flavor.text_at("name").unwrap_or_default();
            let object = library.find("ResourceFlavor", &name, None);
            missing.extend(object.is_none().then(|| gap("ResourceFlavor", &name, Matters::WithoutGpu)));
            let labels = object.unwrap_or_default().get("spec.nodeLabels");
            reader.spend(&labels)?;
            choices.push(equal_to(&labels));
        }
        groups.push(choices);
    }
    Ok(groups)
}

/// Of a Karpenter NodePool, or of one of GKE's ComputeClasses.
fn nodes_of(pool: &Node) -> Vec<NodeLabels> {
    let priorities = pool.get("spec.priorities").items();
    if priorities.is_empty() {
        let mut labels = required(&pool.get("spec.template.spec.requirements"));
        labels.extend(equal_to(&pool.get("spec.template.metadata.labels")));
        return vec![labels];
    }
    let labels = |priority: &Node| {
        equal_to(&Node::map([
            ("node.kubernetes.io/instance-type", priority.get("machineType")),
            ("cloud.google.com/machine-family", priority.get("machineFamily")),
            ("cloud.google.com/gke-accelerator", priority.get("gpu.type")),
        ]))
    };
    priorities.iter().map(labels).collect()
}
