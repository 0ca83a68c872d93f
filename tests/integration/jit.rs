//! Packages that compile kernels while the job runs.

use serde_json::json;

use crate::gpus::gives;
use crate::pods;
use crate::support::gate::gpu_pod;
use crate::support::*;

const LACKS: &str = "warning jit-toolchain-missing";
const TOO_OLD: &str = "warning jit-compiler-too-old";
const NO_CACHE: &str = "warning jit-cache-unusable";

fn program(image: Image, path: &str) -> Image {
    image.step("RUN install").program(path, Lib::new("").bytes())
}

#[test]
fn triton_finds_its_tools_only_where_it_looks() {
    let without = |path: &str| with_triton().remove(path);
    gives(&[
        (program(without("/usr/bin/gcc"), "/usr/bin/clang"), "", ""),
        (program(without("/usr/bin/gcc"), "/usr/bin/cc"), "", LACKS),
        (with_triton().env("CC", "gcc-12"), "", LACKS),
        (without("/usr/include/stdlib.h"), "", LACKS),
        (without("/sbin/ldconfig"), "", LACKS),
        (without("/sbin/ldconfig").env("TRITON_LIBCUDA_PATH", LIB), "", ""),
        (without(PTXAS), "", LACKS),
        (with_triton(), "--target gke", ""),
        (without("/usr/bin/gcc").wheel("vllm", "0.11.0", &[], ""), "", "error jit-toolchain-missing"),
    ]);
    without("/usr/include/python3.12").lint(&[]).says(&["apt-get install python3.12-dev"]);
}

#[test]
fn a_read_only_root_leaves_no_cache_unless_a_volume_does() {
    gives(&[
        (with_triton(), "--read-only", NO_CACHE),
        (with_triton().set("User", "app"), "", NO_CACHE),
        (with_triton().set("User", "app").folder("/home/app", 0o777), "", ""),
    ]);
    let verdict = |mounted: &[&str]| {
        let mounts: Vec<_> = mounted.iter().map(|at| json!({ "name": "scratch", "mountPath": at })).collect();
        let more = json!({
            "resources": { "limits": { "nvidia.com/gpu": 1 } },
            "securityContext": { "readOnlyRootFilesystem": true },
            "volumeMounts": mounts,
        });
        let mut pod = gpu_pod("app", more);
        pod["spec"]["volumes"] = json!([{ "name": "scratch", "emptyDir": {} }]);
        pods::verdict(&pods::run(&with_triton(), &pod.to_string(), &["--format=json"]).json()["pods"][0])
    };
    let verdicts = [verdict(&[]), verdict(&["/root/.triton"]), verdict(&["/root/.triton", "/tmp"])];
    assert_eq!(verdicts, [NO_CACHE, NO_CACHE, "clean"]);
}

#[test]
fn each_other_compiler_has_its_own_needs() {
    let with = |name: &str, file: &str| with_triton().wheel(name, "1.0", &[], "").file(&format!("{SITE}/{file}"), "");
    let toolkit = |image: Image, release: &str| {
        let image = program(program(image, "/usr/bin/c++"), "/usr/bin/ninja");
        image.program("/usr/local/cuda/bin/nvcc", cuda_compiler(release))
    };
    let deep_gemm = || with("deep_gemm", "deep_gemm/__init__.py");
    let flashinfer = || with("flashinfer", "flashinfer/jit/core.py");
    let builder = || with("torch", "torch/utils/cpp_extension.py");
    let module = |name: &str, file: &str, stem: &str| with(name, file).lib(&format!("{SITE}/{file}"), extension(stem));
    let cupy = || module("cupy_cuda12x", "cupy_backends/cuda/libs/nvrtc.cpython-312-x86_64-linux-gnu.so", "nvrtc");
    let nvrtc = || cupy().file(&format!("{LIB}/libnvrtc.so.12"), cuda_compiler("12.4"));
    let xla = || module("jax_cuda12_pjrt", "jax_plugins/xla_cuda12/xla_cuda_plugin.so", "xla");
    let wheel = format!("{SITE}/nvidia/cuda_nvcc");
    let with_ptxas = || xla().program(&format!("{wheel}/bin/ptxas"), cuda_compiler("12.9"));
    gives(&[
        (deep_gemm(), "--target h100", LACKS),
        (deep_gemm(), "--target a100", ""),
        (toolkit(deep_gemm(), "12.8"), "--target h100", ""),
        (toolkit(deep_gemm(), "12.2"), "--target h100", TOO_OLD),
        (toolkit(deep_gemm(), "12.8").env("CUDA_HOME", "/opt/gone"), "--target h100", LACKS),
        (flashinfer(), "", LACKS),
        (flashinfer().wheel("flashinfer_jit_cache", "1.0", &[], ""), "", ""),
        (builder(), "", ""),
        (builder().wheel("deepspeed", "0.17", &[], ""), "", LACKS),
        (cupy(), "", LACKS),
        (nvrtc(), "--target h100", ""),
        (nvrtc(), "--target b200", TOO_OLD),
        (with_ptxas(), "", LACKS),
        (with_ptxas().file(&format!("{wheel}/nvvm/libdevice/libdevice.10.bc"), ""), "--target b200", ""),
    ]);
}
