//! Large layers from a registry that is slow for each connection, or that misbehaves.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::support::mock_registry::{Reply, Request, Server};
use crate::support::*;

const FIRST_STRETCH: &str = "bytes=0-8388607";
const THIRD_PIECE: &str = "bytes=14680064-17825791";

/// The fault, below 30 MB that are stored as they are.
static TARS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let numbers: Vec<u8> = (0..30_000u32).flat_map(u32::to_le_bytes).collect();
    efa_fault().step("COPY weights /").file("/weights", numbers.repeat(250)).tars()
});

/// Returns the server, once a lint from it has given the verdict that the layout gives. The first stretch of a large
/// layer is late, which is how a slow connection looks.
fn pulled(options: &[&str], answer: impl Fn(&Layout, &Request) -> Reply + Send + Sync + 'static) -> (Server, usize) {
    let sandbox = Sandbox::new();
    let layout = sandbox.layout.clone();
    let name = layout.tag("v1", layout.manifest_of_tars(&efa_fault().step("COPY weights /"), &TARS, <[u8]>::to_vec));
    let size =
        TARS.iter().map(Vec::len).sum::<usize>() + layout.image("v1").0["config"]["size"].as_u64().unwrap() as usize;
    let server = Server::start(move |request| {
        if request.header("range") == Some(FIRST_STRETCH) {
            std::thread::sleep(Duration::from_secs(3));
        }
        answer(&layout, request)
    });
    let run = sandbox.lint(&format!("{}/a:v1", server.host), options);
    assert_eq!(run.exits(1).verdict(), sandbox.lint(&name, &["--cache-dir=other"]).verdict());
    (server, size)
}

fn ranges(server: &Server) -> usize {
    server.requests().iter().filter(|request| request.header("range").is_some()).count()
}

#[test]
fn a_slow_layer_comes_in_ranges_unless_that_is_turned_off() {
    let (server, size) = pulled(&[], Reply::from_layout);
    assert_eq!((ranges(&server), server.blob_bytes_sent()), (8, size));
    assert_eq!(ranges(&pulled(&["--ranges=1"], Reply::from_layout).0), 0);
}

#[test]
fn ranges_that_break_or_stall_resume_and_no_byte_is_read_twice() {
    let (server, size) = pulled(&["--idle-timeout=4"], |layout, request| match request.repeat {
        3 if request.is_blob() => Reply::new(429, "").header("Retry-After", 1),
        5 if request.is_blob() => Reply::new(502, ""),
        repeat => Reply { cut: Some(2 << 20), stalls: repeat == 4, ..Reply::from_layout(layout, request) },
    });
    assert_eq!(server.blob_bytes_sent(), size);
}

#[test]
fn a_server_that_ignores_or_refuses_ranges_is_read_over_one_connection() {
    let (server, size) = pulled(&[], |layout, request| Reply::from_layout(layout, &request.without("range")));
    assert_eq!((ranges(&server), server.blob_bytes_sent()), (1, size));
    pulled(&[], |layout, request| match request.repeat {
        0 => Reply::from_layout(layout, request),
        _ => Reply::from_layout(layout, &request.without("range")),
    });
    let (server, _) = pulled(&[], |layout, request| match request.header("range") {
        Some(THIRD_PIECE) => Reply::new(400, ""),
        _ => Reply::from_layout(layout, request),
    });
    assert!(server.requests().iter().any(|request| request.header("range") == Some(THIRD_PIECE)));
}

#[test]
fn ranges_go_straight_to_the_signed_url_until_it_expires() {
    let (issued, served) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let (server, size) = pulled(&["--ranges=2"], move |layout, request| match request.path.split_once("?signature=") {
        None if request.is_blob() => {
            let signature = request.header("range").map_or(99, |_| issued.fetch_add(1, Ordering::SeqCst));
            Reply::new(307, "").header("Location", format!("{}?signature={signature}", request.path))
        }
        Some((_, "0")) if served.fetch_add(1, Ordering::SeqCst) >= 3 => Reply::new(403, "expired"),
        _ => Reply::from_layout(layout, request),
    });
    let asks_registry = |request: &&Request| request.header("range").is_some() && !request.path.contains('?');
    let asked = server.requests().iter().filter(asks_registry).count();
    assert!((2..=3).contains(&asked), "{asked}");
    assert_eq!(server.blob_bytes_sent(), size);
}
