//! Whole Python environments: what is needed and what is optional, requirements, pins, and the reports on them.

use serde_json::json;

use crate::support::*;

fn venv() -> Image {
    cuda_base().python()
}

fn with_torch(version: &str) -> Image {
    let image = venv().wheel("torch", version, &[], "");
    image
        .lib(
            &format!("{SITE}/torch/_C.cpython-312-x86_64-linux-gnu.so"),
            extension("_C").needs("libc10.so").rpath("$ORIGIN/lib"),
        )
        .lib(&format!("{SITE}/torch/lib/libc10.so"), Lib::new("libc10.so").exports("_ZN3c103oldEv"))
}

fn vision(image: Image, symbol: &str) -> Image {
    let image = image.wheel("torchvision", "0.28.0", &["torch==2.13.0"], "import torch\n");
    image.lib(&format!("{SITE}/torchvision/_C.so"), Lib::new("").needs("libc10.so").imports(symbol))
}

#[test]
fn an_extension_for_another_torch_is_one_finding_in_the_users_terms() {
    let broken = vision(with_torch("2.11.0"), "_ZN3c105freshEi");
    let finding = broken.lint(&[]).has_faults(&["module-unloadable"]).finding("module-unloadable");
    assert_eq!(finding["remedy"], "pip install torchvision 'torch==2.11.0'");
    broken.run(&["IMAGE"]).says(&["torchvision 0.28.0", "c10::fresh(int)", "another torch than torch 2.11.0"]);
    broken.run(&["why", "IMAGE", "torchvision"]).exits(0).says(&["torchvision/_C.so, which does not load"]);
    // With binaries that fit, the metadata alone is a note.
    let run = vision(with_torch("2.11.0"), "_ZN3c103oldEv").lint(&[]).has_faults(&[]);
    assert_eq!(run.finding("package-mismatch")["severity"], "note");
}

#[test]
fn builds_for_other_platforms_and_optional_back_ends_are_quiet() {
    let source = "from . import _core\ntry:\n    from . import _fast\nexcept ImportError:\n    _fast = None\n";
    let module = |image: Image, name: &str, lib| image.lib(&format!("{SITE}/many/{name}.abi3.so"), lib);
    let mut image = module(venv().wheel("many", "1.0", &[], source), "_core", extension("_core"));
    for name in ["_fast", "tbbpool", "kernels_cu118"] {
        image = module(image, name, extension(name).needs("libabsent.so.1"));
    }
    let run = module(image, "kernels_cu130", extension("kernels_cu130")).lint(&["--fail-on-unknown"]).exits(0);
    assert_eq!(run.findings(), [""; 0]);
}

#[test]
fn a_part_that_cudnn_opens_later_can_be_shadowed() {
    let graph = Lib::new("libcudnn_graph.so.9").exports("old");
    let image = with_torch("2.11.0")
        .lib(&format!("{SITE}/torch/lib/libc10.so"), Lib::new("libc10.so").needs("libcudnn.so.9"))
        .lib(&format!("{SITE}/torch/lib/libcudnn.so.9"), Lib::new("libcudnn.so.9").runpath("$ORIGIN"))
        .lib(&format!("{SITE}/torch/lib/libcudnn_graph.so.9"), graph.clone().exports("new"))
        .lib("/usr/local/cuda/lib64/libcudnn_graph.so.9", graph);
    image.lint(&[]).has_faults(&[]);
    image
        .on_path(&["/usr/local/cuda/lib64"])
        .lint(&[])
        .exits(1)
        .has_faults(&["library-shadowed"])
        .says(&["torch refuses"]);
}

#[test]
fn packages_on_pythonpath_belong_to_the_python_on_path() {
    let image = venv().lib("/app/own.abi3.so", extension("own").needs("libabsent.so.1")).env("PATH", "/opt/venv/bin");
    image.lint(&[]).has_faults(&[]);
    image.env("PYTHONPATH", "/app").lint(&[]).has_faults(&["module-unloadable"]);
}

