//! Extended resources and second networks: which of them are RDMA devices, by the objects that define them.

use std::collections::BTreeSet;

use super::node::Node;
use super::pools::json_in;
use super::reader::Reader;
use super::template::Template;
use super::{DATA, Malformed};
use crate::base::doubt::Doubt;
use crate::base::pattern::Glob;
use crate::base::text::shortened;
use crate::target::{Devices, Gap, Link, Matters};

const MULTUS_ANNOTATIONS: [&str; 2] = ["k8s.v1.cni.cncf.io/networks", "v1.multus-cni.io/default-network"];
const RESOURCE_ANNOTATION: &str = "k8s.v1.cni.cncf.io/resourceName";
const GKE_ANNOTATION: &str = "networking.gke.io/interfaces";
const GKE_RESOURCE: &str = "networking.gke.io.networks/";
/// Operators make a NetworkAttachmentDefinition of the same name from each of these.
const NETWORK_KINDS: [(&str, Option<Link>); 6] = [
    ("SriovNetwork", None),
    ("SriovIBNetwork", Some(Link::Infiniband)),
    ("OVSNetwork", None),
    ("HostDeviceNetwork", None),
    ("IPoIBNetwork", Some(Link::Infiniband)),
    ("MacvlanNetwork", None),
];

pub(super) fn resolve<'a>(
    reader: &mut Reader<'a>,
    template: &mut Template,
    metadata: &Node<'a>,
) -> Result<(), Malformed> {
    let names: BTreeSet<&str> = template.containers().flat_map(|(_, it)| it.resources.names()).collect();
    let mut gaps = Vec::new();
    let described = |name: &str| (name.to_owned(), resource(reader, name, &mut gaps));
    template.resources = names.into_iter().filter(|name| name.contains('/')).map(described).collect();
    let annotations = metadata.get("annotations");
    for key in MULTUS_ANNOTATIONS {
        for (namespace, name) in multus_networks(reader, &annotations.key(key))? {
            let devices = network(reader, namespace.as_deref(), &name, &mut gaps)?;
            template.attached.extend(&devices);
        }
    }
    // GKE's own webhook turns each of these into a resource.
    for interface in reader.parse(&annotations.key(GKE_ANNOTATION))?.items() {
        if let Some(name) = interface.text_at("network").filter(|name| name != "default") {
            template.attached.extend(&resource(reader, &format!("{GKE_RESOURCE}{name}"), &mut gaps));
            template.attached.networks.insert(name);
        }
    }
    template.gaps.extend(gaps);
    Ok(())
}

/// The annotation is JSON, or a list such as `a, other/b@net1`.
fn multus_networks<'a>(
    reader: &mut Reader<'a>,
    annotation: &Node<'a>,
) -> Result<BTreeSet<(Option<String>, String)>, Malformed> {
    if let Some(list) = annotation.text().filter(|text| !text.trim_start().starts_with('[')) {
        let names = list.split(',').filter_map(|entry| entry.split('@').next()).map(str::trim);
        let split = |name: &str| match name.split_once('/') {
            Some((namespace, name)) => (Some(namespace.to_owned()), name.to_owned()),
            None => (None, name.to_owned()),
        };
        return Ok(names.filter(|name| !name.is_empty()).map(split).collect());
    }
    let entries = reader.parse(annotation)?.items();
    Ok(entries.iter().filter_map(|entry| Some((entry.text_at("namespace"), entry.text_at("name")?))).collect())
}

fn resource(reader: &Reader, name: &str, gaps: &mut Vec<Gap>) -> Devices {
    let mut devices = Devices { resources: [name.to_owned()].into(), ..Devices::default() };
    let pool = name.rsplit('/').next().unwrap_or(name);
    if Glob::any(&DATA.gpu_resources, name) || Glob::any(&DATA.plain_resources, name) {
        return devices;
    }
    if name.starts_with(GKE_RESOURCE) {
        let network = reader.library.find("Network", pool.trim_end_matches(".IP"), None);
        let parameters = network.and_then(|network| network.text_at("spec.parametersRef.name"));
        let parameters = parameters.and_then(|name| reader.library.find("GKENetworkParamSet", &name, None));
        devices.links.extend(parameters.is_some_and(|it| it.is("spec.deviceMode", "RDMA")).then_some(Link::Gke));
        devices.has_others = true;
    } else if let Some(link) = reader.library.pools().0.get(pool) {
        devices.links.extend(link);
    } else {
        devices.descriptions.insert(name.to_owned());
        devices.has_others = true;
        if Glob::any(&DATA.nic_resources, name) {
            let place = reader.library.place();
            let doubt = Doubt::new(format!("no policy {place} says whether {} has RDMA", shortened(name, 253)));
            let help =
                "name the fabric with --target, or let imglint read its SriovNetworkNodePolicy or NicClusterPolicy";
            gaps.push(Gap { unjudged: doubt.help(help).about("the fabric"), matters: Matters::WithoutFabric });
        }
    }
    devices
}

fn network(
    reader: &mut Reader,
    namespace: Option<&str>,
    name: &str,
    gaps: &mut Vec<Gap>,
) -> Result<Devices, Malformed> {
    let library = reader.library;
    let mut devices = Devices { networks: [name.to_owned()].into(), ..Devices::default() };
    let namespace = namespace.or(reader.workload.namespace.as_deref());
    let made_by_operator =
        || NETWORK_KINDS.iter().find_map(|(kind, link)| Some((library.find(kind, name, None)?, link)));
    let resource_name = if let Some(definition) = library.find("NetworkAttachmentDefinition", name, namespace) {
        reader.spend(&definition)?;
        let config = json_in(&definition.get("spec.config"));
        let plugins = [config.get("plugins").items(), vec![config]].concat();
        let has = |kind: &str| plugins.iter().any(|plugin| plugin.is("type", kind));
        if has("ib-sriov") || has("ipoib") {
            devices.links.insert(Link::Infiniband);
        } else if has("rdma") {
            devices.links.insert(Link::Ethernet);
        }
        definition.get("metadata.annotations").key(RESOURCE_ANNOTATION).text().map(String::from)
    } else if let Some((network, link)) = made_by_operator() {
        reader.spend(&network)?;
        devices.links.extend(link);
        let has_rdma_plugin = network.text_at("spec.metaPlugins").is_some_and(|it| it.contains("\"rdma\""));
        devices.links.extend((has_rdma_plugin && link.is_none()).then_some(Link::Ethernet));
        network.text_at("spec.resourceName").map(|it| if it.contains('/') { it } else { format!("openshift.io/{it}") })
    } else {
        devices.descriptions.insert(name.to_owned());
        devices.has_others = true;
        let unjudged = reader.library.missing("NetworkAttachmentDefinition", name).about("the fabric");
        gaps.push(Gap { unjudged, matters: Matters::WithoutFabric });
        None
    };
    // An admission controller adds a network's resource to the pod.
    resource_name.inspect(|name| devices.extend(&resource(reader, name, gaps)));
    Ok(devices)
}
