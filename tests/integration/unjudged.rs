//! Saying what was judged, and never calling clean what was not.

use serde_json::{Value, json};

use crate::support::gate::gpu_pod;
use crate::support::image::Member;
use crate::support::*;

fn undecidable() -> Image {
    aws().entrypoint("eval \"$(fetch-settings)\"")
}

#[test]
fn a_clean_report_says_what_was_judged() {
    let image = base().pypi_torch("2.29.7").package("/opt/tools/lib/python3.12/site-packages", "ruff", "1.0", &[]);
    let report = image.lint(&["--fail-on-unknown"]).exits(0);
    let environments = ["system", "/opt/tools", VENV];
    assert_eq!(report.image()["judged"], json!({ "starts": ["direct", "login"], "environments": environments }));
    assert_eq!((&report.image()["unjudged"], &report.json()["skipped"]), (&json!([]), &json!([])));
    for format in ["text", "markdown", "html", "junit", "sarif", "github"] {
        let run = |image: &Image| image.run(&["IMAGE", "--fail-on-unknown", "--format", format]).exits(0);
        run(&image).says(&["a direct start and a login shell", "no NCCL in /opt/tools", "no fabric was named"]);
        run(&cuda_base()).says(&["No NCCL"]);
    }
}

#[test]
fn every_format_says_what_was_not_judged_and_what_would_settle_it() {
    for format in ["text", "json", "markdown", "html", "junit", "sarif", "github"] {
        undecidable().run(&["IMAGE", "--format", format]).exits(0).says(&["evaluates text", "launch direct"]);
        undecidable().run(&["IMAGE", "--format", format, "--fail-on-unknown"]).exits(1);
    }
    let entry = undecidable().lint(&[]).image()["unjudged"][0].clone();
    assert!(entry["what"].is_string() && entry["why"].as_str().unwrap().starts_with("/entrypoint.sh:2"), "{entry}");
    undecidable().lint(&["--launch", "direct", "--fail-on-unknown"]).exits(0);
}

#[test]
fn a_baseline_sets_aside_the_doubts_that_it_has_and_no_new_one() {
    let sandbox = Sandbox::new();
    let name = sandbox.add(&undecidable());
    let options = ["--fail-on-unknown", "--baseline", &sandbox.write("base.json", sandbox.lint(&name, &[]).stdout)];
    assert_eq!(sandbox.lint(&name, &options).exits(0).image()["unjudged"], json!([]));
    sandbox.lint(&sandbox.add(&undecidable().pypi_torch("2.29.7")), &options).exits(1);
}

#[test]
fn a_platform_that_cannot_be_judged_is_listed_as_skipped() {
    let sandbox = Sandbox::new();
    let name = sandbox.layout.tag("both", sandbox.layout.index(&[&base(), &base().architecture("ppc64le")]));
    let run = sandbox.lint(&name, &["--platform=all"]).exits(0);
    assert!(run.json()["skipped"][0]["what"].as_str().unwrap().contains("ppc64le"), "{}", run.stdout);
    for format in ["text", "markdown", "html", "junit", "sarif", "github"] {
        sandbox.run(&[&name, "--platform=all", "--fail-on-unknown", "--format", format]).exits(1).says(&["ppc64le"]);
    }
}

#[test]
fn a_fault_behind_hundreds_of_modules_or_thousands_of_lines_is_found() {
    let module = |symbol| Lib::new("").needs("libnccl.so.2").imports(symbol);
    let add = |image: Image, at| image.lib(&format!("{SITE}/m{at}/ops.so"), module("ncclAllReduce"));
    let many = (0..300).fold(base().pypi_torch("2.29.7"), add);
    many.lint(&["--fail-on-unknown"]).exits(0);
    many.lib(&format!("{SITE}/z/ops.so"), module("ncclUnheardOf")).lint(&[]).has_faults(&["unresolved-symbol"]);
    aws().file("/etc/nccl.conf", "# note\n".repeat(20_000) + "NCCL_NET_PLUGIN=none\n").lint(&[]).exits(1);
}

#[test]
fn a_readiness_cell_is_unknown_when_a_doubt_bears_on_it_and_only_then() {
    let image = dormant_aws().entrypoint("export NCCL_IB_DISABLE=$(cat /run/ib)");
    let cells = image.lint(&["--launch=shell"]).stack("system")["readiness"].clone();
    assert_eq!((&cells["aws-efa"], &cells["infiniband"]), (&json!("tcp-fallback"), &json!("unknown")));
}

/// The report on a pod that mounts something unknown over each of `paths` in turn.
fn with_each_hidden(image: &Image, paths: &[String]) -> Vec<Value> {
    let pod = |path: &String| {
        let mut pod = gpu_pod("app", json!({ "volumeMounts": [{ "name": "node", "mountPath": path }] }));
        pod["spec"]["volumes"] = json!([{ "name": "node", "hostPath": { "path": "/srv/file", "type": "File" } }]);
        pod.to_string()
    };
    let manifests = paths.iter().map(pod).collect::<Vec<_>>().join("\n---\n");
    crate::pods::run(image, &manifests, &["--format=json"]).json()["pods"].as_array().unwrap().clone()
}

#[test]
fn with_any_one_file_unreadable_each_answer_stays_or_becomes_unknown() {
    for (image, outcome, faults) in [(aws(), "plugin", "clean"), (dormant_aws(), "builtin", crate::pods::UNREACHABLE)] {
        let image = image.pypi_torch("2.29.7").file("/etc/nccl.conf", "NCCL_DEBUG=WARN\n");
        let files = image.layers.iter().flat_map(|(_, members)| members).filter(|it: &&Member| it.kind.is_file());
        let paths: Vec<String> = files.map(|file| file.path.clone()).collect();
        let reports = with_each_hidden(&image, &paths);
        assert_eq!(reports.len(), paths.len());
        for (path, report) in paths.iter().zip(&reports) {
            let is_doubted = report["unjudged"] != json!([]);
            let outcomes: Vec<&Value> = report["stacks"].as_array().unwrap().iter().map(|it| &it["outcome"]).collect();
            assert!(outcomes.iter().all(|it| *it == outcome || *it == "unknown"), "{path}: {report:#}");
            let verdict = crate::pods::verdict(report);
            assert!(verdict == faults || is_doubted && ["clean", "unknown"].contains(&&*verdict), "{path}: {report:#}");
            assert!(is_doubted || outcomes == [outcome; 2], "{path}: {report:#}");
            if path.ends_with("libnccl.so.2.29.7") {
                assert!(is_doubted && *outcomes.last().unwrap() == outcome, "{path}: {report:#}");
            } else if path.starts_with(SITE) {
                assert_eq!(outcomes[0], outcome, "{path} is nothing to the system's NCCL");
            }
        }
    }
}
