//! Pulling from a server that acts out what real registries are documented to do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::mock_registry::{Reply, Request, Server};
use crate::support::*;

pub const PASSWORD: &str = "s3cret:with:colons";

/// A sandbox whose layout has the EFA fault as `v1`.
pub fn sandbox() -> (Sandbox, Layout) {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(1);
    sandbox.add(
        &efa_fault().step("COPY weights /").file("/weights", (0..40_000).map(|_| random.u8(..)).collect::<Vec<_>>()),
    );
    let layout = sandbox.layout.clone();
    (sandbox, layout)
}

pub fn pull(sandbox: &Sandbox, server: &Server, options: &[&str]) -> Run {
    sandbox.lint(&format!("{}/team/trainer:v1", server.host), options)
}

#[track_caller]
pub fn assert_pulled(run: Run) -> Run {
    assert!(!(run.stdout.clone() + &run.stderr).contains("s3cret"), "{}", run.stderr);
    run.exits(1).has_faults(&["nccl-plugin-unreachable"])
}

pub fn basic(user: &str) -> String {
    BASE64_STANDARD.encode(format!("{user}:{PASSWORD}"))
}

pub fn challenge(request: &Request, rest: &str) -> Reply {
    let bearer = format!("Bearer realm=\"http://{}/token{rest}", request.header("host").unwrap());
    Reply::new(401, "<html>401</html>").header("WWW-Authenticate", "Negotiate").header("WWW-Authenticate", bearer)
}

