//! The GPUs and their driver.

use std::collections::BTreeSet;

use super::link::Link;
use super::pci::{Bus, is_address};
use super::probe::Probe;
use super::{DATA, Known};
use crate::base::version::Version;

const NVIDIA: &str = "10de";
const DRIVER_FOLDER: &str = "/proc/driver/nvidia";
const GPU_LIMIT: usize = 128;

pub struct Driver {
    pub version: Version,
    /// `None` when only NVML told of it.
    pub is_open: Option<bool>,
}

pub struct Gpu {
    /// `GPU0` and so on, in the order of their addresses, as `nvidia-smi` numbers them.
    pub name: String,
    pub address: String,
    pub model: Option<String>,
    pub capability: Option<String>,
    pub is_nvidia: bool,
    pub persistence: Known<bool>,
    pub is_busy: bool,
    /// NVML's view: the best that the GPU and its slot allow, and the link now.
    pub link: Option<(Link, Link)>,
    /// The far ends of its NVLinks.
    pub nvlinks: Vec<String>,
    /// The target for its model.
    pub target: Option<&'static str>,
}

impl Driver {
    pub fn read(probe: &Probe) -> Known<Self> {
        let from_file = probe.parsed(&format!("{DRIVER_FOLDER}/version"), |text| {
            let line = text.lines().next()?;
            let version = line.split_whitespace().filter(|word| word.contains('.')).find_map(Version::parse)?;
            Some(Self { version, is_open: Some(line.contains("Open Kernel Module")) })
        });
        from_file.or_else(|cause| {
            probe
                .nvml()
                .driver
                .as_deref()
                .and_then(Version::parse)
                .map(|version| Self { version, is_open: None })
                .ok_or(cause)
        })
    }
}

impl Gpu {
    /// A sandbox may hide the bus, and a container some of the driver's GPUs. So whatever any of them shows counts.
    pub fn all(probe: &Probe, bus: &Bus) -> Vec<Self> {
        let nvml = probe.nvml();
        let of_driver = probe.list(&format!("{DRIVER_FOLDER}/gpus")).unwrap_or_default();
        let on_bus = bus.devices.values().filter(|device| device.is_gpu()).map(|device| &device.address);
        let addresses: BTreeSet<&String> = on_bus
            .chain(&of_driver)
            .chain(nvml.gpus.iter().map(|gpu| &gpu.address))
            .filter(|it| is_address(it))
            .collect();
        let gpu = |(number, address): (usize, &String)| {
            let told = nvml.gpus.iter().find(|gpu| gpu.address == *address);
            let device = bus.devices.get(address);
            let in_procfs = || {
                let text = probe.text(&format!("{DRIVER_FOLDER}/gpus/{address}/information")).ok()?;
                text.lines().find_map(|line| line.strip_prefix("Model:")).map(|model| model.trim().to_owned())
            };
            let model = told.and_then(|told| told.model.clone()).or_else(in_procfs);
            let words = format!(" {} ", model.as_deref().unwrap_or_default().replace('-', " "));
            let target = DATA.gpus.iter().find(|(_, ids)| {
                words.contains(&format!(" {} ", ids.word)) || device.is_some_and(|it| ids.ids.contains(&it.id))
            });
            let untold = || nvml.failure.clone().unwrap_or_else(|| format!("NVML does not give it for {address}"));
            Self {
                name: format!("GPU{number}"),
                address: address.clone(),
                is_nvidia: device.is_none_or(|device| device.vendor == NVIDIA),
                persistence: told.and_then(|told| told.persistence).ok_or_else(untold),
                is_busy: told.is_some_and(|told| told.is_busy),
                link: told.and_then(|told| told.link).and_then(|[now, width, best, widest]| {
                    Link::of_generation(best, widest).zip(Link::of_generation(now, width))
                }),
                nvlinks: told.map(|told| told.nvlinks.clone()).unwrap_or_default(),
                target: target.map(|(name, _)| name.as_str()),
                model,
                capability: told.and_then(|told| told.capability.clone()),
            }
        };
        let mut addresses = Vec::from_iter(addresses);
        probe.limit(&mut addresses, GPU_LIMIT, "GPUs");
        addresses.into_iter().enumerate().map(gpu).collect()
    }
}
