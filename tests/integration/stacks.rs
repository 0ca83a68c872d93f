//! Which NCCL each kind of process gets, and what that release makes of its settings.

use serde_json::json;

use crate::support::*;

fn names(run: &Run) -> Vec<String> {
    run.image()["stacks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stack| format!("{} {}", stack["name"].as_str().unwrap(), stack["nccl"]["version"].as_str().unwrap()))
        .collect()
}

fn with_plugin(nccl: &str, name: &str) -> Image {
    cuda_base().nccl(nccl).verbs().amazon_libfabric().ofi(OFI, "1.21.1", &[name]).on_path(&[OFI, EFA])
}

#[test]
fn each_release_turns_the_variable_into_its_own_names() {
    let path = format!("{OFI}/libnccl-net-ofi.so");
    let releases = ["2.18.5", "2.26.2", "2.27.3", "2.27.7", "2.29.7"];
    let table = [
        ("ofi", "libnccl-net-ofi.so", "ppppp"),
        ("", "libnccl-net.so", "pp---"),
        ("libnccl-net-ofi.so", "libnccl-net-ofi.so", "-pppp"),
        ("libnccl-net-ofi.so.1", "libnccl-net-ofi.so.1", "-p-pp"),
        (&path, "libnccl-net-ofi.so", "-p-pp"),
        ("absent,,ofi", "libnccl-net-ofi.so", "--ppp"),
        ("none", "libnccl-net-none.so", "pppp-"),
        ("absent", "libnccl-net.so", "-----"),
    ];
    for (value, file, expected) in table {
        let sandbox = Sandbox::new();
        let images = releases.map(|release| sandbox.add(&with_plugin(release, file).env("NCCL_NET_PLUGIN", value)));
        let report =
            sandbox.run(&images.iter().map(String::as_str).chain(["--format", "json"]).collect::<Vec<_>>()).json();
        let outcomes: String = report["images"]
            .as_array()
            .unwrap()
            .iter()
            .map(|image| if image["stacks"][0]["outcome"] == "plugin" { 'p' } else { '-' })
            .collect();
        assert_eq!(outcomes, expected, "NCCL_NET_PLUGIN={value}");
    }
}

#[test]
fn the_origin_of_a_plain_program_is_unknown() {
    let image = dormant_aws().on_path(&["$ORIGIN/../lib", EFA]);
    assert_eq!(image.lint(&[]).has_faults(&[]).stack("system")["outcome"], "unknown");
}

#[test]
fn a_static_plugin_comes_from_the_global_scope() {
    let image = dormant_aws().on_path(&[EFA]).env("NCCL_NET_PLUGIN", "static");
    assert_eq!(image.lint(&[]).stack("system")["outcome"], "builtin");
    assert_eq!(
        image.env("LD_PRELOAD", &format!("{OFI}/libnccl-net.so")).lint(&[]).stack("system")["outcome"],
        "plugin"
    );
}

#[test]
fn a_release_newer_than_imglint_is_judged_by_its_own_strings() {
    let future = nccl("2.40.1").text("ncclNetPlugin_v14").text("ncclNetPlugin_v15").text("NCCL_SOCKET_IFNAMES");
    aws()
        .lib(&format!("{LIB}/libnccl.so.2.29.7"), future)
        .env("NCCL_SOCKET_IFNAMES", "a")
        .lint(&[])
        .has_faults(&["nccl-plugin-abi-mismatch"])
        .says(&["NCCL 2.40.1 accepts v14 to v15"]);
}

#[test]
fn config_files_count_in_nccls_order() {
    let outcome = |image: Image| image.lint(&[]).stack("system")["outcome"].clone();
    let image = |release| {
        with_plugin(release, "libnccl-net-ofi.so")
            .file("/etc/nccl.conf", "NCCL_NET_PLUGIN=ofi\nNCCL_NET_PLUGIN=other\n")
    };
    let own = |release| image(release).file("/root/.nccl.conf", "NCCL_NET_PLUGIN=other\n");
    assert_eq!(outcome(image("2.29.7")), "plugin");
    assert_eq!(outcome(image("2.29.7").env("NCCL_NET_PLUGIN", "")), "builtin");
    assert_eq!(outcome(own("2.29.7")), "builtin");
    assert_eq!(outcome(own("2.29.7").set("User", "app")), "plugin");
    assert_eq!(
        [
            outcome(own("2.29.7").env("NCCL_CONF_FILE", "/absent")),
            outcome(own("2.22.3").env("NCCL_CONF_FILE", "/absent"))
        ],
        ["plugin", "builtin"]
    );
    assert_eq!(
        [outcome(own("2.30.7").env("HOME", "/tmp")), outcome(own("2.29.7").env("HOME", "/tmp"))],
        ["plugin", "builtin"]
    );
    let windows = |release| image(release).file("/etc/nccl.conf", "NCCL_NET_PLUGIN=ofi\r\n");
    assert_eq!([outcome(windows("2.30.7")), outcome(windows("2.29.7"))], ["plugin", "builtin"]);
}

#[test]
fn a_lost_plugin_and_nccl_net_are_both_reported() {
    let run = dormant_aws()
        .env("NCCL_NET", "AWS Libfabric")
        .lint(&[])
        .has_faults(&["nccl-plugin-unreachable", "nccl-net-unavailable"]);
    assert_eq!(run.stack("system")["outcome"], "fails");
    assert_eq!(run.finding("nccl-net-unavailable")["fix"], json!(null));
}

#[test]
fn a_cause_becomes_evidence_of_the_lost_plugin() {
    let closed = aws().folder("/opt/amazon/ofi-nccl", 0o700).set("User", "app");
    closed.lint(&[]).has_faults(&["nccl-plugin-unreachable"]).says(&["user 1000 cannot read /opt/amazon/ofi-nccl"]);
    closed.lint(&["--user", "0"]).has_faults(&[]);
    let old = Lib::new("libfabric.so.1").defines_version("FABRIC_1.6");
    dormant_aws()
        .versioned(LIB, "libfabric.so.1", "20.0", old)
        .on_path(&[OFI])
        .lint(&[])
        .has_faults(&["nccl-plugin-broken"])
        .says(&["FABRIC_1.7", "the image also has /opt/amazon/efa/lib/libfabric.so.1"]);
}

#[test]
fn environments_of_every_kind_are_found() {
    let conda = "/opt/conda/envs/train";
    let image = base()
        .pypi_torch("2.30.7")
        .torch("/usr/local/lib/python3.12/dist-packages", torch())
        .torch(&format!("{conda}/lib/python3.11/site-packages"), torch().rpath("$ORIGIN/../../../.."))
        .lib(&format!("{conda}/lib/libnccl.so.2"), nccl("2.29.3"))
        .torch("/opt/conda/pkgs/pytorch-2.11/lib/python3.11/site-packages", torch())
        .file("/opt/tools/lib/python3.12/site-packages/black/__init__.py", "")
        .file("/opt/inherits/pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = true\n")
        .folder("/opt/inherits/lib/python3.12/site-packages", 0o755);
    assert_eq!(
        names(&image.lint(&[]).has_faults(&[])),
        ["system 2.29.7", "/opt/conda/envs/train 2.29.3", "/opt/inherits 2.29.7", "/opt/venv 2.30.7", "/usr 2.29.7"]
    );
}

#[test]
fn uvs_symlinks_keep_origin_in_the_venv() {
    let farm = |image: Image, package: &str, file: &str| {
        image.link(&format!("{SITE}/{file}"), &format!("/root/.cache/uv/archive-v0/{package}/{file}"))
    };
    let image = cuda_base()
        .torch("/root/.cache/uv/archive-v0/t", torch().rpath(WHEEL_RPATH))
        .nccl_wheel("/root/.cache/uv/archive-v0/n", "2.29.7")
        .nccl_wheel("/root/.cache/uv/archive-v0/unused", "2.26.2");
    let run = farm(farm(image, "t", "torch/lib/libtorch_cuda.so"), "n", "nvidia/nccl/lib/libnccl.so.2")
        .lint(&[])
        .has_faults(&[]);
    assert_eq!(names(&run), ["/opt/venv 2.29.7"]);
    assert_eq!(run.stack(VENV)["nccl"]["path"], "/root/.cache/uv/archive-v0/n/nvidia/nccl/lib/libnccl.so.2");
}

#[test]
fn rpath_beats_the_variable_which_beats_runpath_and_a_preload_beats_all() {
    let version = |lib: Lib, preload: &str| {
        base()
            .nccl_wheel(SITE, "2.30.7")
            .torch(SITE, lib)
            .on_path(&[LIB])
            .env("LD_PRELOAD", preload)
            .lint(&[])
            .stack(VENV)["nccl"]["version"]
            .clone()
    };
    assert_eq!(version(torch().rpath(WHEEL_RPATH), ""), "2.30.7");
    assert_eq!(version(torch().runpath(WHEEL_RPATH), ""), "2.29.7");
    assert_eq!(version(torch().rpath(WHEEL_RPATH), "libnccl.so.2"), "2.29.7");
}

#[test]
fn torchs_own_preloading_is_read_from_its_script() {
    let version = |call: &str| {
        let script = format!(
            "libs = [(\"cublas\", \"libcublas.so.*[0-9]\"), (\"nccl\", \"libnccl.so.*[0-9]\")]\ntry:\n    {call}\n"
        );
        let image = base()
            .nccl_wheel(SITE, "2.30.7")
            .torch(SITE, torch())
            .file(&format!("{SITE}/torch/__init__.py"), script)
            .lib(&format!("{LIB}/libcudart.so.12"), Lib::new("libcudart.so.12"));
        image
            .lib(&format!("{SITE}/torch/lib/libtorch_global_deps.so"), Lib::new("").needs("libcudart.so.12"))
            .lint(&[])
            .stack(VENV)["nccl"]["version"]
            .clone()
    };
    assert_eq!(version("_preload_cuda_deps(err)"), "2.29.7");
    // It stops at the cuBLAS wheel, which is absent.
    assert_eq!(version("_preload_cuda_deps()"), "2.29.7");
    assert_eq!(version("_preload_cuda_deps(required=False)"), "2.30.7");
}

#[test]
fn nccl_may_be_linked_into_torch_or_opened_by_jax_or_vllm() {
    let embedded =
        aws().torch(SITE, Lib::new("libtorch_cuda.so").text("NCCL version 2.21.5+cuda12.4")).lint(&[]).stack(VENV);
    assert_eq!((&embedded["nccl"]["version"], &embedded["outcome"]), (&json!("2.21.5"), &json!("plugin")));
    let jax = base().file(&format!("{SITE}/jax_plugins/xla_cuda12/__init__.py"), "");
    assert_eq!(names(&jax.lint(&[]))[1], "/opt/venv 2.29.7");
    assert_eq!(names(&jax.nccl_wheel(SITE, "2.30.7").lint(&[]))[1], "/opt/venv 2.30.7");
    let vllm = cuda_base()
        .pypi_torch("2.29.7")
        .package(SITE, "vllm", "0.11.0", &[])
        .lib("/opt/own/libnccl.so.2", nccl("2.30.7"));
    vllm.lint(&["--pin", "nccl==2.29.7"]).has_faults(&[]);
    vllm.env("VLLM_NCCL_SO_PATH", "/opt/own/libnccl.so.2")
        .lint(&["--pin", "nccl==2.29.7"])
        .has_faults(&["version-pin"]);
}

#[test]
fn rccl_gets_the_same_checks_under_its_own_names() {
    let rocm = cuda_base()
        .verbs()
        .amazon_libfabric()
        .lib("/opt/rocm/lib/librccl.so.1", Lib::new("librccl.so.1").text("RCCL version : 2.27.7"))
        .on_path(&["/opt/rocm/lib", EFA]);
    let rocm = rocm.ofi(OFI, "1.21.1", &["librccl-net-ofi.so"]);
    rocm.lint(&["--pin", "rccl<2.27"])
        .has_faults(&["nccl-plugin-unreachable", "version-pin"])
        .says(&["RCCL 2.27.7 asks for librccl-net.so"]);
    let selected = |file| {
        rocm.clone().on_path(&[OFI]).file(file, "NCCL_NET_PLUGIN=ofi\n").lint(&[]).stack("system")["outcome"].clone()
    };
    assert_eq!([selected("/etc/rccl.conf"), selected("/etc/nccl.conf")], ["plugin", "builtin"]);
}

#[test]
fn arm64_passes_over_an_amd64_plugin() {
    let image = crate::sources::arm64().ofi(OFI, "1.21.1", &["libnccl-net.so"]).on_path(&[OFI]);
    image.lint(&["--target", "aws-efa"]).has_faults(&["nccl-plugin-missing"]).says(&["built for another architecture"]);
}

#[test]
fn the_users_own_launch_is_judged() {
    let sandbox = Sandbox::new();
    let (dormant, bare) = (sandbox.add(&dormant_aws()), sandbox.add(&base().verbs().on_path(&[OFI, EFA])));
    sandbox
        .lint(&dormant, &["--env", &format!("LD_LIBRARY_PATH={OFI}:{EFA}"), "--env", "NCCL_SOCKET_IFNAME=eth0"])
        .has_faults(&[]);
    let file =
        sandbox.write("job.env", format!("\u{feff}# café\r\n\r\n  LD_LIBRARY_PATH={OFI}:{EFA}\r\nNOT_SET_HERE\r\n"));
    sandbox.lint(&dormant, &["--env-file", &file]).has_faults(&[]);
    sandbox
        .lint(&dormant, &["--env-file", &file, "--env", "LD_LIBRARY_PATH="])
        .has_faults(&["nccl-plugin-unreachable"]);
    sandbox
        .lint(&dormant, &["--env-file", &sandbox.write("shell.env", "A=1\nexport B=2\n")])
        .refuses(&["shell.env:2", "export"]);
    sandbox
        .lint(&dormant, &["--env-file", &sandbox.write("compose.env", "A=\"1\"\n")])
        .says(&["compose.env:1: quotes"]);
    sandbox.lint(&dormant, &["--user", "nobody-here"]).refuses(&["no user or group"]);

    sandbox.write("host/ofi-nccl/lib/libnccl-net.so", ofi("libnccl-net.so", "1.21.1").bytes());
    sandbox.write("host/efa/lib/libfabric.so.1", libfabric().bytes());
    let mounted = sandbox.lint(&bare, &["--target", "aws-efa", "--mount", "host:/opt/amazon:ro"]).has_faults(&[]);
    assert_eq!(mounted.stack("system")["plugin"]["path"], format!("{OFI}/libnccl-net.so"));
    sandbox
        .lint(&dormant, &["--target", "aws-efa", "--mount", "host/efa:/opt/amazon"])
        .has_faults(&["nccl-plugin-missing"]);
    sandbox.lint(&bare, &["--mount", "absent:/opt"]).refuses(&["cannot read absent"]);
}

#[test]
fn each_place_is_judged_and_each_must_pass() {
    let report = base().verbs().lint(&["--target", "infiniband,h100", "--target", "p5en,enroot"]).exits(1).json();
    let places: Vec<_> = report["images"]
        .as_array()
        .unwrap()
        .iter()
        .map(|image| (image["target"].clone(), image["findings"][0]["rule"].clone()))
        .collect();
    assert_eq!(places, [(json!("infiniband,h100"), json!(null)), (json!("p5en,enroot"), json!("nccl-plugin-missing"))]);
    base().lint(&["--target", "efa"]).refuses(&["the nearest is \"aws-efa\""]);
    base().lint(&["--target", "aws-efa,infiniband"]).refuses(&["repeat --target"]);
}

#[test]
fn a_users_target_file_stands_beside_the_built_in_ones() {
    let sandbox = Sandbox::new();
    let compat = base()
        .verbs()
        .lib("/compat/libcuda.so.575.51.03", Lib::new("libcuda.so.1"))
        .link("/compat/libcuda.so.1", "libcuda.so.575.51.03")
        .on_path(&["/compat"]);
    let cluster = |driver: &str| {
        sandbox.write(
            "cluster.toml",
            format!("[[target]]\nname = 'ours'\nimplies = ['infiniband', 'h100']\ndriver-version = '{driver}'"),
        )
    };
    let name = sandbox.add(&compat);
    sandbox.lint(&name, &["--target", &cluster("535.54")]).has_faults(&[]);
    sandbox
        .lint(&name, &["--rules", &cluster("580.65"), "--target", "ours,enroot"])
        .has_faults(&["driver-compat-first"]);
}
