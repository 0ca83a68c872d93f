//! `imglint host`

use std::fs;

use serde_json::{Value, json};

use crate::ci_formats::assert_valid_sarif;
use crate::project::in_project;
use crate::support::node::{Node, PCI, address, config_space};
use crate::support::tools::{lacks, tool};
use crate::support::*;

/// A healthy node after `change`. Its capture must be judged just as the folder is.
fn judged<T>(change: impl Fn(&Node) -> T) -> Value {
    let sandbox = Sandbox::new();
    change(&Node::healthy(sandbox.path("node")));
    let run = sandbox.run(&["host", "--sysroot", "node", "--capture", "node.json", "--format=json"]);
    assert_eq!(sandbox.run(&["host", "--sysroot", "node.json", "--format=json"]).exits(run.code).stdout, run.stdout);
    run.json()["hosts"][0].take()
}

fn words(host: &Value) -> String {
    let word = |it: &Value| {
        format!(
            "{} {}",
            if it["unknown"] == true { "unknown" } else { it["severity"].as_str().unwrap() },
            it["rule"].as_str().unwrap()
        )
    };
    host["findings"].as_array().unwrap().iter().map(word).collect::<Vec<_>>().join(", ")
}

/// The one finding names `device` alone, has `sibling` in its evidence, and prints `command`.
#[track_caller]
fn assert_fault(host: &Value, expected: &str, [device, sibling, command]: [&str; 3]) {
    let finding = &host["findings"][0];
    let message = finding["message"].as_str().unwrap();
    assert_eq!(words(host), expected);
    assert!(
        message.contains(device) && !message.contains(sibling) && finding["evidence"].to_string().contains(sibling),
        "{finding:#}"
    );
    assert!(finding["fix"]["actions"][0].as_str().unwrap().contains(command), "{finding:#}");
}

fn in_a_virtual_machine(node: &Node) -> &Node {
    node.write("proc/cpuinfo", "flags\t: fpu hypervisor\n")
}

#[test]
fn a_healthy_node_raises_nothing_and_shows_its_matrix() {
    let host = judged(|node| _ = node.set(3, 4, "current_link_speed", "2.5 GT/s PCIe\n"));
    assert_eq!(words(&host), "");
    assert_eq!(
        ["GPU0", "mlx5_0", "GPU1", "mlx5_2", "GPU4"].map(|name| host["matrix"][name]["GPU0"].as_str().unwrap()),
        ["X", "PIX", "PHB", "NODE", "SYS"]
    );
    let behind_a_second_switch = judged(|node| {
        let below = format!("pci0000:00/{}/{}/0000:12:01.0", address(0, 0), address(0, 1));
        for chain in ["", "/0000:1a:00.0", "/0000:1a:00.0/0000:1b:00.0"] {
            node.device(
                &format!("{below}{chain}"),
                ["0x1000", "0xc030", "0x060400"],
                0,
                config_space(6, [5, 16], None),
            );
        }
        node.device(
            &format!("{below}/0000:1a:00.0/0000:1b:00.0/0000:1c:00.0"),
            ["0x15b3", "0x1021", "0x020700"],
            0,
            Vec::new(),
        );
        node.rdma("mlx5_10", "0000:1c:00.0");
    });
    assert_eq!(behind_a_second_switch["matrix"]["mlx5_10"]["GPU0"], "PXB");
}

#[test]
fn acs_and_the_iommu_are_faults_on_bare_metal_alone() {
    let redirect = |node: &Node| _ = node.set(2, 3, "config", config_space(6, [5, 16], Some(0x1d)));
    let translate = |node: &Node| _ = node.set(2, 4, "iommu_group/type", "DMA-FQ\n");
    assert_fault(
        &judged(redirect),
        "error host-acs-redirect",
        [&address(2, 3), "GPU2", "setpci -s 0000:33:00.0 ECAP_ACS+0x6.w=0000"],
    );
    assert_fault(&judged(translate), "warning host-iommu-translates", ["IOMMU", "GPU2", "iommu=pt"]);
    assert_eq!(words(&judged(|node| (redirect(in_a_virtual_machine(node)), translate(node)))), "");
    assert_eq!(words(&judged(|node| translate(node.write("proc/cpuinfo", "CPU implementer\t: 0x41\n")))), "");
    let without_root = judged(|node| redirect(node.set(0, 2, "config", [0; 64])));
    assert_eq!(words(&without_root), "error host-acs-redirect, unknown host-acs-redirect");
    assert!(without_root["findings"][1].to_string().contains("needs root"));
}

