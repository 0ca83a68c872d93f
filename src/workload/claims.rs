//! Dynamic resource allocation (DRA): from a pod's claims, through their device classes, to what the devices are.

use super::node::Node;
use super::reader::Reader;
use super::template::{DeviceRequest, Template};
use super::{DATA, Malformed};
use crate::base::doubt::Unjudged;
use crate::base::pattern::Glob;
use crate::base::text::shortened;
use crate::target::{Devices, Gap, Matters};

pub(super) fn resolve<'a>(reader: &mut Reader<'a>, template: &mut Template, spec: &Node<'a>) -> Result<(), Malformed> {
    for entry in spec.get("resourceClaims").items() {
        let name = entry.text_at("name").unwrap_or_default();
        let mut claim = Vec::new();
        match requests(reader, &entry) {
            Ok(requests) => {
                reader.spend(&requests)?;
                for written in requests.items() {
                    claim.push(request(reader, &written)?);
                }
            }
            Err(unjudged) => {
                let devices = Devices { has_unseen: true, ..Devices::default() };
                let gaps = vec![Gap { unjudged, matters: Matters::Always }];
                claim.push(DeviceRequest { devices, is_for_gpus: true, gaps, ..DeviceRequest::default() });
            }
        }
        template.claims.insert(name, claim);
    }
    Ok(())
}

fn requests<'a>(reader: &Reader<'a>, entry: &Node<'a>) -> Result<Node<'a>, Unjudged> {
    // Before Kubernetes 1.31 the names stood under `source`.
    let named = |field: &str| entry.text_at(field).or_else(|| entry.get("source").text_at(field));
    let (kind, name, path) = match (named("resourceClaimName"), named("resourceClaimTemplateName")) {
        (Some(name), _) => ("ResourceClaim", name, "spec.devices.requests"),
        (_, Some(name)) => ("ResourceClaimTemplate", name, "spec.spec.devices.requests"),
        // An operator makes the template from these.
        _ => return Ok(entry.get("requests")),
    };
    if let Some(object) = reader.find(kind, &name) {
        return Ok(object.get(path));
    }
    // NVIDIA's driver makes a template for each ComputeDomain. It joins GPUs over NVLink, and is no NIC.
    let domains = reader.library.all("ComputeDomain", reader.workload.namespace.as_deref());
    if domains.iter().any(|domain| domain.is("spec.channel.resourceClaimTemplate.name", &name)) {
        return Ok(Node::Absent);
    }
    let own_name = shortened(&entry.text_at("name").unwrap_or_default(), 253);
    Err(reader.library.missing(kind, &name).about(format!("the devices of the claim {own_name}")))
}

fn request<'a>(reader: &mut Reader<'a>, written: &Node<'a>) -> Result<DeviceRequest, Malformed> {
    let mut request =
        DeviceRequest { name: Some(written.text_at("name").unwrap_or_default()), ..DeviceRequest::default() };
    // Up to v1beta1 a request names its class itself.
    for choice in written.get("firstAvailable").or(written.get("exactly")).or(written.clone()).items() {
        let Some(name) = choice.text_at("deviceClassName") else { continue };
        let mut conditions = conditions_of(&choice);
        let is_plain = Glob::any(&DATA.plain_device_classes, &name);
        let class = if is_plain { None } else { reader.library.find("DeviceClass", &name, None) };
        if let Some(class) = &class {
            reader.spend(class)?;
            conditions.extend(conditions_of(&class.get("spec")));
        } else if !is_plain {
            let unjudged = reader.library.missing("DeviceClass", &name).about("the fabric");
            request.gaps.push(Gap { unjudged, matters: Matters::WithoutFabric });
        }
        let is_gpu_class = |text: &str| Glob::any(&DATA.gpu_device_classes, text);
        if is_gpu_class(&name) || conditions.iter().flat_map(|it| quoted(it)).any(is_gpu_class) {
            let products = conditions.iter().filter(|condition| condition.contains("productName"));
            request.gpu_models.extend(products.flat_map(|it| quoted(it)).map(str::to_owned));
            request.is_for_gpus = true;
        } else if !is_plain {
            // A class that takes every NIC of a driver says no more than its name.
            let rules_out_rdma = class.as_ref().is_some_and(|class| denies_rdma(&class.get("spec")));
            request.devices.descriptions.extend(conditions);
            request.devices.descriptions.extend((!rules_out_rdma && !denies_rdma(&choice)).then(|| name.clone()));
            request.devices.has_others = true;
        }
        request.devices.classes.insert(name);
    }
    Ok(request)
}

/// The parts of its CEL expressions between `&&` and `||`.
fn clauses(selecting: &Node) -> Vec<String> {
    let expressions = selecting.get("selectors").items().into_iter().filter_map(|it| it.text_at("cel.expression"));
    let parts = |text: String| text.replace("||", "&&").split("&&").map(|it| it.trim().to_owned()).collect::<Vec<_>>();
    expressions.flat_map(parts).collect()
}

fn is_denial(clause: &str) -> bool {
    let says_false = clause.contains("false");
    let is_negated = clause.trim_start_matches(['(', ' ']).starts_with('!') || clause.contains("!=");
    says_false != is_negated
}

/// Those that say what a device is, and not what it is not or which attributes it has.
fn conditions_of(selecting: &Node) -> Vec<String> {
    let tests_presence = |clause: &str| clause.contains("has(") || clause.contains(" in device.attributes");
    clauses(selecting).into_iter().filter(|clause| !is_denial(clause) && !tests_presence(clause)).collect()
}

fn denies_rdma(selecting: &Node) -> bool {
    clauses(selecting).iter().any(|clause| is_denial(clause) && clause.contains(".rdma"))
}

fn quoted(clause: &str) -> impl Iterator<Item = &str> {
    clause.split(['"', '\'']).skip(1).step_by(2)
}
