//! Mirrors and the other settings of Podman, containerd and Docker.

use std::process::Command;

use serde_json::{Value, json};

use crate::registry::{assert_pulled, basic, sandbox};
use crate::support::gate::{Gate, gpu_pod};
use crate::support::mock_registry::{Reply, Server};
use crate::support::tools::lacks;
use crate::support::*;

const USER_FILE: &str = "home/.config/containers/registries.conf";

/// Three registries that have `v1` in every repository, except those with `empty` in their name.
struct Bench {
    sandbox: Sandbox,
    origin: Server,
    first: Server,
    second: Server,
    digest: String,
}

impl Bench {
    fn new() -> Self {
        let (sandbox, layout) = sandbox();
        let digest = layout.entry("v1").unwrap()["digest"].as_str().unwrap().to_owned();
        let [origin, first, second] = [(); 3].map(|()| {
            let layout = layout.clone();
            Server::start(move |request| match request.path.as_str() {
                "/v2/" => Reply::new(200, "{}"),
                path if path.contains("empty") => Reply::new(404, ""),
                path if path.contains("/tags/list") => Reply::new(200, r#"{"tags": ["v1"]}"#),
                _ => Reply::from_layout(&layout, request)
                    .header("Content-Type", "application/vnd.oci.image.manifest.v1+json"),
            })
        });
        Self { sandbox, origin, first, second, digest }
    }

    fn servers(&self) -> [(&'static str, &Server); 3] {
        [("FIRST", &self.first), ("SECOND", &self.second), ("ORIGIN", &self.origin)]
    }

    fn filled(&self, text: &str) -> String {
        let text = text.replace("DIGEST", &self.digest);
        self.servers().iter().fold(text, |text, (name, server)| text.replace(name, &server.host))
    }

    fn write(&self, file: &str, text: &str) {
        self.sandbox.write(&self.filled(file), self.filled(text));
    }

    fn lint(&self, name: &str) -> Run {
        self.sandbox.lint(&self.filled(name), &[])
    }

    /// The paths before `kind` that each server was asked for, such as `FIRST/v2/a`.
    fn asked(&self, kind: &str) -> String {
        let mut asked = Vec::new();
        for (name, server) in self.servers() {
            asked.extend(
                server.requests().iter().filter_map(|it| Some(format!("{name}{}", it.path.split_once(kind)?.0))),
            );
        }
        asked.dedup();
        asked.join(" ")
    }
}

fn table(settings: &str, mirrors: &[&str]) -> String {
    let mirror = |settings: &&str| format!("[[registry.mirror]]\ninsecure = true\n{settings}\n");
    format!("[[registry]]\ninsecure = true\n{settings}\n{}", mirrors.iter().map(mirror).collect::<String>())
}

#[test]
fn registries_conf_sends_a_pull_where_it_sends_skopeos() {
    if lacks(&["skopeo"]) {
        return;
    }
    let origin = "location = 'ORIGIN'";
    let first = "location = 'FIRST/m'";
    let by_kind =
        ["location = 'FIRST'\npull-from-mirror = 'digest-only'", "location = 'SECOND'\npull-from-mirror = 'tag-only'"];
    let digests_only = table("location = 'ORIGIN'\nmirror-by-digest-only = true", &[first]);
    let moved = table(origin, &[]) + &table("prefix = 'ORIGIN/team'\nlocation = 'FIRST/m'", &[]);
    let blocked = "location = 'ORIGIN'\nblocked = true";
    for (text, drop_in, name, asked) in [
        (table(origin, &[first]), String::new(), "ORIGIN/a:v1", "FIRST/v2/m/a"),
        (
            table(origin, &["location = 'FIRST/empty'", "location = 'SECOND'"]),
            String::new(),
            "ORIGIN/a:v1",
            "FIRST/v2/empty/a SECOND/v2/a",
        ),
        (table(origin, &["location = 'FIRST/empty'"]), String::new(), "ORIGIN/a:v1", "FIRST/v2/empty/a ORIGIN/v2/a"),
        (table(origin, &by_kind), String::new(), "ORIGIN/a:v1", "SECOND/v2/a"),
        (table(origin, &by_kind), String::new(), "ORIGIN/a@DIGEST", "FIRST/v2/a"),
        (digests_only.clone(), String::new(), "ORIGIN/a:v1", "ORIGIN/v2/a"),
        (digests_only, String::new(), "ORIGIN/a@DIGEST", "FIRST/v2/m/a"),
        (moved.clone(), String::new(), "ORIGIN/team/a:v1", "FIRST/v2/m/a"),
        (moved, String::new(), "ORIGIN/teams/a:v1", "ORIGIN/v2/teams/a"),
        (
            table("prefix = '*.corp.invalid'\nlocation = 'FIRST'", &[]),
            String::new(),
            "eu.r.corp.invalid/a:v1",
            "FIRST/v2/a",
        ),
        (table("prefix = 'docker.io/library'\nlocation = 'FIRST/hub'", &[]), String::new(), "a:v1", "FIRST/v2/hub/a"),
        (table(origin, &[first]), table(origin, &["location = 'SECOND'"]), "ORIGIN/a:v1", "SECOND/v2/a"),
        (
            table(origin, &[first]) + &table(origin, &["location = 'SECOND'"]),
            String::new(),
            "ORIGIN/a:v1",
            "FIRST/v2/m/a",
        ),
        (table(blocked, &[first]), String::new(), "ORIGIN/a:v1", "FIRST/v2/m/a"),
        (table(blocked, &[]), String::new(), "ORIGIN/a:v1", ""),
        ("[registries.block]\nregistries = ['ORIGIN']".into(), String::new(), "ORIGIN/a:v1", ""),
    ] {
        let [ours, theirs] = [(); 2].map(|()| {
            let mut bench = Bench::new();
            bench.write(USER_FILE, &text);
            bench.write(&format!("{USER_FILE}.d/10-more.conf"), &drop_in);
            // Should a name not be turned to a mock, the request still ends at one.
            bench.sandbox.set("HTTPS_PROXY", bench.origin.host.clone());
            bench
        });
        let run = ours.lint(name);
        drop(if asked.is_empty() { run.refuses(&["is blocked in", "registries.conf"]) } else { assert_pulled(run) });
        let mut skopeo = Command::new("skopeo");
        skopeo.args(["inspect", "--raw", &theirs.filled(&format!("docker://{name}"))]);
        let run = Run::of(skopeo.env("HOME", theirs.sandbox.path("home")).envs(theirs.sandbox.env.clone()));
        assert_eq!(run.code == 0, !asked.is_empty(), "{text}{}", run.stderr);
        assert_eq!([ours.asked("/manifests/"), theirs.asked("/manifests/")], [asked; 2], "{name} with\n{text}");
    }
}

#[test]
fn a_malformed_registries_conf_is_named_and_every_failure_is_told() {
    let bench = Bench::new();
    bench.write(USER_FILE, &table("location = 'https://ORIGIN'", &[]));
    bench.lint("ORIGIN/a:v1").refuses(&["registries.conf", "has a scheme"]);
    bench.write(USER_FILE, "[[registry]\n");
    bench.lint("ORIGIN/a:v1").refuses(&["registries.conf:1"]);
    bench.write(USER_FILE, &table("location = 'ORIGIN'", &["location = 'FIRST'"]));
    bench.lint("ORIGIN/empty:v1").refuses(&["not found", &bench.filled("the mirror FIRST: not found")]);
}

#[test]
fn hosts_toml_gives_each_host_its_part() {
    for (folder, text, manifests, blobs) in [
        ("ORIGIN", "[host.'http://SECOND/z']\n[host.'http://FIRST']", "SECOND/z/v2/a", "SECOND/z/v2/a"),
        ("ORIGIN", "[host.'http://FIRST/z']\n[host.'http://SECOND']", "FIRST/z/v2/a", "FIRST/z/v2/a"),
        ("_default", "[host.'http://FIRST']\ncapabilities = ['pull']", "ORIGIN/v2/a", "FIRST/v2/a"),
        ("_default", "[host.'http://FIRST']\ncapabilities = ['Resolve']", "FIRST/v2/a", "ORIGIN/v2/a"),
        ("ORIGIN", "[host.'http://FIRST/v2/own']\noverride_path = true", "FIRST/v2/own/a", "FIRST/v2/own/a"),
        (
            "ORIGIN",
            "server = 'http://SECOND'\n[host.'http://FIRST/empty']",
            "FIRST/empty/v2/a SECOND/v2/a",
            "SECOND/v2/a",
        ),
        ("ORIGIN", "[host.'http://FIRST']\ncapabilities = ['fly']", "ORIGIN/v2/a", "ORIGIN/v2/a"),
    ] {
        let bench = Bench::new();
        bench.write(&format!("home/.config/containerd/certs.d/{folder}/hosts.toml"), text);
        let run = assert_pulled(bench.lint("ORIGIN/a:v1"));
        assert_eq!([bench.asked("/manifests/"), bench.asked("/blobs/")], [manifests, blobs], "{text}");
        assert_eq!(run.stderr.contains("\"fly\" is unknown"), text.contains("fly"));
    }
}

#[test]
fn a_mirror_is_told_its_upstream_gets_its_headers_and_sees_no_other_login_and_no_push() {
    let bench = Bench::new();
    let folder = format!("home/.config/containerd/certs.d/{}_", bench.origin.host.replace(':', "_"));
    bench.write(&format!("{folder}/hosts.toml"), "[host.'http://FIRST'.header]\nx-team = 'ml'");
    bench.write("home/.docker/config.json", &json!({ "auths": { "ORIGIN": { "auth": basic("me") } } }).to_string());
    assert_pulled(bench.lint("ORIGIN/a:v1"));
    bench.sandbox.run(&["fix", "oci:images:v1", "--output", &bench.filled("ORIGIN/empty:v2")]).exits(2);
    assert!(bench.origin.requests().iter().any(|request| request.method == "POST"));
    for request in bench.first.requests() {
        assert!(request.path.ends_with(&format!("?ns={}", bench.origin.host.replace(':', "%3A"))), "{request:?}");
        assert_eq!(
            (&*request.method, request.header("x-team"), request.header("authorization")),
            ("GET", Some("ml"), None)
        );
    }
}

#[test]
fn dockers_mirrors_serve_its_hub() {
    let mut bench = Bench::new();
    bench.sandbox.set("HTTPS_PROXY", bench.origin.host.clone());
    bench.write("home/.config/docker/daemon.json", r#"{"registry-mirrors": ["http://FIRST/"], "debug": true}"#);
    assert_pulled(bench.lint("a:v1"));
    assert_pulled(bench.lint("SECOND/a:v1"));
    assert_eq!(bench.asked("/manifests/"), "FIRST/v2/library/a SECOND/v2/a");
}

#[test]
fn a_scan_and_the_gate_work_behind_a_mirror_for_tags_alone() {
    let bench = Bench::new();
    bench.write(
        USER_FILE,
        &table("location = 'ORIGIN'\nblocked = true", &["location = 'FIRST'\npull-from-mirror = 'tag-only'"]),
    );
    let scan = bench.sandbox.run(&["scan", &bench.filled("ORIGIN/a"), "--format=json"]).exits(1).json();
    assert!(scan["skipped"][0]["why"].as_str().unwrap().contains("may not have all"));
    let gate = Gate::start(&bench.sandbox, &["--registry", &bench.origin.host, "--wait=25"]);
    assert_eq!(
        gate.review(&gpu_pod(&bench.filled("ORIGIN/a:v1"), Value::Null))["auditAnnotations"]["verdict"],
        "failed"
    );
    assert!(bench.origin.requests().is_empty());
}
