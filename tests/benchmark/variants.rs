//! The images on a CPU without SHA extensions, with other kinds of layer, after a rebuild, and as uv builds them.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use crate::layers::{Growing, blobs};
use crate::lint::for_each_blob;
use crate::measure::{MEBIBYTE, ROUNDS, counting_proxy, measure, median};
use crate::support::image::gzip;
use crate::support::tools::tool;
use crate::support::{Layout, Sandbox};
use crate::{Bench, Figure, Goal};

/// OpenSSL and AWS-LC both read it. The second word is CPUID leaf 7, in which bit 29 is SHA.
const WITHOUT_SHA: (&str, &str) = ("OPENSSL_ia32cap", "~0x0:~0x20000000");

/// With uv's cache left in the image, so that the environment's files are hard links into that.
const BY_UV: &str = r#"
    rm -rf uv; mkdir -p uv/home; uv venv --quiet --no-project --python /usr/bin/python3 uv/opt/venv
    uv pip install --quiet --python uv/opt/venv --cache-dir uv/home/cache --link-mode hardlink torch==2.11.0
    tar -C uv --sort=name --numeric-owner -cf layer home opt; rm -r uv
"#;

fn beside_tools(sandbox: &Sandbox, image: &str, blobs: &[PathBuf], script: &str) -> f64 {
    for_each_blob(blobs, "cat \"$0\" > /dev/null");
    let round = |_| {
        let _ = fs::remove_dir_all(sandbox.path("cache"));
        (for_each_blob(blobs, script), measure(sandbox, &[image], 1).seconds)
    };
    let rounds: Vec<(f64, f64)> = (0..ROUNDS).map(round).collect();
    let (bare, cold) = (median(rounds.iter().map(|it| it.0)), median(rounds.iter().map(|it| it.1)));
    println!("{script}: {bare:.2} s, cold lint {cold:.2} s");
    cold / bare
}

pub fn without_sha(bench: &Bench, _: f64) -> Vec<Figure> {
    let mut sandbox = Sandbox::new();
    let (name, mask) = WITHOUT_SHA;
    sandbox.set(name, mask);
    let script = format!("{name}='{mask}' openssl sha256 \"$0\" > /dev/null & igzip -dc < \"$0\" > /dev/null; wait");
    let ratio = beside_tools(&sandbox, &bench.image, &bench.blobs, &script);
    vec![("without SHA: cold lint / igzip and openssl".into(), ratio, Goal::AtMost(1.15))]
}

pub fn zstd(bench: &Bench, _: f64) -> Vec<Figure> {
    let layout = Layout::create(bench.layout.0.with_file_name("zstd"));
    let image = format!("oci:{}:torch", layout.0.display());
    if layout.entry("torch").is_none() {
        tool("skopeo", &["copy", "--quiet", "--dest-compress", "--dest-compress-format=zstd", &bench.image, &image]);
    }
    let blobs = blobs(&layout, "torch");
    let script = "openssl sha256 \"$0\" > /dev/null & zstd -dc < \"$0\" > /dev/null; wait";
    let ratio = beside_tools(&Sandbox::new(), &image, &blobs, script);
    vec![("zstd: cold lint / zstd and openssl".into(), ratio, Goal::AtMost(1.25))]
}

pub fn rebuild(Bench { layout, sandbox, image, .. }: &Bench, cold: f64) -> Vec<Figure> {
    sandbox.lint(image, &[]);
    let round = |number: usize| {
        let mut image = Growing::from(layout, &layout.entry("torch").unwrap());
        let script = "mkdir -p top/app; seq \"$1\" 200000 > top/app/train.py; tar -C top -cf layer app; rm -r top";
        image.add_layer("COPY . /app", script, &[&number.to_string()]);
        image.tag("rebuilt");
        measure(sandbox, &[&format!("oci:{}:rebuilt", layout.0.display())], 1).seconds
    };
    vec![("a new top layer / cold lint".into(), median((0..ROUNDS).map(round)) / cold, Goal::AtMost(0.05))]
}

pub fn fetched(bench: &Bench, _: f64) -> Vec<Figure> {
    let layout = &bench.layout;
    if layout.entry("uv").is_none() {
        let small = crate::torch_image::small();
        let mut image = Growing::from(layout, &layout.manifest_of_tars(&small, &small.tars(), gzip));
        image.add_layer("RUN uv sync", BY_UV, &[]);
        image.tag("uv");
    }
    crate::environments::ensure_vllm(layout);
    let figure = |tag: &str| {
        bench.registry().push(&format!("oci:{}:{tag}", layout.0.display()), &format!("base:{tag}"), &[]);
        let (host, moved) = counting_proxy(bench.registry().host.clone(), None);
        let run = Sandbox::new().lint(&format!("{host}/base:{tag}"), &["--target=p6-b200", "--driver=580.95.05"]);
        assert!(run.image()["environments"][0]["packages"]["torch"].is_string(), "{}", run.stderr);
        let size: u64 = blobs(layout, tag).iter().map(|blob| blob.metadata().unwrap().len()).sum();
        let ratio = moved.load(Ordering::Relaxed) as f64 / size as f64;
        (format!("{tag}: fetched / the image's size"), ratio, Goal::AtMost(1.01))
    };
    ["torch", "uv", "vllm"].map(figure).into()
}

pub fn partial(bench: &Bench, _: f64) -> Vec<Figure> {
    crate::environments::ensure_vllm(&bench.layout);
    let layout = Layout::create(bench.layout.0.with_file_name("chunked"));
    let [whole, chunked] = [&bench.layout, &layout].map(|it| format!("oci:{}:vllm", it.0.display()));
    if layout.entry("vllm").is_none() {
        tool(
            "skopeo",
            &["copy", "--quiet", "--dest-compress", "--dest-compress-format=zstd:chunked", &whole, &chunked],
        );
    }
    bench.registry().push(&chunked, "chunked:vllm", &[]);
    let (host, moved) = counting_proxy(bench.registry().host.clone(), None);
    let (sandbox, name) = (Sandbox::new(), format!("{host}/chunked:vllm"));
    let partial = measure(&sandbox, &[&name, "--partial"], 0);
    let size: u64 = blobs(&layout, "vllm").iter().map(|blob| blob.metadata().unwrap().len()).sum();
    let share = moved.load(Ordering::Relaxed) as f64 / size as f64;
    let all = measure(&sandbox, &[&name], 0);
    let [by_table, by_tar] = [(Sandbox::new(), "--partial"), (sandbox, "--quiet")]
        .map(|(sandbox, flag)| sandbox.lint(&name, &[flag, "--target=p6-b200", "--driver=580.95.05"]));
    assert_eq!(by_table.image(), by_tar.image());
    println!("vLLM as zstd:chunked: --partial {:.2} s, whole {:.2} s", partial.seconds, all.seconds);
    vec![
        ("--partial: fetched / the image's size".into(), share, Goal::AtMost(0.25)),
        ("--partial / a whole cold lint".into(), partial.seconds / all.seconds, Goal::None),
        ("--partial: peak memory, MiB".into(), partial.peak_bytes / MEBIBYTE, Goal::AtMost(256.0)),
    ]
}
