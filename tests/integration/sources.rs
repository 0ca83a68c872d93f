//! Every local form of an image, and every way in which one can be wrong.

use std::fs;

use serde_json::json;

use crate::support::elf::ARM64;
use crate::support::image::{Member, OCI, gzip, tar_of};
use crate::support::tools::{lacks, tool};
use crate::support::*;

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn gzip_in_many_members(bytes: &[u8]) -> Vec<u8> {
    bytes.chunks(700).flat_map(gzip).collect()
}

fn zstd_in_many_frames(bytes: &[u8]) -> Vec<u8> {
    b"\x50\x2a\x4d\x18\x02\0\0\0hi".iter().copied().chain(bytes.chunks(700).flat_map(zstd)).collect()
}

pub fn arm64() -> Image {
    Image::empty()
        .architecture("arm64")
        .step("ADD rootfs")
        .lib("/usr/lib/aarch64-linux-gnu/libnccl.so.2", nccl("2.30.4").machine(ARM64))
}

/// As Docker 25 saves: a layout whose index may be null, with a `manifest.json` that points into it.
fn new_docker_archive(layout: &Layout, image: &Image) -> Vec<u8> {
    let manifest = layout.read(&layout.manifest(image));
    let member =
        |descriptor: &serde_json::Value| format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"));
    let layers: Vec<_> = manifest["layers"].as_array().unwrap().iter().map(member).collect();
    fs::write(layout.0.join("index.json"), r#"{"schemaVersion":2,"manifests":null}"#).unwrap();
    layout.archive(vec![Member::file(
        "manifest.json",
        json!([{ "Config": member(&manifest["config"]), "RepoTags": null, "Layers": layers }]).to_string(),
    )])
}

#[test]
fn all_forms_of_one_image_give_one_verdict() {
    // The repeated layer is a symlink in an old archive. The script is on no keep-list, so every form is read twice.
    let image = efa_fault().step("RUN true").file("/a", "a").step("RUN true").file("/a", "a");
    let image =
        image.step("COPY setup /").file("/srv/setup", "export NCCL_SOCKET_IFNAMES=eth0").env("BASH_ENV", "/srv/setup");
    let expected = image.lint(&[]).has_faults(&["nccl-plugin-unreachable", "variable-misspelt"]).verdict();

    let sandbox = Sandbox::new();
    let stored = |tag, store| sandbox.layout.tag(tag, sandbox.layout.manifest_of_tars(&image, &image.tars(), store));
    let single = Layout::create(sandbox.path("single"));
    single.tag("v1", single.manifest(&image));
    let old = image.old_docker_archive("trainer:v1", <[u8]>::to_vec);
    let new = new_docker_archive(&Layout::create(sandbox.path("saved")), &image);
    sandbox.script("podman", &format!("[ \"$*\" = 'save trainer:v1' ] && cat {}", sandbox.write("old.tar", &old)));
    let forms = [
        stored("plain", <[u8]>::to_vec),
        stored("zstd", zstd),
        stored("members", gzip_in_many_members),
        stored("frames", zstd_in_many_frames),
        sandbox.layout.tag("multi", sandbox.layout.index(&[&arm64(), &image])),
        "oci:single".into(),
        "single".into(),
        format!("oci-archive:{}:v1", sandbox.write("oci.tar", single.archive(Vec::new()))),
        sandbox.write("oci.tar.zst", zstd(&single.archive(Vec::new()))),
        "docker-archive:old.tar:docker.io/library/trainer:v1".into(),
        sandbox.write("old.tar.gz", gzip(&old)),
        sandbox.write("packed-layers.tar", image.old_docker_archive("trainer:v1", gzip)),
        sandbox.write("packed-twice.tar.gz", gzip(&image.old_docker_archive("trainer:v1", gzip))),
        format!("docker-archive:{}", sandbox.write("new.tar", &new)),
        sandbox.write("new.tgz", gzip(&new)),
        "docker-daemon:trainer:v1".into(),
    ];
    for (at, form) in forms.iter().enumerate() {
        assert_eq!(sandbox.lint(form, &["--cache-dir", &format!("cache{at}")]).verdict(), expected, "{form}");
    }
}

#[test]
fn an_archive_can_come_through_a_pipe() {
    let sandbox = Sandbox::new();
    let archive = sandbox.write("image.tar", efa_fault().old_docker_archive("a:1", <[u8]>::to_vec));
    let mut cat = std::process::Command::new("cat").arg(archive).stdout(std::process::Stdio::piped()).spawn().unwrap();
    Run::of(sandbox.command(&["/dev/stdin"]).stdin(cat.stdout.take().unwrap()))
        .exits(1)
        .says(&["nccl-plugin-unreachable"]);
    cat.wait().unwrap();
}

#[test]
fn the_platform_is_amd64_or_the_only_one_or_what_is_asked() {
    let sandbox = Sandbox::new();
    let both =
        sandbox.layout.tag("both", sandbox.layout.index(&[&arm64(), &base(), &Image::empty().architecture("s390x")]));
    let only = sandbox.layout.tag("only", sandbox.layout.index(&[&arm64()]));
    let platforms = |name: &str, options: &[&str]| {
        sandbox.lint(name, options).json()["images"]
            .as_array()
            .unwrap()
            .iter()
            .map(|image| image["platform"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(platforms(&both, &[]), ["linux/amd64"]);
    assert_eq!(platforms(&only, &[]), ["linux/arm64"]);
    assert_eq!(platforms(&both, &["--platform", "linux/aarch64/v8"]), ["linux/arm64"]);
    assert_eq!(platforms(&both, &["--platform", "all"]), ["linux/arm64", "linux/amd64"]);
    let all = sandbox.lint(&both, &["--platform", "all"]).says(&["left out", "linux/s390x"]).json();
    assert_eq!(all["skipped"][0]["what"], format!("{both} for linux/s390x"));
    sandbox.lint(&only, &["--platform", "linux/amd64"]).refuses(&[
        &only,
        "no image for the platform linux/amd64",
        "it has linux/arm64",
    ]);
    sandbox.lint(&sandbox.add(&base()), &["--platform", "arm64"]).refuses(&["no image for the platform linux/arm64"]);
    sandbox.lint(&both, &["--platform", "linux/s390x"]).refuses(&["cannot judge"]);
}

#[test]
fn an_altered_cut_or_missing_layer_refuses_and_never_cached() {
    let image = Image::empty().step("ADD rootfs").lib("/usr/lib64/libnccl.so.2", nccl("2.29.7"));
    type Damage = fn(&mut Vec<u8>);
    let damages: [(&str, Damage); 4] = [
        ("does not match its digest", |bytes| bytes[40] ^= 1),
        // Only the digest can tell: the time in a gzip header is not checked by anything else.
        ("does not match its digest", |bytes| bytes[5] ^= 1),
        ("cut short", |bytes| bytes.truncate(50)),
        ("longer than", |bytes| bytes.extend(gzip(b""))),
    ];
    for (cause, damage) in damages {
        let sandbox = Sandbox::new();
        let name = sandbox.add(&image);
        let layer = sandbox.layout.path_of(&sandbox.layout.image("v1").0["layers"][0]);
        let mut bytes = fs::read(&layer).unwrap();
        damage(&mut bytes);
        fs::write(&layer, bytes).unwrap();
        sandbox.run(&[&name]).refuses(&[&name, cause, "help:"]);
        assert_eq!(sandbox.cached_layers(), 0);
        fs::remove_file(layer).unwrap();
        sandbox.run(&[&name]).refuses(&["is missing"]);
    }
}

#[test]
fn an_old_archive_is_held_to_its_diff_ids() {
    let sandbox = Sandbox::new();
    let mut archive = base().old_docker_archive("a:1", <[u8]>::to_vec);
    let version = memchr::memmem::find(&archive, b"2.29.7+").unwrap();
    archive[version + 5] = b'8';
    for form in [sandbox.write("altered.tar", &archive), sandbox.write("altered.tgz", gzip(&archive))] {
        sandbox.run(&[&form]).refuses(&["does not match its digest"]);
    }
    sandbox.run(&[&sandbox.write("cut.tar", &archive[..archive.len() / 2 + 100])]).refuses(&["cut short"]);
    sandbox.run(&[&sandbox.write("cut.tgz", &gzip(&archive)[..400])]).refuses(&["cut short"]);
}

#[test]
fn what_is_no_image_is_never_clean() {
    let sandbox = Sandbox::new();
    let layout = &sandbox.layout;
    let manifest = |config: &str, layer: &str| {
        let config = layout.blob(config, &base().config_for(&[Vec::new()]));
        layout.document(&json!({ "schemaVersion": 2, "mediaType": format!("{OCI}manifest.v1+json"), "config": config, "layers": [layout.blob(layer, b"just text")] }))
    };
    let (config, layer) = (format!("{OCI}config.v1+json"), format!("{OCI}layer.v1.tar"));
    let cases = [
        (layout.tag("chart", manifest("application/vnd.cncf.helm.config.v1+json", &layer)), "helm"),
        (layout.tag("signature", manifest(&config, "application/vnd.dev.cosign.simplesigning.v1+json")), "cosign"),
        (layout.tag("text", manifest(&config, &layer)), "no tar"),
        (
            layout.tag("old", layout.blob(&format!("{OCI}manifest.v1+json"), br#"{"schemaVersion":1,"fsLayers":[]}"#)),
            "schema 1",
        ),
        ("oci:images:absent".into(), "it holds chart, signature"),
        ("oci:images".into(), "it holds 4 images"),
        (sandbox.write("export.tar", tar_of(&[Member::file("etc/passwd", "")])), "docker export"),
        (sandbox.write("notes.txt", "some text ".repeat(200)), "not an image archive"),
        (sandbox.write("empty.tar", ""), "not an image"),
        ("./absent.tar".into(), "no such file"),
        ("Not A Reference".into(), "not an image reference"),
        ("docker-daemon:a:1".into(), "neither docker nor podman"),
    ];
    for (name, cause) in cases {
        sandbox.lint(&name, &[]).refuses(&[&name, cause]);
    }
    sandbox.script("docker", "echo 'No such image: a:1' >&2; exit 1");
    sandbox.run(&["docker-daemon:a:1"]).refuses(&["No such image: a:1"]);
}

#[test]
fn one_bad_image_does_not_hide_the_others() {
    let sandbox = Sandbox::new();
    let run = sandbox
        .run(&["oci:absent", &sandbox.add(&efa_fault()), "--format", "json"])
        .exits(2)
        .has_faults(&["nccl-plugin-unreachable"]);
    assert_eq!(run.json()["errors"][0]["reference"], "oci:absent");
}

#[test]
fn an_engine_is_asked_for_one_tag_under_each_spelling() {
    let sandbox = Sandbox::new();
    let archive = sandbox.write("a.tar", efa_fault().old_docker_archive("a:latest", <[u8]>::to_vec));
    for engine in ["docker", "podman"] {
        let known = "a:latest | r.test:5000/a:latest | 3f1c2a";
        sandbox
            .script(engine, &format!("echo {engine} $2 > asked; case $2 in {known}) cat {archive};; *) exit 1;; esac"));
    }
    for (name, asked) in [
        ("docker-daemon:a", "docker a:latest"),
        ("docker-daemon:r.test:5000/a", "docker r.test:5000/a:latest"),
        ("docker-daemon:3f1c2a", "docker 3f1c2a"),
        ("dockerd://a", "docker a:latest"),
        ("podman://a:latest", "podman a:latest"),
        ("containers-storage:a", "podman a:latest"),
    ] {
        sandbox.lint(name, &[]).has_faults(&["nccl-plugin-unreachable"]);
        assert_eq!(fs::read_to_string(sandbox.path("asked")).unwrap().trim(), asked);
    }
}

#[test]
fn an_archive_of_containerds_store_has_all_its_platforms_and_names_those_that_it_lacks() {
    let sandbox = Sandbox::new();
    let layout = &sandbox.layout;
    let index = layout.index(&[&arm64(), &efa_fault()]);
    layout.tag("v1", index.clone());
    let [first, second] = [0, 1].map(|at| layout.read(&layout.read(&index)["manifests"][at]));
    let member = |blob: &serde_json::Value| format!("blobs/{}", blob["digest"].as_str().unwrap().replace(':', "/"));
    let saved =
        json!([{ "Config": member(&first["config"]), "RepoTags": ["a:v1"], "Layers": [member(&first["layers"][0])] }]);
    let save = || sandbox.write("a.tar", layout.archive(vec![Member::file("manifest.json", saved.to_string())]));
    assert_eq!(sandbox.lint(&save(), &[]).image()["platform"], "linux/amd64");
    let all = sandbox.lint("a.tar", &["--platform=all"]).json();
    assert_eq!((all["images"].as_array().unwrap().len(), &all["skipped"]), (2, &json!([])));
    sandbox.run(&["fix", "a.tar", "--output=docker-archive:a.tar", "--overwrite"]).refuses(&["others would be lost"]);

    fs::remove_file(layout.path_of(&second["layers"][0])).unwrap();
    assert_eq!(sandbox.lint(&save(), &[]).exits(0).json()["skipped"], json!([]));
    let partial = sandbox.lint("a.tar", &["--platform=all", "--fail-on-unknown"]).exits(1).json();
    assert_eq!(partial["skipped"][0]["what"], "a.tar for linux/amd64");
}

#[test]
fn what_skopeo_copies_to_a_folder_is_read_and_mended() {
    if lacks(&["skopeo"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let name = sandbox.layout.tag("v1", sandbox.layout.index(&[&arm64(), &efa_fault()]));
    let expected = sandbox.lint(&name, &[]).verdict();
    for (folder, option) in [("One", "--override-arch=amd64"), ("All", "--all")] {
        tool(
            "skopeo",
            &["--insecure-policy", "copy", option, &name, &format!("dir:{}", sandbox.path(folder).display())],
        );
        for form in [folder.to_owned(), format!("dir:{folder}")] {
            assert_eq!(sandbox.lint(&form, &["--cache-dir", &format!("cache-{form}")]).verdict(), expected);
            sandbox.run(&["fix", &form]).says(&[" dir:"]);
            sandbox.run(&["fix", &form, "--output=oci:out"]).exits(0);
            sandbox.lint("oci:out", &[]).exits(0);
        }
    }
    sandbox.lint("dir:images", &[]).refuses(&["holds no manifest.json"]);
    sandbox.run(&["fix", &name, "--output=dir:new"]).refuses(&["only read"]);
}
