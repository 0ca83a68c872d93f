//! The PCIe tree between GPUs and NICs.

use std::collections::{BTreeMap, BTreeSet};

use super::Found;
use crate::base::text::listed;
use crate::host::config_space::{ACS_REDIRECTS, acs_flags};
use crate::host::{Device, Distance, Gpu, Known, Link, Nic, Node};
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;

fn nic_devices(node: &Node) -> impl Iterator<Item = (&Nic, &Device)> {
    node.nics.iter().filter_map(|nic| Some((nic, node.device(nic.address.as_ref()?)?)))
}

/// A GPU that the driver shows and the bus does not is a gap.
fn gpu_devices<'a>(node: &'a Node, found: &mut Found) -> Vec<(&'a Gpu, &'a Device)> {
    let hidden = |gpu: &Gpu| format!("sysfs does not show {} ({})", gpu.name, gpu.address);
    node.gpus
        .iter()
        .filter_map(|gpu| Some((gpu, found.known(node.device(&gpu.address).ok_or_else(|| hidden(gpu)))?)))
        .collect()
}

fn has_peers(node: &Node) -> bool {
    node.gpus.len() + node.nics.len() > 1
}

/// Traffic between root ports goes through the CPU anyway, so only bridges below a shared switch matter.
pub fn acs(node: &Node, found: &mut Found) {
    if node.is_virtual || !has_peers(node) {
        return;
    }
    let gpus = gpu_devices(node, found);
    let mut crossed = BTreeMap::<&String, BTreeSet<&str>>::new();
    for (gpu, device) in &gpus {
        let over_pcie = gpus.iter().filter(|(other, _)| node.distance(gpu, Some(&other.address)) >= Distance::Pix);
        for (name, peer) in
            nic_devices(node).map(|(nic, it)| (&nic.name, it)).chain(over_pcie.map(|(other, it)| (&other.name, *it)))
        {
            for bridge in device.bridges_to(peer).unwrap_or_default() {
                crossed.entry(bridge).or_default().extend([gpu.name.as_str(), name]);
            }
        }
    }
    let control = |address: &str| -> Known<Option<u16>> {
        let details = node.device(address).and_then(|bridge| bridge.details.as_ref());
        details
            .map_or_else(|| Err("sysfs does not list it".into()), |details| details.acs.clone())
            .map_err(|cause| format!("{address}: {cause}"))
    };
    let redirects = |control: u16| control & ACS_REDIRECTS != 0;
    let healthy: Vec<_> =
        crossed.keys().filter(|address| matches!(control(address), Ok(Some(word)) if !redirects(word))).collect();
    for (address, ends) in &crossed {
        let Some(word) = found.known(control(address)).flatten().filter(|word| redirects(*word)) else { continue };
        let observation = Observation::new(
            *address,
            format!("bridge {address} has ACS redirection on, so peer-to-peer traffic goes through the CPU"),
        );
        let observation = observation
            .line(format!("ACSCtl: {}", acs_flags(word)))
            .line(format!("it is on the way between {}", listed(ends, 6)));
        let observation = if healthy.is_empty() {
            observation
        } else {
            observation.line(format!("it is off on {}", listed(&healthy, 3)))
        };
        found.faults.push(
            observation
                .at(&format!("/sys/bus/pci/devices/{address}"))
                .command(format!("setpci -s {address} ECAP_ACS+0x6.w=0000")),
        );
    }
}

pub fn iommu(node: &Node, found: &mut Found) {
    if node.is_virtual || node.is_arm || !has_peers(node) {
        return;
    }
    let gpus = gpu_devices(node, found).into_iter().map(|(gpu, device)| (&gpu.name, device));
    let devices = gpus.chain(nic_devices(node).map(|(nic, device)| (&nic.name, device)));
    let modes: Vec<(&String, &String)> =
        devices.filter_map(|(name, device)| Some((name, device.details.as_ref()?.iommu.as_ref()?))).collect();
    let translated: Vec<_> = modes.iter().filter(|(_, mode)| mode.starts_with("DMA")).collect();
    let evidence = match translated.first() {
        Some((_, mode)) => {
            format!("the IOMMU group is of type {mode} for {}", listed(translated.iter().map(|(name, _)| name), 4))
        }
        None if modes.is_empty() && found.known(node.iommu_by_command_line.clone()) == Some(true) => {
            "the kernel's command line switches it on, without iommu=pt".to_owned()
        }
        None => return,
    };
    let command = "echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX iommu=pt\"' >> /etc/default/grub  # then update GRUB, and reboot";
    found.faults.push(
        Observation::new("iommu", "the IOMMU translates addresses, and is not in pass-through mode")
            .line(evidence)
            .command(command),
    );
}

/// The lower end of a link.
struct End<'a> {
    name: String,
    device: &'a Device,
    /// GPUs, NICs or switches, which are compared among themselves.
    kind: &'static str,
    /// Its speed does not drop when it is idle, or it is not idle.
    speed_counts: bool,
    /// The best that both ends allow, and the link now.
    link: Known<(Link, Link)>,
}

