//! RDMA devices and their ports.

use super::pci::{Bus, is_address};
use super::probe::Probe;
use super::{DATA, Known};

const RDMA: &str = "/sys/class/infiniband";
const NIC_LIMIT: usize = 512;
const PORT_LIMIT: usize = 8;

pub struct Nic {
    pub name: String,
    /// `None` for one that is not a PCI function, as soft RoCE is.
    pub address: Option<String>,
    /// Its PCI vendor and device.
    pub model: String,
    pub provider: Option<&'static str>,
    pub firmware: Option<String>,
    pub ports: Vec<Port>,
    /// Only root may read the product data that tells. A card that is known to be one is left out of a node's NICs.
    pub(super) is_nvswitch_bridge: Known<bool>,
}

pub struct Port {
    pub number: u32,
    /// Such as `ACTIVE`, `INIT` or `DOWN`.
    pub state: Known<String>,
    pub physical_state: Option<String>,
    /// In Gb/s.
    pub rate: Known<f32>,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: String,
}

impl Nic {
    /// Also says why some may be missing.
    pub fn all(probe: &Probe, bus: &Bus) -> (Vec<Self>, Option<String>) {
        let (mut names, gap) = match probe.list(RDMA) {
            Ok(names) => (names, None),
            Err(gap) => (Vec::new(), (!gap.is_absent).then(|| gap.to_string())),
        };
        // So that mlx5_2 comes before mlx5_10.
        names.sort_by_key(|name| {
            (name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned(), name.len(), name.clone())
        });
        let over = probe.limit(&mut names, NIC_LIMIT, "RDMA devices");
        let mut nics: Vec<Self> = names.into_iter().map(|name| Self::read(probe, bus, name)).collect();
        let bridges = nics.iter().filter(|nic| nic.is_nvswitch_bridge == Ok(true));
        let bridges: Vec<String> = bridges.filter_map(Self::card).map(str::to_owned).collect();
        nics.retain(|nic| bridges.iter().all(|card| nic.card() != Some(card)));
        (nics, gap.or(over))
    }

    fn card(&self) -> Option<&str> {
        self.address.as_deref()?.split('.').next()
    }

    fn read(probe: &Probe, bus: &Bus, name: String) -> Self {
        let file = |rest: &str| format!("{RDMA}/{name}/{rest}");
        let address = probe
            .real(&file("device"))
            .ok()
            .and_then(|real| real.rsplit('/').find(|part| is_address(part)).map(str::to_owned));
        let device = address.as_ref().and_then(|address| bus.devices.get(address));
        let port = |number: u32| {
            let file = |rest: &str| file(&format!("ports/{number}/{rest}"));
            let named = |text: &str| {
                text.split_once(": ").filter(|(code, _)| code.parse::<u8>().is_ok()).map(|(_, name)| name.to_owned())
            };
            Port {
                number,
                state: probe.parsed(&file("state"), named),
                physical_state: probe.parsed(&file("phys_state"), named).ok(),
                rate: probe.parsed(&file("rate"), |text| {
                    text.split_once(" Gb/sec")?.0.parse().ok().filter(|rate: &f32| rate.is_finite())
                }),
                link_layer: probe.text(&file("link_layer")).unwrap_or_default(),
            }
        };
        let mut numbers = probe.list(&file("ports")).unwrap_or_else(|_| vec!["1".into()]);
        probe.limit(&mut numbers, PORT_LIMIT, "ports on an RDMA device");
        let ports: Vec<Port> = numbers.iter().filter_map(|number| number.parse().ok()).map(port).collect();
        let has_infiniband = ports.iter().any(|port| port.link_layer == "InfiniBand");
        let is_nvswitch_bridge = match has_infiniband.then(|| probe.bytes(&file("device/vpd"))) {
            Some(Ok(data)) => Ok(memchr::memmem::find(&data, DATA.nvswitch_bridge.mark.as_bytes()).is_some()),
            Some(Err(gap)) if !gap.is_absent => Err(gap.to_string()),
            _ => Ok(false),
        };
        Self {
            model: device.map(|device| format!("{}:{}", device.vendor, device.id)).unwrap_or_default(),
            provider: device.and_then(|device| DATA.providers.get(&device.vendor)).map(String::as_str),
            firmware: probe.text(&file("fw_ver")).ok(),
            ports,
            is_nvswitch_bridge,
            address,
            name,
        }
    }

    pub fn path(&self) -> String {
        format!("{RDMA}/{}", self.name)
    }

    pub fn is_efa(&self) -> bool {
        self.provider == Some("efa")
    }

    /// One whose state cannot be read is given the benefit of the doubt.
    pub fn is_up(&self) -> bool {
        self.ports.iter().any(|port| port.is_active() || port.state.is_err())
    }
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state.as_ref().is_ok_and(|state| state.starts_with("ACTIVE"))
    }
}
