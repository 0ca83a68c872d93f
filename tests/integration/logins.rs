//! Which login is sent, to whom, and for what.

use serde_json::json;

use crate::registry::{PASSWORD, assert_pulled, basic, challenge, pull, sandbox, with_tokens};
use crate::support::mock_registry::{Reply, Server};
use crate::support::*;

const DOCKER: &str = "home/.docker/config.json";
const PODMAN: &str = "home/.config/containers/auth.json";

fn for_me_alone(layout: Layout) -> Server {
    with_tokens(layout, |request| request.header("authorization") == Some(&format!("Basic {}", basic("me"))))
}

#[test]
fn each_tools_keys_and_entries_are_read_as_it_reads_them() {
    let good = json!({ "auth": basic("me") });
    let bad = json!({ "auth": basic("other") });
    let in_lines = format!("{}\n{}\n", &basic("me")[..12], &basic("me")[12..]);
    for files in [
        vec![(DOCKER, json!({ "HOST/v2/": good }))],
        vec![(DOCKER, json!({ "http://HOST/v1/": good, "HOST": {} }))],
        vec![(DOCKER, json!({ "HOST": good, "https://HOST": bad }))],
        vec![(DOCKER, json!({ "https://HOST/team": good, "https://HOST/web": bad }))],
        vec![(DOCKER, json!({ "HOST": { "Auth": in_lines, "username": "me", "password": "old" } }))],
        vec![(PODMAN, json!({ "HOST/team/trainer": good, "HOST/team": bad }))],
        vec![(DOCKER, json!({ "HOST": bad })), (PODMAN, json!({ "HOST": good }))],
        vec![("home/.apptainer/docker-config.json", json!({ "HOST": good }))],
    ] {
        let (sandbox, layout) = sandbox();
        let server = for_me_alone(layout);
        for (file, auths) in files {
            sandbox.write(file, json!({ "auths": auths }).to_string().replace("HOST", &server.host));
        }
        assert_pulled(pull(&sandbox, &server, &[]));
    }
    let (sandbox, layout) = sandbox();
    let server = for_me_alone(layout);
    sandbox.write(PODMAN, json!({ "auths": { format!("{}/web", server.host): good } }).to_string());
    pull(&sandbox, &server, &[]).refuses(&["no credentials were found"]);
}

#[test]
fn the_tokens_of_hubs_web_login_are_never_sent() {
    let (mut sandbox, layout) = sandbox();
    let hub = Server::start(move |request| match request.header("authorization") {
        Some(login) if login.ends_with(&basic("me")) => Reply::from_layout(&layout, request),
        _ => Reply::new(401, "").header("WWW-Authenticate", "Basic realm=\"hub\""),
    });
    // As the proxy, the mock stands for Docker Hub.
    sandbox.set("HTTP_PROXY", &hub.host);
    let entry = |key: &str, user: &str| (format!("https://index.docker.io/v1/{key}"), json!({ "auth": basic(user) }));
    let lint = |auths: &[(String, serde_json::Value)]| {
        sandbox.write(DOCKER, json!({ "auths": serde_json::Map::from_iter(auths.to_vec()) }).to_string());
        sandbox.lint("team/trainer:v1", &["--plain-http=docker.io"])
    };
    let auths = [entry("access-token", "access"), entry("refresh-token", "refresh"), entry("", "me")];
    assert_pulled(lint(&auths));
    lint(&auths[..2]).refuses(&["no credentials were found"]);
}

#[test]
fn a_helper_may_be_named_in_registries_conf_and_may_know_nothing() {
    let (sandbox, layout) = sandbox();
    sandbox.script("docker-credential-empty", r#"echo '{"Username": "", "Secret": ""}'"#);
    sandbox.script("docker-credential-vault", &format!("echo '{}'", json!({ "Username": "me", "Secret": PASSWORD })));
    sandbox.write(DOCKER, r#"{"credsStore": "empty"}"#);
    let public = with_tokens(layout.clone(), |request| request.header("authorization").is_none());
    assert_pulled(pull(&sandbox, &public, &[]));
    sandbox.write(
        "home/.config/containers/registries.conf.d/a.conf",
        "credential-helpers = ['containers-auth.json', 'empty', 'vault']",
    );
    assert!(!assert_pulled(pull(&sandbox, &for_me_alone(layout), &[])).stderr.contains("warning"));
}

#[test]
fn a_scope_that_the_challenge_asks_for_is_added() {
    let (sandbox, layout) = sandbox();
    let acr = Server::start(move |request| match (request.path.as_str(), request.header("authorization")) {
        (path, _) if path.starts_with("/token") => Reply::new(
            200,
            json!({ "token": if path.contains("metadata_read") { "lists" } else { "pulls" } }).to_string(),
        ),
        ("/v2/a/tags/list", Some("Bearer lists")) => Reply::new(200, r#"{"tags": ["v1"]}"#),
        ("/v2/a/tags/list", _) => challenge(request, "\",scope=\"repository:a:metadata_read\""),
        _ => Reply::from_layout(&layout, request),
    });
    assert_pulled(sandbox.run(&["scan", &format!("{}/a", acr.host), "--format=json"]));
}

#[test]
fn a_registry_that_a_redirect_leads_to_gets_its_own_login_and_no_other() {
    let (sandbox, layout) = sandbox();
    let backend = for_me_alone(layout);
    let host = backend.host.clone();
    let front = Server::start(move |request| match request.header("authorization") {
        None => Reply::new(401, "").header("WWW-Authenticate", "Basic realm=\"front\""),
        Some(_) => Reply::new(307, "").header("Location", format!("http://{host}{}", request.path)),
    });
    let mut auths = json!({ &front.host: { "auth": basic("front") } });
    sandbox.write(DOCKER, json!({ "auths": auths }).to_string());
    pull(&sandbox, &front, &[]).refuses(&[&format!("docker login {}", backend.host)]);
    auths[&backend.host] = json!({ "auth": basic("me") });
    sandbox.write(DOCKER, json!({ "auths": auths }).to_string());
    assert_pulled(pull(&sandbox, &front, &[]));
    assert!(
        backend.requests().iter().all(|it| !it.header("authorization").is_some_and(|it| it.contains(&basic("front"))))
    );
}
