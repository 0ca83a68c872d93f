//! What the user reads: reports on images shaped like well-known ones, and the ways to see inside an image.

use serde_json::json;

use crate::support::*;

const DIST: &str = "/usr/local/lib/python3.12/dist-packages";

/// Its shell start-up selects the EFA plugin only if it finds the device.
pub fn ngc_pytorch() -> Image {
    let shinit = format!(
        "if [ -d /sys/module/efa ]; then\n  export NCCL_NET_PLUGIN=aws-ofi\n  export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:{NGC_OFI}\nfi\n"
    );
    let image = ngc()
        .ucc("OMPI_UCC_CL_BASIC_TLS=^sharp,nccl,mlx5\n")
        .torch(DIST, torch().needs("libucc.so.1"))
        .file("/etc/shinit_v2", shinit);
    let image = image
        .file("/etc/bash.bashrc", "source /etc/shinit_v2\n[ -z \"$PS1\" ] && return\n")
        .env("BASH_ENV", "/etc/bash.bashrc")
        .env("ENV", "/etc/shinit_v2");
    image.cache(&[&format!("{HPCX}/libnccl-net.so"), &format!("{EFA}/libfabric.so.1")]).env("NCCL_VERSION", "2.26.5")
}

fn nemo_rl() -> Image {
    let cached = |package: &str| format!("/root/.cache/uv/archive-v0/{package}");
    let image =
        ngc().folder("/root", 0o700).torch(&cached("t"), torch().rpath(WHEEL_RPATH)).nccl_wheel(&cached("n"), "2.30.7");
    let venvs =
        (1..=12).map(|worker| format!("/opt/ray_venvs/worker{worker:02}")).chain(["/opt/nemo_rl_venv".to_owned()]);
    venvs.fold(image, |image, venv| {
        let link = |image: Image, package, file| {
            image.link(&format!("{venv}/lib/python3.12/site-packages/{file}"), &format!("{}/{file}", cached(package)))
        };
        link(link(image, "t", "torch/lib/libtorch_cuda.so"), "n", "nvidia/nccl/lib/libnccl.so.2")
    })
}

fn vllm() -> Image {
    let image = cuda_base()
        .verbs()
        .nccl_wheel(DIST, "2.28.9")
        .torch(DIST, torch().rpath(WHEEL_RPATH).needs("libcuda.so.1"))
        .package(DIST, "vllm", "0.11.0", &[]);
    let image = image
        .step("RUN ldconfig /usr/local/cuda-12.9/compat")
        .lib("/usr/local/cuda-12.9/compat/libcuda.so.575.51.03", Lib::new("libcuda.so.1"));
    image
        .link("/usr/local/cuda-12.9/compat/libcuda.so.1", "libcuda.so.575.51.03")
        .conf("cuda-compat", &["/usr/local/cuda-12.9/compat"])
        .set("Entrypoint", vec!["python3", "-m", "vllm"])
}

fn aws_container() -> Image {
    aws()
        .pypi_torch("2.29.7")
        .file("/etc/nccl.conf", "NCCL_DEBUG=INFO\nNCCL_SOCKET_IFNAME=^docker0,lo\n")
        .on_path(&[&format!("{SITE}/nvidia/nccl/lib")])
}

#[test]
fn well_known_layouts_fit_on_one_screen_with_each_cause_once() {
    let images = [
        ("ngc-pytorch", ngc_pytorch(), vec!["nccl-plugin-wrong-fabric"]),
        ("nemo-rl", nemo_rl(), vec!["nccl-plugin-wrong-fabric"]),
        ("vllm", vllm(), vec!["driver-compat-first"]),
        ("aws", aws_container(), vec![]),
    ];
    for (name, image, faults) in images {
        image.lint(&[]).has_faults(&faults);
        let report = image.run(&["IMAGE"]).stdout;
        // The digest depends on the compressor's release.
        let (start, rest) = report.split_once("sha256:").unwrap();
        insta::assert_snapshot!(name, format!("{start}sha256:{}", &rest[12..]));
        assert!(report.lines().count() <= 32, "{report}");
    }
}

#[test]
fn json_has_the_contracts_fields() {
    let sandbox = Sandbox::new();
    let report = sandbox.lint(&sandbox.add(&aws().env("NCCL_DEBUGG", "1")), &[]).json();
    let (image, plugin) = (&report["images"][0], format!("{OFI}/libnccl-net-ofi.so"));
    assert_eq!(
        [&report["schema"], &image["reference"], &image["platform"], &image["digest"]],
        [&json!(1), &json!("oci:images:v1"), &json!("linux/amd64"), &sandbox.layout.entry("v1").unwrap()["digest"]]
    );
    let stack = json!({
        "name": "system",
        "nccl": { "version": "2.29.7", "path": format!("{LIB}/libnccl.so.2.29.7"), "component": "nccl" },
        "outcome": "plugin",
        "plugin": { "version": "1.21.1", "path": plugin, "component": "aws-ofi-nccl" },
        "readiness": { "aws-efa": "ready", "infiniband": "wrong-plugin", "gke-gib": "tcp-fallback" },
    });
    assert_eq!(image["stacks"], json!([stack]));
    let finding = &image["findings"][0];
    assert_eq!(
        [&finding["rule"], &finding["severity"], &finding["message"]],
        ["variable-misspelt", "warning", "nothing reads NCCL_DEBUGG; the nearest name is NCCL_DEBUG"]
    );
}

