//! What each built-in rule reports. Baselines and waivers rest on these fields, so a change must be meant.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::rule_cases;
use crate::support::gate::gpu_pod;
use crate::support::node::{Node, PCI, address, config_space};
use crate::support::*;

/// A rule, and the findings of a run that has its fault.
type Fault = (&'static str, Value);

fn of_images() -> Vec<Fault> {
    let of_case = |case: &rule_cases::Case| {
        let options: Vec<_> = case.options.split_whitespace().collect();
        (case.rule, case.faulty.lint(&options).findings().into())
    };
    rule_cases::all().iter().map(of_case).collect()
}

fn with_files() -> Vec<Fault> {
    let with = |rule, image: Image, flag: &str, text: &str| {
        let sandbox = Sandbox::new();
        sandbox.write("own.toml", text);
        (rule, sandbox.lint(&sandbox.add(&image), &[flag, "own.toml"]).findings().into())
    };
    let waiver = "[[waiver]]\nrule = 'nccl-shadowed'\nreason = 'on purpose'\n";
    let node = "[[target]]\nname = 'node'\nimplies = ['enroot']\ndriver-version = '550.54.15'\n";
    let for_cuda_13 = cuda_base().lib(&format!("{LIB}/libnccl.so.2"), nccl_for_cuda("2.29.7", "13.0"));
    vec![
        with("waiver-stale", base(), "--config", waiver),
        with("waiver-expired", base(), "--config", &format!("{waiver}expires = 2020-01-01\n")),
        with("driver-too-old", for_cuda_13, "--target", node),
        with("driver-requirement-unmet", base().env("NVIDIA_REQUIRE_CUDA", "cuda>=12.9"), "--target", node),
    ]
}

fn of_pods() -> Vec<Fault> {
    let judged = |rule, object: Value| {
        (rule, crate::pods::run(&aws(), &object.to_string(), &["--format=json"]).json()["pods"][0]["findings"].take())
    };
    let job_on = |instance: &str| {
        let mut pod = gpu_pod("app", json!({ "resources": { "limits": { "nvidia.com/gpu": 8 } } }));
        pod["spec"]["nodeSelector"] = json!({ "node.kubernetes.io/instance-type": instance });
        let workers = json!({ "Worker": { "replicas": 2, "template": { "spec": pod["spec"] } } });
        json!({ "kind": "PyTorchJob", "metadata": { "name": "a" }, "spec": { "pytorchReplicaSpecs": workers } })
    };
    let path = json!({ "env": [{ "name": "LD_LIBRARY_PATH", "value": "/extra:$(LD_LIBRARY_PATH)" }] });
    vec![
        judged("pod-variable-unexpanded", gpu_pod("app", path)),
        judged("pod-efa-not-requested", job_on("p5.48xlarge")),
        judged("pod-fabric-not-requested", job_on("Standard_ND96isr_H100_v5")),
    ]
}

fn of_hosts() -> Vec<Fault> {
    let changed = |rule, change: fn(&Node) -> &Node| {
        let sandbox = Sandbox::new();
        let nodes = ["n1", "n2", "n3"].map(|name| Node::healthy(sandbox.path(name)));
        change(&nodes[0]);
        let run = sandbox.run(&["host", "--sysroot", "n1", "n2", "n3", "--format=json"]);
        (rule, run.json()["hosts"][0]["findings"].take())
    };
    vec![
        changed("host-no-gpu", |node| (0..8).fold(node, |node, at| node.remove(&format!("{PCI}/{}", address(at, 4))))),
        changed("host-acs-redirect", |node| node.set(2, 3, "config", config_space(6, [5, 16], Some(0x1d)))),
        changed("host-iommu-translates", |node| node.set(2, 4, "iommu_group/type", "DMA-FQ\n")),
        changed("host-gpudirect-missing", |node| node.remove("sys/module")),
        changed("host-persistence-off", |node| node.remove("run")),
        changed("host-rdma-port-down", |node| node.port("mlx5_3", "state", "1: DOWN")),
        changed("host-rdma-port-slow", |node| node.port("mlx5_5", "rate", "200 Gb/sec (4X HDR)")),
        changed("host-pcie-link-degraded", |node| node.set(6, 4, "current_link_width", "4\n")),
        changed("host-gpu-without-near-nic", |node| {
            node.remove("sys/class/infiniband/mlx5_7").remove(&format!("{PCI}/{}", address(7, 5)))
        }),
        changed("host-efa-devices-missing", |node| {
            node.set(0, 5, "vendor", "0x1d0f\n").set(0, 5, "device", "0xefa1\n");
            node.write("sys/devices/virtual/dmi/id/product_name", "p5.48xlarge\n")
        }),
        changed("host-memlock-low", |node| node.write("proc/self/limits", "Max locked memory  65536  65536  bytes\n")),
        changed("host-differs", |node| node.write("sys/class/infiniband/mlx5_4/fw_ver", "28.36.1010\n")),
    ]
}

fn of_logs() -> Vec<Fault> {
    use crate::logs::{OVER_EFA, OVER_TCP, WITHOUT_GPUDIRECT, job, judged};
    let mixed = || judged(job(&[&OVER_EFA, &OVER_EFA, &OVER_TCP]), Some(&aws()))["findings"].take();
    let hung = include_str!("../../testdata/logs/2.28.9-hung.log");
    vec![
        ("log-tcp-fallback", mixed()),
        ("log-ranks-differ", mixed()),
        ("log-differs-from-image", mixed()),
        ("log-gpudirect-off", judged(job(&[&WITHOUT_GPUDIRECT, &WITHOUT_GPUDIRECT]), None)["findings"].take()),
        ("log-has-warnings", judged(hung, None)["findings"].take()),
    ]
}

pub fn pinned_fields(finding: &Value) -> String {
    let fields = ["severity", "unknown", "fingerprint", "stacks", "message", "fix"];
    fields.map(|field| format!("  {field}: {}\n", finding[field])).concat()
}

#[test]
fn every_rule_reports_what_it_did() {
    let mut reported = BTreeMap::<&str, String>::new();
    for (rule, findings) in [of_images(), with_files(), of_pods(), of_hosts(), of_logs()].concat() {
        let finding = findings.as_array().unwrap().iter().find(|finding| finding["rule"] == rule);
        let fields = pinned_fields(finding.unwrap_or_else(|| panic!("no {rule} in {findings:#}")));
        reported.entry(rule).or_default().push_str(&format!("{rule}\n{fields}\n"));
    }
    let listing = Sandbox::new().run(&["rules", "--format", "json"]).json();
    let ids = listing["rules"].as_array().unwrap().iter().map(|rule| rule["id"].as_str().unwrap());
    // That one needs a live process, so its snapshot is taken in `roots`.
    assert_eq!(ids.filter(|id| !reported.contains_key(id)).collect::<Vec<_>>(), ["process-differs"]);
    insta::assert_snapshot!("rules", reported.into_values().collect::<String>());
}
