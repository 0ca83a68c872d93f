//! `imglint scan` and `merge`

use std::fs;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::project::in_project;
use crate::registry;
use crate::support::mock_registry::{Reply, Server};
use crate::support::tools::{Registry, lacks, wait_for};
use crate::support::*;

/// `team/app` and `team/ml/old` have the tags v1 to v4, which it lists one to a page. `other` has the rest.
fn fleet(sandbox: &Sandbox, hold_v3: Arc<AtomicBool>) -> Server {
    let older = aws().remove(&format!("{LIB}/libnccl.so.2.29.7")).nccl("2.27.7");
    [efa_fault(), aws(), older, cuda_base()].iter().for_each(|image| drop(sandbox.add(image)));
    let layout = Layout(sandbox.layout.0.clone());
    let chart = json!({ "schemaVersion": 2, "config": layout.blob("application/vnd.cncf.helm.config.v1+json", b"{}"), "layers": [] });
    layout.tag("chart", layout.blob("application/vnd.oci.image.manifest.v1+json", chart.to_string().as_bytes()));
    Server::start(move |request| {
        wait_for("the test", || (!request.path.ends_with("/v3") || !hold_v3.load(Ordering::Relaxed)).then_some(()));
        let (path, last) = request.path.split_once("?last=").unwrap_or((&request.path, "0"));
        let (page, list) = (last.parse::<usize>().unwrap() + 1, |body: Value| Reply::new(200, body.to_string()));
        match path {
            "/v2/_catalog" => list(json!({ "repositories": ["empty", "other", "team/app", "team/ml/old"] })),
            "/v2/empty/tags/list" => list(json!({ "tags": null })),
            "/v2/other/tags/list" => {
                list(json!({ "tags": ["chart", "lost", format!("sha256-{}.sig", "a".repeat(64))] }))
            }
            "/v2/loop/tags/list" => list(json!({ "tags": ["v1"] })).header("Link", "<?last=1>; rel=\"next\""),
            _ if path.starts_with("/v2/team") && path.ends_with("/list") && page < 4 => {
                list(json!({ "tags": [format!("v{page}")] }))
                    .header("Link", format!("<{path}?last={page}>; rel=\"next\""))
            }
            _ if path.starts_with("/v2/team") && path.ends_with("/list") => list(json!({ "tags": ["v4"] })),
            _ => Reply::from_layout(&layout, request),
        }
    })
}

fn names(list: &Value, host: &str) -> String {
    let name = |item: &Value| item.get("reference").unwrap_or(item).as_str().unwrap().replace(&format!("{host}/"), "");
    list.as_array().unwrap().iter().map(name).collect::<Vec<_>>().join(" ")
}

fn assert_each_layer_read_once(server: &Server, sandbox: &Sandbox) {
    let layers =
        (1..=4).flat_map(|tag| sandbox.layout.image(&format!("v{tag}")).0["layers"].as_array().unwrap().clone());
    for layer in layers {
        assert_eq!(
            server.requests().iter().filter(|it| it.path.ends_with(layer["digest"].as_str().unwrap())).count(),
            1
        );
    }
}

#[test]
fn a_catalog_is_summed_up_past_a_bad_image_with_each_layer_read_once() {
    let sandbox = Sandbox::new();
    let server = fleet(&sandbox, Arc::default());
    let (host, run) = (
        &server.host,
        sandbox.run(&[
            "scan",
            "--catalog",
            &server.host,
            "--jobs=6",
            "--format=json=all.json",
            "--format=html=all.html",
        ]),
    );
    run.exits(2).says(&["TCP fallback", "NCCL 2.27.7", "error[nccl-plugin-unreachable]", "other:lost: not found"]);
    let report: Value = serde_json::from_slice(&fs::read(sandbox.path("all.json")).unwrap()).unwrap();
    let fleet = &report["fleet"];
    assert_eq!(
        (&fleet["images"], names(&report["errors"], host), names(&fleet["skipped"], host)),
        (&8.into(), "other:lost".into(), "other:chart".into())
    );
    assert_eq!(names(&fleet["tcp_fallback"], host), "team/app:v1 team/ml/old:v1");
    assert_eq!(
        [names(&fleet["nccl"]["2.27.7"], host), names(&fleet["nccl"]["none"], host)],
        ["team/app:v3 team/ml/old:v3", "team/app:v4 team/ml/old:v4"]
    );
    assert!(fs::read_to_string(sandbox.path("all.html")).unwrap().contains("NCCL 2.27.7"));
    assert_each_layer_read_once(&server, &sandbox);
}

