//! Whether an image runs on a GPU, and the "runs on" table.

use std::fs;

use serde_json::{Value, json};

use crate::pods;
use crate::support::gate::gpu_pod;
use crate::support::mock_registry::{Reply, Server};
use crate::support::*;

/// Each finding as its severity and rule.
pub fn found(image: &Image, options: &str) -> String {
    let word = |it: &Value| {
        let severity = if it["unknown"] == true { "unknown" } else { it["severity"].as_str().unwrap() };
        format!("{severity} {}", it["rule"].as_str().unwrap())
    };
    let run = image.lint(&options.split_whitespace().collect::<Vec<_>>());
    run.findings().iter().map(word).collect::<Vec<_>>().join(", ")
}

/// Each case is an image, options, and what is found.
#[track_caller]
pub fn gives(cases: &[(Image, &str, &str)]) {
    let all: Vec<_> = cases.iter().map(|(image, options, _)| found(image, options)).collect();
    assert_eq!(all, cases.iter().map(|(.., expected)| *expected).collect::<Vec<_>>());
}

fn cell(image: &Value, gpu: &str) -> Value {
    image["runs_on"][0]["gpus"].as_array().unwrap().iter().find(|it| it["gpu"] == gpu).unwrap().clone()
}

#[test]
fn every_kind_of_code_is_listed_alike_from_a_layer_and_a_folder() {
    let nvidia = extension("_C").cuda(&["sm_80 sm_90a", "", "sm_100f compute_120@8.8"]).relocatable("compute_90@8.0");
    let amd = extension("_C").hip(&[bundle(&["gfx942:xnack-"]), compressed(&bundle(&["gfx950", "gfx90a"]))]);
    let beside_data = extension("_C").section(".rodata", 8, fatbin("sm_70")).cuda(&["sm_75"]);
    for (module, expected) in [
        (nvidia, json!(["sm_80", "sm_90a", "sm_100f", "compute_90@8.0", "compute_120@8.8"])),
        (amd, json!(["gfx90a", "gfx942", "gfx950"])),
        (beside_data, json!(["sm_75"])),
    ] {
        let (sandbox, image) = (Sandbox::new(), with_ops(module));
        for name in [sandbox.add(&image), image.unpack(&sandbox.path("root"))] {
            let listed = sandbox.run(&["inspect", &name, "--format=json"]).image()["gpu_code"].take();
            assert_eq!(listed[format!("{SITE}/ops/_C.abi3.so")], expected, "{name}");
        }
    }
}

#[test]
fn a_damaged_container_is_not_judged() {
    let whole = fatbin("sm_80 sm_90");
    let with_bad_size = [&whole[..24], &[0xff; 8], &whole[32..]].concat();
    for bytes in [whole[..whole.len() - 8].to_vec(), with_bad_size, [whole, vec![7; 64]].concat()] {
        let image = with_ops(extension("_C").section(".nv_fatbin", 8, bytes));
        image.lint(&["--target=h100", "--fail-on-unknown"]).exits(1).has_faults(&[]).says(&["is damaged"]);
        assert_eq!(cell(&image.lint(&[]).exits(0).image(), "h100")["runs"], "unknown");
    }
}

#[test]
fn files_for_some_gpus_alone_raise_no_alarm() {
    let beside = |file: &str, lib: Lib| with_kernels("sm_80 sm_90 sm_100").lib(&format!("{SITE}/ops/{file}"), lib);
    let imported = |list: &str| {
        beside("_more.abi3.so", extension("_more").cuda(&[list]))
            .file(&format!("{SITE}/ops/__init__.py"), "from . import _C, _more\n")
    };
    assert_eq!(found(&imported("sm_80 sm_90a"), "--target b200"), "");
    assert_eq!(found(&imported("sm_80 sm_90"), "--target b200"), "warning gpu-code-missing");
    assert_eq!(found(&imported("sm_80 compute_80@8.7"), "--target b200"), "note gpu-code-jit-only");
    assert_eq!(found(&beside("samples/libdemo.so", Lib::new("").cuda(&["sm_50"])), "--target b200"), "");
    let builds = with_ops(extension("_C")).file(&format!("{SITE}/ops/__init__.py"), "CDLL(chosen)\n");
    let builds = ["90", "100"].iter().fold(builds, |image, sm| {
        image.lib(&format!("{SITE}/ops/sm{sm}/libops.so"), Lib::new("").cuda(&[&format!("sm_{sm}")]))
    });
    assert_eq!([found(&builds, "--target b200"), found(&builds, "--target t4")], ["", "warning gpu-code-missing"]);
}

#[test]
fn the_driver_is_compared_whole_and_the_compat_package_counts() {
    let for_13 = with_ops(extension("_C").needs("libcudart.so.13").cuda(&["sm_90"]));
    let for_13 = for_13.lib(&format!("{LIB}/libcudart.so.13"), Lib::new("libcudart.so.13"));
    let only_ptx = with_kernels("compute_80@9.2");
    let compat = |image: &Image| {
        image.clone().versioned("/usr/local/cuda/compat", "libcuda.so", "595.45.04", Lib::new("libcuda.so.1"))
    };
    for (image, options, expected) in [
        (&for_13, "--target h100 --driver 580.65.06", ""),
        (&for_13, "--target h100 --driver 580.9.1", "error driver-too-old"),
        (&compat(&for_13), "--target h100 --driver 570.86.15", ""),
        (&only_ptx, "--target h100 --driver 590.48.01", "error gpu-ptx-too-new"),
        (&compat(&only_ptx), "--target h100 --driver 590.48.01", "note gpu-code-jit-only"),
        (&compat(&only_ptx), "--target rtx-5090 --driver 590.48.01", "error gpu-ptx-too-new"),
        (&only_ptx, "--target h100 --env CUDA_DISABLE_PTX_JIT=1", "error gpu-code-missing"),
    ] {
        assert_eq!(found(image, options), expected, "{options}");
    }
    for_13.lint(&["--driver", "newest"]).refuses(&["newest"]);
}