#[test]
fn text_from_an_image_cannot_act_on_the_terminal() {
    let hostile = "/opt/\x1b[2J\n::error::x\u{202e}";
    let mut sandbox = Sandbox::new();
    sandbox.set("CLICOLOR_FORCE", 1);
    let name = sandbox.add(
        &base()
            .verbs()
            .amazon_libfabric()
            .step(hostile)
            .lib(&format!("{hostile}/libnccl-net.so"), ofi("libnccl-net.so", "1.21.1"))
            .env("NCCL_DEBUG", hostile)
            .on_path(&[hostile]),
    );
    for command in [
        &[name.as_str()][..],
        &["inspect", &name],
        &["why", &name, "libnccl-net.so"],
        &["diff", &sandbox.add(&base()), &name],
        &["fix", &name, "--dry-run"],
    ] {
        let shown = sandbox.run(command).stdout;
        assert!(
            shown.contains("\x1b[1m")
                && !shown.contains("\x1b[2J")
                && !shown.contains("\n::error")
                && !shown.contains('\u{202e}'),
            "{shown}"
        );
    }
}

#[test]
fn why_shows_the_winner_each_place_the_losers_and_the_tree() {
    let image = aws().hpcx().conf("hpcx", &[HPCX]).nccl_wheel(SITE, "2.30.7").torch(SITE, torch());
    let text = ["libnccl-net.so", "nccl"].map(|library| image.run(&["why", "IMAGE", library]).exits(0).stdout);
    insta::assert_snapshot!("why", text.join("\n"));
    let lost =
        dormant_aws().on_path(&[OFI]).run(&["why", "IMAGE", "libfabric.so.1", "--format", "json"]).stack("system");
    assert_eq!(
        [&lost["path"], &lost["requester"], &lost["lost"][0]["reason"]],
        [
            &json!(null),
            &json!(format!("{OFI}/libnccl-net-ofi.so")),
            &json!("libfabric 2.6; its folder is on no search path")
        ]
    );
    image.run(&["why", "IMAGE", "libfabrik.so.1"]).says(&["The nearest is libfabric.so.1."]);
}

#[test]
fn inspect_lists_components_with_their_origin_and_whether_they_are_live() {
    let inspection = dormant_aws().pypi_torch("2.30.7").run(&["inspect", "IMAGE", "--format", "json"]).exits(0).image();
    let row = |part: &serde_json::Value| {
        format!("{} {} {} {}", part["name"], part["version"], part["live_in"], part["origin"]).replace('"', "")
    };
    let rows: Vec<String> = inspection["components"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|part| part["name"] != "rdma-core")
        .map(row)
        .collect();
    let expected = [
        "nccl 2.30.7 [/opt/venv] layer 6: RUN pip install nvidia-nccl-cu12",
        "nccl 2.29.7 [system] layer 2: RUN apt-get install libnccl2",
        "aws-ofi-nccl 1.21.1 [] layer 5: RUN install-aws-ofi-nccl.sh",
        "libfabric 2.6 [] layer 4: RUN efa_installer.sh -y",
        "torch 2.11.0 [/opt/venv] layer 7: RUN pip install torch",
    ];
    assert_eq!(rows, expected);
    assert_eq!(inspection["env"]["NVIDIA_VISIBLE_DEVICES"], "all");
}

#[test]
fn diff_shows_loads_settings_and_findings_and_fails_on_new_ones() {
    let sandbox = Sandbox::new();
    let (before, after) = (
        sandbox.add(&aws().pypi_torch("2.29.7")),
        sandbox.add(&dormant_aws().pypi_torch("2.30.7").file("/etc/nccl.conf", "NCCL_DEBUG=INFO\n")),
    );
    insta::assert_snapshot!("diff", sandbox.run(&["diff", &before, &after]).exits(1).stdout);
    assert_eq!(
        sandbox.run(&["diff", &after, &before, "--format", "json"]).exits(0).json()["differences"][0]["gone_findings"]
            [0]["rule"],
        "nccl-plugin-unreachable"
    );
    sandbox.run(&["diff", &after, &after]).exits(0).says(&["No difference"]);
}

#[test]
fn rules_and_explain_read_the_rule_files() {
    let sandbox = Sandbox::new();
    sandbox.run(&["rules"]).exits(0).says(&["nccl-plugin-unreachable"]);
    sandbox.run(&["rules", "--targets"]).exits(0).says(&["gke-tcpxo", "p6-b200", "apptainer"]);
    sandbox.run(&["explain", "ucc-transport-excluded"]).exits(0).says(&["Why", "re-scores", "Remedy", "ucc_parser.c"]);
    sandbox.run(&["explain", "nccl-shadow"]).refuses(&["the nearest is \"nccl-shadowed\""]);
    sandbox.run(&["--target", "aws-efa", "fix", "oci:x"]).refuses(&["must come before any option"]);
}

#[test]
fn why_follows_a_program_and_refuses_a_python_package() {
    let image = base()
        .program("/opt/bench/all_reduce_perf", std::fs::read("/bin/sh").unwrap())
        .env("PATH", "/opt/bench")
        .pypi_torch("2.29.7");
    image.run(&["why", "IMAGE", "all_reduce_perf"]).says(&["/opt/bench/all_reduce_perf", "libc.so.6"]);
    image.run(&["why", "IMAGE", "torch"]).refuses(&["torch", "package"]);
}