#[test]
fn repositories_patterns_and_lists_choose_the_images() {
    let sandbox = Sandbox::new();
    let server = fleet(&sandbox, Arc::default());
    let scan = |what: &str| {
        sandbox
            .run(&format!("scan --format=json {}", what.replace("HOST", &server.host)).split(' ').collect::<Vec<_>>())
    };
    let chosen = |what: &str| names(&scan(what).json()["images"], &server.host);
    assert_eq!(chosen("HOST/team/app"), "team/app:v1 team/app:v2 team/app:v3 team/app:v4");
    assert_eq!(
        chosen("HOST/team/app:v[23] docker://HOST/team/app:v2 oci:images:v1"),
        "team/app:v2 team/app:v3 oci:images:v1"
    );
    assert_eq!([chosen("HOST/team/*:v4"), chosen("HOST/*:*4")], ["team/app:v4 team/ml/old:v4"; 2]);
    assert_eq!(chosen("HOST"), chosen("--catalog HOST/"));
    sandbox.write(
        "list",
        "\u{feff}# running now\r\nHOST/a:v1 HOST/b:v2  # two\r\n\r\n\"HOST/a:v1\",\r\n".replace("HOST", &server.host),
    );
    assert_eq!(chosen("--from list"), "a:v1 b:v2");
    scan("HOST/team/app:x*").refuses(&["no image matches"]);
    scan("HOST/absent").exits(2).says(&["no such repository"]);
    scan("HOST/loop").exits(2).says(&["never end"]);
    scan("HOST/other:chart").exits(2).says(&["not a supported image"]);
    scan("HOST/team/app --shard 4/3").refuses(&["expected I/N"]);
}

#[test]
fn three_shards_at_once_merge_into_the_unsharded_scan() {
    let sandbox = Sandbox::new();
    let server = fleet(&sandbox, Arc::default());
    let shard = |number: u32| {
        sandbox.run(&["scan", &server.host, &format!("--shard={number}/3"), &format!("--format=json={number}.json")])
    };
    let children = [0, 1, 2].map(|number| {
        let mut command = sandbox.command(&[
            "scan",
            &server.host,
            &format!("--shard={number}/3"),
            &format!("--format=json={number}.json"),
        ]);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    });
    children.into_iter().for_each(|mut child| drop(child.wait()));
    assert_each_layer_read_once(&server, &sandbox);
    shard(3);
    for format in ["json", "text", "html", "sarif"] {
        let whole = Sandbox::new().run(&["scan", &server.host, "--format", format]).exits(2);
        for last in ["0.json", "3.json"] {
            assert_eq!(
                sandbox.run(&["merge", "2.json", "1.json", last, "--format", format]).exits(2).stdout,
                whole.stdout
            );
        }
    }
    sandbox.run(&["merge", "0.json", "2.json"]).refuses(&["no report was given for shard 1/3"]);
    sandbox.run(&["merge", "0.json", "1.json", "2.json", "3.json"]).refuses(&["the same shard"]);
    sandbox.run(&["scan", &server.host, "--shard=2/3", "--target=roce", "--format=json=2.json"]);
    sandbox.run(&["merge", "0.json", "1.json", "2.json"]).refuses(&["from different scans"]);
    sandbox.write("2.json", sandbox.lint("oci:images:v1", &[]).stdout);
    sandbox.run(&["merge", "2.json"]).refuses(&["2.json is no scan's report"]);
}

#[test]
fn a_killed_scan_resumes_and_notices_a_moved_tag() {
    let (sandbox, hold) = (Sandbox::new(), Arc::new(AtomicBool::new(true)));
    let server = fleet(&sandbox, Arc::clone(&hold));
    let (repository, log) = (format!("{}/team/app", server.host), sandbox.path("log"));
    let arguments = ["scan", &repository, "--jobs=1", "--format=json"];
    let mut child = sandbox.command(&arguments).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
    wait_for("two images", || fs::read_to_string(&log).unwrap().contains("[2/4]").then_some(()));
    child.kill().and_then(|()| child.wait()).unwrap();
    hold.store(false, Ordering::Relaxed);
    sandbox.layout.tag("v2", sandbox.layout.manifest(&dormant_aws()));
    let before = server.requests().len();
    let resumed = sandbox.run(&arguments).exits(1).says(&["resuming: 2 images"]);
    let config = sandbox.layout.image("v1").0["config"]["digest"].take();
    assert!(!server.requests()[before..].iter().any(|it| it.path.ends_with(config.as_str().unwrap())));
    assert_eq!(resumed.stdout, Sandbox::new().run(&arguments).stdout);
    assert!(!sandbox.run(&arguments).stderr.contains("resuming"));
}