#[test]
fn markers_extras_and_condas_depends_are_followed() {
    let image = venv()
        .wheel(
            "app",
            "1",
            &["kit[gpu]", "win; os_name == 'nt'", "old; python_version < '3.9'", "docs; extra == 'docs'"],
            "",
        )
        .wheel("kit", "1", &["solver==2.*; extra == 'gpu'", "other; extra == 'cpu'"], "")
        .file(
            "/opt/venv/conda-meta/a-1-0.json",
            r#"{"name":"a","version":"1","depends":["b >=2,<3.0a0","__glibc >=2.17"]}"#,
        )
        .file("/opt/venv/conda-meta/b-3.1-0.json", r#"{"name":"b","version":"3.1"}"#);
    let evidence = json!([
        { "text": "kit needs solver==2.*, and none is installed" },
        { "text": "a needs b >=2,<3.0a0, and 3.1 is installed" },
    ]);
    assert_eq!(image.lint(&[]).exits(0).finding("package-mismatch")["evidence"], evidence);
}

#[test]
fn unreadable_metadata_is_unjudged() {
    let image = venv().wheel("odd", "1.0", &["((("], "").file(&format!("{SITE}/bad-1.dist-info/METADATA"), b"\xff\x00");
    image.lint(&[]).exits(0).says(&["bad-1.dist-info/METADATA cannot be read", "a requirement that cannot be read"]);
    image.lint(&["--fail-on-unknown"]).exits(1);
}

#[test]
fn any_package_can_be_pinned_or_asked_for_with_the_meaning_of_pep_440() {
    let image = with_torch("2.9.0+cpu").wheel("Flash_Attn", "2.8.0rc1", &[], "");
    for (pin, holds) in
        [("flash-attn==2.8.*", true), ("flash.attn>=2.8", false), ("torch==2.9", true), ("torch==2.9.0+cu128", false)]
    {
        image.lint(&["--pin", pin]).has_faults(if holds { &[] } else { &["version-pin"] });
    }
    let sandbox = Sandbox::new();
    let rule = "[[rule]]\nid = 'house'\nseverity = 'error'\nsummary = 'New'\nrequire.package = { name = 'flash-attn', version = '>=3' }\n";
    let run = sandbox.lint(&sandbox.add(&image), &["--rules", &sandbox.write("house.toml", rule)]);
    assert_eq!(run.finding("house")["stacks"], json!([VENV]));
}

#[test]
fn one_line_switches_the_python_rules_off() {
    let sandbox = Sandbox::new();
    let image = sandbox.add(&vision(with_torch("2.11.0"), "absent"));
    sandbox.lint(&image, &[]).exits(1);
    sandbox.write("imglint.toml", "severity.python = 'off'\n");
    assert_eq!(sandbox.lint(&image, &[]).exits(0).findings(), [""; 0]);
}

#[test]
fn inspect_lists_packages_and_diff_shows_those_that_changed_or_broke() {
    let sandbox = Sandbox::new();
    let [before, after] = [("2.13.0", "_ZN3c103oldEv"), ("2.11.0", "absent")]
        .map(|(torch, symbol)| sandbox.add(&vision(with_torch(torch), symbol).wheel("sympy", "1.14", &[], "")));
    sandbox.run(&["inspect", &after]).says(&["environment /opt/venv: Python 3.12, 3 packages", "sympy"]);
    let run =
        sandbox.run(&["diff", &before, &after]).exits(1).says(&["2.13.0 → 2.11.0", "0.28.0 → 0.28.0 (does not load)"]);
    assert!(!run.stdout.contains("sympy"));
}

#[test]
fn what_hides_modules_from_the_model_is_unjudged() {
    let image = venv().env("PATH", "/opt/venv/bin");
    image.lint(&["--fail-on-unknown"]).exits(0);
    let script = "#!/bin/sh\nexport PYTHONPATH=$(find-plugins)\nexec \"$@\"\n";
    let image =
        image.program("/start.sh", script).set("Entrypoint", json!(["/start.sh"])).set("Cmd", json!(["python"]));
    image.lint(&["--fail-on-unknown"]).exits(1).says(&["module-unloadable", "gives PYTHONPATH a value"]);

    let borrowing = cuda_base()
        .lib("/usr/bin/python3.12", Lib::new("").needs("libabsent.so.1"))
        .lib("/root/.local/lib/python3.12/site-packages/own.abi3.so", extension("own"));
    borrowing.lint(&["--fail-on-unknown"]).exits(1).says(&["need /usr/bin/python3.12, which does not start"]);
}

#[test]
fn a_wheel_that_torch_lacks_is_one_finding() {
    let needing = Lib::new("libtorch_cuda.so").needs("libnccl.so.2").needs("libcublas.so.13");
    let image = venv()
        .wheel("torch", "2.11.0", &["nvidia-cublas==13.1.0.3"], "")
        .lib(&format!("{LIB}/libnccl.so.2"), nccl("2.28.9"))
        .lib(&format!("{SITE}/torch/lib/libtorch_cuda.so"), needing)
        .lib(&format!("{SITE}/torch/_C.abi3.so"), extension("_C").needs("libtorch_cuda.so").rpath("$ORIGIN/lib"));
    let run = image.lint(&[]).has_faults(&["library-missing"]);
    assert_eq!(run.finding("library-missing")["remedy"], "pip install 'nvidia-cublas==13.1.0.3'");
}

#[test]
fn condas_torch_may_get_condas_nccl_beside_a_wheel() {
    let image = venv()
        .wheel("torch", "2.10.0", &[], "")
        .lib("/opt/venv/lib/libnccl.so.2", nccl("2.28.9"))
        .lib(&format!("{SITE}/nvidia/nccl/lib/libnccl.so.2"), nccl("2.29.7"))
        .lib(
            "/opt/venv/lib/libtorch_cuda.so",
            Lib::new("libtorch_cuda.so").needs("libnccl.so.2").rpath("/opt/venv/lib"),
        )
        .link(&format!("{SITE}/torch/lib/libtorch_cuda.so"), "/opt/venv/lib/libtorch_cuda.so");
    image.lint(&[]).has_faults(&["nccl-shadowed"]);
    image.folder("/opt/venv/conda-meta", 0o755).lint(&[]).has_faults(&[]);
}