#[test]
fn gpudirect_needs_peer_memory_or_all_that_dma_buf_needs() {
    let open = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\n";
    let without = |node: &Node| _ = node.remove("sys/module");
    assert_fault(
        &judged(without),
        "error host-gpudirect-missing",
        ["GPUDirect", "proprietary", "modprobe nvidia-peermem"],
    );
    assert_eq!(words(&judged(|node| without(node.write("proc/driver/nvidia/version", open)))), "");
    let old_kernel = judged(|node| {
        without(node.write("proc/driver/nvidia/version", open).write("proc/sys/kernel/osrelease", "5.4.0-1\n"))
    });
    assert_eq!(words(&old_kernel), "error host-gpudirect-missing");
    assert_eq!(words(&judged(|node| without(node.remove("proc/driver")))), "unknown host-gpudirect-missing");
}

#[test]
fn a_port_that_is_down_or_slow_is_named_and_a_spare_one_is_a_note() {
    assert_fault(
        &judged(|node| _ = node.port("mlx5_3", "state", "1: DOWN")),
        "error host-rdma-port-down",
        ["mlx5_3", "mlx5_0", "ibportstate -C mlx5_3"],
    );
    assert_fault(
        &judged(|node| _ = node.port("mlx5_5", "rate", "200 Gb/sec (4X HDR)")),
        "error host-rdma-port-slow",
        ["mlx5_5", "mlx5_0", "ibportstate"],
    );
    let storage_card = |node: &Node, layer: &str| {
        for function in 0..2 {
            node.device(
                &format!("pci0000:00/0000:00:01.0/0000:01:00.{function}"),
                ["0x15b3", "0x1021", "0x020000"],
                0,
                Vec::new(),
            );
            node.rdma(&format!("mlx5_2{function}"), &format!("0000:01:00.{function}"));
            node.port(&format!("mlx5_2{function}"), "link_layer", layer).port(
                &format!("mlx5_2{function}"),
                "rate",
                "100 Gb/sec (2X HDR)",
            );
        }
        node.port("mlx5_21", "state", "1: DOWN");
    };
    assert_eq!(words(&judged(|node| storage_card(node, "Ethernet"))), "note host-rdma-port-down");
    assert_eq!(
        words(&judged(|node| storage_card(node, "InfiniBand"))),
        "note host-rdma-port-down, note host-rdma-port-slow"
    );
}

#[test]
fn a_link_is_held_to_what_both_its_ends_allow() {
    let degraded = "error host-pcie-link-degraded";
    assert_fault(
        &judged(|node| _ = node.set(6, 4, "current_link_width", "4\n")),
        degraded,
        ["GPU6 (0000:74:00.0) runs at x4 of x16", "GPU0", "setpci -s 0000:72:00.0"],
    );
    assert_fault(
        &judged(|node| _ = node.set(1, 5, "current_link_speed", "16.0 GT/s PCIe\n")),
        degraded,
        ["mlx5_1", "mlx5_0", "setpci"],
    );
    assert_fault(
        &judged(|node| _ = node.set(1, 1, "current_link_width", "8\n")),
        degraded,
        [&address(1, 1), &address(0, 1), "setpci"],
    );
    assert_eq!(
        words(&judged(|node| _ = node.set(6, 4, "current_link_width", "8\n").set(6, 2, "max_link_width", "8\n"))),
        ""
    );
}

#[test]
fn a_lost_nic_missing_efa_devices_and_a_low_limit_are_reported() {
    let lost =
        judged(|node| _ = node.remove("sys/class/infiniband/mlx5_7").remove(&format!("{PCI}/{}", address(7, 5))));
    assert_fault(&lost, "warning host-gpu-without-near-nic", ["GPU7", "mlx5_6", "rescan"]);
    let low = judged(|node| {
        _ = node
            .write("proc/self/limits", "Max locked memory         65536                65536                bytes\n")
    });
    assert_fault(&low, "warning host-memlock-low", ["64 KiB", "process", "memlock unlimited"]);
    let on_ec2 = |node: &Node, instance: &str| {
        (0..8).for_each(|number| _ = node.set(number, 5, "vendor", "0x1d0f\n").set(number, 5, "device", "0xefa1\n"));
        in_a_virtual_machine(node).remove("sys/module").write("sys/devices/virtual/dmi/id/product_name", instance);
    };
    assert_eq!(words(&judged(|node| on_ec2(node, "p6-b200.48xlarge\n"))), "");
    assert!(
        judged(|node| on_ec2(node, "p5.48xlarge\n"))["findings"][0]["message"]
            .as_str()
            .unwrap()
            .contains("has 8 EFA devices, and needs 32")
    );
    let undriven = judged(|node| on_ec2(node.remove("sys/class/infiniband/mlx5_7"), "p6-b200.48xlarge"));
    assert_eq!(words(&undriven), "error host-efa-devices-missing, warning host-gpu-without-near-nic");
}

