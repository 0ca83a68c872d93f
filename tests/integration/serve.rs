//! The webhook and the receiver of push events, through the real binary.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::gate::{Gate, certificate, gpu_pod, review_of};
use crate::support::mock_registry::{Reply, Server};
use crate::support::tools::{Registry, free_address, lacks, wait_for};
use crate::support::*;

struct Bench {
    sandbox: Sandbox,
    registry: Server,
    /// While this is set, the registry holds layers back.
    slow: Arc<AtomicBool>,
}

/// `v1` has the EFA fault, and `v2` is healthy.
fn bench() -> Bench {
    let (sandbox, slow) = (Sandbox::new(), Arc::new(AtomicBool::new(false)));
    [efa_fault(), aws()].iter().for_each(|image| drop(sandbox.add(image)));
    let (layout, held) = (Layout(sandbox.layout.0.clone()), Arc::clone(&slow));
    let registry = Server::start(move |request| {
        let reply = Reply::from_layout(&layout, request);
        wait_for("the test", || {
            (!reply.body.starts_with(&[0x1f, 0x8b]) || !held.load(Ordering::Relaxed)).then_some(())
        });
        reply
    });
    Bench { sandbox, registry, slow }
}

impl Bench {
    fn gate(&self, options: &str) -> Gate {
        let wait = if options.contains("--wait") { "" } else { "--wait 25" };
        Gate::start(
            &self.sandbox,
            &format!("--registry {} {wait} {options}", self.registry.host).split_whitespace().collect::<Vec<_>>(),
        )
    }

    fn pod(&self, tag: &str) -> Value {
        gpu_pod(&format!("{}/team/app:{tag}", self.registry.host), Value::Null)
    }
}

pub fn standing(response: &Value) -> (bool, &str) {
    (response["allowed"].as_bool().unwrap(), response["auditAnnotations"]["verdict"].as_str().unwrap_or("skipped"))
}

#[test]
fn each_mode_has_its_own_answer_to_a_faulty_pod() {
    let bench = bench();
    let [audit, warn, enforce] = ["audit", "warn", "enforce"].map(|mode| {
        let gate = bench.gate(&format!("--mode {mode}"));
        let healthy = gate.review(&bench.pod("v2"));
        assert_eq!((standing(&healthy), &healthy["warnings"]), ((true, "passed"), &Value::Null));
        let response = gate.review(&bench.pod("v1"));
        assert_eq!(gate.await_log("review", 2)[1]["verdict"], "failed");
        assert!(
            gate.get("/metrics")
                .contains(&format!("imglint_reviews_total{{verdict=\"failed\",allowed=\"{}\"}} 1", mode != "enforce"))
        );
        response
    });
    assert_eq!([&audit, &warn, &enforce].map(standing), [(true, "failed"), (true, "failed"), (false, "failed")]);
    assert!(audit["warnings"].is_null() && warn["warnings"][0].as_str().unwrap().contains("nccl-plugin-unreachable"));
    assert!(warn["warnings"].as_array().unwrap().iter().all(|line| line.as_str().unwrap().len() <= 256));
    assert!(
        enforce["status"]["message"]
            .as_str()
            .unwrap()
            .contains(&format!("fix: set LD_LIBRARY_PATH={CUDA_PATH}:{NGC_OFI}:{EFA} in"))
    );
}

