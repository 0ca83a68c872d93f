//! A node's sysfs and procfs, as a folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

pub const PCI: &str = "sys/bus/pci/devices";

pub struct Node(pub PathBuf);

/// A PCIe function of this port type, with a link of x`width` at this generation, and for a bridge an ACS capability.
pub fn config_space(port_type: u8, [generation, width]: [u16; 2], acs: Option<u16>) -> Vec<u8> {
    let mut bytes = vec![0; 4096];
    let mut put = |at: usize, word: u16| bytes[at..at + 2].copy_from_slice(&word.to_le_bytes());
    // Its ids, "has capabilities", its class and header type; power management, then PCI Express; AER, then ACS.
    let is_bridge = u16::from(port_type != 0);
    let start = [
        (0, 0x1000),
        (2, 0xc030),
        (6, 0x10),
        (0xa, 0x0604 * is_bridge),
        (0xe, is_bridge),
        (0x34, 0x40),
        (0x40, 0x6801),
        (0x68, 0x10),
    ];
    start.into_iter().for_each(|(at, word)| put(at, word));
    [(0x6a, u16::from(port_type) << 4 | 2), (0x74, 16 << 4 | 5), (0x7a, width << 4 | generation), (0x100, 1)]
        .into_iter()
        .for_each(|(at, word)| put(at, word));
    if let Some(control) = acs {
        [(0x102, 0x148 << 4 | 1), (0x148, 0xd), (0x14a, 1), (0x14c, 0x5f), (0x14e, control)]
            .into_iter()
            .for_each(|(at, word)| put(at, word));
    }
    bytes
}

/// The address of part `at` of GPU `number`'s branch: 0 is the root port, 1 the switch, 2 and 3 its ports, 4 the GPU, 5 the
/// NIC.
pub fn address(number: usize, at: usize) -> String {
    format!("0000:{:02x}:00.0", 16 * (number + 1) + at)
}

impl Node {
    /// Eight H100s on two sockets. Each shares a switch with a 400 Gb/s InfiniBand NIC.
    pub fn healthy(folder: PathBuf) -> Self {
        let node = Self::without_gpus(folder);
        for number in 0..8 {
            let chain =
                |parts: &[usize]| parts.iter().map(|at| format!("/{}", address(number, *at))).collect::<String>();
            let add = |parts: &[usize], ids: [&str; 3], port_type: u8, acs: Option<u16>| {
                node.device(
                    &format!("pci0000:{:02x}{}", number / 2, chain(parts)),
                    ids,
                    number / 4,
                    config_space(port_type, [5, 16], acs),
                );
            };
            let bridge = ["0x1000", "0xc030", "0x060400"];
            // Root ports redirect on healthy machines too.
            add(&[0], bridge, 4, Some(0x1d));
            add(&[0, 1], bridge, 5, None);
            add(&[0, 1, 2], bridge, 6, Some(0));
            add(&[0, 1, 3], bridge, 6, Some(1));
            add(&[0, 1, 2, 4], ["0x10de", "0x2330", "0x030200"], 0, None);
            add(&[0, 1, 3, 5], ["0x15b3", "0x1021", "0x020700"], 0, None);
            node.rdma(&format!("mlx5_{number}"), &address(number, 5));
        }
        node.write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15  Thu Jan 23 23:23:10 UTC 2025\nGCC version:  gcc version 12.3.0\n");
        node.write("sys/module/nvidia_peermem/version", "570.86.15\n").write("run/nvidia-persistenced/socket", "");
        node
    }

    pub fn without_gpus(folder: PathBuf) -> Self {
        let node = Self(folder);
        node.device("pci0000:00/0000:00:02.0", ["0x1a03", "0x2000", "0x030000"], 0, vec![0; 256]);
        node.write("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu sse2\n").write("proc/cmdline", "ro iommu=pt\n");
        node.write("proc/sys/kernel/osrelease", "6.8.0-51-generic\n")
            .write("proc/sys/kernel/hostname", format!("{}\n", node.0.file_name().unwrap().display()));
        node.write("proc/self/limits", "Limit  Soft Limit  Hard Limit  Units\nMax locked memory         unlimited            unlimited            bytes\n");
        node
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.0.join(file).parent().unwrap()).unwrap();
        fs::write(self.0.join(file), content).unwrap();
        self
    }

    pub fn remove(&self, path: &str) -> &Self {
        fs::remove_file(self.0.join(path)).or_else(|_| fs::remove_dir_all(self.0.join(path))).unwrap();
        self
    }

    /// Sets a file of one part of a GPU's branch.
    pub fn set(&self, number: usize, at: usize, file: &str, content: impl AsRef<[u8]>) -> &Self {
        self.write(&format!("{PCI}/{}/{file}", address(number, at)), content)
    }

    pub fn device(&self, chain: &str, [vendor, id, class]: [&str; 3], numa_node: usize, config: Vec<u8>) {
        let files = [
            ("vendor", vendor),
            ("device", id),
            ("class", class),
            ("numa_node", &numa_node.to_string()),
            ("iommu_group/type", "identity"),
        ];
        let link = [
            ("max_link_speed", "32.0 GT/s PCIe"),
            ("current_link_speed", "32.0 GT/s PCIe"),
            ("max_link_width", "16"),
            ("current_link_width", "16"),
        ];
        files
            .iter()
            .chain(&link)
            .for_each(|(name, text)| _ = self.write(&format!("sys/devices/{chain}/{name}"), format!("{text}\n")));
        self.write(&format!("sys/devices/{chain}/config"), config);
        fs::create_dir_all(self.0.join(PCI)).unwrap();
        symlink(format!("../../../devices/{chain}"), self.0.join(PCI).join(chain.rsplit('/').next().unwrap())).unwrap();
    }

    pub fn rdma(&self, name: &str, address: &str) {
        let port = [
            ("state", "4: ACTIVE"),
            ("phys_state", "5: LinkUp"),
            ("rate", "400 Gb/sec (4X NDR)"),
            ("link_layer", "InfiniBand"),
        ];
        port.iter().for_each(|(file, text)| _ = self.port(name, file, text));
        self.write(&format!("sys/class/infiniband/{name}/fw_ver"), "28.39.1002\n");
        symlink(
            format!("../../../bus/pci/devices/{address}"),
            self.0.join(format!("sys/class/infiniband/{name}/device")),
        )
        .unwrap();
    }

    pub fn port(&self, name: &str, file: &str, text: &str) -> &Self {
        self.write(&format!("sys/class/infiniband/{name}/ports/1/{file}"), format!("{text}\n"))
    }
}
