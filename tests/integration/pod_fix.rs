//! `imglint pod --fix`, and the gate's `/mutate`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::gate::{Gate, gpu_pod, review_of};
use crate::support::mock_registry::{Reply, Server};
use crate::support::tools::{lacks, tool, wait_for};
use crate::support::*;

const HEAD: &str = "# é, our trainer\napiVersion: v1\nkind: Pod\nmetadata: {name: train}\nspec:\n  containers:\n";
const EFA_LIMITS: &str = "resources: {limits: {nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 4}}";

fn mended_path() -> String {
    format!("{CUDA_PATH}:{OFI}:{EFA}")
}

fn fix(image: &Image, manifest: &str, options: &[&str]) -> Run {
    let sandbox = Sandbox::new();
    sandbox.write("pod.yaml", manifest);
    let image = format!("--image=app={}", sandbox.add(image));
    sandbox.run(&[&["pod", "pod.yaml", &image], options].concat())
}

#[test]
fn only_the_variable_changes_however_the_manifest_is_written() {
    let path = mended_path();
    let container = format!("  - name: main  # the job\n    image: app\n    {EFA_LIMITS}\n");
    let new = format!("- name: LD_LIBRARY_PATH\n@  value: \"{path}\"");
    let flow = format!(r#"{{"name":"LD_LIBRARY_PATH","value":"{path}"}}"#);
    for (before, after) in [
        ("\n  # none\n", format!("    env:\n      {}\n\n  # none\n", new.replace('@', "      "))),
        (
            "    env:\n    # first\n    - name: A\n      value: |\n        x\n\n        # y\n    tty: true\n",
            format!(
                "    env:\n    # first\n    - name: A\n      value: |\n        x\n\n        # y\n    {}\n    tty: true\n",
                new.replace('@', "    ")
            ),
        ),
        ("    env: [{name: A, value: b}]\n", format!("    env: [{flow}, {{name: A, value: b}}]\n")),
        ("    env: []\n", format!("    env: [{flow}]\n")),
        ("    env:\n", format!("    env: [{flow}]\n")),
        ("    env: null\n", format!("    env: [{flow}]\n")),
        (
            "    env:\n    - {name: LD_LIBRARY_PATH, value: '$(LD_LIBRARY_PATH)'} # keep\n",
            format!("    env:\n    - {{name: LD_LIBRARY_PATH, value: \"{path}\"}} # keep\n"),
        ),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            let [before, after] = [before, &after].map(|it| format!("{HEAD}{container}{it}").replace('\n', line_end));
            assert_eq!(fix(&dormant_aws(), &before, &["--fix"]).exits(0).stdout, after);
            assert_eq!(fix(&dormant_aws(), &after, &["--fix"]).exits(0).stdout, after);
        }
    }
    let as_json = serde_json::to_string_pretty(&gpu_pod("app", Value::Null)).unwrap();
    assert_eq!(
        fix(&dormant_aws(), &as_json, &["--fix"]).exits(0).json()["spec"]["containers"][0]["env"][0]["value"],
        path
    );
}

#[test]
fn what_a_variable_cannot_safely_mend_is_left_and_told() {
    let pod = |more: &str| format!("{HEAD}  - name: main\n    image: app\n    {EFA_LIMITS}\n{more}");
    let stays = |image: &Image, manifest: String, told: &str| {
        assert_eq!(fix(image, &manifest, &["--fix"]).exits(1).says(&[told]).stdout, manifest);
    };
    stays(&base(), pod(""), "nccl-plugin-missing");
    stays(&dormant_aws().entrypoint("export LD_LIBRARY_PATH=/lib"), pod(""), "nccl-plugin-unreachable");
    let referred = "    env: [{name: LD_LIBRARY_PATH, value: /a}, {name: B, value: $(LD_LIBRARY_PATH)}]\n";
    stays(&dormant_aws(), pod(referred), "other values of it are made from LD_LIBRARY_PATH");

    let forced = pod("    env: [{name: CUDA_FORCE_PTX_JIT, value: '1'}]\n").replace(", vpc.amazonaws.com/efa: 4", "");
    let on_h100 = |more: &[&str]| fix(&with_kernels("sm_90"), &forced, &[&["--fix", "--target=h100"], more].concat());
    assert_eq!(on_h100(&[]).exits(1).stdout, forced);
    assert_eq!(on_h100(&["--unsafe"]).exits(0).stdout, forced.replace("'1'", "\"0\""));
}