fn ends<'a>(node: &'a Node, found: &mut Found) -> Vec<End<'a>> {
    let end = |name: String, device: &'a Device, kind, speed_counts| {
        let slot = device.above.last().and_then(|port| node.device(port)?.link().ok());
        let link = device.link().map(|(most, now)| (slot.map_or(most, |(slot, _)| most.limited_by(slot)), now));
        End { name, device, kind, speed_counts, link }
    };
    let mut ends = Vec::new();
    for (gpu, device) in gpu_devices(node, found) {
        let mut end = end(format!("{} ({})", gpu.name, gpu.address), device, "GPUs", gpu.is_busy);
        // A virtual machine makes up what sysfs shows, and the driver asks the GPU itself.
        end.link = gpu.link.filter(|_| node.is_virtual || end.link.is_err()).map_or(end.link, Ok);
        ends.push(end);
    }
    // A virtual function has no link of its own.
    let nics = nic_devices(node).filter(|(nic, device)| !nic.is_efa() && (!node.is_virtual || device.link().is_ok()));
    ends.extend(nics.map(|(nic, device)| end(format!("{} ({})", nic.name, device.address), device, "NICs", true)));
    // Below the root port, a switch's upstream port is every second bridge.
    let switches: BTreeSet<&String> =
        ends.iter().flat_map(|end| end.device.above.iter().skip(1).step_by(2)).filter(|_| !node.is_virtual).collect();
    let serves_nic = |switch: &String| nic_devices(node).any(|(_, device)| device.above.contains(switch));
    let switches = switches.into_iter().filter_map(|address| {
        Some(end(format!("switch {address}"), node.device(address)?, "switches", serves_nic(address)))
    });
    ends.extend(switches.filter(|end| end.link.is_ok()).collect::<Vec<_>>());
    let mut cards = BTreeSet::new();
    ends.retain(|end| cards.insert(end.device.card()));
    ends
}

pub fn links(node: &Node, found: &mut Found) {
    let ends = ends(node, found);
    let is_degraded =
        |end: &End, (best, now): (Link, Link)| now.width < best.width || end.speed_counts && now.speed < best.speed;
    for end in &ends {
        let Some((best, now)) = found.known(end.link.clone()).filter(|link| is_degraded(end, *link)) else { continue };
        let how = if now.width < best.width {
            format!("x{} of x{}", now.width, best.width)
        } else {
            format!("{} of {} GT/s", now.speed, best.speed)
        };
        let siblings = ends
            .iter()
            .filter(|other| other.kind == end.kind && other.link.as_ref().is_ok_and(|link| !is_degraded(other, *link)));
        let siblings = listed(siblings.map(|other| &other.name), 3);
        let mut observation =
            Observation::new(&end.device.address, format!("the PCIe link of {} runs at {how}", end.name))
                .at(&end.device.path());
        observation = observation.line(format!("it is {now}, and both its ends allow {best}"));
        if !siblings.is_empty() {
            observation = observation.line(format!("{} at their full link: {siblings}", end.kind));
        }
        found.faults.push(match end.device.above.last().filter(|_| !node.is_virtual) {
            Some(port) => observation.command(format!(
                "setpci -s {port} CAP_EXP+0x10.w=0020:0020  # retrains the link; drain the node first"
            )),
            None => observation,
        });
    }
}

pub fn nearness(node: &Node, found: &mut Found) {
    // A NIC that is down has a finding of its own.
    let nics: Vec<&Nic> = node.nics.iter().filter(|nic| nic.address.is_some()).collect();
    let nearest = |gpu: &Gpu| nics.iter().map(|nic| (node.distance(gpu, nic.address.as_deref()), &nic.name)).min();
    let served: Vec<&String> = node
        .gpus
        .iter()
        .filter(|gpu| nearest(gpu).is_some_and(|(it, _)| it <= Distance::Pxb))
        .map(|gpu| &gpu.name)
        .collect();
    for gpu in &node.gpus {
        let Some((distance, nic)) = nearest(gpu).filter(|(distance, _)| *distance > Distance::Pxb) else { continue };
        if distance == Distance::Unknown {
            found.gaps.push(format!("sysfs does not show where {} and the NICs are", gpu.name));
        } else if !served.is_empty() || distance == Distance::Sys {
            let observation = Observation::new(&gpu.address, format!("{} ({}) has no near NIC", gpu.name, gpu.address));
            let observation = observation
                .line(format!("the nearest is {nic}, at {distance}"))
                .at_most(Severity::Note, served.is_empty() && node.is_virtual);
            let observation = if served.is_empty() {
                observation
            } else {
                observation.line(format!("these have one under their switch: {}", listed(&served, 8)))
            };
            let rescan = "echo 1 > /sys/bus/pci/rescan  # finds a NIC that has dropped off; otherwise move one";
            found.faults.push(observation.at(&format!("/sys/bus/pci/devices/{}", gpu.address)).command(rescan));
        }
    }
}
