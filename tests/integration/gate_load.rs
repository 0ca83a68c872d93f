//! The gate beside registries that hang, and under requests that would fill its memory.

use serde_json::{Value, json};

use crate::serve::standing;
use crate::support::gate::{Gate, gpu_pod, review_of};
use crate::support::mock_registry::{Reply, Request, Server};
use crate::support::tools::wait_for;
use crate::support::*;

/// Has the EFA fault as `v1`. What `fault` returns is sent for the repositories whose names start with `slow`.
fn registry(sandbox: &Sandbox, fault: fn(&Request, Reply) -> Reply) -> Server {
    let layout = sandbox.layout.clone();
    Server::start(move |request| {
        let reply = Reply::from_layout(&layout, request);
        if request.path.starts_with("/v2/slow") { fault(request, reply) } else { reply }
    })
}

fn gate_for(sandbox: &Sandbox, hosts: &[&str], options: &[&str]) -> Gate {
    Gate::start(sandbox, &[&["--mode=enforce", "--wait=1", "--registry", &hosts.join(",")], options].concat())
}

fn pod_of(images: impl Iterator<Item = String>) -> Value {
    let mut pod = gpu_pod("", Value::Null);
    pod["spec"]["containers"] =
        images.map(|image| gpu_pod(&image, Value::Null)["spec"]["containers"][0].take()).collect();
    pod
}

#[track_caller]
fn await_denial(gate: &Gate, image: &str) {
    wait_for("a denial", || (standing(&gate.review(&gpu_pod(image, Value::Null))) == (false, "failed")).then_some(()));
}

fn is_layer(reply: &Reply) -> bool {
    reply.body.starts_with(&[0x1f, 0x8b])
}

#[test]
fn images_that_hang_or_trickle_keep_no_other_from_its_verdict() {
    let faults: [fn(&Request, Reply) -> Reply; 4] = [
        |_, _| Reply::never(),
        |request, reply| if request.is_blob() { Reply::never() } else { reply },
        |_, reply| if is_layer(&reply) { Reply::never() } else { reply },
        |_, reply| Reply { drips: is_layer(&reply).then_some(1), ..reply },
    ];
    for (fault, count, is_same_registry) in
        faults.into_iter().zip([40, 40, 40, 1]).flat_map(|(it, count)| [(it, count, true), (it, count, false)])
    {
        let sandbox = Sandbox::new();
        sandbox.add(&efa_fault());
        let [slow, other] = [(); 2].map(|()| registry(&sandbox, fault));
        // No timeout comes to its aid, the queue is full, and the slow images have the same layers.
        let gate = gate_for(&sandbox, &[&slow.host, &other.host], &["--idle-timeout=3600", "--queue=36"]);
        assert!(standing(&gate.review(&pod_of((0..count).map(|at| format!("{}/slow{at}:v1", slow.host))))).0);
        await_denial(&gate, &format!("{}/sound:v1", if is_same_registry { &slow.host } else { &other.host }));
    }
}

#[test]
fn a_slow_read_that_gave_way_is_finished_later_and_the_log_tells() {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(1);
    sandbox.add(&aws().step("COPY weights /").file("/weights", Vec::from_iter((0..40_000).map(|_| random.u8(..)))));
    sandbox.add(&efa_fault());
    let server = registry(&sandbox, |_, reply| Reply { drips: (reply.body.len() > 30_000).then_some(1000), ..reply });
    let gate = gate_for(&sandbox, &[&server.host], &["--readers=1"]);
    let slow = gpu_pod(&format!("{}/slow:v1", server.host), Value::Null);
    wait_for("the read", || (standing(&gate.review(&slow)).1 == "pending").then_some(()));
    await_denial(&gate, &format!("{}/sound:v2", server.host));
    assert_eq!(gate.await_log("postponed", 1)[0]["image"], format!("{}/slow:v1", server.host));
    wait_for("the slow image", || (standing(&gate.review(&slow)).1 == "passed").then_some(()));
}

#[test]
fn large_reviews_stay_within_the_memory_or_are_told_why_not() {
    let sandbox = Sandbox::new();
    sandbox.add(&efa_fault());
    let server = registry(&sandbox, |_, _| Reply::never());
    let gate = gate_for(&sandbox, &[&server.host], &[]);
    let slow = format!("{}/slow:v1", server.host);
    let many: Value = (0..45_000).map(|at| json!({ "name": format!("V{at}"), "value": "1" })).collect();
    let doubling = (0..17).map(|at| json!({ "name": format!("A{}", at + 1), "value": format!("$(A{at})$(A{at})") }));
    let doubling: Value = [json!({ "name": "A0", "value": "123456" })].into_iter().chain(doubling).collect();
    for (env, at_once) in [(&many, 24), (&doubling, 300)] {
        let body = review_of(&gpu_pod(&slow, json!({ "env": env })), Value::Null).to_string();
        let request = || gate.client.post(format!("{}/validate", gate.url)).body(body.clone()).send();
        std::thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(request))));
    }
    let largest = gpu_pod(&slow, json!({ "env": many }));
    let unchanged = review_of(&largest, json!({ "operation": "UPDATE", "oldObject": largest }));
    wait_for("room for it", || (standing(&gate.ask(&unchanged)).1 == "skipped").then_some(()));
    let mut nested = gpu_pod(&slow, Value::Null);
    nested["status"] = vec![json!([[0]]); 300_000].into();
    assert!(gate.review(&nested)["warnings"][0].as_str().unwrap().contains("more than the limit of 128 MiB"));
    await_denial(&gate, &format!("{}/sound:v1", server.host));
    assert!(gate.peak_memory_mib() < 512, "{} MiB", gate.peak_memory_mib());
}

#[test]
fn an_image_with_a_large_config_is_judged_and_one_with_too_large_an_index_is_unknown() {
    let sandbox = Sandbox::new();
    sandbox.add(&efa_fault().set("Labels", json!({ "notes": "a".repeat(2 << 20) })));
    sandbox.add(&(0..15_000).fold(aws().step("COPY data /"), |image, at| image.file(&format!("/data/{at}"), "")));
    // Something is kept of each module, so fewer of them fill the room.
    sandbox.add(&(0..8_000).fold(aws().step("COPY app /"), |image, at| image.file(&format!("/app/{at}.py"), "1")));
    let server = registry(&sandbox, |_, reply| reply);
    let gate = gate_for(&sandbox, &[&server.host], &["--index-size=1"]);
    await_denial(&gate, &format!("{}/a:v1", server.host));
    for tag in ["v2", "v3"] {
        let large = gpu_pod(&format!("{}/a:{tag}", server.host), Value::Null);
        wait_for("the refusal", || {
            gate.review(&large)["warnings"].to_string().contains("over the limit of 1 MiB").then_some(())
        });
    }
}
