//! How time and memory grow: to 30 GB, and to a million files.

use std::fs::{self, File};
use std::io::{BufWriter, Read};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::measure::{MEBIBYTE, Measured, measure, measure_command};
use crate::support::image::{Member, OCI, gzip, tar_of};
use crate::support::*;
use crate::{Bench, Figure, Goal, torch_image};

/// Puts layers on the EFA fault. Each is written by a shell command, and imglint has no use for their diff IDs.
fn image_with(layout: &Layout, commands: &[String]) -> (String, f64) {
    let small = torch_image::small().nccl("2.29.7");
    let mut manifest = layout.read(&layout.manifest(&small));
    let (mut config, file, mut bytes) = (layout.read(&manifest["config"]), layout.0.join("layer"), 0);
    for command in commands {
        let mut tee = Command::new("bash");
        tee.args(["-o", "pipefail", "-c", &format!("{command} | igzip -c -T 2 | tee layer")]).current_dir(&layout.0);
        let mut tee = tee.stdout(Stdio::piped()).spawn().unwrap();
        let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 20]);
        while let count @ 1.. = tee.stdout.as_mut().unwrap().read(&mut buffer).unwrap() {
            hasher.update(&buffer[..count]);
        }
        assert!(tee.wait().unwrap().success());
        let (digest, size) = (format!("sha256:{}", hex::encode(hasher.finalize())), file.metadata().unwrap().len());
        let layer = json!({ "mediaType": format!("{OCI}layer.v1.tar+gzip"), "digest": digest, "size": size });
        fs::rename(&file, layout.path_of(&layer)).unwrap();
        manifest["layers"].as_array_mut().unwrap().push(layer);
        config["rootfs"]["diff_ids"].as_array_mut().unwrap().push(Value::from(digest));
        println!("  a layer of {:.2} GiB", size as f64 / MEBIBYTE / 1024.0);
        bytes += size;
    }
    manifest["config"] = layout.blob(&format!("{OCI}config.v1+json"), config.to_string().as_bytes());
    (layout.tag("v1", layout.document(&manifest)), bytes as f64)
}

/// Each layer has this many copies of torch's environment. Also returns the image's bytes.
fn with_copies(bench: &Bench, layers: &[usize]) -> (Measured, f64) {
    let (root, sandbox) = (bench.layout.0.with_file_name("unpacked"), Sandbox::new());
    let layout = Layout::create(bench.layout.0.with_file_name("large"));
    let pack = |(layer, copies): (usize, &usize)| {
        let names: Vec<String> = (0..*copies).map(|copy| format!("opt/venv-{layer}-{copy}")).collect();
        names.iter().for_each(|name| drop(std::os::unix::fs::symlink("venv", root.join(name))));
        format!("tar -C ../unpacked --dereference --hard-dereference -c {}", names.join(" "))
    };
    let (image, bytes) = image_with(&layout, &Vec::from_iter(layers.iter().enumerate().map(pack)));
    let run = measure(&sandbox, &[&image], 1);
    assert_eq!(sandbox.lint(&image, &[]).image()["stacks"].as_array().unwrap().len(), 1 + layers.iter().sum::<usize>());
    fs::remove_dir_all(&layout.0).unwrap();
    println!("{:.1} GB: {:.2} s, {:.0} MiB", bytes / 1e9, run.seconds, run.peak_bytes / MEBIBYTE);
    (run, bytes)
}

/// Small files with the long names that Python packages have, twenty to a folder.
fn with_files(count: usize) -> Measured {
    let sandbox = Sandbox::new();
    let mut tar = tar::Builder::new(BufWriter::new(File::create(sandbox.layout.0.join("files.tar")).unwrap()));
    for at in 0..count {
        let (mut header, text) = (tar::Header::new_gnu(), format!("value = {at}\n"));
        let name = format!("{}/package_{}/subpackage_{}/some_module_{at}.py", &SITE[1..], at / 1000, at / 20);
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    drop(tar);
    let run = measure(&sandbox, &[&image_with(&sandbox.layout, &["cat files.tar".into()]).0], 1);
    println!("{count} files: {:.2} s, {:.0} MiB", run.seconds, run.peak_bytes / MEBIBYTE);
    run
}

/// The one limit that takes too long to reach in a test.
fn too_many_entries() -> Measured {
    let sandbox = Sandbox::new();
    let layer = gzip(&tar_of(&[Member::file("a", "")])[..512].repeat(10_000)).repeat(5_000);
    let name = sandbox.layout.tag("v1", sandbox.layout.manifest_of_tars(&Image::empty(), &[layer], <[u8]>::to_vec));
    let mut capped = sandbox.command_under(&["prlimit", &format!("--data={}", 1 << 30), "--cpu=60"], &[&name]);
    Run::of(&mut capped).refuses(&["limit of 5000000 entries"]);
    measure_command(&sandbox, &capped, 2)
}

pub fn bytes(bench: &Bench, _: f64) -> Vec<Figure> {
    let root = bench.unpack();
    let ((small, small_bytes), (large, bytes)) = (with_copies(bench, &[1, 1]), with_copies(bench, &[4, 4, 2, 1]));
    fs::remove_dir_all(root).unwrap();
    vec![
        (
            "seconds a GB, large / small".into(),
            large.seconds / bytes / (small.seconds / small_bytes),
            Goal::AtMost(1.25),
        ),
        ("peak memory of the large, MiB".into(), large.peak_bytes / MEBIBYTE, Goal::AtMost(512.0)),
    ]
}

pub fn files(_: &Bench, cold: f64) -> Vec<Figure> {
    let (few, many, refused) = (with_files(250_000), with_files(1_000_000), too_many_entries());
    vec![
        ("seconds a file, a million / 250,000".into(), many.seconds / 4.0 / few.seconds, Goal::AtMost(1.25)),
        ("peak memory of the million, MiB".into(), many.peak_bytes / MEBIBYTE, Goal::AtMost(512.0)),
        ("refusing 50 million entries / cold lint".into(), refused.seconds / cold, Goal::None),
        ("its peak memory, MiB".into(), refused.peak_bytes / MEBIBYTE, Goal::None),
    ]
}
