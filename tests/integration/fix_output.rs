//! Writing the patched image.

use std::fs;

use serde_json::{Value, json};

use crate::sources::arm64;
use crate::support::image::{Member, gzip};
use crate::support::mock_registry::{Reply, Server};
use crate::support::*;

/// Its fix edits a file, below folders with owners and modes of their own, through a symlink.
pub fn needs_a_layer() -> Image {
    let image = aws().step("COPY").add(Member {
        uid: 1000,
        ..Member::file("/srv/own/nccl.conf", "NCCL_DEBUG=INFO\nOFI_NCCL_RDMA_MAX_POSTED_BOUNCE_BUFFERS=1\n")
    });
    image
        .folder("/srv", 0o1777)
        .add(Member { kind: tar::EntryType::Directory, mode: 0o750, uid: 1000, ..Member::file("/srv/own", "") })
        .link("/conf", "srv/own")
        .env("NCCL_CONF_FILE", "/conf/nccl.conf")
}

fn fix(sandbox: &Sandbox, from: &str, to: &str) -> Run {
    sandbox.run(&["fix", from, "--output", to])
}

#[test]
fn a_config_only_fix_adds_no_layer_and_keeps_all_else() {
    let sandbox = Sandbox::new();
    let mut image = efa_fault().set("Healthcheck", json!({ "Test": ["NONE"] })).set("OnBuild", Value::Null);
    image.config["x-vendor"] = json!({ "b": 1, "a": [null] });
    fix(&sandbox, &sandbox.add(&image), "oci:images:fixed").exits(0).says(&["signatures"]);
    let ((old_manifest, mut config), (manifest, new_config)) =
        (sandbox.layout.image("v1"), sandbox.layout.image("fixed"));
    assert_eq!(manifest["layers"], old_manifest["layers"]);
    assert_eq!(
        manifest["annotations"]["org.opencontainers.image.base.digest"],
        sandbox.layout.entry("v1").unwrap()["digest"]
    );
    config["config"]["Env"][0] = format!("LD_LIBRARY_PATH={CUDA_PATH}:{NGC_OFI}:{EFA}").into();
    config["history"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "created_by": "imglint fix: nccl-plugin-unreachable", "empty_layer": true }));
    assert_eq!(new_config.to_string(), config.to_string());
}

#[test]
fn the_thin_layer_uses_real_paths_repeats_its_folders_and_is_reproducible() {
    let sandbox = Sandbox::new();
    let mut image = needs_a_layer();
    image.config["history"] = Value::Null;
    let name = sandbox.add(&image);
    fix(&sandbox, &name, "oci:images:fixed").exits(0);
    let members: Vec<_> = sandbox
        .layout
        .top_layer("fixed")
        .into_iter()
        .map(|it| (it.path, it.mode, it.uid, String::from_utf8(it.data).unwrap()))
        .collect();
    let expected =
        [("srv", 0o1777, 0, ""), ("srv/own", 0o750, 1000, ""), ("srv/own/nccl.conf", 0o644, 1000, "NCCL_DEBUG=INFO\n")];
    assert_eq!(members, expected.map(|(path, mode, uid, text)| (path.to_owned(), mode, uid, text.to_owned())));
    let (manifest, config) = sandbox.layout.image("fixed");
    assert_eq!(
        [&manifest["layers"], &config["history"], &config["rootfs"]["diff_ids"]]
            .map(|list| list.as_array().unwrap().len()),
        [image.layers.len() + 1; 3]
    );
    sandbox.run(&["fix", &name, "--output", "oci:elsewhere/new", "--cache-dir", "fresh"]).exits(0);
    assert_eq!(
        Layout(sandbox.path("elsewhere/new")).entry("latest").unwrap()["digest"],
        sandbox.layout.entry("fixed").unwrap()["digest"]
    );
}