#[test]
fn the_shipped_manifests_scan_a_real_registry() {
    if lacks(&["docker-registry", "skopeo", "bash"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let registry = Registry::start(&sandbox.path("registry"), "");
    for (image, name) in [(efa_fault(), "a:1"), (aws(), "a:2"), (aws(), "team/b:1")] {
        registry.push(&sandbox.add(&image).replace("images", &sandbox.layout.0.display().to_string()), name, &[]);
    }
    let whole = sandbox.run(&["scan", &registry.host, "--publish"]).exits(1).says(&["3 images"]).stdout;
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_imglint")).parent().unwrap();
    let run = |arguments: &[&str], number: u32| {
        let mut command = Command::new("bash");
        command
            .args(arguments)
            .current_dir(sandbox.path(""))
            .env("PATH", format!("{}:/usr/bin:/bin", folder.display()))
            .env("HOME", "home");
        command.envs(["JOB_COMPLETION_INDEX", "SLURM_ARRAY_TASK_ID"].map(|name| (name, number.to_string())));
        Run::of(command.envs([
            ("SHARDS", "2"),
            ("SHARED", "shared"),
            ("REGISTRY", &registry.host),
            ("SLURM_ARRAY_TASK_COUNT", "2"),
            ("SLURM_ARRAY_JOB_ID", "7"),
        ]))
    };
    let script = |file: &str| {
        let job = serde_saphyr::from_multiple::<Value>(
            &fs::read_to_string(in_project(&format!("deploy/scan/{file}"))).unwrap(),
        )
        .unwrap()
        .pop()
        .unwrap();
        job["spec"]["template"]["spec"]["containers"][0]["args"][0].as_str().unwrap().to_owned()
    };
    for number in [0, 1] {
        run(&["-c", &script("indexed-job.yaml")], number).exits(0);
        run(&[&in_project("deploy/scan/slurm-array.sh"), &registry.host], number).exits(0);
    }
    assert_eq!(run(&["-c", &script("merge-job.yaml")], 0).exits(1).stdout, whole);
    assert_eq!(run(&["-c", "imglint merge shards-7/*.json"], 0).exits(1).stdout, whole);
}

#[test]
fn a_catalog_that_never_challenges_gets_a_login_or_is_doubted() {
    let (sandbox, layout) = registry::sandbox();
    let quay = Server::start(move |request| match (request.path.as_str(), request.header("authorization")) {
        (path, _) if path.contains("registry%3Acatalog") => Reply::new(400, ""),
        (path, login) if path.starts_with("/token") => {
            Reply::new(200, json!({ "token": login.map_or("guest", |_| "member") }).to_string())
        }
        ("/v2/_catalog", Some("Bearer member")) => Reply::new(200, r#"{"repositories": ["private", "public"]}"#),
        ("/v2/_catalog", _) => Reply::new(200, r#"{"repositories": ["public"]}"#),
        (_, None) => registry::challenge(request, "\""),
        (path, _) if path.ends_with("/list") => Reply::new(200, r#"{"tags": ["v1"]}"#),
        _ => Reply::from_layout(&layout, request),
    });
    let scan =
        || sandbox.run(&["scan", "--catalog", &quay.host, "--format=json", "--fail-on=never", "--fail-on-unknown"]);
    let partial = scan().exits(1).json();
    assert_eq!(names(&partial["images"], &quay.host), "public:v1");
    assert!(partial["skipped"][0]["why"].as_str().unwrap().contains("private repositories"));
    sandbox.write(
        "home/.docker/config.json",
        json!({ "auths": { &quay.host: { "auth": registry::basic("me") } } }).to_string(),
    );
    let whole = scan().json();
    assert_eq!((names(&whole["images"], &quay.host).as_str(), &whole["skipped"]), ("private:v1 public:v1", &json!([])));
}

#[test]
fn a_list_never_ends_early_in_silence_and_an_image_of_another_form_is_skipped() {
    let (sandbox, layout) = registry::sandbox();
    for (tag, kind) in
        [("sif", "application/vnd.sylabs.sif.config.v1+json"), ("chart", "application/vnd.cncf.helm.config.v1+json")]
    {
        let manifest = json!({ "schemaVersion": 2, "config": layout.blob(kind, b"{}"), "layers": [] });
        layout.tag(tag, layout.blob("application/vnd.oci.image.manifest.v1+json", manifest.to_string().as_bytes()));
    }
    let list = |tags: Value| Reply::new(200, json!({ "tags": tags }).to_string());
    let server = Server::start(move |request| match request.path.as_str() {
        "/v2/unlinked/tags/list" => list((0..100).map(|number| format!("a{number:02}")).collect()),
        "/v2/unlinked/tags/list?n=100&last=a99" => list(json!(["chart", "sif", "v1"])),
        "/v2/broken/tags/list" => list(json!(["v1"])).header("Link", "/next; rel=\"next\""),
        _ => Reply::from_layout(&layout, request),
    });
    let scan = |what: &str| sandbox.run(&["scan", &format!("{}/{what}", server.host), "--format=json"]);
    let report = scan("unlinked:[csv]*").json();
    assert_eq!(
        [&report["images"], &report["fleet"]["skipped"]].map(|it| names(it, &server.host)),
        ["unlinked:v1", "unlinked:chart unlinked:sif"]
    );
    let skipped = report["skipped"].as_array().unwrap();
    assert!(skipped.len() == 1 && skipped[0]["what"] == format!("{}/unlinked:sif", server.host));
    scan("broken").exits(2).says(&["next page is malformed"]);
}
