//! Hostile images: those past a limit, under caps on memory and CPU time, and those that name paths of this machine.

use std::fs;

use serde_json::json;

use crate::support::image::{Member, gzip, tar_of};
use crate::support::tools::lacks;
use crate::support::*;

fn capped(sandbox: &Sandbox, name: &str) -> Run {
    let caps = ["prlimit", &format!("--data={}", 600 << 20), "--cpu=60"];
    Run::of(&mut sandbox.command_under(&caps, &[name, "--format=json", "--launch=shell", "-q"]))
}

fn lint(image: &Image) -> Run {
    let sandbox = Sandbox::new();
    capped(&sandbox, &sandbox.add(image))
}

/// The layers are stored as they are given.
fn lint_stored(layers: &[Vec<u8>]) -> Run {
    let sandbox = Sandbox::new();
    let manifest = sandbox.layout.manifest_of_tars(&Image::empty(), layers, <[u8]>::to_vec);
    capped(&sandbox, &sandbox.layout.tag("v1", manifest))
}

#[test]
fn metadata_past_a_limit_is_refused() {
    if lacks(&["prlimit"]) {
        return;
    }
    lint(&base().env("BIG", &"x".repeat(17 << 20))).refuses(&["limit of 16 MiB"]);
    lint_stored(&vec![Vec::new(); 1001]).refuses(&["limit of 1000"]);
    let sandbox = Sandbox::new();
    let wrap = |inner, _| {
        let manifests = vec![inner; 200];
        sandbox.layout.document(
            &json!({ "schemaVersion": 2, "mediaType": format!("{}index.v1+json", image::OCI), "manifests": manifests }),
        )
    };
    capped(&sandbox, &sandbox.layout.tag("v1", (0..9).fold(sandbox.layout.manifest(&base()), wrap)))
        .refuses(&["limit"]);
}

#[test]
fn layers_past_a_limit_are_refused() {
    if lacks(&["prlimit"]) {
        return;
    }
    let one = |path: &str| tar_of(&[Member::file(path, "")]);
    lint_stored(&[one(&"long/".repeat(900))]).refuses(&["limit of 4096 bytes"]);
    lint_stored(&[one(&"long/".repeat(300_000))]).refuses(&["limit of 1 MiB"]);
    lint_stored(&vec![gzip(&one("a")[..512].repeat(10_001)); 1000]).refuses(&["limit of 10000000 entries"]);
    let deep = Vec::from_iter((0..2000).map(|at| Member::file(&format!("{at}/{}b", "a/".repeat(2000)), "")));
    lint_stored(&[gzip(&tar_of(&deep))]).refuses(&["limit of 500000 folders"]);
    // A terabyte of zeros.
    let zeros = zstd::encode_all(&vec![0; 64 << 20][..], 1).unwrap();
    lint_stored(&[zeros.repeat(16 << 10)]).refuses(&["limit of 4 GiB plus 200 times"]);
}

#[test]
fn links_and_scripts_past_a_limit_are_never_taken_for_sound() {
    if lacks(&["prlimit"]) {
        return;
    }
    let behind = |links: usize| {
        let start = aws().step("RUN").link(&format!("{OFI}/libnccl-net.so"), "/1");
        let chain = (1..links - 1).fold(start, |image, at| image.link(&format!("/{at}"), &format!("{}", at + 1)));
        lint(&chain.link(&format!("/{}", links - 1), &format!("{OFI}/libnccl-net-ofi.so")))
    };
    behind(40).exits(0);
    behind(41).exits(1).says(&["symlink loop"]);
    let scripts = [
        ("A=1\n".repeat(300_000), "limit of 300000 steps"),
        (format!("{}true{}", "( ".repeat(100_000), " )".repeat(20_000)), "limit of 100"),
        ("f() { f; f; }; f".to_owned(), "limit"),
        (format!("A=a{}; export LD_LIBRARY_PATH=$A", "; A=$A$A".repeat(64)), "not in the image"),
    ];
    for (script, cause) in scripts {
        assert_eq!(lint(&aws().entrypoint(&script)).says(&[cause]).stack("system")["outcome"], "unknown");
    }
}

#[test]
fn no_name_in_an_image_is_used_as_a_path_of_this_machine() {
    if lacks(&["strace"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let outside = sandbox.write("outside/secret", "NCCL_NET=from-this-machine\n");
    let mut climbing = tar_of(&[Member::file("a", "x")]);
    let mut header = tar::Header::from_byte_slice(&climbing[..512]).clone();
    header.as_old_mut().name[..20].copy_from_slice(b"../../outside/escape");
    header.set_cksum();
    climbing[..512].copy_from_slice(header.as_bytes());
    let image = crate::fix_output::needs_a_layer()
        .step("RUN")
        .link("/etc/nccl.conf", &outside)
        .link("/up", "../../../outside")
        .file("/up/escape", "x")
        .hardlink("/etc/profile.d/a.sh", &outside)
        .env("BASH_ENV", &outside)
        .step("ADD");
    let mut tars = image.tars();
    *tars.last_mut().unwrap() = climbing;
    let name = sandbox.layout.tag("v1", sandbox.layout.manifest_of_tars(&image, &tars, gzip));
    let manifest = json!([{ "Config": "../outside/secret", "Layers": [outside] }]);
    sandbox.write("saved/manifest.json", manifest.to_string());

    let runs: [(&[&str], i32); 4] = [
        (&[&name], 1),
        (&["fix", &name, "--output=oci:fixed"], 0),
        (&["fix", &name, "--output=docker-archive:fixed.tar"], 0),
        (&["saved"], 2),
    ];
    for (arguments, code) in runs {
        Run::of(&mut sandbox.command_under(&["strace", "-f", "--trace=%file", "--output=calls"], arguments))
            .exits(code);
        let calls = fs::read_to_string(sandbox.path("calls")).unwrap();
        let is_outside = |call: &&str| call.contains("outside") && !call.contains("\"saved/") || call.contains("/../");
        assert_eq!((calls.contains("openat"), calls.lines().find(is_outside)), (true, None));
    }
}
