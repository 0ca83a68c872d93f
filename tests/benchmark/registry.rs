//! What goes through a real registry: a pull from afar, a fix, a published index, and a scan.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;

use crate::measure::{Distance, MEBIBYTE, ROUNDS, counting_proxy, measure, median};
use crate::support::image::{OCI, digest, gzip};
use crate::support::{Image, Sandbox};
use crate::{Bench, Figure, Goal};

const THIN_IMAGES: usize = 100;

pub fn far(bench: &Bench, _: f64) -> Vec<Figure> {
    let distance = Distance { bytes_per_second: 50e6, round_trip: Duration::from_millis(40) };
    let (host, moved) = counting_proxy(bench.registry().host.clone(), Some(distance));
    let pull = |options: &[&str]| measure(&Sandbox::new(), &[&[&*format!("{host}/base:v1")], options].concat(), 1);
    let (ranged, moved) = (pull(&[]), moved.load(Ordering::Relaxed) as f64);
    let plain = pull(&["--ranges=1"]);
    println!("from a far registry {:.2} s, with --ranges=1 {:.2} s", ranged.seconds, plain.seconds);
    vec![
        ("from afar: one connection a layer / ranges".into(), plain.seconds / ranged.seconds, Goal::AtLeast(2.0)),
        ("from afar: moved / the image's size".into(), moved / bench.bytes, Goal::AtMost(1.01)),
        ("from afar: peak memory, MiB".into(), ranged.peak_bytes / MEBIBYTE, Goal::AtMost(128.0)),
    ]
}

pub fn fix(bench: &Bench, cold: f64) -> Vec<Figure> {
    let (host, moved) = counting_proxy(bench.registry().host.clone(), None);
    let fix = |round| {
        measure(&bench.sandbox, &["fix", &format!("{host}/base:v1"), "--output", &format!("{host}/fixed{round}:v1")], 0)
            .seconds
    };
    let seconds = median((0..ROUNDS).map(fix));
    println!("fix {seconds:.2} s");
    vec![
        ("fix into a registry / cold lint".into(), seconds / cold, Goal::AtMost(0.1)),
        ("moved by that fix, MB".into(), moved.load(Ordering::Relaxed) as f64 / ROUNDS as f64 / 1e6, Goal::AtMost(1.0)),
    ]
}

pub fn publish(bench: &Bench, cold: f64) -> Vec<Figure> {
    bench.sandbox.run(&[&format!("{}/base:v1", bench.registry().host), "--publish"]).exits(1);
    let ((host, moved), other) = (counting_proxy(bench.registry().host.clone(), None), Sandbox::new());
    let seconds = measure(&other, &[&format!("{host}/base:v1"), "--trust-index", &host], 1).seconds;
    let moved = moved.load(Ordering::Relaxed) as f64;
    println!("lint from a published index {seconds:.2} s, {:.2} MB", moved / 1e6);
    vec![
        ("moved for a published index, % of the image".into(), 100.0 * moved / bench.bytes, Goal::AtMost(0.5)),
        ("lint from that index / cold lint".into(), seconds / cold, Goal::None),
    ]
}

pub fn scan(bench: &Bench, cold: f64) -> Vec<Figure> {
    let (layout, registry) = (&bench.layout, bench.registry());
    for number in 0..THIN_IMAGES {
        let (mut manifest, mut config) = layout.image("torch");
        let tar = Image::empty().step("").file("/app/train.py", format!("print({number})\n")).tars().remove(0);
        manifest["layers"].as_array_mut().unwrap().push(layout.blob(&format!("{OCI}layer.v1.tar+gzip"), &gzip(&tar)));
        config["rootfs"]["diff_ids"].as_array_mut().unwrap().push(digest(&tar).into());
        config["history"].as_array_mut().unwrap().push(json!({ "created_by": "COPY train.py /app/" }));
        manifest["config"] = layout.blob(&format!("{OCI}config.v1+json"), config.to_string().as_bytes());
        layout.tag("thin", layout.document(&manifest));
        registry.push(&format!("oci:{}:thin", layout.0.display()), &format!("base:thin-{number}"), &[]);
    }
    let fresh = Sandbox::new();
    let run = measure(&fresh, &["scan", &format!("{}/base:thin-*", registry.host), "--format=json=all.json"], 1);
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(fresh.path("all.json")).unwrap()).unwrap();
    assert_eq!(report["fleet"]["tcp_fallback"].as_array().unwrap().len(), THIN_IMAGES);
    println!("cold scan of {THIN_IMAGES} thin images {:.2} s", run.seconds);
    vec![
        ("that scan / cold lint".into(), run.seconds / cold, Goal::AtMost(4.0)),
        ("its peak memory, MiB".into(), run.peak_bytes / MEBIBYTE, Goal::None),
    ]
}