#[test]
fn a_missing_or_odd_file_makes_one_check_unknown_and_the_others_still_run() {
    let down = |node: &Node| _ = node.port("mlx5_3", "state", "2: INIT");
    let with_down = |rule: &str| format!("error host-rdma-port-down, unknown {rule}");
    assert_eq!(words(&judged(|node| down(node.port("mlx5_0", "rate", "fast")))), with_down("host-rdma-port-slow"));
    assert_eq!(words(&judged(|node| down(node.remove("proc/self/limits")))), with_down("host-memlock-low"));
    assert_eq!(words(&judged(|node| down(node.remove("run")))), with_down("host-persistence-off"));
    assert_eq!(words(&judged(|node| down(node.set(0, 4, "class", [0xff, 0, 0x1b])))), with_down("host-no-gpu"));
    assert_eq!(
        words(&judged(|node| down(node.set(0, 4, "current_link_width", "wide").set(0, 4, "config", "")))),
        with_down("host-pcie-link-degraded")
    );
    let mut looping = config_space(6, [5, 16], None);
    looping[0x103] = 0x10;
    assert_eq!(words(&judged(|node| down(node.set(0, 2, "config", &looping)))), with_down("host-acs-redirect"));

    let sandbox = Sandbox::new();
    Node::without_gpus(sandbox.path("login"));
    sandbox.run(&["host", "--sysroot", "login"]).exits(0).says(&["This machine has no GPU"]);
    sandbox.run(&["host", "--sysroot", "login", "--emit-target"]).refuses(&["has no GPU"]);
    sandbox.run(&["host", "--sysroot", "images"]).refuses(&["not laid out like /"]);
    sandbox.run(&["host", "--sysroot", &sandbox.write("other.json", "{}")]).refuses(&["is no capture"]);
    sandbox.write("later.json", r#"{"format": "imglint-host-capture", "schema": 2}"#);
    sandbox.run(&["host", "--sysroot", "later.json"]).refuses(&["a later one may read schema 2"]);
    let here = sandbox.run(&["host", "--format=json", "--fail-on=never", "--capture=here.json"]).exits(0);
    assert_eq!(sandbox.run(&["host", "--format=json", "--sysroot=here.json"]).stdout, here.stdout);
}

#[test]
fn what_nvml_told_is_judged_from_a_capture() {
    let sandbox = Sandbox::new();
    Node::healthy(sandbox.path("node")).set(1, 4, "current_link_speed", "8.0 GT/s PCIe\n").set(
        2,
        4,
        "current_link_speed",
        "2.5 GT/s PCIe\n",
    );
    let mut capture = sandbox.run(&["host", "--sysroot=node", "--capture=-"]).json();
    let gpu = |number: usize| {
        let nvlinks = if number < 6 { vec![String::new(); 18] } else { vec![address(13 - number, 4); 4] };
        json!({ "address": address(number, 4), "model": "NVIDIA H100 80GB HBM3", "persistence": number != 5, "is_busy": number == 1, "nvlinks": nvlinks })
    };
    capture["nvml"] = json!({ "gpus": (0..8).map(gpu).collect::<Value>() });
    sandbox.write("node.json", capture.to_string());
    let host = sandbox
        .run(&["host", "--sysroot=node.json", "--format=json"])
        .says(&["GPU1 (0000:24:00.0) runs at 8 of 32 GT/s", "nvidia-smi -i 0000:64:00.0 -pm 1"])
        .json()["hosts"][0]
        .take();
    assert_eq!(words(&host), "error host-pcie-link-degraded, warning host-persistence-off");
    assert_eq!(
        [&host["matrix"]["GPU5"]["GPU0"], &host["matrix"]["GPU6"]["GPU7"], &host["matrix"]["GPU6"]["GPU0"]],
        ["NV18", "NV4", "SYS"]
    );
}

/// The sample is a capture of version 1, and must never be changed.
#[test]
fn version_one_of_a_capture_still_opens() {
    let run = Sandbox::new()
        .run(&["host", "--sysroot", &in_project("testdata/formats-v1/host-capture.json"), "--format=json"])
        .exits(1);
    assert!(words(&run.json()["hosts"][0]).starts_with("error host-acs-redirect"));
    assert_eq!(run.json()["hosts"][0]["matrix"]["mlx5_0"]["GPU0"], "PIX");
}

#[test]
fn of_several_nodes_the_odd_one_is_named() {
    let sandbox = Sandbox::new();
    let nodes = ["n1", "n2", "n3"].map(|name| Node::healthy(sandbox.path(name)));
    nodes[0].write("sys/class/infiniband/mlx5_4/fw_ver", "28.36.1010\n");
    let run = sandbox
        .run(&["host", "--sysroot", "n1", "n2", "--sysroot", "n3", "--format=json"])
        .exits(0)
        .says(&["n1 differs from the rest in its NIC firmware", "2 of 3 nodes"]);
    assert_eq!(
        run.json()["hosts"].as_array().unwrap().iter().map(words).collect::<Vec<_>>(),
        ["warning host-differs", "", ""]
    );
}

#[test]
fn an_emitted_target_judges_images_for_that_node() {
    let sandbox = Sandbox::new();
    Node::healthy(sandbox.path("node"));
    sandbox.run(&["host", "--sysroot=node", "--emit-target", "node.toml"]).exits(0);
    let text = fs::read_to_string(sandbox.path("node.toml")).unwrap();
    assert!(
        text.contains("implies = [\"infiniband\", \"h100\"]") && text.contains("driver-version = \"570.86.15\""),
        "{text}"
    );
    let faults = |image: Image, target: &str| sandbox.lint(&sandbox.add(&image), &["--target", target]).faults();
    let for_cuda_13 = || cuda_base().verbs().lib(&format!("{LIB}/libnccl.so.2"), nccl_for_cuda("2.29.7", "13.0"));
    let compat_in = |folder: &str| {
        for_cuda_13()
            .lib(&format!("{folder}/libcuda.so.580.95.05"), Lib::new("libcuda.so.1"))
            .link(&format!("{folder}/libcuda.so.1"), "libcuda.so.580.95.05")
    };
    let with_compat = || compat_in("/usr/local/cuda/compat");
    assert_eq!([faults(base().verbs(), "node.toml"), faults(with_compat(), "node.toml")], [[""; 0]; 2]);
    assert_eq!(
        [faults(for_cuda_13(), "node.toml,enroot"), faults(with_compat(), "node.toml,apptainer")],
        [["driver-too-old"]; 2]
    );
    assert_eq!(faults(with_compat(), "node.toml,enroot"), [""; 0]);
    let with_two = with_compat().lib("/usr/local/cuda/compat/libcuda.so.575.57.08", Lib::new("libcuda.so.1"));
    for passed_over in [compat_in("/opt/conda/cuda-compat"), with_two] {
        assert_eq!(faults(passed_over, "node.toml"), ["driver-too-old"]);
    }
    assert_eq!(faults(base().bare_verbs().provider("efa", 59, "63.1"), "node.toml").len(), 1);
}

#[test]
fn an_emitted_target_has_the_nodes_own_cpu_and_a_gpu_that_imglint_does_not_know() {
    let sandbox = Sandbox::new();
    let node = Node::healthy(sandbox.path("node"));
    node.write("proc/cpuinfo", "processor\t: 0\nCPU implementer\t: 0x41\n");
    let emit = |sysroot: &str| sandbox.run(&["host", "--sysroot", sysroot, "--emit-target=node.toml"]).exits(0);
    let faults = |list: &str| sandbox.lint(&sandbox.add(&with_kernels(list)), &["--target=node.toml"]).faults();
    emit("node");
    assert_eq!(faults("sm_90"), ["platform-mismatch"]);

    node.write("proc/cpuinfo", "processor\t: 0\n");
    (0..8).for_each(|number| _ = node.set(number, 4, "device", "0xffff\n"));
    emit("node").says(&["its GPU is not known"]);
    let mut capture = sandbox.run(&["host", "--sysroot=node", "--capture=-"]).json();
    let told = json!({ "address": address(0, 4), "model": "NVIDIA H20", "capability": "9.0", "is_busy": false, "nvlinks": [] });
    capture["nvml"] = json!({ "gpus": [told] });
    assert!(!emit(&sandbox.write("node.json", capture.to_string())).stderr.contains("not known"));
    assert_eq!([faults("sm_90"), faults("sm_80")], [vec![], vec!["gpu-code-missing"]]);
}

#[test]
fn an_images_conditions_on_the_driver_are_read_as_nvidias_hook_reads_them() {
    let sandbox = Sandbox::new();
    let verdict = |driver: &str, condition: &str, options: &[&str]| {
        sandbox.write("node.toml", format!("[[target]]\nname = \"node\"\ndriver-version = \"{driver}\"\n"));
        let image = sandbox.add(&base().env("NVIDIA_REQUIRE_CUDA", condition));
        let findings = sandbox.lint(&image, options).findings();
        let found = findings.iter().find(|finding| finding["rule"] == "driver-requirement-unmet");
        found
            .map_or("met", |it| if it["unknown"] == true { "unknown" } else { it["severity"].as_str().unwrap() })
            .to_owned()
    };
    let usual = "cuda>=12.9 brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=535,driver<536";
    for (driver, condition, expected) in [
        ("550.54.15", usual, "error"),
        ("535.104.05", usual, "met"),
        ("575.57.08", usual, "met"),
        ("999.1", usual, "met"),
        ("999.1", "cuda>=99", "unknown"),
        ("535.104.05", "cuda>=12.9 brand=tesla,driver>=535", "unknown"),
        ("550.54.15", "arch>=9.0", "unknown"),
        ("550.54.15", "CUDA=12.4.0", "met"),
        ("550.54.15", "cuda=>12", "error"),
        ("550.54.15", "", "met"),
    ] {
        assert_eq!(verdict(driver, condition, &["--target=node.toml,enroot"]), expected, "{driver} {condition}");
    }
    assert_eq!(verdict("550.54.15", usual, &["--target=node.toml"]), "warning");
    assert_eq!(verdict("550.54.15", usual, &["--target=node.toml,apptainer"]), "met");
    assert_eq!(verdict("550.54.15", usual, &["--target=node.toml,enroot", "--env=NVIDIA_DISABLE_REQUIRE=1"]), "met");
}

#[test]
fn waivers_baselines_house_rules_and_formats_work_for_nodes() {
    let sandbox = Sandbox::new();
    Node::healthy(sandbox.path("node"))
        .port("mlx5_3", "state", "1: DOWN")
        .write("proc/sys/kernel/numa_balancing", "1\n");
    let run = |options: &[&str]| sandbox.run(&[&["host", "--sysroot=node"], options].concat());
    assert_valid_sarif(&run(&["--format=sarif", "--format=json=baseline.json"]).exits(1).json());
    ["text", "html", "markdown"]
        .iter()
        .for_each(|format| drop(run(&["--format", format]).exits(1).says(&["PIX", "ibportstate"])));
    run(&["--baseline=baseline.json"]).exits(0);
    let rule = "[[rule]]\nid = 'house'\nsubject = 'host'\nseverity = 'note'\nsummary = 'Balancing is on'\nrequire.host-file = { path = '/proc/sys/kernel/numa_balancing', matches = '^0$' }\n";
    run(&["--rules", &sandbox.write("house.toml", rule)]).says(&["note[house]", "says \"1\""]);
    run(&["--rules", &sandbox.write("house.toml", rule.replace("'host'", "'image'"))])
        .refuses(&["for the subject \"host\""]);
    let waiver = |host: &str| {
        format!(
            "[[waiver]]\nrule = 'host-rdma-port-down'\nhost = '{host}'\npath = '/sys/class/infiniband/mlx5_3'\nreason = 'No cable'\n"
        )
    };
    for (host, code) in [("other", 1), ("no*", 0)] {
        sandbox.write("imglint.toml", waiver(host));
        run(&[]).exits(code);
    }
    sandbox.run(&[&sandbox.add(&aws())]).exits(0).says(&["no findings"]);
}

#[test]
fn acs_and_links_are_decoded_as_lspci_decodes_them() {
    if lacks(&["lspci"]) {
        return;
    }
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(7));
    let (node, mut dump) = (Node::healthy(sandbox.path("node")), String::new());
    for (number, at) in (0..8).flat_map(|number| (0..4).map(move |at| (number, at))) {
        let config = config_space(
            [4, 5, 6, 6][at],
            [random.u16(1..=5), 1 << random.u16(0..5)],
            Some(random.u16(0..128)).filter(|_| at != 1),
        );
        node.set(number, at, "config", &config).remove(&format!("{PCI}/{}/current_link_speed", address(number, at)));
        dump += &format!("{} bridge\n", address(number, at));
        for (row, bytes) in config.chunks(16).enumerate() {
            dump +=
                &format!("{:02x}:{}\n", row * 16, bytes.iter().map(|byte| format!(" {byte:02x}")).collect::<String>());
        }
        dump += "\n";
    }
    let (file, host) = (
        sandbox.write("dump", dump),
        sandbox.run(&["host", "--sysroot=node", "--format=json"]).json()["hosts"][0].take(),
    );
    assert_eq!(host["bridges"].as_array().unwrap().len(), 32);
    for bridge in host["bridges"].as_array().unwrap() {
        let shown = tool("lspci", &["-F", &file, "-vvv", "-s", bridge["address"].as_str().unwrap()]);
        let line = |label: &str| {
            shown
                .lines()
                .find_map(|line| line.trim().strip_prefix(label))
                .map(|rest| rest.trim().replace(" (downgraded)", "").replace(" (ok)", ""))
        };
        assert_eq!(bridge["acs"], line("ACSCtl:").unwrap_or("none".into()));
        for (label, link) in [("LnkCap:", &bridge["link"]["max"]), ("LnkSta:", &bridge["link"]["current"])] {
            let ours = format!("Speed {}GT/s, Width x{},", link["speed"].as_f64().unwrap(), link["width"]);
            assert!((line(label).unwrap() + ",").contains(&ours), "{ours} in {shown}");
        }
    }
}

