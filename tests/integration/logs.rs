//! `imglint log`. The files in `testdata/logs` are as the real NCCL wrote them.

use std::fs;

use serde_json::{Value, json};

use crate::project::in_project;
use crate::support::image::gzip;
use crate::support::*;

fn real(name: &str) -> String {
    fs::read_to_string(in_project(&format!("testdata/logs/{name}.log"))).unwrap()
}

/// Two ranks on each of `nodes`, which write that node's messages.
pub fn job(nodes: &[&[&str]]) -> String {
    let size = nodes.len() * 2;
    let of_rank = |rank: usize| {
        let place = format!("comm 0x1 rank {rank} nRanks {size} nNodes {} localRanks 2", nodes.len());
        let messages = nodes[rank / 2].iter().copied().chain([place.as_str()]);
        messages.map(|it| format!("n{}:{rank}:7 [{}] NCCL INFO {it}\n", rank / 2, rank % 2)).collect::<String>()
    };
    (0..size).map(of_rank).collect()
}

const RELEASE: &str = "NCCL version 2.29.7+cuda13.0";
pub const OVER_EFA: [&str; 6] = [
    RELEASE,
    "NET/Plugin: Loaded net plugin Libfabric (v10)",
    "NET/OFI Initializing aws-ofi-nccl 1.21.1",
    "NET/OFI Selected provider is efa, fabric is efa-direct (found 32 nics)",
    "Using network Libfabric",
    "Channel 00/0 : 0[0] -> 2[0] [send] via NET/Libfabric/0/GDRDMA",
];
pub const OVER_TCP: [&str; 4] =
    [RELEASE, "NET/Plugin: Could not find: libnccl-net.so", "NET/IB : No device found.", "Using network Socket"];
pub const WITHOUT_GPUDIRECT: [&str; 3] = [
    "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB eth0:10.0.0.1<0>",
    "Using network IB",
    "Channel 00/0 : 0[0] -> 2[0] [send] via NET/IB/0",
];

pub fn judged(text: impl AsRef<[u8]>, image: Option<&Image>) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write("job.log", text);
    let image = image.map(|image| format!("--image={}", sandbox.add(image)));
    let words: Vec<&str> = ["log", "job.log", "--format=json"].into_iter().chain(image.as_deref()).collect();
    sandbox.run(&words).json()["logs"][0].take()
}

fn messages(log: &Value) -> Vec<String> {
    let words = |it: &Value| format!("{} {}", it["severity"].as_str().unwrap(), it["message"].as_str().unwrap());
    log["findings"].as_array().unwrap().iter().map(words).collect()
}

#[test]
fn each_release_tells_the_same_of_one_job() {
    for release in ["2.18.1", "2.21.5", "2.28.9"] {
        let log = judged(real(release), None);
        let got = ["nccl", "plugin", "network", "gpudirect", "driver"].map(|it| log["got"][it][0]["value"].clone());
        assert_eq!(got, [release, "none", "Socket", "off", "13.0"]);
        assert_eq!(log["got"]["network"][0]["nodes"], json!(["node-a", "node-b"]));
        assert_eq!(messages(&log), ["error NCCL uses TCP sockets in all 2 ranks"]);
        let evidence = log["findings"][0]["evidence"].as_array().unwrap();
        let names_cause = |it: &&str| it.starts_with("rank 1 on node-b") && it.contains("libfabric.so.9");
        assert!(evidence.iter().any(|line| line["text"].as_str().is_some_and(|it| names_cause(&it))), "{log}");
    }
}

#[test]
fn what_a_launcher_puts_around_the_lines_changes_nothing() {
    let plain = real("2.28.9");
    let each = |form: &str| plain.lines().map(|line| form.replace('@', line)).collect::<String>().into_bytes();
    let mut interleaved: Vec<&str> = plain.lines().collect();
    interleaved.sort_by_key(|line| line.starts_with("node-a"));
    let forms = [
        each("[rank3]:@\n"),
        each(" 12: @\r\n"),
        each("[1,0]<stdout>:@\n"),
        each("[pod/job-0/main] 2025-05-16T16:39:51.208Z @\n"),
        each("2025-05-16T16:39:51.208-07:00@\n"),
        each("\x1b[36m(RayTrainWorker pid=7, ip=10.0.0.1)\x1b[0m @\x1b[32m [repeated 7x across cluster]\x1b[0m\n"),
        each("{\"log\":\"@\\n\",\"stream\":\"stdout\"}\n"),
        each(&format!("{}\r@\n", "loading 5% ".repeat(900))),
        plain.replace("NCCL ", "\x1b[01;31m\x1b[KNCCL\x1b[m\x1b[K ").into_bytes(),
        each("25 °C @\n"),
        plain.replace(' ', "\u{a0}").into_bytes(),
        interleaved.join("\n").into_bytes(),
        gzip(plain.as_bytes()),
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [&[0xff, 0, 0xc3][..], b"\n", plain.as_bytes()].concat(),
    ];
    let expected = judged(&plain, None);
    for (at, form) in forms.iter().enumerate() {
        assert_eq!(judged(form, None), expected, "form {at}");
    }
}