#[test]
fn only_gpu_containers_and_only_changes_are_judged() {
    let bench = bench();
    let (gate, bad) = (bench.gate("--mode enforce"), bench.pod("v1"));
    let mut plain = bad.clone();
    plain["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = "0".into();
    assert_eq!(standing(&gate.review(&plain)), (true, "skipped"));
    assert_eq!(
        standing(&gate.ask(&review_of(&bad, json!({ "operation": "UPDATE", "oldObject": bad })))),
        (true, "skipped")
    );
    assert_eq!(
        standing(&gate.ask(&review_of(&Value::Null, json!({ "operation": "DELETE", "oldObject": bad })))),
        (true, "skipped")
    );
    assert!(bench.registry.requests().is_empty());
    assert_eq!(
        standing(&gate.ask(&review_of(&bad, json!({ "operation": "UPDATE", "oldObject": bench.pod("v2") })))),
        (false, "failed")
    );
    let mut with_sidecar = bench.pod("v2");
    with_sidecar["spec"]["initContainers"] = json!([{ "name": "proxy", "image": "unlisted.invalid/proxy" }]);
    assert_eq!(standing(&gate.review(&with_sidecar)), (true, "passed"));
    assert_eq!(standing(&bench.gate("--mode enforce --all-pods").review(&plain)), (false, "failed"));
}

#[test]
fn a_cold_image_is_answered_at_once_and_read_once() {
    let bench = bench();
    let (admitting, denying) =
        (bench.gate("--mode enforce --wait 0.2"), bench.gate("--mode enforce --wait 20 --on-pending deny"));
    denying.review(&bench.pod("v2"));
    bench.slow.store(true, Ordering::Relaxed);
    let variant = |number: usize| {
        gpu_pod(&format!("{}/team/app:v1", bench.registry.host), json!({ "workingDir": format!("/{number}") }))
    };
    for number in 0..5 {
        wait_for("the tag to resolve", || {
            (standing(&admitting.review(&variant(number))) == (true, "pending")).then_some(())
        });
    }
    // The registry is still holding the layers back, so these answers cannot have waited for them.
    let hurried: Value =
        serde_json::from_reader(denying.post("/validate?timeout=4s", review_of(&variant(0), Value::Null))).unwrap();
    assert_eq!(standing(&hurried["response"]), (false, "pending"));
    assert_eq!(standing(&denying.review(&bench.pod("v2"))), (true, "passed"));
    bench.slow.store(false, Ordering::Relaxed);
    for number in 0..5 {
        wait_for("the verdict", || (standing(&admitting.review(&variant(number))) == (false, "failed")).then_some(()));
    }
    for layer in bench.sandbox.layout.image("v1").0["layers"].as_array().unwrap() {
        assert_eq!(
            bench.registry.requests().iter().filter(|it| it.path.ends_with(layer["digest"].as_str().unwrap())).count(),
            1
        );
    }
}

#[test]
fn the_pods_of_one_job_share_a_verdict_and_a_moved_tag_gets_a_new_one() {
    let bench = bench();
    let (gate, image) = (bench.gate("--mode enforce --remember 0"), format!("{}/team/app:v1", bench.registry.host));
    for rank in 0..3 {
        let mut pod = gpu_pod(
            &image,
            json!({
                "env": [{ "name": "RANK", "value": rank.to_string() }],
                "volumeMounts": [{ "name": format!("kube-api-access-{rank}"), "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount" }],
            }),
        );
        pod["spec"]["volumes"] = json!([{ "name": format!("kube-api-access-{rank}"), "projected": {} }]);
        assert_eq!(standing(&gate.review(&pod)), (false, "failed"));
    }
    assert_eq!(bench.registry.requests().iter().filter(|it| it.path.contains("manifests/sha256")).count(), 1);
    bench.sandbox.layout.tag("v1", bench.sandbox.layout.manifest(&aws()));
    assert_eq!(standing(&gate.review(&bench.pod("v1"))), (true, "passed"));
}

#[test]
fn what_cannot_be_read_is_unknown_and_follows_the_policy() {
    let (bench, down, stranger) = (bench(), free_address(), Server::start(|_| Reply::new(200, "")));
    let (lenient, strict) = (
        bench.gate(&format!("--mode enforce --wait 1 --registry {down}")),
        bench.gate(&format!("--mode enforce --wait 1 --registry {down} --on-unknown deny")),
    );
    let local = format!("oci:{}:v2", bench.sandbox.layout.0.display());
    for image in
        [format!("{down}/a:1"), format!("{}/a:absent", bench.registry.host), format!("{}/a:1", stranger.host), local]
    {
        let pod = gpu_pod(&image, Value::Null);
        let admitted = lenient.review(&pod);
        assert_eq!(
            [standing(&admitted), standing(&strict.review(&pod))],
            [(true, "unknown"), (false, "unknown")],
            "{image}"
        );
        assert!(admitted["warnings"][0].as_str().unwrap().starts_with("imglint: unknown: not judged"));
    }
    assert!(stranger.requests().is_empty());
    let malformed = strict.review(&gpu_pod("a", json!({ "env": "A=b" })));
    assert!(malformed["status"]["message"].as_str().unwrap().contains("spec.containers.0.env: invalid type"));
    assert_eq!(standing(&bench.gate("--mode enforce --queue 0").review(&bench.pod("v1"))), (true, "unknown"));
}

#[test]
fn a_dry_run_gets_the_same_answer_and_leaves_no_record() {
    let bench = bench();
    let gate = bench.gate("--mode enforce");
    let dry = gate.ask(&review_of(&bench.pod("v1"), json!({ "dryRun": true })));
    assert!(!gate.get("/metrics").contains("imglint_reviews_total"));
    assert_eq!(dry, gate.review(&bench.pod("v1")));
    assert_eq!(gate.await_log("review", 1).len(), 1);
}

#[test]
fn a_request_that_cannot_be_read_gets_its_cause() {
    let bench = bench();
    let gate = bench.gate("");
    for (body, status, cause) in [
        ("{".to_owned(), 400, "EOF while parsing"),
        ("[".repeat(100_000), 400, "no AdmissionReview"),
        (
            json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview" }).to_string(),
            400,
            "missing field `request`",
        ),
        (review_of(&json!({}), json!({ "uid": "" })).to_string(), 400, "no uid"),
        (review_of(&Value::Null, Value::Null).to_string(), 400, "no object"),
        (" ".repeat(8 << 20), 413, "limit of 7 MiB"),
    ] {
        let response = gate.post("/validate", body);
        assert_eq!(response.status(), status);
        assert!(response.text().unwrap().contains(cause), "{cause}");
    }
    assert_eq!(
        [gate.post("/healthz", "").status(), gate.post("/x", "").status(), gate.post("/events", "").status()],
        [405, 404, 403]
    );
    assert_eq!(gate.get("/healthz"), "ok\n");
    let start = |options: &str| {
        bench.sandbox.run(&format!("serve --listen 127.0.0.1:0 {options}").split(' ').collect::<Vec<_>>())
    };
    certificate(&bench.sandbox, "other");
    start("--registry a.invalid --tls-cert tls.crt --tls-key other.key")
        .refuses(&["cannot use tls.crt with the key other.key"]);
    start("--registry a.invalid --tls-cert tls.key --tls-key tls.key").refuses(&["tls.key holds no PEM certificate"]);
    start("--registry https://a.invalid --tls-cert tls.crt --tls-key tls.key").refuses(&["with no scheme"]);
}

#[test]
fn a_new_certificate_is_taken_up_and_a_broken_one_is_not() {
    let bench = bench();
    let mut gate = bench.gate("");
    let old_key = std::fs::read(bench.sandbox.path("tls.key")).unwrap();
    gate.client = certificate(&bench.sandbox, "tls");
    gate.await_log("certificate-reloaded", 1);
    let kept = gate.logged("certificate-kept").len();
    bench.sandbox.write("tls.key", old_key);
    gate.await_log("certificate-kept", kept + 1);
    assert_eq!(gate.get("/healthz"), "ok\n");
}

#[test]
fn a_stop_finishes_the_reviews_under_way() {
    let bench = bench();
    let mut gate = bench.gate("--mode enforce");
    bench.slow.store(true, Ordering::Relaxed);
    let pod = bench.pod("v1");
    std::thread::scope(|scope| {
        let review = scope.spawn(|| gate.review(&pod));
        wait_for("the read", || gate.logged("progress").pop());
        gate.terminate();
        gate.await_log("stopping", 1);
        bench.slow.store(false, Ordering::Relaxed);
        assert_eq!(standing(&review.join().unwrap()), (false, "failed"));
    });
    assert_eq!((gate.exit_code(), gate.logged("stopped").len()), (Some(0), 1));
}

#[test]
fn ecr_and_artifact_registry_are_read_through_their_credential_programs() {
    let mut sandbox = Sandbox::new();
    sandbox.add(&efa_fault());
    let layout = Layout(sandbox.layout.0.clone());
    // As the proxy, this server stands for both hosts.
    let registry = Server::start(move |request| match request.header("authorization") {
        Some("Basic QVdTOnNlY3JldA==") => Reply::from_layout(&layout, request),
        _ => Reply::new(401, "").header("WWW-Authenticate", "Basic realm=\"r\""),
    });
    sandbox.set("HTTP_PROXY", format!("http://{}", registry.host));
    for (host, program) in [("123456789012.dkr.ecr.us-east-1.amazonaws.com", "ecr-login"), ("us-docker.pkg.dev", "gcr")]
    {
        let verdict = || {
            let gate = Gate::start(&sandbox, &["--registry", host, "--plain-http", host, "--wait=25"]);
            standing(&gate.review(&gpu_pod(&format!("{host}/a/b:v1"), Value::Null))).1.to_owned()
        };
        assert_eq!(verdict(), "unknown");
        sandbox.script(
            &format!("docker-credential-{program}"),
            r#"cat > asked; echo '{"Username": "AWS", "Secret": "secret"}'"#,
        );
        assert_eq!(
            (verdict().as_str(), std::fs::read_to_string(sandbox.path("asked")).unwrap().as_str()),
            ("failed", host)
        );
    }
}

#[test]
fn push_events_need_the_secret_and_cannot_name_another_host() {
    let (bench, stranger) = (bench(), Server::start(|_| Reply::new(200, "")));
    bench.sandbox.write("secret", "open sesame\r\n");
    let gate = bench.gate("--events-secret-file secret");
    let send = |route: &str, secret: &str, body: &Value| {
        gate.client
            .post(format!("{}{route}", gate.url))
            .header("Authorization", secret)
            .body(body.to_string())
            .send()
            .unwrap()
            .status()
    };
    let data = |tag: &str, repository: &str| {
        let resource = json!({ "digest": bench.sandbox.layout.entry(tag).unwrap()["digest"], "tag": tag, "resource_url": format!("{}/x:{tag}", stranger.host) });
        json!({ "resources": [resource], "repository": { "repo_full_name": repository } })
    };
    let harbor = json!({ "type": "PUSH_ARTIFACT", "event_data": data("v1", "team/app") });
    assert_eq!([send("/events", "", &harbor), send("/events", "Bearer open", &harbor)], [401, 401]);
    assert_eq!(send(&format!("/events?registry={}", stranger.host), "open sesame", &harbor), 400);
    assert_eq!(
        send("/events", "open sesame", &json!({ "type": "PUSH_ARTIFACT", "event_data": data("v1", "../../x") })),
        400
    );
    assert_eq!(send("/events", "open sesame", &json!({ "type": "PULL_ARTIFACT", "event_data": data("v1", "a") })), 202);
    assert!(bench.registry.requests().is_empty());
    assert_eq!([send("/events", "open sesame", &harbor), send("/events", "Bearer open sesame", &harbor)], [202, 202]);
    gate.await_log("push", 1);
    assert_eq!(
        send("/events", "open sesame", &json!({ "type": "harbor.artifact.pushed", "data": data("v2", "team/app") })),
        202
    );
    let verdicts: Vec<_> = gate.await_log("push", 2).iter().map(|line| line["verdict"].clone()).collect();
    assert!(verdicts == ["failed", "passed"] && stranger.requests().is_empty() && !gate.log_text().contains("sesame"));
}

#[test]
fn a_push_to_a_real_registry_gets_a_verdict_with_no_further_step() {
    if lacks(&["docker-registry", "skopeo"]) {
        return;
    }
    let (mut sandbox, host) = (Sandbox::new(), free_address());
    sandbox.set("IMGLINT_EVENTS_SECRET", "sesame");
    let gate = Gate::start(&sandbox, &["--registry", &host, "--publish"]);
    let endpoint = format!(
        "notifications:\n  endpoints:\n    - name: imglint\n      url: {}/events\n      headers: {{Authorization: [Bearer sesame]}}\n      timeout: 10s\n",
        gate.url
    );
    let registry = Registry::start_at(&host, &sandbox.path("registry"), &endpoint, Some(&sandbox.path("tls.crt")));
    let push = |image: &Image, name: &str| {
        registry.push(&sandbox.add(image).replace("images", &sandbox.layout.0.display().to_string()), name, &[])
    };
    let name = push(&efa_fault(), "team/app:v1");
    let verdict = gate.await_log("push", 1).remove(0);
    assert!(
        verdict["image"] == name
            && verdict["verdict"] == "failed"
            && verdict["findings"].to_string().contains("nccl-plugin-unreachable")
    );
    assert_eq!(
        Sandbox::new().lint(&name, &["--trust-index", &host]).exits(1).image()["published_index"]["registry"],
        host
    );
    // Events come in order, so those of its own pushes have passed when this one is through.
    push(&aws(), "team/app:v2");
    let verdicts: Vec<_> = gate.await_log("push", 2).iter().map(|line| line["verdict"].clone()).collect();
    assert!(verdicts == ["failed", "passed"] && gate.logged("refused").is_empty());
}

#[test]
fn an_event_that_can_never_be_used_is_taken_and_logged_so_that_the_next_one_comes() {
    let mut bench = bench();
    bench.sandbox.set("IMGLINT_EVENTS_SECRET", "sesame");
    let gate = bench.gate(&format!("--registry {}", free_address()));
    let event = |host: &str, repository: &str, url: &str| {
        let mut target = bench.sandbox.layout.entry("v1").unwrap();
        target["repository"] = repository.into();
        target["url"] = url.into();
        json!({ "action": "push", "target": target, "request": { "host": host } })
    };
    let listed = &bench.registry.host;
    let events = [
        event("inside:5000", "a", ""),
        event(listed, "../b", ""),
        event("inside:5000", "c", &format!("http://{listed}/v2/c")),
    ];
    let request = gate.client.post(format!("{}/events", gate.url)).header("Authorization", "sesame");
    assert_eq!(request.body(json!({ "events": events }).to_string()).send().unwrap().status(), 202);
    let lines = gate.await_log("push", 3);
    assert_eq!(Vec::from_iter(lines.iter().map(|line| &line["verdict"])), ["unknown", "unknown", "failed"]);
    assert!(lines[0]["error"].as_str().unwrap().contains("/events?registry=HOST"));
}

#[test]
fn a_bare_port_is_served_in_every_address_family() {
    let bench = bench();
    let arguments =
        ["serve", "--listen=:0", "--tls-cert=tls.crt", "--tls-key=tls.key", "--registry", &bench.registry.host];
    let gate = Gate::start_with(&bench.sandbox, certificate(&bench.sandbox, "tls"), &arguments);
    let port: u16 = gate.url.rsplit(':').next().unwrap().parse().unwrap();
    for host in ["127.0.0.1", "::1"].into_iter().filter(|host| std::net::TcpListener::bind((*host, 0)).is_ok()) {
        std::net::TcpStream::connect((host, port)).unwrap();
    }
}
