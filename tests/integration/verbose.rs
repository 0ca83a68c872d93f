//! `-v` and `-vv`

use serde_json::json;

use crate::registry::{basic, challenge, pull, sandbox};
use crate::support::mock_registry::{Reply, Server};

#[test]
fn requests_cache_use_and_steps_are_shown_and_no_secret() {
    let (sandbox, layout) = sandbox();
    let server = Server::start(move |request| match request.header("authorization") {
        _ if request.path.starts_with("/token") => Reply::new(200, r#"{"token":"s3cret-token"}"#),
        _ if request.path.contains("signature=") => {
            let mut plain = request.clone();
            plain.path.truncate(request.path.find('?').unwrap());
            Reply::from_layout(&layout, &plain)
        }
        Some("Bearer s3cret-token") if request.is_blob() => {
            Reply::new(307, "").header("Location", format!("{}?signature=s3cret-url", request.path))
        }
        Some("Bearer s3cret-token") => Reply::from_layout(&layout, request),
        _ => challenge(request, "\""),
    });
    sandbox
        .write("home/.docker/config.json", json!({ "auths": { &server.host: { "auth": basic("me") } } }).to_string());

    let cold = pull(&sandbox, &server, &["-vv", "--env", "HF_TOKEN=s3cret-value"]).exits(1);
    let cold = cold.says(&["logging in to", "/manifests/v1: 200", "not in the cache", "following a direct start"]);
    let cold = cold.says(&["libnccl-net.so", "rule nccl-plugin-unreachable"]);
    assert!(server.requests().iter().any(|request| request.path.contains("s3cret-url")));
    assert!(!cold.stderr.contains("s3cret") && !cold.stderr.contains(&basic("me")), "{}", cold.stderr);

    let warm = pull(&sandbox, &server, &["-v"]).says(&[": in the cache", "the rules give 1 finding"]);
    assert!(!warm.stderr.contains("rule nccl-plugin-unreachable") && warm.verdict() == cold.verdict());
    assert_eq!(pull(&sandbox, &server, &[]).stderr, "");
}
