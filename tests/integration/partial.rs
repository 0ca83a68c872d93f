//! `--partial`, on zstd:chunked layers that the real skopeo wrote.

use serde_json::Value;

use crate::support::mock_registry::{Reply, Request, Server};
use crate::support::tools::{lacks, tool};
use crate::support::*;

const NOISE: usize = 3 << 20;
const TARGET: &str = "--target=p5";

fn noise(mut state: u64) -> Vec<u8> {
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    (0..NOISE).map(next).collect()
}

/// Its findings rest on a whiteout, a script, a hard link, and GPU code that lies between many chunks and a hole.
fn image() -> Image {
    let module = extension("_C").section(".before", 1, [noise(1), vec![0; 1 << 20]].concat()).cuda(&["sm_80"]);
    let image = efa_fault().python().wheel("ops", "1.0", &[], "from . import _C\n").lib("/opt/built.so", module);
    let image = image.hardlink(&format!("{SITE}/ops/_C.abi3.so"), "/opt/built.so").file("/weights", noise(2));
    let image = image.lib("/usr/local/nvidia/lib/libnccl.so.2", nccl("2.18.1"));
    image.step("RUN rm").remove("/usr/local/nvidia/lib/libnccl.so.2").entrypoint("export NCCL_IB_DISABLE=1")
}

struct Fixture {
    sandbox: Sandbox,
    layout: Layout,
    expected: Value,
}

fn essence(run: &Run) -> Value {
    ["stacks", "findings", "unjudged", "runs_on"].map(|field| run.image()[field].clone()).into()
}

impl Fixture {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let (name, layout) = (sandbox.add(&image()), Layout::create(sandbox.path("chunked")));
        let copy = "cd \"$0\"; skopeo copy --dest-compress --dest-compress-format=zstd:chunked \"$1\" oci:chunked:v1";
        tool("sh", &["-ec", copy, sandbox.path("").to_str().unwrap(), &name]);
        let whole = sandbox.lint(&name, &[TARGET, "--cache-dir=other"]);
        let expected = essence(&whole.says(&["gpu-code-missing", "nccl-plugin-unreachable", "2.29.7"]));
        Self { sandbox, layout, expected }
    }

    fn lint(&self, answer: impl Fn(&Layout, &Request) -> Reply + Send + Sync + 'static) -> (Run, Server) {
        let layout = self.layout.clone();
        let server = Server::start(move |request| answer(&layout, request));
        (self.sandbox.lint(&format!("{}/a:v1", server.host), &[TARGET, "--partial"]), server)
    }
}

#[test]
fn the_verdict_is_that_of_the_whole_layers_from_a_fraction_of_their_bytes() {
    if lacks(&["skopeo"]) {
        return;
    }
    let fixture = Fixture::new();
    let (run, server) = fixture.lint(Reply::from_layout);
    assert_eq!(essence(&run), fixture.expected, "{}", run.stderr);
    assert!(server.blob_bytes_sent() < NOISE / 4, "{}", server.blob_bytes_sent());

    // Nothing that a table said is kept for a run that did not ask for it.
    let whole = fixture.sandbox.lint(&format!("{}/a:v1", server.host), &[TARGET]);
    assert!(essence(&whole) == fixture.expected && server.blob_bytes_sent() > 2 * NOISE);
}

#[test]
fn a_layer_whose_table_is_missing_wrong_or_out_of_reach_is_read_whole() {
    if lacks(&["skopeo"]) {
        return;
    }
    let fixture = Fixture::new();
    let mut manifest = fixture.layout.image("v1").0;
    manifest["layers"][0]["annotations"] = serde_json::json!({});
    let other = manifest["layers"][2]["annotations"].clone();
    for (key, value) in manifest["layers"][1]["annotations"].as_object_mut().unwrap() {
        if key.ends_with("checksum") {
            *value = other[key].clone();
        }
    }
    fixture.layout.tag("v1", fixture.layout.document(&manifest));
    let (run, _) = fixture.lint(Reply::from_layout);
    assert_eq!(essence(&run), fixture.expected, "{}", run.stderr);
    assert_eq!(run.stderr.matches("cannot use the table").count(), 1, "{}", run.stderr);

    let (run, _) = fixture.lint(|layout, request| Reply::from_layout(layout, &request.without("range")));
    assert!(essence(&run) == fixture.expected && run.stderr.contains("ignores Range"), "{}", run.stderr);
}

#[test]
fn a_changed_chunk_ends_the_run() {
    if lacks(&["skopeo"]) {
        return;
    }
    // zstd stores noise as it is, so only the digest can tell.
    let start = noise(1)[..16].to_vec();
    let (run, _) = Fixture::new().lint(move |layout, request| {
        let mut reply = Reply::from_layout(layout, request);
        if let Some(at) = reply.body.windows(16).position(|it| it == start) {
            reply.body[at] ^= 1;
        }
        reply
    });
    run.refuses(&["cannot fetch /opt/built.so", "a chunk is damaged"]);
}
