//! Measures imglint on an image with the real torch, beside `igzip`, in one run. docs/performance.md gives the method.

// It shares the tests' fixtures, and needs only a few of them.
#[allow(dead_code, unused_imports)]
#[path = "../integration/support/mod.rs"]
mod support;
mod torch_image;

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{fs, thread};

use support::tools::Registry;
use support::{Layout, Run, Sandbox};

const ROUNDS: usize = 5;
const MEBIBYTE: f64 = (1 << 20) as f64;

struct Measured {
    seconds: f64,
    peak_bytes: f64,
    written_bytes: f64,
}

/// GNU time gives the peak memory, and the bytes written to any file.
fn measure(sandbox: &Sandbox, arguments: &[&str], exit: i32) -> Measured {
    let (inner, log) = (sandbox.command(arguments), sandbox.path("time"));
    let mut command = Command::new("/usr/bin/time");
    command
        .args(["--quiet", "--format", "%M %O", "--output"])
        .arg(&log)
        .arg(inner.get_program())
        .args(inner.get_args());
    command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(sandbox.path(""));
    let start = Instant::now();
    Run::of(&mut command).exits(exit);
    let seconds = start.elapsed().as_secs_f64();
    let numbers: Vec<f64> =
        fs::read_to_string(log).unwrap().split_whitespace().map(|number| number.parse().unwrap()).collect();
    Measured { seconds, peak_bytes: numbers[0] * 1024.0, written_bytes: numbers[1] * 512.0 }
}

/// As imglint does: one blob to a core, largest first.
fn igzip(blobs: &[PathBuf]) -> f64 {
    let script = r#"printf '%s\n' "$@" | xargs -P "$(nproc)" -I {} sh -c 'igzip -dc < "$0" > /dev/null' {}"#;
    let start = Instant::now();
    Run::of(Command::new("sh").args(["-c", script, "sh"]).args(blobs)).exits(0);
    start.elapsed().as_secs_f64()
}

/// Forwards loopback connections to `to`, and counts the bytes in both directions.
fn counting_proxy(to: String) -> (String, Arc<AtomicU64>) {
    let (listener, moved) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU64::new(0)));
    let (host, counter) = (listener.local_addr().unwrap().to_string(), Arc::clone(&moved));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&to).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                let counter = Arc::clone(&counter);
                to.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    let mut buffer = vec![0; 1 << 16];
                    while let Ok(count @ 1..) = from.read(&mut buffer) {
                        counter.fetch_add(count as u64, Ordering::Relaxed);
                        if to.write_all(&buffer[..count]).is_err() {
                            break;
                        }
                    }
                    to.shutdown(Shutdown::Write)
                });
            }
        }
    });
    (host, moved)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> ExitCode {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("benchmark");
    let layout: Layout = torch_image::build(&folder);
    let image = format!("oci:{}:torch", layout.0.display());
    let mut blobs: Vec<PathBuf> =
        layout.image("torch").0["layers"].as_array().unwrap().iter().map(|layer| layout.path_of(layer)).collect();
    blobs.sort_by_key(|blob| std::cmp::Reverse(blob.metadata().unwrap().len()));
    let size: u64 = blobs.iter().map(|blob| blob.metadata().unwrap().len()).sum();

    let sandbox = Sandbox::new();
    // This fills the page cache, so that every round starts alike.
    igzip(&blobs);
    let round = |_| {
        let _ = fs::remove_dir_all(sandbox.path("cache"));
        (igzip(&blobs), measure(&sandbox, &[&image], 1), measure(&sandbox, &[&image], 1))
    };
    let rounds: Vec<(f64, Measured, Measured)> = (0..ROUNDS).map(round).collect();
    sandbox.lint(&image, &[]).has_faults(&["nccl-plugin-unreachable"]);
    let (bare, cold) = (median(rounds.iter().map(|round| round.0)), median(rounds.iter().map(|round| round.1.seconds)));
    let warm = median(rounds.iter().map(|round| round.2.seconds));
    let most = |of: fn(&Measured) -> f64| rounds.iter().map(|round| of(&round.1)).fold(0.0, f64::max);

    let registry = Registry::start(&sandbox.path("registry"), "");
    registry.push(&image, "base:v1", &[]);
    let (host, moved) = counting_proxy(registry.host.clone());
    let fix = |round| {
        measure(&sandbox, &["fix", &format!("{host}/base:v1"), "--output", &format!("{host}/fixed{round}:v1")], 0)
            .seconds
    };
    let fixing = median((0..ROUNDS).map(fix));

    println!(
        "{:.2} GB of gzip in {} layers, {} cores, medians of {ROUNDS}",
        size as f64 / 1e9,
        blobs.len(),
        thread::available_parallelism().unwrap()
    );
    println!("igzip {bare:.2} s, cold lint {cold:.2} s, warm lint {warm:.2} s, fix {fixing:.2} s\n");
    let figures = [
        ("cold lint / igzip", cold / bare, 1.6),
        ("peak memory, MiB", most(|run| run.peak_bytes) / MEBIBYTE, 256.0),
        ("written to disk, MiB", most(|run| run.written_bytes) / MEBIBYTE, 32.0),
        ("warm lint / cold lint", warm / cold, 0.05),
        ("fix into a registry / cold lint", fixing / cold, 0.1),
        ("moved by that fix, MB", moved.load(Ordering::Relaxed) as f64 / ROUNDS as f64 / 1e6, 1.0),
    ];
    for (name, figure, goal) in figures {
        println!("{name:32} {figure:8.3}   goal {goal:<5} {}", if figure <= goal { "met" } else { "MISSED" });
    }
    ExitCode::from(u8::from(figures.iter().any(|(_, figure, goal)| figure > goal)))
}
