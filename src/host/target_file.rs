//! A node as a target, so that images can be judged for it elsewhere.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::nic::Nic;
use super::{DATA, Node};
use crate::base::path;
use crate::target::{Fabric, Targets};

#[derive(Serialize)]
struct File<'a> {
    schema: u32,
    target: [Target<'a>; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Target<'a> {
    name: String,
    summary: String,
    implies: Vec<&'a str>,
    driver_version: Option<String>,
    fabric: Option<Fabric>,
    gpu: Option<OwnGpu<'a>>,
}

/// For a model that has no built-in target.
#[derive(Serialize)]
struct OwnGpu<'a> {
    name: String,
    capability: Option<&'a str>,
}

fn plain(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect()
}

impl Nic {
    fn fabric_target(&self) -> Option<&'static str> {
        let has = |layer: &str| self.ports.iter().any(|port| port.link_layer == layer && port.is_active());
        [
            ("aws-efa", self.is_efa()),
            ("infiniband", has("InfiniBand")),
            ("roce", has("Ethernet") && self.address.is_some()),
        ]
        .into_iter()
        .find_map(|(target, is_it)| is_it.then_some(target))
    }
}

impl Node {
    /// NCCL prefers a plugin's NICs, and then InfiniBand to RoCE.
    pub fn fabric_target(&self) -> Option<&'static str> {
        self.nics.iter().filter_map(Nic::fabric_target).chain(self.efa_devices().map(|_| "aws-efa")).min()
    }

    /// Why its target may be wrong.
    pub fn doubts_about_target(&self) -> impl Iterator<Item = String> {
        let may_have_bridge =
            self.gpus.iter().any(|gpu| DATA.nvswitch_bridge.gpus.iter().any(|it| gpu.target == Some(it)));
        let infiniband = || self.nics.iter().filter(|nic| nic.fabric_target() == Some("infiniband"));
        let unread = infiniband().find_map(|nic| nic.is_nvswitch_bridge.clone().err());
        let bridge = unread
            .filter(|_| may_have_bridge && self.fabric_target() == Some("infiniband"))
            .map(|cause| format!("its InfiniBand ports may only manage its NVSwitches, and root can tell: {cause}"));
        let unknown = self.gpus.first().filter(|gpu| gpu.target.is_none() && gpu.capability.is_none());
        let capability = unknown.map(|_| "its GPU is not known, so add that GPU's `capability` to the file".to_owned());
        bridge.into_iter().chain(capability).chain(self.nic_gap.clone())
    }

    pub fn target_file(&self, targets: &Targets) -> Result<String> {
        ensure!(!self.gpus.is_empty(), "{} has no GPU, so there is no target to write", self.name);
        let fabric = self.fabric_target();
        let gpu = self.gpus.iter().find_map(|gpu| gpu.target);
        let family = self.instance.as_ref().and_then(|instance| instance.split('.').next());
        let instance = family
            .filter(|family| fabric == Some("aws-efa") && targets.get(family).is_ok_and(|it| it.instance.is_some()));
        let providers: BTreeSet<&str> =
            self.nics.iter().filter(|nic| nic.fabric_target() == fabric).filter_map(|nic| nic.provider).collect();
        let own_fabric =
            fabric.and_then(|name| targets.get(name).ok()?.fabric.clone()).filter(|_| !providers.is_empty());
        let model = self.gpus[0].model.as_deref().or(gpu).unwrap_or("GPU");
        let own_gpu = OwnGpu { name: plain(model).to_lowercase(), capability: self.gpus[0].capability.as_deref() };
        // Most GPUs imply amd64, and a few come with either CPU.
        let architecture = if self.is_arm { "arm64" } else { "amd64" };
        let usual = gpu.and_then(|gpu| targets.place(&[gpu.to_owned()]).ok()?.architecture);
        let architecture = (usual.as_deref() != Some(architecture)).then_some(architecture);
        let target = Target {
            name: format!("like-{}", plain(path::file_name(&self.name))),
            summary: format!("{} × {model}, as on {}", self.gpus.len(), self.name),
            implies: [instance, fabric, gpu, architecture].into_iter().flatten().collect(),
            driver_version: self.driver.as_ref().ok().map(|driver| driver.version.to_string()),
            fabric: own_fabric
                .map(|fabric| Fabric { verbs_providers: providers.into_iter().map(str::to_owned).collect(), ..fabric }),
            gpu: gpu.is_none().then_some(own_gpu),
        };
        let advice =
            "# Written by `imglint host --emit-target`. Add your runtime when you use it: --target FILE,enroot\n";
        Ok(advice.to_owned() + &toml::to_string(&File { schema: 1, target: [target] })?)
    }
}
