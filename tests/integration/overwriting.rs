//! Nothing that imglint writes destroys another image or one of its inputs.

use std::fs;
use std::os::unix::fs::{FileTypeExt, symlink};

use serde_json::json;

use crate::support::gate::gpu_pod;
use crate::support::image::gzip;
use crate::support::node::Node;
use crate::support::tools::{Registry, lacks, tool};
use crate::support::*;

/// `v1` has the EFA fault, and `v2` is another image.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    [efa_fault(), aws()].iter().for_each(|image| drop(sandbox.add(image)));
    sandbox
}

fn run(sandbox: &Sandbox, line: &str) -> Run {
    sandbox.run(&line.split(' ').collect::<Vec<_>>())
}

#[track_caller]
fn assert_kept(sandbox: &Sandbox, file: &str, line: &str, cause: &str) {
    let before = fs::read(sandbox.path(file)).unwrap();
    run(sandbox, line).refuses(&[cause]);
    assert_eq!(fs::read(sandbox.path(file)).unwrap(), before);
}

#[test]
fn an_archive_is_replaced_only_if_nothing_else_is_lost() {
    let sandbox = sandbox();
    let fix = "fix oci:images:v1 --output";
    sandbox.write("notes", "a week of notes");
    sandbox.write("both.tar", sandbox.layout.archive(Vec::new()));
    sandbox.write("other.tgz", gzip(&aws().old_docker_archive("other:1", <[u8]>::to_vec)));
    symlink("notes", sandbox.path("link")).unwrap();
    assert_kept(&sandbox, "notes", &format!("{fix} oci-archive:link --overwrite"), "is no image archive");
    assert_kept(
        &sandbox,
        "both.tar",
        "fix oci-archive:both.tar:v1 --output oci-archive:both.tar:v1 --overwrite",
        "v1, v2",
    );
    assert_kept(&sandbox, "other.tgz", &format!("{fix} docker-archive:other.tgz"), "add --overwrite");
    assert_kept(&sandbox, "other.tgz", &format!("{fix} docker-archive:other.tgz:new:1 --overwrite"), "other:1");
    run(&sandbox, &format!("{fix} docker-archive:other.tgz:other:1 --overwrite")).exits(0);

    tool("mkfifo", &[sandbox.path("fifo").to_str().unwrap()]);
    symlink("fifo", sandbox.path("to-fifo")).unwrap();
    for name in ["fifo", "to-fifo", "images"] {
        run(&sandbox, &format!("{fix} oci-archive:{name} --overwrite")).refuses(&["is no regular file"]);
    }
    assert!(sandbox.path("to-fifo").metadata().unwrap().file_type().is_fifo());

    // The second run finds the first one's output.
    symlink("real.tar", sandbox.path("latest.tar")).unwrap();
    for _ in 0..2 {
        run(&sandbox, &format!("{fix} docker-archive:latest.tar")).exits(0);
    }
    assert!(sandbox.path("latest.tar").is_symlink() && sandbox.lint("real.tar", &[]).code == 0);
}

