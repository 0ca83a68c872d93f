//! The webhook under load. The clients, the server and the registry share this machine's cores.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::gate::{Gate, gpu_pod, review_of};
use crate::support::tools::wait_for;
use crate::support::*;
use crate::{Bench, Figure, Goal};

const TEMPLATES: usize = 50;
const CLIENTS: usize = 8;

pub fn run(bench: &Bench, _: f64) -> Vec<Figure> {
    let (registry, sandbox) = (bench.registry(), Sandbox::new());
    let gate = Gate::start(&sandbox, &["--registry", &registry.host, "--mode=enforce", "--wait=1", "--mutate"]);
    let template = |number: usize| {
        let image = if number.is_multiple_of(2) { aws() } else { efa_fault() }.env("BUILD", &number.to_string());
        let name = registry.push(
            &sandbox.add(&image).replace("images", &sandbox.layout.0.display().to_string()),
            &format!("small:{number}"),
            &[],
        );
        let env: Value =
            (0..20).map(|at| json!({ "name": format!("SETTING_{at}"), "value": format!("{number}") })).collect();
        review_of(&gpu_pod(&name, json!({ "env": env, "command": ["bash", "-c", "torchrun train.py"] })), Value::Null)
    };
    let reviews: Vec<Value> = (0..TEMPLATES).map(template).collect();
    let is_judged = |review: &Value| {
        ["passed", "failed"].map(Value::from).contains(&gate.ask(review)["auditAnnotations"]["verdict"]).then_some(())
    };
    reviews.iter().for_each(|review| wait_for("a verdict", || is_judged(review)));

    let start = Instant::now();
    let validate =
        |number: usize| assert_eq!(gate.ask(&reviews[number % TEMPLATES])["allowed"], number.is_multiple_of(2));
    let mutate = |number: usize| {
        let answer = gate.post("/mutate", &reviews[number % TEMPLATES]).text().unwrap();
        assert_eq!(answer.contains("JSONPatch"), !number.is_multiple_of(2));
    };
    let (rate, p99) = load(&validate, None, &|| start.elapsed() < Duration::from_secs(12));
    let (mending_rate, mending_p99) = load(&mutate, None, &|| start.elapsed() < Duration::from_secs(24));
    let (cold_rate, cold_p99) = thread::scope(|scope| {
        let torch = scope.spawn(|| {
            let review = review_of(&gpu_pod(&format!("{}/base:v1", registry.host), Value::Null), Value::Null);
            wait_for("the cold image", || is_judged(&review));
        });
        load(&validate, Some(500.0), &|| !torch.is_finished())
    });
    vec![
        ("reviews a second, flat out".into(), rate, Goal::AtLeast(500.0)),
        ("their p99, ms".into(), p99, Goal::AtMost(20.0)),
        ("mutations a second, flat out".into(), mending_rate, Goal::AtLeast(500.0)),
        ("their p99, ms".into(), mending_p99, Goal::AtMost(20.0)),
        ("reviews a second, paced, during a cold read".into(), cold_rate, Goal::None),
        ("their p99, ms".into(), cold_p99, Goal::None),
    ]
}

/// The rate and the p99. With a `pace`, a review's time counts from when it was due, so that a stall shows in full.
fn load(ask: &(dyn Fn(usize) + Sync), pace: Option<f64>, goes_on: &(dyn Fn() -> bool + Sync)) -> (f64, f64) {
    let start = Instant::now();
    let client = |first: usize| {
        let timed = |number: usize| {
            let due = pace.map_or_else(Instant::now, |pace| start + Duration::from_secs_f64(number as f64 / pace));
            thread::sleep(due.saturating_duration_since(Instant::now()));
            ask(number);
            due.elapsed().as_secs_f64() * 1e3
        };
        (first..).step_by(CLIENTS).take_while(|_| goes_on()).map(timed).collect::<Vec<f64>>()
    };
    let mut times: Vec<f64> = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|first| scope.spawn(move || client(first))).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    times.sort_by(f64::total_cmp);
    (times.len() as f64 / start.elapsed().as_secs_f64(), times[times.len() * 99 / 100])
}
