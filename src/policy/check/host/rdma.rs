//! RDMA ports, GPUDirect and EFA.

use std::collections::BTreeSet;

use super::Found;
use crate::base::text::{counted, listed};
use crate::host::{DATA, Nic, Node, Port};
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;

type NicPort<'a> = (&'a Nic, &'a Port);

fn ports(node: &Node) -> impl Iterator<Item = NicPort<'_>> + Clone {
    node.nics.iter().flat_map(|nic| nic.ports.iter().map(move |port| (nic, port)))
}

fn name((nic, port): NicPort) -> String {
    if nic.ports.len() > 1 { format!("{} port {}", nic.name, port.number) } else { nic.name.clone() }
}

/// The active ports of the same model and link layer.
fn siblings<'a>(node: &'a Node, (nic, port): NicPort<'a>) -> Vec<NicPort<'a>> {
    ports(node)
        .filter(|(other, its)| its.is_active() && other.model == nic.model && its.link_layer == port.link_layer)
        .collect()
}

/// All the ports of its card.
fn on_card<'a>(node: &'a Node, nic: &'a Nic) -> impl Iterator<Item = &'a Port> {
    let card = |nic: &'a Nic| nic.address.as_deref().and_then(|address| address.split('.').next()).unwrap_or(&nic.name);
    ports(node).filter(move |(other, _)| card(other) == card(nic)).map(|(_, port)| port)
}

fn observation(place: NicPort, message: String) -> Observation {
    let (nic, port) = place;
    let observation = Observation::new(name(place), message).at(&nic.path());
    let device = shlex::try_quote(&nic.name).unwrap_or_default();
    match port.link_layer.as_str() {
        _ if nic.is_efa() => observation.command("modprobe -r efa && modprobe efa  # drain the node first"),
        "Ethernet" => observation.command(format!("for link in /sys/class/infiniband/{device}/device/net/*; do ip link set \"${{link##*/}}\" down && ip link set \"${{link##*/}}\" up; done")),
        _ => observation.command(format!("ibportstate -C {device} -P {0} -D 0 {0} reset", port.number)),
    }
}

pub fn down_ports(node: &Node, found: &mut Found) {
    found.gaps.extend(node.nic_gap.clone());
    for place @ (nic, port) in ports(node) {
        let Some(state) = found.known(port.state.as_ref()).filter(|_| !port.is_active()) else { continue };
        let active = siblings(node, place);
        // Two-port cards are often cabled on one port, unless this model's other cards show otherwise.
        let is_cabled_twice = |(other, _): &NicPort| on_card(node, other).filter(|it| it.is_active()).count() > 1;
        let is_spare = on_card(node, nic).any(Port::is_active) && !active.iter().any(is_cabled_twice);
        let looks_unused =
            is_spare || active.is_empty() && node.nics.iter().any(|nic| nic.ports.iter().any(Port::is_active));
        let physical =
            port.physical_state.as_ref().map(|it| format!(", and its physical state {it}")).unwrap_or_default();
        let mut observation = observation(place, format!("{} is not active", name(place)))
            .line(format!("its state is {state}{physical}"));
        if state == "INIT" {
            observation = observation.line("the link is up, and no subnet manager has set it up");
        }
        if !active.is_empty() {
            observation = observation.line(format!("active: {}", listed(active.into_iter().map(name), 8)));
        }
        found.faults.push(if looks_unused {
            observation.line("it looks unused").at_most(Severity::Note, true)
        } else {
            observation
        });
    }
}

pub fn slow_ports(node: &Node, found: &mut Found) {
    for place @ (nic, port) in ports(node).filter(|(_, port)| port.is_active()) {
        let Some(&rate) = found.known(port.rate.as_ref()) else { continue };
        let faster: Vec<NicPort> = siblings(node, place)
            .into_iter()
            .filter(|(_, its)| its.rate.as_ref().is_ok_and(|its| *its > rate))
            .collect();
        let Some(best) = faster.iter().filter_map(|(_, its)| its.rate.clone().ok()).reduce(f32::max) else { continue };
        let is_other_card = faster.iter().all(|(other, _)| on_card(node, other).count() != on_card(node, nic).count());
        let observation =
            observation(place, format!("{} runs at {rate} Gb/s, below its siblings' {best}", name(place)));
        found.faults.push(
            observation
                .line(format!("faster: {}", listed(faster.into_iter().map(name), 8)))
                .at_most(Severity::Note, is_other_card),
        );
    }
}

pub fn gpudirect(node: &Node, found: &mut Found) {
    let applies = node.gpus.iter().any(|gpu| gpu.is_nvidia)
        && node.nics.iter().any(|nic| !nic.is_efa() && nic.address.is_some() && nic.is_up());
    if !applies || node.has_peer_memory == Ok(true) {
        return;
    }
    let floor = &DATA.dma_buf;
    let driver = node.driver.as_ref().map_err(String::clone);
    let conditions = [
        node.kernel
            .clone()
            .map(|kernel| (kernel < floor.kernel).then(|| format!("Linux {}, and this is {kernel}", floor.kernel))),
        driver.clone().map(|it| {
            (it.version < floor.driver).then(|| format!("driver {}, and this is {}", floor.driver, it.version))
        }),
        driver
            .and_then(|it| {
                it.is_open.ok_or_else(|| "procfs does not tell whether the kernel module is the open one".to_owned())
            })
            .map(|is_open| (!is_open).then(|| "the open kernel module, and this is the proprietary one".to_owned())),
    ];
    let Some(unmet) = conditions.iter().find_map(|condition| condition.clone().ok()?) else {
        return found.gaps.extend(conditions.into_iter().filter_map(Result::err).collect::<BTreeSet<_>>());
    };
    if found.known(node.has_peer_memory.clone()).is_some() {
        let observation = Observation::new(
            "gpudirect",
            "GPUDirect RDMA is not available, so network traffic is copied through host memory",
        );
        found.faults.push(
            observation
                .line("nvidia-peermem is not loaded")
                .line(format!("DMA-BUF needs {unmet}"))
                .command("modprobe nvidia-peermem"),
        );
    }
}

pub fn efa(node: &Node, found: &mut Found) {
    let has = node.efa_devices().count();
    for device in node.efa_devices().filter(|device| {
        node.nic_gap.is_none() && node.nics.iter().all(|nic| nic.address.as_ref() != Some(&device.address))
    }) {
        let observation = Observation::new(
            &device.address,
            format!("the EFA device {} has no RDMA device, so its driver has not taken it", device.address),
        );
        let working = node.nics.iter().filter(|nic| nic.is_efa()).count();
        found
            .faults
            .push(observation.at(&device.path()).line(format!("{working} of {has} have one")).command("modprobe efa"));
    }
    let Some(instance) = &node.instance else { return };
    match DATA.efa_devices.get(instance) {
        Some(needs) if has < *needs && node.bus.gap.is_some() => found.gaps.extend(node.bus.gap.clone()),
        Some(needs) if has < *needs => {
            let observation = Observation::new(
                "efa",
                format!("this {instance} has {}, and needs {needs} for its full bandwidth", counted(has, "EFA device")),
            );
            let command = "aws ec2 attach-network-interface --instance-id ID --network-interface-id EFA --network-card-index N --device-index 1  # while it is stopped";
            found.faults.push(observation.command(command));
        }
        None if has > 0 => {
            found.gaps.push(format!("imglint does not know how many a {instance} can have; it has {has}"))
        }
        _ => {}
    }
}