/// Gives a token to requests that `may` accepts.
pub fn with_tokens(layout: Layout, may: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Server {
    Server::start(move |request| match request.header("authorization") {
        _ if request.path.starts_with("/token") && may(request) => {
            Reply::new(200, r#"{"access_token":"s3cret-token"}"#)
        }
        _ if request.path.starts_with("/token") => {
            Reply::new(401, r#"{"errors":[{"code":"UNAUTHORIZED","message":"bad login"}]}"#)
        }
        Some("Bearer s3cret-token") => Reply::from_layout(&layout, request),
        _ => challenge(request, "?a=b,c\",service=\"the,registry\",scope=\"repository:team/trainer:pull,push\""),
    })
}

#[test]
fn an_anonymous_token_is_asked_for_pull_alone() {
    let (sandbox, layout) = sandbox();
    let server = with_tokens(layout, |request| request.header("authorization").is_none());
    assert_pulled(pull(&sandbox, &server, &[])).says(&["to download in 6 layers"]);
    let requests = server.requests();
    let tokens: Vec<_> =
        requests.iter().filter(|request| request.path.starts_with("/token")).map(|request| &request.path).collect();
    assert_eq!(tokens, ["/token?a=b,c&service=the%2Cregistry&scope=repository%3Ateam%2Ftrainer%3Apull"]);
    assert_eq!(requests[0].header("accept").unwrap().split(", ").count(), 4);
}

#[test]
fn an_expired_ngc_token_is_renewed_at_the_first_realm() {
    let (sandbox, layout) = sandbox();
    let (issued, served) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let server = Server::start(move |request| match request.header("authorization") {
        _ if request.path.starts_with("/token/dead-end") => Reply::new(401, ""),
        _ if request.path.starts_with("/token") => {
            served.store(0, Ordering::SeqCst);
            Reply::new(
                200,
                json!({ "token": (issued.fetch_add(1, Ordering::SeqCst) + 1).to_string(), "expires_in": 600 })
                    .to_string(),
            )
        }
        Some(token)
            if token == format!("Bearer {}", issued.load(Ordering::SeqCst))
                && served.fetch_add(1, Ordering::SeqCst) < 4 =>
        {
            Reply::from_layout(&layout, request)
        }
        Some(_) => challenge(request, "/dead-end\",error=\"invalid_token\""),
        None => challenge(request, "\""),
    });
    assert_pulled(pull(&sandbox, &server, &[]));
    assert!(server.requests().iter().filter(|request| request.path.starts_with("/token?scope=")).count() > 1);
}

#[test]
fn credentials_are_found_where_docker_and_podman_keep_them() {
    let program = format!(
        "[ \"$1 $(cat)\" = 'get HOST' ] && echo '{}'",
        json!({ "Username": "$oauthtoken", "Secret": PASSWORD })
    );
    let (good, bad) = (json!({ "auth": basic("$oauthtoken") }), json!({ "auth": basic("other") }));
    let places = [
        ("home/.docker/config.json", json!({ "auths": { "https://HOST/v2/": good } })),
        (
            "home/.docker/config.json",
            json!({ "auths": { "HOST": { "username": "$oauthtoken", "password": PASSWORD } } }),
        ),
        ("home/.docker/config.json", json!({ "auths": { "HOST": {} }, "credsStore": "vault" })),
        (
            "home/.docker/config.json",
            json!({ "auths": { "HOST": bad }, "credsStore": "absent", "credHelpers": { "HOST": "vault" } }),
        ),
        ("home/.docker/config.json", json!({ "auths": { "HOST": good }, "credsStore": "absent" })),
        (
            "home/.config/containers/auth.json",
            json!({ "auths": { "HOST": bad, "HOST/team": good, "HOST/team/train": bad } }),
        ),
        ("home/.dockercfg", json!({ "HOST": good })),
        ("DOCKER_AUTH_CONFIG", json!({ "auths": { "HOST": good } })),
    ];
    for (place, config) in places {
        let (mut sandbox, layout) = sandbox();
        let server = with_tokens(layout, |request| {
            request.header("authorization") == Some(&format!("Basic {}", basic("$oauthtoken")))
        });
        let config = config.to_string().replace("HOST", &server.host);
        sandbox.script("docker-credential-vault", &program.replace("HOST", &server.host));
        if place.contains('/') {
            drop(sandbox.write(place, format!("\u{feff}{config}\r\n")))
        } else {
            sandbox.set(place, config)
        }
        assert_pulled(pull(&sandbox, &server, &[]));
    }
}

#[test]
fn an_identity_token_is_posted_and_basic_is_answered() {
    let (sandbox, layout) = sandbox();
    let azure = with_tokens(layout.clone(), |request| {
        request.method == "POST" && request.body.starts_with(b"grant_type=refresh_token&refresh_token=s3cret&")
    });
    let ecr = Server::start(move |request| {
        match request.header("authorization") == Some(&format!("Basic {}", basic("AWS"))) {
            true => Reply::from_layout(&layout, request),
            false => Reply::new(401, "Not Authorized").header("WWW-Authenticate", "Basic realm=\"ecr\""),
        }
    });
    sandbox.write(
        "home/.docker/config.json",
        json!({ "auths": { &azure.host: { "identitytoken": "s3cret" }, &ecr.host: { "auth": basic("AWS") } } })
            .to_string(),
    );
    assert_pulled(pull(&sandbox, &azure, &[]));
    assert_pulled(pull(&sandbox, &ecr, &["--cache-dir", "other"]));
}

#[test]
fn refusals_name_the_image_the_cause_and_the_cure() {
    let (sandbox, layout) = sandbox();
    let open = with_tokens(layout.clone(), |_| true);
    sandbox.run(&[&format!("{}/team/trainer:v2", open.host)]).refuses(&[
        "trainer:v2",
        "manifest unknown",
        "check the repository's name",
    ]);
    let closed = with_tokens(layout, |_| false);
    pull(&sandbox, &closed, &[]).refuses(&["no credentials were found", "docker login"]);
    sandbox
        .write("home/.docker/config.json", json!({ "auths": { &closed.host: { "auth": basic("me") } } }).to_string());
    let refused = pull(&sandbox, &closed, &[]).refuses(&["credentials from", "config.json", "bad login"]);
    assert!(!refused.stderr.contains("s3cret"));
    sandbox.write("home/.docker/config.json", "{\"auths\": s3cret");
    assert!(!pull(&sandbox, &closed, &[]).refuses(&["config.json is not valid JSON"]).stderr.contains("s3cret"));
    let limited = Server::start(|_| Reply::new(429, "").header("Retry-After", 21_600));
    pull(&sandbox, &limited, &[]).refuses(&["rate limit"]);
    let endless = Server::start(|_| Reply::new(200, vec![b' '; 17 << 20]));
    pull(&sandbox, &endless, &[]).refuses(&["limit of 16 MiB"]);
}

#[test]
fn a_redirects_host_never_sees_the_token_and_its_urls_may_expire() {
    let (sandbox, layout) = sandbox();
    let stored = layout.clone();
    let storage = Server::start(move |request| match request.path.strip_prefix("/first-hop") {
        Some(rest) => Reply::new(302, "").header("Location", rest),
        None if request.repeat == 0 => Reply::new(403, "<Error>expired s3cret</Error>"),
        None => Reply::from_layout(&stored, request),
    });
    let host = storage.host.clone();
    let registry = Server::start(move |request| match request.header("authorization") {
        _ if request.path.starts_with("/token") => Reply::new(200, r#"{"token":"s3cret"}"#),
        None => challenge(request, "\""),
        _ if request.is_blob() => Reply::new(307, "")
            .header("Location", format!("http://{host}/first-hop{}?signature=s3cret%2F", request.path)),
        _ => Reply::from_layout(&layout, request),
    });
    assert_pulled(pull(&sandbox, &registry, &[]));
    assert!(
        storage
            .requests()
            .iter()
            .all(|request| request.header("authorization").is_none() && request.path.ends_with("?signature=s3cret%2F"))
    );
}

#[test]
fn no_secret_reaches_a_message_a_report_or_the_cache_even_when_the_registry_repeats_it() {
    let (sandbox, layout) = sandbox();
    let server = Server::start(move |request| {
        let echo = |status: u16, secret: &str| {
            let message = format!("{} is refused", secret.repeat(30));
            Reply::new(status, json!({ "errors": [{ "code": "DENIED", "message": message }] }).to_string())
        };
        match (request.header("authorization"), request.path.as_str()) {
            (None, _) => challenge(request, "\""),
            (Some(header), path) if path.contains("%2Fbasic") => echo(401, header),
            (_, path) if path.contains("%2Fpassword") => echo(401, PASSWORD),
            (_, path) if path.starts_with("/token") => Reply::new(200, r#"{"token":"s3cret-token"}"#),
            (Some(header), path) if path.contains("/denied/") => echo(403, header),
            (Some(header), path) if path.contains("/odd/") => echo(400, header),
            (Some(header), _) if request.repeat == 0 => echo(503, header),
            _ => Reply::from_layout(&layout, request),
        }
    });
    let config = json!({ "auths": { &server.host: { "auth": basic("me") } } });
    let config = sandbox.write("home/.docker/config.json", config.to_string());
    let names = ["trainer", "basic", "password", "denied", "odd"].map(|name| format!("{}/a/{name}:v1", server.host));
    let formats =
        ["json", "sarif", "junit", "markdown", "html"].map(|format| format!("--format={format}=out.{format}"));
    let run = sandbox.run(&Vec::from_iter(names.iter().chain(&formats).map(String::as_str)));
    let run = run.exits(2).says(&["access denied", "answered 400", "answered 503"]);
    std::fs::remove_file(config).unwrap();
    let mut left = Image::empty().step("").tree(&sandbox.path("")).layers.remove(0).1;
    left.push(image::Member::file("output", run.stdout + &run.stderr));
    assert!(left.iter().any(|file| file.path.starts_with("cache/layers/")));
    for (file, secret) in left.iter().flat_map(|file| ["s3cret".to_owned(), basic("me")].map(|secret| (file, secret))) {
        assert!(memchr::memmem::find(&file.data, secret.as_bytes()).is_none(), "{secret} is in {}", file.path);
    }
}

#[test]
fn passing_failures_are_retried() {
    let (sandbox, layout) = sandbox();
    let server = Server::start(move |request| match request.repeat {
        0 if request.is_blob() => Reply::new(503, "<html>"),
        0 => Reply::new(429, "").header("Retry-After", "Wed, 21 Oct 2015 07:28:00 GMT"),
        1 if !request.is_blob() => Reply { cut: Some(10), ..Reply::from_layout(&layout, request) },
        _ => Reply::from_layout(&layout, request),
    });
    assert_pulled(pull(&sandbox, &server, &[]));
}

#[test]
fn a_broken_or_stalled_download_resumes_and_reads_no_byte_twice() {
    let (sandbox, layout) = sandbox();
    let (manifest, _) = layout.image("v1");
    let size: u64 = manifest["layers"]
        .as_array()
        .unwrap()
        .iter()
        .chain([&manifest["config"]])
        .map(|blob| blob["size"].as_u64().unwrap())
        .sum();
    let server = Server::start(move |request| Reply {
        cut: Some(3000),
        stalls: request.repeat == 2,
        ..Reply::from_layout(&layout, request)
    });
    assert_pulled(pull(&sandbox, &server, &["--idle-timeout", "1"])).says(&["resuming"]);
    assert_eq!(server.blob_bytes_sent() as u64, size);
}

#[test]
fn a_server_that_ignores_range_is_read_from_the_start() {
    let (sandbox, layout) = sandbox();
    let server = Server::start(move |request| {
        let whole = std::fs::read(layout.0.join("blobs/sha256").join(request.path.rsplit(':').next().unwrap()));
        whole.map_or_else(
            |_| Reply::from_layout(&layout, request),
            |bytes| Reply { cut: (request.repeat == 0).then_some(200), ..Reply::new(200, bytes) },
        )
    });
    assert_pulled(pull(&sandbox, &server, &[]));
    assert!(server.requests().iter().any(|request| request.header("range").is_some()));
}

#[test]
fn wrong_bytes_are_refused() {
    let (sandbox, layout) = sandbox();
    let digest = layout.entry("v1").unwrap()["digest"].as_str().unwrap().to_owned();
    let lies_about_manifests = Arc::new(AtomicUsize::new(0));
    let lies = Arc::clone(&lies_about_manifests);
    let server = Server::start(move |request| {
        let mut reply = Reply::from_layout(&layout, request);
        if reply.body.len() > 30_000 {
            reply.body[20_000] ^= 1;
        } else if lies.load(Ordering::SeqCst) == 1 {
            reply.body.push(b' ');
        }
        reply
    });
    pull(&sandbox, &server, &[]).refuses(&["cannot read layer", "does not match its digest"]);
    lies_about_manifests.store(1, Ordering::SeqCst);
    sandbox.run(&[&format!("{}/a@{digest}", server.host)]).refuses(&["manifest", "does not match its digest"]);
}

#[test]
fn a_private_ca_is_trusted_only_when_given_and_a_proxy_is_used() {
    let (mut sandbox, layout) = sandbox();
    let identity = rcgen::generate_simple_self_signed(["registry.invalid".to_owned(), "127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())
        .unwrap();
    let server = Server::start_with(Some(tls), move |request| Reply::from_layout(&layout, request));
    pull(&sandbox, &server, &[]).refuses(&["cannot trust", "--ca-file"]);
    assert_pulled(pull(&sandbox, &server, &["--ca-file", &sandbox.write("ca.pem", identity.cert.pem())]));
    pull(&sandbox, &server, &["--ca-file", &sandbox.write("empty.pem", "")]).refuses(&["holds no PEM certificate"]);

    sandbox.write("home/.docker/certs.d/registry.invalid/ca.crt", identity.cert.pem());
    sandbox.set("HTTPS_PROXY", format!("http://{}", server.host));
    assert_pulled(sandbox.lint("registry.invalid/team/trainer:v1", &["--cache-dir", "other"]));
    assert!(
        server.requests().iter().any(|request| request.method == "CONNECT" && request.path == "registry.invalid:443")
    );
}
