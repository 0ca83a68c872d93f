//! How far two devices are from each other, in the classes of `nvidia-smi topo -m`.

use std::fmt;

use super::Node;
use super::gpu::Gpu;
use super::pci::Device;

/// Nearest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    Same,
    /// This many NVLinks.
    NvLink(usize),
    /// Within one PCIe switch.
    Pix,
    /// Through several, and no host bridge.
    Pxb,
    /// Through one host bridge.
    Phb,
    /// Between the host bridges of one NUMA node.
    Node,
    Sys,
    Unknown,
}

impl fmt::Display for Distance {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NvLink(count) => write!(out, "NV{count}"),
            Self::Same => out.write_str("X"),
            Self::Pix => out.write_str("PIX"),
            Self::Pxb => out.write_str("PXB"),
            Self::Phb => out.write_str("PHB"),
            Self::Node => out.write_str("NODE"),
            Self::Sys => out.write_str("SYS"),
            Self::Unknown => out.write_str("?"),
        }
    }
}

impl Device {
    /// The bridges that traffic to `other` crosses, if it can turn round below the host bridge.
    pub fn bridges_to<'a>(&'a self, other: &'a Self) -> Option<Vec<&'a String>> {
        let last_shared = self.above.iter().zip(&other.above).take_while(|(a, b)| a == b).count().checked_sub(1)?;
        Some(self.above[last_shared..].iter().chain(&other.above[last_shared + 1..]).collect())
    }

    fn distance_to(&self, other: &Self) -> Distance {
        let numa = |device: &Self| device.details.as_ref().and_then(|details| details.numa_node.clone().ok());
        match (
            self.bridges_to(other),
            self.host_bridge.as_ref().zip(other.host_bridge.as_ref()),
            numa(self).zip(numa(other)),
        ) {
            // One switch shows as its upstream port and a downstream port for each.
            (Some(bridges), ..) if bridges.len() <= 3 && self.above.len().abs_diff(other.above.len()) < 2 => {
                Distance::Pix
            }
            (Some(_), ..) => Distance::Pxb,
            (_, Some((a, b)), _) if a == b => Distance::Phb,
            (_, Some(_), Some((a, b))) if a == b => Distance::Node,
            (_, Some(_), Some(_)) => Distance::Sys,
            _ => Distance::Unknown,
        }
    }
}

impl Node {
    /// `address` is another GPU's, or a NIC's.
    pub fn distance(&self, gpu: &Gpu, address: Option<&str>) -> Distance {
        let Some(address) = address else { return Distance::Unknown };
        let to_switches =
            |gpu: &Gpu| gpu.nvlinks.iter().filter(|far| self.gpus.iter().all(|it| it.address != **far)).count();
        let links = self.gpus.iter().find(|other| other.address == address).map_or(0, |other| {
            gpu.nvlinks.iter().filter(|far| *far == address).count() + to_switches(gpu).min(to_switches(other))
        });
        match self.device(&gpu.address).zip(self.device(address)) {
            _ if gpu.address == address => Distance::Same,
            _ if links > 0 => Distance::NvLink(links),
            Some((a, b)) => a.distance_to(b),
            None => Distance::Unknown,
        }
    }
}
