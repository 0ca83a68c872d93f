//! Large Python environments: a real vLLM, and twenty that share torch's files.

use std::fs;
use std::process::Command;

use crate::layers::{Growing, blobs};
use crate::lint::Rounds;
use crate::measure::{MEBIBYTE, ROUNDS, measure, measure_command, median};
use crate::support::image::gzip;
use crate::support::{Image, Layout};
use crate::{Bench, Figure, Goal};

const VLLM: &str = "vllm==0.35.0";

const DEBIAN: &str = r#"
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    mmdebstrap --quiet --variant=minbase --include=python3-dev,python3-venv,g++,libgomp1 bookworm layer.tar \
        "deb $mirror bookworm main"
    rm -rf vllm; mkdir vllm; tar -C vllm -xpf layer.tar; mv layer.tar layer
"#;

const INSTALL: &str = r#"
    chroot vllm python3 -m venv --without-pip /opt/venv
    uv pip install --quiet --python-version 3.11 --python-platform x86_64-manylinux_2_36 \
        --target vllm/opt/venv/lib/python3.11/site-packages "$1"
    tar -C vllm --sort=name --numeric-owner --hard-dereference -cf layer opt
"#;

/// As uv links environments to its cache: real folders, and a symlink for each file.
const FARMS: &str = r#"
    mkdir -p farms/opt
    for number in $(seq 19); do cp -rs "$1/opt/venv" "farms/opt/venv$number"; done
    tar -C farms --sort=name --numeric-owner --transform "s,^$1,,RH" -cf layer opt; rm -r farms "$1"
"#;

pub fn ensure_vllm(layout: &Layout) {
    if layout.entry("vllm").is_some() {
        return;
    }
    let empty = Image::empty().env("PATH", "/opt/venv/bin:/usr/bin:/sbin").env("NVIDIA_VISIBLE_DEVICES", "all");
    let mut image = Growing::from(layout, &layout.manifest_of_tars(&empty, &empty.tars(), gzip));
    image.add_layer("FROM debian:bookworm", DEBIAN, &[]);
    image.add_layer(&format!("RUN uv pip install {VLLM}"), INSTALL, &[VLLM]);
    image.tag("vllm");
}

pub fn vllm(Bench { layout, sandbox, .. }: &Bench, _: f64) -> Vec<Figure> {
    ensure_vllm(layout);
    let image = format!("oci:{}:vllm", layout.0.display());
    let rounds = Rounds::of(sandbox, &image, &blobs(layout, "vllm"), 0);
    sandbox.lint(&image, &[]).has_faults(&[]);

    let root = layout.0.with_file_name("vllm");
    let mut import = Command::new("chroot");
    import.arg(&root).args(["/opt/venv/bin/python", "-c", "import vllm"]);
    let round = |_| (measure(sandbox, &[root.to_str().unwrap()], 0), measure_command(sandbox, &import, 0));
    // The first round compiles Python's bytecode.
    let pairs: Vec<_> = (0..=ROUNDS).map(round).collect();
    let folder = median(pairs[1..].iter().map(|pair| pair.0.seconds));
    let importing = median(pairs[1..].iter().map(|pair| pair.1.seconds));
    println!("vLLM as a folder {folder:.2} s, import vllm {importing:.2} s");
    vec![
        ("vLLM: cold lint / igzip".into(), rounds.cold / rounds.bare, Goal::AtMost(1.15)),
        ("vLLM: peak memory, MiB".into(), rounds.peak_bytes / MEBIBYTE, Goal::AtMost(256.0)),
        ("vLLM: warm lint / cold lint".into(), rounds.warm / rounds.cold, Goal::AtMost(0.05)),
        ("vLLM: lint of the folder / import vllm".into(), folder / importing, Goal::AtMost(1.0)),
    ]
}

pub fn twenty(bench: &Bench, cold: f64) -> Vec<Figure> {
    let Bench { layout, sandbox, .. } = bench;
    if layout.entry("twenty").is_none() {
        let mut image = Growing::from(layout, &layout.entry("torch").unwrap());
        image.add_layer("RUN uv sync, 19 times", FARMS, &[bench.unpack().to_str().unwrap()]);
        image.tag("twenty");
    }
    let image = format!("oci:{}:twenty", layout.0.display());
    let round = |_| {
        let _ = fs::remove_dir_all(sandbox.path("cache"));
        measure(sandbox, &[&image], 1).seconds
    };
    let seconds = median((0..ROUNDS).map(round));
    let warm = measure(sandbox, &[&image], 1).seconds;
    assert_eq!(sandbox.lint(&image, &[]).image()["environments"].as_array().unwrap().len(), 20);
    println!("twenty environments: cold lint {seconds:.2} s, warm lint {warm:.2} s");
    vec![("twenty environments / one, cold".into(), seconds / cold, Goal::AtMost(1.5))]
}
