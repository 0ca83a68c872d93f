//! A large log, beside `grep`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;

use crate::measure::{MEBIBYTE, ROUNDS, measure, measure_command, median};
use crate::{Bench, Figure, Goal};

const RANKS: usize = 4096;
const SIZE: usize = 1 << 30;

/// One rank's lines of a real log for each rank in turn, as for one communicator after another, with 64 channels.
pub fn run(Bench { sandbox, .. }: &Bench, _: f64) -> Vec<Figure> {
    let sample = include_str!("../../testdata/logs/2.28.9.log");
    let messages = sample.lines().filter_map(|line| line.strip_prefix("node-b:")?.split_once(" NCCL INFO "));
    let repeated = |(_, message)| vec![message; if str::contains(message, " via NET/") { 64 } else { 1 }];
    let messages: Vec<&str> = messages.flat_map(repeated).collect();
    let mut file = BufWriter::new(File::create(sandbox.path("job.log")).unwrap());
    let mut written = 0;
    for message in messages.iter().cycle() {
        for rank in 0..RANKS {
            let (node, gpu) = (rank / 8, rank % 8);
            let message = message.replace("rank 1 ", &format!("rank {rank} "));
            let line = format!("{rank:4}: gpu-node-{node}:{}:977 [{gpu}] NCCL INFO {message}\n", 700 + gpu);
            written += line.len();
            file.write_all(line.as_bytes()).unwrap();
        }
        if written > SIZE {
            break;
        }
    }
    drop(file);
    let mut grep = Command::new("grep");
    grep.args(["-c", "NCCL", "job.log"]);
    let round = |_| (measure(sandbox, &["log", "job.log"], 1), measure_command(sandbox, &grep, 0).seconds);
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    fs::remove_file(sandbox.path("job.log")).unwrap();
    let (own, bare) = (median(rounds.iter().map(|it| it.0.seconds)), median(rounds.iter().map(|it| it.1)));
    let peak = rounds.iter().map(|it| it.0.peak_bytes).fold(0.0, f64::max);
    println!("a log of 1 GiB: imglint {own:.2} s, grep {bare:.2} s");
    vec![
        ("log / grep -c NCCL".into(), own / bare, Goal::AtMost(3.0)),
        ("log: peak memory, MiB".into(), peak / MEBIBYTE, Goal::AtMost(128.0)),
    ]
}