#[test]
fn a_container_that_an_anchor_shares_is_changed_once_or_refused() {
    let main = format!(
        "  - &main\n    name: main\n    image: app\n    {EFA_LIMITS}\n    env: &env\n    - {{name: A, value: b}}\n"
    );
    let twice = format!("{HEAD}{main}  initContainers:\n  - *main\n");
    assert_eq!(fix(&dormant_aws(), &twice, &["--fix"]).exits(0).stdout.matches("LD_LIBRARY_PATH").count(), 1);
    let with_helper = format!("{HEAD}{main}  - {{name: helper, image: app, env: *env}}\n");
    fix(&dormant_aws(), &with_helper, &["--fix"]).exits(2).says(&["cannot be changed in place", "--fix=kustomize"]);
}

#[test]
fn kustomize_takes_the_patch() {
    if lacks(&["kubectl"]) {
        return;
    }
    let template = json!({ "spec": gpu_pod("app", json!({ "env": [{ "name": "A", "value": "b" }] }))["spec"] });
    let job = json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "a.b" }, "spec": { "template": template } });
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": [job, gpu_pod("app", Value::Null)] }).to_string();
    let patches = fix(&dormant_aws(), &list, &["--fix=kustomize"]).exits(0).stdout;
    let sandbox = Sandbox::new();
    sandbox.write("base/list.json", &list);
    sandbox.write("base/kustomization.yaml", format!("resources: [list.json]\n{patches}"));
    let built = tool("kubectl", &["kustomize", sandbox.path("base").to_str().unwrap()]);
    assert_eq!(built.matches(&mended_path()).count(), 2, "{built}");
    fix(&dormant_aws(), &built, &[]).exits(0);
}

#[test]
fn the_gate_mends_only_new_pods_whose_verdict_is_certain() {
    let sandbox = Sandbox::new();
    [dormant_aws(), aws()].iter().for_each(|image| drop(sandbox.add(image)));
    let layout = sandbox.layout.clone();
    let registry = Server::start(move |request| Reply::from_layout(&layout, request));
    let pod = |tag: &str, more: Value| gpu_pod(&format!("{}/a:{tag}", registry.host), more);
    let bad = pod("v1", Value::Null);
    let off = Gate::start(&sandbox, &["--registry", &registry.host]);
    assert_eq!(off.post("/mutate", review_of(&bad, Value::Null)).status(), 403);
    drop(off);

    let gate = Gate::start(&sandbox, &["--registry", &registry.host, "--mutate"]);
    let patch = |object: &Value, more: Value| {
        let answer: Value =
            serde_json::from_str(&gate.post("/mutate", review_of(object, more)).text().unwrap()).unwrap();
        assert_eq!(answer["response"]["allowed"], true);
        Some(
            serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(answer["response"]["patch"].as_str()?).unwrap())
                .unwrap(),
        )
    };
    let first = wait_for("the patch", || patch(&bad, json!({ "dryRun": true })));
    let env = json!([{ "name": "LD_LIBRARY_PATH", "value": mended_path() }]);
    let record = json!({ "imglint/fixed": "trainer: LD_LIBRARY_PATH (nccl-plugin-unreachable)" });
    let expected = json!([
        { "op": "add", "path": "/spec/containers/0/env", "value": env },
        { "op": "add", "path": "/metadata/annotations", "value": record },
    ]);
    assert_eq!([first, patch(&bad, Value::Null).unwrap()], [expected.clone(), expected]);
    assert!(gate.get("/metrics").contains("imglint_fixes_total{rule=\"nccl-plugin-unreachable\"} 1\n"));

    let mut beside_unread = bad.clone();
    let other = pod("absent", json!({ "name": "other" }))["spec"]["containers"][0].take();
    beside_unread["spec"]["containers"].as_array_mut().unwrap().push(other);
    let job = json!({ "apiVersion": "batch/v1", "kind": "Job", "spec": { "template": { "spec": bad["spec"] } } });
    let unseen = pod("v1", json!({ "envFrom": [{ "configMapRef": { "name": "settings" } }] }));
    for object in [pod("v1", json!({ "env": env })), pod("v2", Value::Null), beside_unread, job, unseen] {
        assert_eq!(patch(&object, Value::Null), None, "{object}");
    }
    assert_eq!(patch(&bad, json!({ "operation": "UPDATE" })), None);
}
