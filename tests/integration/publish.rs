//! `--publish` and `--trust-index`

use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::project::in_project;
use crate::support::image::digest;
use crate::support::mock_registry::{Reply, Server};
use crate::support::tools::{Registry, lacks, tool};
use crate::support::*;

const INDEX_TYPE: &str = "application/vnd.imglint.layer-index.v1.jsonl+zstd";

/// A registry with the referrers API, whose one image is the sandbox's `v1`.
struct Modern {
    server: Server,
    layout: Layout,
    referrers: Arc<Mutex<Vec<Value>>>,
}

impl Modern {
    fn start(sandbox: &Sandbox) -> Self {
        let (layout, referrers) = (Layout(sandbox.layout.0.clone()), Arc::<Mutex<Vec<Value>>>::default());
        let listed = Arc::clone(&referrers);
        let server = Server::start(move |request| match request.method.as_str() {
            "POST" => Reply::new(202, "").header("Location", "/upload"),
            "PUT" => {
                let mut descriptor = layout.blob("application/vnd.oci.image.manifest.v1+json", &request.body);
                if request.path.contains("/manifests/") {
                    descriptor["artifactType"] = layout.read(&descriptor)["artifactType"].take();
                    listed.lock().unwrap().push(descriptor);
                }
                Reply::new(201, "").header("OCI-Subject", "sha256:0")
            }
            _ if request.path.contains("/referrers/") => {
                Reply::new(200, json!({ "manifests": *listed.lock().unwrap() }).to_string())
            }
            _ => Reply::from_layout(&layout, request),
        });
        Self { server, layout: Layout(sandbox.layout.0.clone()), referrers }
    }

    fn name(&self) -> String {
        format!("{}/a:v1", self.server.host)
    }

    /// On a new machine. Also returns how many layers that read.
    fn lint(&self, options: &[&str]) -> (Run, usize) {
        let sandbox = Sandbox::new();
        (
            sandbox.lint(&self.name(), &[&["--trust-index", &self.server.host], options].concat()),
            sandbox.cached_layers(),
        )
    }

    /// Publishes the indexes again, with their text changed.
    fn tamper(&self, edit: impl Fn(String) -> String) {
        let mut entry = self.referrers.lock().unwrap().pop().unwrap();
        let mut manifest = self.layout.read(&entry);
        for file in manifest["layers"].as_array_mut().unwrap().iter_mut().filter(|file| file["mediaType"] == INDEX_TYPE)
        {
            let text = String::from_utf8(zstd::decode_all(&fs::read(self.layout.path_of(file)).unwrap()[..]).unwrap())
                .unwrap();
            let blob = self.layout.blob(INDEX_TYPE, &zstd::encode_all(edit(text).as_bytes(), 1).unwrap());
            (file["digest"], file["size"]) = (blob["digest"].clone(), blob["size"].clone());
        }
        entry["digest"] = self.layout.document(&manifest)["digest"].take();
        self.referrers.lock().unwrap().push(entry);
    }
}

fn published(image: &Image) -> (Sandbox, Modern) {
    let sandbox = Sandbox::new();
    sandbox.add(image);
    let registry = Modern::start(&sandbox);
    sandbox.run(&[&registry.name(), "--publish", "--fail-on=never"]).exits(0).says(&["published for"]);
    (sandbox, registry)
}

#[test]
fn another_machine_judges_for_any_target_without_reading_a_layer() {
    let image = ngc()
        .pypi_torch("2.28.9")
        .ucc("UCC_CLS=basic\n")
        .entrypoint(". /opt/settings")
        .file("/opt/settings", "export NCCL_NET=efa\n");
    let (sandbox, registry) = published(&image.file("/opt/notes", "internal"));
    assert!(!registry.server.requests().iter().any(|request| request.path.contains("manifests/sha256-")));
    for target in ["nvidia", "p5en,enroot", "infiniband,gb200", "gke-gib", "slingshot,apptainer", "aws-efa-host"] {
        let (run, layers_read) = registry.lint(&["--target", target]);
        assert_eq!(
            (run.verdict(), layers_read),
            (sandbox.lint("oci:images:v1", &["--target", target]).verdict(), 0),
            "{target}"
        );
        assert_eq!(run.image()["published_index"]["registry"], registry.server.host);
    }
    Sandbox::new().run(&[&registry.name(), "--trust-index", &registry.server.host]).says(&["is taken on trust"]);
    let rule = "[[rule]]\nid = 'house'\nseverity = 'error'\nsummary = 'No notes'\nrequire.not.file = { path = '/opt/notes', contains = 'internal' }\n";
    let (run, layers_read) = registry.lint(&["--rules", &sandbox.write("house.toml", rule)]);
    assert_eq!((&run.finding("house")["unknown"], layers_read), (&false.into(), 1));
}

#[test]
fn a_lie_fools_only_those_who_trust_the_registry_and_never_enters_the_cache() {
    let (_sandbox, registry) = published(&efa_fault());
    registry.tamper(|text| text.replace("/opt/amazon/aws-ofi-nccl/lib/libnccl-net.so", "/x").replace(EFA, "/y"));
    let other = Sandbox::new();
    other.lint(&registry.name(), &["--trust-index", &registry.server.host]).exits(0);
    for options in [&["--trust-index", "other.invalid"][..], &[]] {
        assert_eq!(other.lint(&registry.name(), options).exits(1).image()["published_index"], Value::Null);
    }
}

