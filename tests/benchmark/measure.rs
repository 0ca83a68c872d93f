//! Taking times, memory and traffic.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::support::tools::tool;
use crate::support::{Run, Sandbox};

pub const ROUNDS: usize = 5;
pub const MEBIBYTE: f64 = (1 << 20) as f64;

pub struct Measured {
    pub seconds: f64,
    pub peak_bytes: f64,
    pub written_bytes: f64,
}

pub fn measure(sandbox: &Sandbox, arguments: &[&str], exit: i32) -> Measured {
    measure_command(sandbox, &sandbox.command(arguments), exit)
}

/// GNU time gives the peak memory, and the bytes written to any file.
pub fn measure_command(sandbox: &Sandbox, inner: &Command, exit: i32) -> Measured {
    let log = sandbox.path("time");
    let mut command = Command::new("/usr/bin/time");
    command
        .args(["--quiet", "--format", "%M %O", "--output"])
        .arg(&log)
        .arg(inner.get_program())
        .args(inner.get_args());
    command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(sandbox.path(""));
    // What an earlier run left to write is not this one's cost.
    tool("sync", &[]);
    let start = Instant::now();
    Run::of(&mut command).exits(exit);
    let seconds = start.elapsed().as_secs_f64();
    let numbers: Vec<f64> =
        fs::read_to_string(log).unwrap().split_whitespace().map(|number| number.parse().unwrap()).collect();
    Measured { seconds, peak_bytes: numbers[0] * 1024.0, written_bytes: numbers[1] * 512.0 }
}

/// What a far registry is like, for each connection.
#[derive(Clone, Copy)]
pub struct Distance {
    pub bytes_per_second: f64,
    pub round_trip: Duration,
}

/// Forwards loopback connections to `to`, and counts the bytes in both directions.
pub fn counting_proxy(to: String, distance: Option<Distance>) -> (String, Arc<AtomicU64>) {
    let (listener, moved) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU64::new(0)));
    let (host, counter) = (listener.local_addr().unwrap().to_string(), Arc::clone(&moved));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&to).unwrap();
            for (mut from, mut to, is_request) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap(), true), (server, client, false)]
            {
                let counter = Arc::clone(&counter);
                to.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    let (mut buffer, mut due) = (vec![0; 1 << 18], Instant::now());
                    while let Ok(count @ 1..) = from.read(&mut buffer) {
                        counter.fetch_add(count as u64, Ordering::Relaxed);
                        if let Some(Distance { bytes_per_second, round_trip }) = distance {
                            // A connection that was idle saves nothing up, beyond a sleep that ran over.
                            due = due.max(Instant::now() - Duration::from_millis(2));
                            due += if is_request {
                                round_trip
                            } else {
                                Duration::from_secs_f64(count as f64 / bytes_per_second)
                            };
                            thread::sleep(due.saturating_duration_since(Instant::now()));
                        }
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

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
