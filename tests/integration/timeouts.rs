//! Whatever falls silent is ended, and whatever is merely slow gets through.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::registry::{assert_pulled, pull, sandbox, with_tokens};
use crate::support::mock_registry::{Reply, Server};

const BRIEF: &str = "--idle-timeout=1";

#[test]
fn a_trickle_is_ended_and_a_slow_download_is_not() {
    let (sandbox, layout) = sandbox();
    let dripping = |size: usize| {
        let layout = layout.clone();
        Server::start(move |request| {
            let reply = Reply::from_layout(&layout, request);
            Reply { drips: (reply.body.len() > 30_000).then_some(size), ..reply }
        })
    };
    pull(&sandbox, &dripping(1), &[BRIEF]).refuses(&["trickles"]);
    assert_pulled(pull(&sandbox, &dripping(1000), &[BRIEF]));
}

#[test]
fn an_upload_that_gets_no_answer_is_tried_again() {
    let (sandbox, _) = sandbox();
    let has_hung = AtomicBool::new(false);
    let server = Server::start(move |request| match request.method.as_str() {
        "HEAD" => Reply::new(404, ""),
        "POST" => Reply::new(202, "").header("Location", "/uploads/1"),
        _ if !has_hung.swap(true, Ordering::Relaxed) => Reply::never(),
        _ => Reply::new(201, ""),
    });
    let run = sandbox.run(&["fix", "oci:images:v1", "--output", &format!("{}/a:v1", server.host), BRIEF]);
    run.exits(0).says(&["timed out", "trying again"]);
}

#[test]
fn a_program_that_hangs_for_a_login_is_ended() {
    let (sandbox, layout) = sandbox();
    let server = with_tokens(layout, |_| true);
    sandbox.script("docker-credential-stuck", "echo $$ > pid; exec sleep 600");
    sandbox.write("home/.docker/config.json", r#"{"credsStore": "stuck"}"#);
    sandbox.write("home/.config/enroot/.credentials", "machine 127.0.0.1 login me password $(read line < fifo)");
    crate::support::tools::tool("mkfifo", &[sandbox.path("fifo").to_str().unwrap()]);
    let _open = std::fs::File::options().read(true).write(true).open(sandbox.path("fifo")).unwrap();
    assert_pulled(pull(&sandbox, &server, &[BRIEF])).says(&["stuck, named in", "command failed: it timed out"]);
    let pid = std::fs::read_to_string(sandbox.path("pid")).unwrap();
    assert!(!std::path::Path::new("/proc").join(pid.trim()).exists());
}

#[test]
fn an_engine_that_hangs_is_ended() {
    std::thread::scope(|scope| {
        for (words, verb) in
            [(&["docker-daemon:a:1"][..], "save"), (&["fix", "oci:images:v1", "--output=docker-daemon:a:1"], "load")]
        {
            scope.spawn(move || {
                let (sandbox, _) = sandbox();
                sandbox.script("docker", "[ $1 = image ] || exec sleep 600");
                sandbox
                    .run(&[words, &[BRIEF]].concat())
                    .exits(2)
                    .says(&[&format!("`docker {verb}` failed: it timed out")]);
            });
        }
    });
}