#[test]
fn an_index_that_is_damaged_newer_or_poorer_costs_a_read_and_changes_no_result() {
    for (from, to, warning) in [
        ("\"version\":1", "\"version\":2", "a later one may read version 2"),
        ("\"entries\":", "\"entries\":1", "entries that it announces"),
        ("\"layer\":\"sha256:", "\"layer\":\"", "another layer"),
        ("\"NCCL version \",", "", "reading layer"),
    ] {
        let (sandbox, registry) = published(&efa_fault());
        registry.tamper(|text| text.replacen(from, to, 1));
        let (run, layers_read) = registry.lint(&[]);
        assert!(run.says(&[warning]).verdict() == sandbox.lint("oci:images:v1", &[]).verdict() && layers_read > 0);
    }
}

#[test]
fn an_index_whose_writer_searched_for_less_costs_only_the_layers_that_are_asked_about() {
    for (unsearched, layers) in [("\"stub version of\"", 0), ("\"tx_min_credits\"", 1), ("\"s-rdmav\"", 1)] {
        let (sandbox, registry) = published(&efa_fault());
        registry.tamper(|text| text.replacen(unsearched, "\"other\"", 1));
        let (run, layers_read) = registry.lint(&[]);
        assert_eq!(
            (run.verdict(), layers_read),
            (sandbox.lint("oci:images:v1", &[]).verdict(), layers),
            "{unsearched}"
        );
    }
}

#[test]
fn gpu_code_is_published_and_an_index_without_it_costs_a_read_of_the_layer() {
    let (_sandbox, registry) = published(&with_kernels("sm_80 sm_90a compute_100f@8.8"));
    let judged = || {
        let (run, layers_read) = registry.lint(&["--target=rtx-pro-6000"]);
        (run.finding("gpu-code-missing")["unknown"] == false, layers_read)
    };
    assert_eq!(judged(), (true, 0));
    registry.tamper(|text| text.replace("\"gpu_code\"", "\"other\""));
    assert_eq!(judged(), (true, 1));
}

/// The sample is what version 1 wrote for [`efa_fault`], and must never be changed.
#[test]
fn version_one_of_the_published_form_still_opens() {
    let (sandbox, registry) = published(&efa_fault());
    let sample = fs::read_to_string(in_project("testdata/formats-v1/published-index.jsonl")).unwrap();
    let layers: Vec<String> = sample.split("\n\n").map(|layer| format!("{}\n", layer.trim_end())).collect();
    let (header, next) =
        (|text: &str| serde_json::from_str::<Value>(text.lines().next().unwrap()).unwrap(), Mutex::new(layers.iter()));
    registry.tamper(|text| {
        let old = next.lock().unwrap().next().unwrap();
        old.replacen(header(old)["layer"].as_str().unwrap(), header(&text)["layer"].as_str().unwrap(), 1)
    });
    let (run, layers_read) = registry.lint(&[]);
    assert_eq!(layers_read, 0, "{}", run.stderr);
    assert!(
        !run.stderr.contains("warning") && run.verdict() == sandbox.lint("oci:images:v1", &[]).verdict(),
        "{}",
        run.stderr
    );
}

#[test]
fn a_real_registry_keeps_it_under_the_fallback_tag_beside_other_referrers() {
    if lacks(&["docker-registry", "skopeo", "crane"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let registry = Registry::start(&sandbox.path("registry"), "");
    sandbox.add(&efa_fault());
    let name = registry.push(&format!("oci:{}:v1", sandbox.layout.0.display()), "app:v1", &["--format=v2s2"]);
    let subject = sandbox.lint(&name, &["--publish"]).exits(1).image()["digest"].as_str().unwrap().to_owned();
    sandbox.run(&[&name, "--publish"]).exits(1).says(&["already published"]);
    sandbox.run(&[&name, "--publish", "--target=infiniband"]).exits(0);
    let manifest = |selector: &str| {
        serde_json::from_str::<Value>(&tool("crane", &["manifest", &format!("{}/app{selector}", registry.host)]))
            .unwrap()
    };
    let listed = manifest(&format!(":{}", subject.replace(':', "-")))["manifests"].take();
    let artifact = manifest(&format!("@{}", listed[1]["digest"].as_str().unwrap()));
    let report = tool(
        "crane",
        &["blob", &format!("{}/app@{}", registry.host, artifact["layers"][0]["digest"].as_str().unwrap())],
    );
    assert_eq!((listed.as_array().unwrap().len(), &artifact["subject"]["digest"]), (2, &subject.into()));
    assert!(
        artifact["layers"][0]["digest"] == digest(report.as_bytes()) && report.contains("\"target\":\"infiniband\"")
    );
    let other = Sandbox::new();
    other.lint(&name, &["--trust-index", &registry.host]).exits(1).has_faults(&["nccl-plugin-unreachable"]);
    assert_eq!(other.cached_layers(), 0);
    sandbox.run(&["oci:images:v1", "--publish"]).refuses(&["--publish needs an image in a registry"]);
}

#[test]
fn a_refused_push_keeps_the_report() {
    let sandbox = Sandbox::new();
    sandbox.add(&efa_fault());
    let layout = Layout(sandbox.layout.0.clone());
    let server = Server::start(move |request| {
        if request.method == "POST" { Reply::new(403, "") } else { Reply::from_layout(&layout, request) }
    });
    sandbox.run(&[&format!("{}/a:v1", server.host), "--publish"]).exits(2).says(&[
        "nccl-plugin-unreachable",
        "cannot publish",
        "access denied",
    ]);
}
