//! The resources that SR-IOV policies and device plugins offer.

use std::collections::BTreeMap;

use super::node::Node;
use super::yaml;
use crate::target::Link;

/// The resources that device plugins offer, by their names without the domain, which is the operator's setting.
/// `None` is one without RDMA.
pub struct Pools(pub(super) BTreeMap<String, Option<Link>>);

impl Pools {
    /// `all` gives the objects of a kind.
    pub fn of<'a>(all: impl Fn(&'static str) -> Vec<Node<'a>>) -> Self {
        let mut pools = Self(BTreeMap::new());
        for policy in all("SriovNetworkNodePolicy") {
            let spec = policy.get("spec");
            pools.add(&spec, spec.is("isRdma", "true").then(|| link_of(&spec.get("linkType"))));
        }
        for policy in all("NicClusterPolicy") {
            for pool in json_in(&policy.get("spec.rdmaSharedDevicePlugin.config")).get("configList").items() {
                pools.add(&pool, Some(link_of(&pool.get("selectors.linkTypes"))));
            }
            for pool in json_in(&policy.get("spec.sriovDevicePlugin.config")).get("resourceList").items() {
                let with_rdma = pool.get("selectors").items().into_iter().find(|it| it.is("isRdma", "true"));
                pools.add(&pool, with_rdma.map(|selector| link_of(&selector.get("linkTypes"))));
            }
        }
        pools
    }

    /// Several policies may fill one pool, each on its own nodes.
    fn add(&mut self, pool: &Node, link: Option<Link>) {
        if let Some(name) = pool.text_at("resourceName") {
            let known = self.0.entry(name).or_default();
            *known = link.max(*known);
        }
    }
}

/// With no type given it may be either, and the checks for Ethernet accept the NICs of both.
fn link_of(types: &Node) -> Link {
    let is_infiniband = |it: &Node| it.text().is_some_and(|text| ["ib", "infiniband"].contains(&&*text.to_lowercase()));
    if types.items().iter().any(is_infiniband) { Link::Infiniband } else { Link::Ethernet }
}

/// A config that does not parse defines nothing, so the resource counts as one that no object describes.
pub fn json_in(text: &Node) -> Node<'static> {
    Node::made(text.text().and_then(|text| yaml::embedded(&text).ok()), None)
}
