//! A node's GPUs, NICs and settings, from sysfs, procfs and NVML. It only reads.

pub mod config_space;
mod gpu;
mod link;
mod nic;
mod nvml;
mod pci;
mod probe;
mod target_file;
mod topology;
mod traits;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

pub use gpu::Gpu;
pub use link::Link;
pub use nic::{Nic, Port};
pub use pci::Device;
pub use probe::Probe;
pub use topology::Distance;
pub use traits::Usual;

use crate::base::doubt::{Doubt, Unjudged};
use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;
use crate::base::version::Version;
use gpu::Driver;
use pci::Bus;

pub static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/hosts.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Data {
    gpu_classes: BTreeMap<String, Vec<String>>,
    efa: EfaIds,
    virtual_products: Vec<Glob>,
    peer_memory: Vec<String>,
    pub dma_buf: DmaBuf,
    persistence_sockets: Vec<String>,
    pub least_locked_bytes: u64,
    nvswitch_bridge: NvswitchBridge,
    providers: BTreeMap<String, String>,
    pub efa_devices: BTreeMap<String, usize>,
    gpus: BTreeMap<String, GpuIds>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NvswitchBridge {
    gpus: Vec<String>,
    mark: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EfaIds {
    vendor: String,
    devices: Glob,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DmaBuf {
    pub kernel: Version,
    pub driver: Version,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GpuIds {
    word: String,
    ids: Vec<String>,
}

/// A fact, or why it is not known.
pub type Known<T> = Result<T, String>;

pub struct Node {
    pub name: String,
    pub is_virtual: bool,
    pub is_arm: bool,
    /// Its EC2 instance type.
    pub instance: Option<String>,
    pub kernel: Known<Version>,
    pub driver: Known<Driver>,
    pub bus: Bus,
    pub gpus: Vec<Gpu>,
    pub nics: Vec<Nic>,
    /// Why a NIC may be missing from them.
    pub nic_gap: Option<String>,
    pub has_peer_memory: Known<bool>,
    pub has_persistence_daemon: bool,
    /// For when the devices do not tell their IOMMU's mode.
    pub iommu_by_command_line: Known<bool>,
    /// In bytes. `None` is no limit.
    pub locked_memory: Known<Option<u64>>,
    /// The limits that it is over.
    excesses: Vec<String>,
}

impl Node {
    pub fn read(probe: &Probe) -> Self {
        let dmi = |name: &str| {
            ["/sys/devices/virtual", "/sys/class"].iter().find_map(|at| probe.text(&format!("{at}/dmi/id/{name}")).ok())
        };
        let vendor = dmi("sys_vendor").unwrap_or_default();
        let product = dmi("product_name").unwrap_or_default();
        let processors = probe.text("/proc/cpuinfo").unwrap_or_default();
        let bus = Bus::read(probe);
        let flags = processors.lines().find(|line| line.starts_with("flags"));
        let by_firmware = || {
            Glob::any(&DATA.virtual_products, &format!("{vendor} {product}").replace('/', " "))
                || DATA.efa_devices.contains_key(&product)
        };
        let (nics, nic_gap) = Nic::all(probe, &bus);
        let any_of = |paths: &[String]| {
            let found: Vec<_> = paths.iter().map(|path| probe.real(path)).collect();
            let failure = found.iter().find_map(|it| it.as_ref().err().filter(|gap| !gap.is_absent));
            if found.iter().any(Result::is_ok) {
                Ok(true)
            } else {
                failure.map_or(Ok(false), |gap| Err(gap.to_string()))
            }
        };
        Self {
            name: probe.name(),
            is_virtual: flags.map_or_else(by_firmware, |flags| flags.split(' ').any(|flag| flag == "hypervisor")),
            is_arm: processors.contains("CPU implementer"),
            instance: (vendor == "Amazon EC2" || DATA.efa_devices.contains_key(&product)).then_some(product),
            kernel: probe.parsed("/proc/sys/kernel/osrelease", |text| Version::parse(text.split(['-', '+']).next()?)),
            driver: Driver::read(probe),
            gpus: Gpu::all(probe, &bus),
            nics,
            nic_gap,
            bus,
            has_peer_memory: any_of(&DATA.peer_memory),
            has_persistence_daemon: any_of(&DATA.persistence_sockets) == Ok(true),
            iommu_by_command_line: iommu_translates(probe),
            locked_memory: probe.parsed("/proc/self/limits", |text| {
                let soft =
                    text.lines().find_map(|line| line.strip_prefix("Max locked memory"))?.split_whitespace().next()?;
                if soft == "unlimited" { Some(None) } else { soft.parse().ok().map(Some) }
            }),
            excesses: probe.excesses(),
        }
    }

    /// What lies past a limit, and so was not judged.
    pub fn skipped(&self) -> impl Iterator<Item = Unjudged> {
        self.excesses.iter().map(|excess| Doubt::new(excess).about(format!("a part of the node {}", self.name)))
    }

    pub fn efa_devices(&self) -> impl Iterator<Item = &Device> {
        self.bus.devices.values().filter(|device| device.is_efa())
    }

    pub fn device(&self, address: &str) -> Option<&Device> {
        self.bus.devices.get(address)
    }
}

fn iommu_translates(probe: &Probe) -> Known<bool> {
    let is_active = ["/sys/class/iommu", "/sys/kernel/iommu_groups"]
        .iter()
        .any(|folder| probe.list(folder).is_ok_and(|names| !names.is_empty()));
    let line = probe.text("/proc/cmdline").unwrap_or_default();
    let has = |options: &[&str]| {
        line.split(' ')
            .any(|word| options.iter().any(|option| word == *option || word.starts_with(&format!("{option},"))))
    };
    match () {
        () if has(&["iommu=pt", "iommu.passthrough=1", "iommu.passthrough=on", "iommu=off"]) => Ok(false),
        () if has(&["intel_iommu=on", "amd_iommu=on", "iommu=nopt", "iommu.passthrough=0"]) => Ok(true),
        () if is_active => {
            Err("an IOMMU is active, and neither the devices nor the kernel's command line give its mode".into())
        }
        () => Ok(false),
    }
}