#[test]
fn with_no_target_the_table_names_each_limit_and_fails_nothing() {
    let image = with_torch_for("sm_80 sm_90 compute_100@8.7");
    let report = image.lint(&[]).exits(0).image();
    let runs = ["t4", "a10", "h100", "gh200", "b300", "mi300x"].map(|gpu| cell(&report, gpu)["runs"].clone());
    assert_eq!(runs, ["no", "yes", "yes", "no", "jit", "no"]);
    assert_eq!(cell(&report, "t4")["package"], "torch");
    let drivers = ["h100", "b300"].map(|gpu| cell(&report, gpu)["oldest_driver"]["version"].clone());
    assert_eq!(drivers, ["525.60.13", "570"]);
    for command in [&["IMAGE"][..], &["inspect", "IMAGE"]] {
        image.run(command).exits(0).says(&["a100 a10 l4 l40s h100 h200", "torch 2.11.0 has no code for it"]);
    }
}

#[test]
fn diff_shows_the_gpus_that_were_lost() {
    let sandbox = Sandbox::new();
    let [old, new] = ["sm_75 sm_90", "sm_90"].map(|list| sandbox.add(&with_torch_for(list)));
    let changes = sandbox.run(&["diff", &old, &new, "--format=json"]).exits(0).stdout;
    assert!(changes.contains("\"t4\"") && !changes.contains("\"h100\""), "{changes}");
    sandbox.run(&["diff", &old, &new, "--target=t4"]).exits(1).says(&["GPUs for", "gpu-code-missing"]);
}

#[test]
fn the_target_picks_the_platform() {
    let sandbox = Sandbox::new();
    let name = sandbox.layout.tag("both", sandbox.layout.index(&[&with_kernels("sm_90"), &for_arm("sm_100")]));
    let platforms = |options: &[&str]| {
        let images = sandbox.lint(&name, options).exits(0).json()["images"].take();
        images.as_array().unwrap().iter().map(|it| it["platform"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(platforms(&["--target=gb200"]), ["linux/arm64"]);
    assert_eq!(platforms(&["--target=h100", "--target=gb300"]), ["linux/amd64", "linux/arm64"]);
    assert_eq!(cell(&sandbox.lint(&name, &[]).image(), "gb200")["runs"], "unknown");
    sandbox.lint(&name, &["--target=gb200", "--platform=linux/amd64"]).exits(1).finding("platform-mismatch");
    assert_eq!(found(&for_arm("sm_90"), "--target h100"), "error platform-mismatch");
    assert_eq!(found(&for_arm("sm_90"), "--target h100,arm64"), "");
}

#[test]
fn a_pods_labels_give_the_gpu_and_the_cpu() {
    let verdict = |image: &Image, labels: Value| {
        let mut pod = gpu_pod("app", json!({ "resources": { "limits": { "nvidia.com/gpu": 1 } } }));
        pod["spec"]["nodeSelector"] = labels;
        pods::verdict(&pods::run(image, &pod.to_string(), &["--format=json"]).json()["pods"][0])
    };
    let hopper = with_kernels("sm_90");
    assert_eq!(verdict(&hopper, json!({ "nvidia.com/gpu.product": "NVIDIA-H200" })), "clean");
    assert_eq!(verdict(&hopper, json!({ "nvidia.com/gpu.product": "Tesla-T4" })), "error gpu-code-missing");
    assert_eq!(verdict(&hopper, json!({ "node.kubernetes.io/instance-type": "g6.xlarge" })), "error gpu-code-missing");
    let on_arm = json!({ "nvidia.com/gpu.product": "NVIDIA-H200", "kubernetes.io/arch": "arm64" });
    assert_eq!(verdict(&for_arm("sm_90"), on_arm), "clean");
}

#[test]
fn a_scan_tells_which_images_run_on_a_gpu() {
    let sandbox = Sandbox::new();
    [with_torch_for("sm_90"), with_torch_for("sm_90 sm_100"), base()].iter().for_each(|it| drop(sandbox.add(it)));
    let layout = sandbox.layout.clone();
    let server = Server::start(move |request| match request.path.ends_with("/tags/list") {
        true => Reply::new(200, json!({ "tags": ["v1", "v2", "v3"] }).to_string()),
        false => Reply::from_layout(&layout, request),
    });
    let name = format!("{}/app", server.host);
    let report = sandbox.run(&["scan", &name, "--format=json", "--format=html=fleet.html"]).exits(0).json();
    assert_eq!(report["fleet"]["gpus"]["b300"], json!({ "no": [format!("{name}:v1")], "yes": [format!("{name}:v2")] }));
    let page = fs::read_to_string(sandbox.path("fleet.html")).unwrap();
    assert!(page.contains("<td class=\"bad\" title=\"torch 2.11.0 has no code for it\">no</td>"), "{page}");
    let text = sandbox.run(&["scan", &name, "--target=b300"]).exits(1).stdout;
    assert!(
        text.lines().any(|line| line.starts_with("b300") && line.contains("yes") && line.ends_with(":v2")),
        "{text}"
    );
}