#[test]
fn the_card_that_manages_nvswitches_is_no_nic() {
    let sandbox = Sandbox::new();
    let node = Node::healthy(sandbox.path("node"));
    for number in 0..8 {
        node.port(&format!("mlx5_{number}"), "link_layer", "Ethernet").set(number, 4, "device", "0x2901\n");
    }
    for function in 0..4 {
        let address = format!("0000:f0:00.{function}");
        node.device(
            &format!("pci0000:f0/{address}"),
            ["0x15b3", "0x1021", "0x020700"],
            0,
            config_space(0, [5, 16], None),
        );
        node.rdma(&format!("mlx5_1{function}"), &address);
        let mark = if function < 2 { "SMDL=SW_MNG" } else { "" };
        node.write(&format!("{PCI}/{address}/vpd"), [b"\x82\x09\0ConnectX7\x90", mark.as_bytes()].concat());
    }
    let emit = |sysroot: &str| sandbox.run(&["host", "--sysroot", sysroot, "--emit-target"]).exits(0);
    assert_eq!(emit("node").says(&["implies = [\"roce\", \"b200\"]"]).stderr, "");
    let run = sandbox.run(&["host", "--sysroot=node", "--capture=node.json", "--format=json"]);
    assert_eq!(run.json()["hosts"][0]["nics"].as_array().unwrap().len(), 8);
    sandbox.write("older.json", fs::read_to_string(sandbox.path("node.json")).unwrap().replace("/vpd", "/other"));
    emit("older.json").says(&["infiniband", "may only manage its NVSwitches"]);
}

#[test]
fn what_lies_past_a_limit_is_skipped() {
    let sandbox = Sandbox::new();
    let node = Node::healthy(sandbox.path("node"));
    (0..130)
        .for_each(|number| _ = node.write(&format!("proc/driver/nvidia/gpus/0001:{number:02x}:00.0/information"), ""));
    (2..12).for_each(|port| _ = node.write(&format!("sys/class/infiniband/mlx5_0/ports/{port}/state"), "4: ACTIVE"));
    let skipped = sandbox.run(&["host", "--sysroot=node", "--format=json"]).json()["skipped"].to_string();
    assert!(skipped.contains("limit of 128 GPUs") && skipped.contains("limit of 8 ports"), "{skipped}");
}