#[test]
fn the_ranks_that_differ_are_named_once() {
    assert_eq!(messages(&judged(job(&[&OVER_EFA, &OVER_EFA]), None)), [""; 0]);
    let one_lost = judged(job(&[&OVER_EFA, &OVER_TCP, &OVER_EFA]), None);
    let expected = [
        "error NCCL uses TCP sockets in ranks 2-3 on n1",
        "error net plugin is none in ranks 2-3 on n1, and Libfabric in the rest",
    ];
    assert_eq!(messages(&one_lost), expected);
    let with = |more: &'static str| [&OVER_EFA[..], &[more]].concat();
    let odd = |usual, other| messages(&judged(job(&[&with(usual), &with(usual), &with(other)]), None));
    let fewer = odd("", "NET/OFI Selected provider is efa (found 16 nics)");
    assert_eq!(fewer, ["warning NICs is 16 in ranks 4-5 on n2, and 32 in the rest"]);
    let setting = odd("NCCL_BUFFSIZE set by environment to 8.", "NCCL_BUFFSIZE set by environment to 4.");
    assert_eq!(setting, ["warning NCCL_BUFFSIZE is 4 in ranks 4-5 on n2, and 8 in the rest"]);
    assert_eq!(odd("NCCL_IB_HCA set by environment to a", "NCCL_IB_HCA set by environment to b"), [""; 0]);
}

#[test]
fn tcp_and_host_memory_matter_only_between_nodes() {
    assert_eq!(messages(&judged(job(&[&OVER_TCP]), None)), [""; 0]);
    let slow = judged(job(&[&WITHOUT_GPUDIRECT, &WITHOUT_GPUDIRECT]), None);
    assert_eq!(messages(&slow), ["warning GPUDirect RDMA is off in all 4 ranks"]);
    assert_eq!(slow["got"]["nics"][0]["value"], "2");
    let by_provider = ["NET/OFI Selected Provider is tcp;ofi_rxm", "Using network AWS Libfabric"];
    assert_eq!(
        messages(&judged(job(&[&by_provider, &by_provider]), None)),
        ["error NCCL uses TCP sockets in all 4 ranks"]
    );
}

#[test]
fn the_image_gives_the_cause_or_the_log_is_said_to_differ() {
    let slow = job(&[&OVER_TCP, &OVER_TCP]);
    let agreed = judged(&slow, Some(&dormant_aws()));
    assert_eq!(messages(&agreed).len(), 1);
    assert!(agreed["findings"][0]["fix"]["actions"][0].as_str().unwrap().contains(OFI), "{agreed}");
    let fast = job(&[&OVER_EFA, &OVER_EFA]);
    let switched_off = [&OVER_TCP[..], &["NCCL_IB_DISABLE set by environment to 1."]].concat();
    for (log, image, explanation) in [
        (&slow, aws(), "lost or replaced LD_LIBRARY_PATH"),
        (&slow, base().verbs(), "may have no RDMA device"),
        (&job(&[&switched_off, &switched_off]), base().verbs(), "the launch set NCCL_IB_DISABLE=1"),
        (&fast, dormant_aws(), "the launch may have added its folder"),
        (&fast, base(), "the node mounts one"),
        (&fast.replace("2.29.7", "2.27.5"), aws(), "the image has no such release"),
    ] {
        let findings = judged(log, Some(&image))["findings"].take();
        let differs = findings.as_array().unwrap().iter().find(|it| it["rule"] == "log-differs-from-image");
        assert!(differs.is_some_and(|it| it.to_string().contains(explanation)), "{explanation}: {findings:#}");
    }
    assert_eq!(messages(&judged(&fast, Some(&aws()))), [""; 0]);
}

#[test]
fn a_log_that_tells_too_little_is_not_called_clean() {
    let sandbox = Sandbox::new();
    sandbox.write("other.log", "epoch 1\nRuntimeError: NCCL error in ProcessGroupNCCL.cpp, NCCL version 2.21.5\n");
    sandbox.run(&["log", "other.log"]).refuses(&["no line of NCCL's", "NCCL_DEBUG=INFO"]);
    sandbox.write("short.log", "NCCL version 2.21.5+cuda12.4\n");
    sandbox.run(&["log", "short.log", "--fail-on-unknown"]).exits(1).says(&["not judged: the network"]);
    let packed = gzip(real("2.28.9").as_bytes());
    sandbox.write("cut.gz", &packed[..packed.len() / 2]);
    sandbox.run(&["log", "cut.gz"]).refuses(&["cut.gz"]);
    sandbox.write(
        "many.log",
        (0..140_000).map(|it| format!("n:{it}:1 [0] NCCL INFO Using network IB\n")).collect::<String>(),
    );
    sandbox.run(&["log", "many.log"]).refuses(&["limit of 131072 processes"]);
}

#[test]
fn it_reads_stdin_and_writes_every_format() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("job.log", job(&[&OVER_TCP, &["Using network <b>IB\u{7}"]]));
    for format in ["text", "json", "sarif", "junit", "github", "markdown", "html"] {
        let mut command = sandbox.command(&["log", "-", "--format", format]);
        let run = Run::of(command.stdin(fs::File::open(&file).unwrap())).exits(1);
        assert!(run.stdout.contains("uses TCP sockets") && !run.stdout.contains('\u{7}'), "{}", run.stdout);
        assert!(format != "html" || !run.stdout.contains("<b>IB"));
    }
}