#[test]
fn a_multi_platform_image_keeps_all_its_platforms() {
    let sandbox = Sandbox::new();
    let name = sandbox.layout.tag("v1", sandbox.layout.index(&[&efa_fault(), &arm64()]));
    fix(&sandbox, &name, "oci:out:fixed").exits(0).says(&["--platform all"]);
    let out = Layout(sandbox.path("out"));
    let (before, after) =
        (sandbox.layout.read(&sandbox.layout.entry("v1").unwrap()), out.read(&out.entry("fixed").unwrap()));
    // The attestation of the patched platform is gone, and the other platform is untouched.
    assert_eq!(after["manifests"].as_array().unwrap()[1..], before["manifests"].as_array().unwrap()[1..2]);
    assert_eq!(after["manifests"][0]["platform"], before["manifests"][0]["platform"]);
    assert_eq!(
        sandbox.lint("oci:out:fixed", &["--platform", "all", "--cache-dir", "fresh"]).exits(0).json()["images"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    sandbox.run(&["fix", &name]).says(&["FROM --platform=linux/amd64 oci:"]);
    sandbox.run(&["fix", &name, "--platform", "all"]).says(&[" AS patched-arm64\n", "FROM patched-${TARGETARCH}\n"]);
}

#[test]
fn any_form_can_be_written_from_any_other() {
    let sandbox = Sandbox::new();
    let image = needs_a_layer();
    sandbox.script("docker", "case $1 in load) cat > loaded.tar;; save) cat loaded.tar;; esac");
    let sources = [
        sandbox.add(&image),
        sandbox.write("old.tar", image.old_docker_archive("a:1", <[u8]>::to_vec)),
        sandbox.write("old.tgz", gzip(&image.old_docker_archive("a:1", gzip))),
    ];
    for (from, source) in sources.iter().enumerate() {
        for (to, destination) in
            ["oci:out:fixed", "oci-archive:oci.tar:fixed", "docker-archive:docker.tar:team/a:2", "docker-daemon:a:2"]
                .iter()
                .enumerate()
        {
            fix(&sandbox, source, destination).exits(0);
            assert_eq!(
                sandbox.lint(destination, &["--cache-dir", &format!("fresh{from}{to}")]).exits(0).stack("system")["outcome"],
                "plugin",
                "{source} to {destination}"
            );
        }
    }
    sandbox.script("docker", "echo 'no space left' >&2; exit 1");
    fix(&sandbox, &sources[0], "docker-daemon:a:2").exits(2).says(&["`docker load` failed: no space left"]);
}

#[test]
fn the_source_is_replaced_only_on_request_and_a_dry_run_writes_nothing() {
    let sandbox = Sandbox::new();
    let name = sandbox.add(&efa_fault());
    let before = sandbox.layout.entries();
    fix(&sandbox, &name, "oci:./images/:v1").refuses(&["--overwrite"]);
    fix(&sandbox, "images", "oci:images:v1").refuses(&["--overwrite"]);
    let archive = sandbox.write("a.tar", efa_fault().old_docker_archive("a:1", <[u8]>::to_vec));
    fix(&sandbox, &archive, "oci-archive:a.tar").refuses(&["--overwrite"]);
    fix(&sandbox, &name, "out.tar").refuses(&["needs its form"]);
    fix(&sandbox, &name, "oci:.").refuses(&["is no OCI layout"]);
    assert!(
        sandbox
            .run(&["fix", &name, "--output", "oci:images:v2", "--dry-run"])
            .exits(0)
            .stdout
            .contains("fixed[nccl-plugin-unreachable]")
    );
    assert_eq!(sandbox.layout.entries(), before);
    sandbox.run(&["fix", &name, "--output", &name, "--overwrite"]).exits(0);
    assert_eq!((sandbox.lint(&name, &[]).code, sandbox.layout.entries().len()), (0, 1));
}

#[test]
fn a_local_destination_appears_whole_or_not_at_all() {
    let sandbox = Sandbox::new();
    sandbox.add(&efa_fault());
    let mut archive = sandbox.layout.archive(Vec::new());
    // The index is cached, so only the copy can notice that a layer was altered since.
    sandbox.lint(&sandbox.write("source.tar", &archive), &[]).exits(1);
    let layer = memchr::memmem::find(&archive, b"\x1f\x8b\x08").unwrap();
    archive[layer + 5] ^= 1;
    sandbox.write("source.tar", &archive);
    let kept = aws().old_docker_archive("a:1", <[u8]>::to_vec);
    sandbox.write("out/kept.tar", &kept);
    let other = Layout::create(sandbox.path("out/layout"));
    other.tag("other", other.manifest(&Image::empty()));
    for destination in ["oci:out/new", "oci-archive:out/kept.tar", "docker-archive:out/new.tar", "oci:out/layout:fixed"]
    {
        sandbox
            .run(&["fix", "source.tar", "--output", destination, "--overwrite"])
            .exits(2)
            .says(&["cannot write", "does not match its digest"]);
    }
    assert_eq!(
        (
            fs::read_dir(sandbox.path("out")).unwrap().count(),
            fs::read(sandbox.path("out/kept.tar")).unwrap(),
            other.entries().len()
        ),
        (2, kept, 1)
    );
}

#[test]
fn an_image_at_dockers_layer_limit_gets_no_further_layer() {
    let image = (needs_a_layer().layers.len()..125).fold(needs_a_layer(), |image, _| image.step("RUN true"));
    image.run(&["fix", "IMAGE", "--output", "oci:out"]).exits(2).says(&["125 layers"]);
}

/// Serves `team/base`, and takes pushes to `team/fixed`.
fn registry(layout: Layout, mount_status: u16, upload_status: u16) -> Server {
    Server::start(move |request| match (request.method.as_str(), request.path.as_str()) {
        (_, path) if path.starts_with("/token") => Reply::new(200, r#"{"token":"t"}"#),
        _ if request.header("authorization").is_none() => {
            Reply::new(401, "").header("WWW-Authenticate", "Bearer realm=\"/token\"")
        }
        ("GET", _) => Reply::from_layout(&layout, request),
        ("HEAD", _) => Reply::new(404, ""),
        ("POST", path) => Reply::new(if path.contains("mount=") { mount_status } else { 202 }, "")
            .header("Location", "/uploads/1?state=a%2Fb"),
        ("PUT", path) if path.starts_with("/uploads/1?state=a%2Fb&digest=") => {
            Reply::new(if path.ends_with(&image::digest(&request.body)[7..]) { upload_status } else { 418 }, "")
        }
        _ => Reply::new(201, ""),
    })
}

#[test]
fn a_push_mounts_the_base_or_else_streams_it_and_moves_the_tag_last() {
    let sandbox = Sandbox::new();
    sandbox.add(&needs_a_layer());
    let base_layers = needs_a_layer().layers.len();
    for (mount_status, uploads) in [(201, 2), (202, 2 + base_layers), (400, 2 + base_layers)] {
        let server = registry(sandbox.layout.clone(), mount_status, 201);
        fix(&sandbox, &format!("{}/team/base:v1", server.host), &format!("{}/team/fixed:v1", server.host)).exits(0);
        let requests = server.requests();
        assert_eq!(
            requests.iter().filter(|request| request.method == "PUT" && request.path.starts_with("/uploads")).count(),
            uploads
        );
        assert_eq!(requests.last().unwrap().path, "/v2/team/fixed/manifests/v1");
        assert!(requests.iter().any(|request| request.path
            == "/token?scope=repository%3Ateam%2Ffixed%3Apull%2Cpush&scope=repository%3Ateam%2Fbase%3Apull"));
    }
}

#[test]
fn a_failed_push_leaves_the_tag_alone() {
    let sandbox = Sandbox::new();
    sandbox.add(&efa_fault());
    let server = registry(sandbox.layout.clone(), 201, 403);
    let source = format!("{}/team/base:v1", server.host);
    fix(&sandbox, &source, &format!("{}/team/fixed:v1", server.host))
        .exits(2)
        .says(&["cannot upload", "access denied"]);
    fix(&sandbox, &source, &source).refuses(&["--overwrite"]);
    assert!(!server.requests().iter().any(|request| request.method == "PUT" && request.path.contains("/manifests/")));
    let digest = sandbox.layout.entry("v1").unwrap()["digest"].as_str().unwrap().to_owned();
    assert!(sandbox.run(&["fix", &source]).stdout.starts_with(&format!("FROM {source}@{digest}\n")));
}
