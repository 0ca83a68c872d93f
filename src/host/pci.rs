//! The PCI tree.

use std::collections::BTreeMap;

use super::link::Link;
use super::probe::Probe;
use super::{DATA, Known, config_space};

const DEVICES: &str = "/sys/bus/pci/devices";
const DEVICE_LIMIT: usize = 8192;
const DEPTH_LIMIT: usize = 32;

#[derive(Default)]
pub struct Bus {
    /// By address.
    pub devices: BTreeMap<String, Device>,
    /// Why a device may be missing from them, or may be taken for something else.
    pub gap: Option<String>,
}

pub struct Device {
    pub address: String,
    pub vendor: String,
    pub id: String,
    class: String,
    /// Such as `pci0000:00`.
    pub host_bridge: Option<String>,
    /// The bridges above it, from the root port down.
    pub above: Vec<String>,
    /// The rest is read only for GPUs, NICs and the bridges above them.
    pub details: Option<Details>,
}

pub struct Details {
    /// -1 on a machine with one node.
    pub numa_node: Known<i32>,
    /// What it can do, and what it does now.
    pub link: Known<(Link, Link)>,
    /// For a bridge.
    pub acs: Known<Option<u16>>,
    /// Such as `DMA` or `identity`.
    pub iommu: Option<String>,
}

/// `0000:1b:00.0`. Only such names are taken, so an address is safe in a command.
pub fn is_address(name: &str) -> bool {
    let parts: Vec<&str> = name.split([':', '.']).collect();
    parts.len() == 4
        && parts.iter().all(|part| (1..=8).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

impl Bus {
    pub fn read(probe: &Probe) -> Self {
        let mut bus = Self::default();
        let mut names = probe.list(DEVICES).unwrap_or_else(|gap| {
            bus.gap = Some(gap.to_string());
            Vec::new()
        });
        bus.gap = probe.limit(&mut names, DEVICE_LIMIT, "PCI devices").or(bus.gap);
        for address in names.iter().filter(|name| is_address(name)) {
            let number = |name: &str| {
                let hex = |text: &str| {
                    text.strip_prefix("0x")
                        .filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()))
                        .map(str::to_lowercase)
                };
                probe.parsed(&format!("{DEVICES}/{address}/{name}"), hex)
            };
            let vendor = number("vendor");
            let class = number("class");
            let may_be_gpu = vendor.as_ref().map_or(true, |vendor| DATA.gpu_classes.contains_key(vendor))
                && !class.as_ref().is_ok_and(|it| it.starts_with("06"));
            bus.gap = bus.gap.take().or(vendor.as_ref().and(class.as_ref()).err().filter(|_| may_be_gpu).cloned());
            let real = probe.real(&format!("{DEVICES}/{address}")).unwrap_or_default();
            let parts = || real.split('/').take_while(|part| part != address);
            let mut above = parts().filter(|part| is_address(part)).map(str::to_owned).collect();
            probe.limit(&mut above, DEPTH_LIMIT, "bridges above a device");
            let device = Device {
                address: address.clone(),
                vendor: vendor.unwrap_or_default(),
                id: number("device").unwrap_or_default(),
                class: class.unwrap_or_default(),
                host_bridge: parts().find(|part| part.starts_with("pci") && part.contains(':')).map(str::to_owned),
                above,
                details: None,
            };
            bus.devices.insert(address.clone(), device);
        }
        let ends =
            bus.devices.values().filter(|device| device.is_gpu() || device.class.starts_with("02") || device.is_efa());
        let wanted: Vec<(String, bool)> = ends
            .flat_map(|end| end.above.iter().map(|it| (it.clone(), true)).chain([(end.address.clone(), false)]))
            .collect();
        for (address, is_bridge) in wanted {
            if let Some(device) = bus.devices.get_mut(&address) {
                device.details.get_or_insert_with(|| Details::read(probe, &device.address, is_bridge));
            }
        }
        bus
    }
}

impl Device {
    pub fn is_gpu(&self) -> bool {
        DATA.gpu_classes
            .get(&self.vendor)
            .is_some_and(|classes| classes.iter().any(|class| self.class.starts_with(class)))
    }

    pub fn is_efa(&self) -> bool {
        self.vendor == DATA.efa.vendor && DATA.efa.devices.matches(&self.id)
    }

    pub fn path(&self) -> String {
        format!("{DEVICES}/{}", self.address)
    }

    /// The functions of one card share this, and their link.
    pub fn card(&self) -> &str {
        self.address.split('.').next().unwrap_or_default()
    }

    pub fn link(&self) -> Known<(Link, Link)> {
        self.details
            .as_ref()
            .map_or_else(|| Err(format!("the link of {} was not read", self.address)), |details| details.link.clone())
    }
}

impl Details {
    fn read(probe: &Probe, address: &str, is_bridge: bool) -> Self {
        let file = |name: &str| format!("{DEVICES}/{address}/{name}");
        let config = || probe.bytes(&file("config")).map_err(|gap| gap.to_string());
        let link = |which: &str| {
            let speed = probe
                .parsed(&file(&format!("{which}_link_speed")), |text| text.split_once("GT/s")?.0.trim().parse().ok())?;
            probe.parsed(&file(&format!("{which}_link_width")), |text| Link::new(speed, text.parse().ok()?))
        };
        let by_files = link("max").and_then(|most| Ok((most, link("current")?)));
        Self {
            numa_node: probe.parsed(&file("numa_node"), |text| text.parse().ok()),
            link: by_files.or_else(|cause| config().ok().and_then(|bytes| config_space::link(&bytes)).ok_or(cause)),
            acs: if is_bridge { config().and_then(|bytes| config_space::acs_control(&bytes)) } else { Ok(None) },
            iommu: probe.text(&file("iommu_group/type")).ok(),
        }
    }
}