#[test]
fn a_layouts_tag_is_taken_from_another_image_only_on_request() {
    let sandbox = sandbox();
    assert_kept(&sandbox, "images/index.json", "fix oci:images:v1 --output oci:images:v2", "holds another image");
    sandbox.write("site/index.json", r#"{"title": "home"}"#);
    assert_kept(&sandbox, "site/index.json", "fix oci:images:v1 --output oci:site --overwrite", "is no OCI layout");
    for from in ["v2", "v2", "v1 --overwrite", "v1", "v2"] {
        run(&sandbox, &format!("fix oci:images:{from} --output oci:images:out")).exits(0);
    }
}

#[test]
fn so_is_a_registrys_and_an_engines() {
    if lacks(&["docker-registry", "skopeo"]) {
        return;
    }
    let sandbox = sandbox();
    let registry = Registry::start(&sandbox.path("registry"), "");
    let taken = registry.push(&format!("oci:{}:v2", sandbox.layout.0.display()), "a:prod", &[]);
    let fix = format!("fix oci:images:v1 --output {taken}");
    run(&sandbox, &fix).refuses(&["holds another image", "--overwrite"]);
    assert_eq!(sandbox.lint(&taken, &[]).image()["digest"], sandbox.layout.entry("v2").unwrap()["digest"]);
    run(&sandbox, &format!("{fix} --overwrite")).exits(0);
    run(&sandbox, &fix).exits(0);

    sandbox.script("docker", "case $1$2 in load) cat > loaded;; imageinspect) echo sha256:1;; *) cat step;; esac");
    sandbox.write("step", "RUN make\nimglint fix: a-rule\n");
    run(&sandbox, "fix oci:images:v1 --output docker-daemon:a:1").refuses(&["holds another image"]);
    assert!(!sandbox.path("loaded").exists());
    sandbox.write("step", "imglint fix: a-rule\nRUN make\n");
    run(&sandbox, "fix oci:images:v1 --output docker-daemon:a:1").exits(0);
}

#[test]
fn a_report_never_lands_on_an_input_or_an_image() {
    let sandbox = sandbox();
    sandbox.write("a.tar", efa_fault().old_docker_archive("a:1", <[u8]>::to_vec));
    fs::hard_link(sandbox.path("a.tar"), sandbox.path("twin")).unwrap();
    sandbox.write("imglint.toml", "rules = ['house']");
    sandbox.write("house/own.toml", "[[target]]\nname = 'ours'");
    sandbox.write("Dockerfile", "FROM a");
    sandbox.write("env", "A=1");
    sandbox.write("list", "./a.tar");
    sandbox.write("base.json", sandbox.lint("a.tar", &[]).stdout);
    sandbox.write("pods/a.json", gpu_pod("oci:images:v1", json!({})).to_string());
    sandbox.write("root/etc/passwd", "root:x:0:0::/:");
    Node::healthy(sandbox.path("node"));
    run(&sandbox, "host --sysroot node --capture node.json").exits(0);
    let blob = format!("images/blobs/sha256/{}", &sandbox.layout.entry("v2").unwrap()["digest"].as_str().unwrap()[7..]);
    for (file, line) in [
        ("twin", "a.tar --format json="),
        ("a.tar", "oci:images:v1 --format html="),
        ("images/index.json", "a.tar --format json="),
        (&blob, "a.tar --format json="),
        ("imglint.toml", "a.tar --format text="),
        ("house/own.toml", "a.tar --format text="),
        ("Dockerfile", "a.tar --dockerfile Dockerfile --format sarif=./"),
        ("env", "a.tar --env-file env --format json="),
        ("base.json", "a.tar --baseline base.json --format json="),
        ("base.json", "merge base.json --format json="),
        ("list", "scan --from list --format json="),
        ("pods/a.json", "pod pods --format json="),
        ("root/etc/passwd", "root --format json="),
        ("node.json", "host --sysroot node.json --emit-target="),
        ("node/proc/cmdline", "host --sysroot node --capture="),
        ("a.tar", "host --sysroot node --capture="),
    ] {
        assert_kept(&sandbox, file, &format!("{line}{file}"), "would be overwritten");
    }
    run(&sandbox, "host --sysroot node --capture new --format json=node/../new").refuses(&["two formats"]);
}

#[test]
fn a_command_can_be_run_again_onto_its_own_reports() {
    let sandbox = sandbox();
    sandbox.write("root/usr/lib/libz.so.1", Lib::new("libz.so.1").bytes());
    sandbox.write("pods/a.json", gpu_pod("oci:images:v1", json!({})).to_string());
    Node::healthy(sandbox.path("node"));
    let formats =
        ["text", "json", "sarif", "junit", "github", "markdown", "html"].map(|it| format!("--format={it}=root/r.{it}"));
    for (line, code) in [
        (format!("root {}", formats.join(" ")), 0),
        ("oci:images:v1 --format json=images/report.json --format text=/dev/stderr".into(), 1),
        ("pod pods --format sarif=pods/report.sarif".into(), 1),
        ("host --sysroot node --capture node/all.json --emit-target node/target.toml".into(), 0),
    ] {
        run(&sandbox, &line).exits(code);
        run(&sandbox, &line).exits(code);
    }
}

#[test]
fn a_scans_journal_follows_no_link() {
    let sandbox = sandbox();
    let scan = "scan oci:images:v1 oci:images:absent";
    run(&sandbox, scan).exits(2);
    let journal = fs::read_dir(sandbox.path("cache/scans")).unwrap().next().unwrap().unwrap().path();
    fs::remove_file(&journal).unwrap();
    symlink(sandbox.write("notes", "as it was"), journal).unwrap();
    run(&sandbox, scan).says(&["cannot be resumed"]);
    assert_eq!(fs::read_to_string(sandbox.path("notes")).unwrap(), "as it was");
}
