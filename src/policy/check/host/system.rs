//! A node's driver and limits, and how it compares with others.

use super::Found;
use crate::base::text::listed;
use crate::host::{DATA, Gpu, Node, Usual};
use crate::policy::evidence::Evidence;
use crate::policy::observation::Observation;

pub fn gpus(node: &Node, found: &mut Found) {
    // With no PCI bus at all and no driver, as in a small virtual machine, there is none to hide.
    match node.bus.gap.as_ref().filter(|_| !node.bus.devices.is_empty() || node.driver.is_ok()) {
        Some(gap) => found.gaps.push(gap.clone()),
        None if node.gpus.is_empty() => {
            found.faults.push(Observation::default().lines(node.bus.gap.iter().map(Evidence::line)))
        }
        None => {}
    }
}

pub fn persistence(node: &Node, found: &mut Found) {
    let (off, others): (Vec<&Gpu>, Vec<&Gpu>) =
        node.gpus.iter().filter(|gpu| gpu.is_nvidia).partition(|gpu| gpu.persistence == Ok(false));
    let untold = others.iter().find_map(|gpu| gpu.persistence.clone().err());
    found.gaps.extend(untold.filter(|_| !node.has_persistence_daemon));
    if others.is_empty() && off.len() > 1 {
        return found
            .faults
            .push(Observation::new("all", "persistence mode is off on every GPU").command("nvidia-smi -pm 1"));
    }
    let on = listed(others.iter().filter(|gpu| gpu.persistence == Ok(true)).map(|gpu| &gpu.name), 8);
    for gpu in off {
        let observation =
            Observation::new(&gpu.address, format!("persistence mode is off on {} ({})", gpu.name, gpu.address));
        let observation = if on.is_empty() { observation } else { observation.line(format!("it is on for {on}")) };
        found.faults.push(observation.command(format!("nvidia-smi -i {} -pm 1", gpu.address)));
    }
}

pub fn locked_memory(node: &Node, found: &mut Found) {
    if !node.nics.is_empty()
        && let Some(bytes) =
            found.known(node.locked_memory.clone()).flatten().filter(|bytes| *bytes < DATA.least_locked_bytes)
    {
        let observation = Observation::new(
            "memlock",
            format!("locked memory is limited to {} KiB, which is too little for RDMA", bytes >> 10),
        );
        let command =
            "echo '* - memlock unlimited' > /etc/security/limits.d/rdma.conf  # for services, LimitMEMLOCK=infinity";
        found.faults.push(observation.line("that is the limit of the process that read it").command(command));
    }
}

pub fn differences(node: &Node, usual: &Usual) -> Vec<Observation> {
    let observation = |(name, values): (&str, String)| {
        Observation::new(name, format!("{} differs from the rest in its {name}", node.name)).line(values)
    };
    usual.differences(node).into_iter().map(observation).collect()
}
