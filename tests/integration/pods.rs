//! `imglint pod`

use std::fs::File;

use serde_json::{Value, json};

use crate::ci_formats::assert_valid_sarif;
use crate::support::gate::gpu_pod;
use crate::support::*;

pub const GOOD_PATH: &str = "/opt/amazon/ofi-nccl/lib:/opt/amazon/efa/lib";
pub const UNREACHABLE: &str = "error nccl-plugin-unreachable";
const EFA_LIMITS: &str = "resources: {limits: {nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 32}}";

/// The manifests name the image `app`.
pub fn run(image: &Image, manifests: &str, options: &[&str]) -> Run {
    let sandbox = Sandbox::new();
    sandbox.write("pod.yaml", manifests);
    sandbox.run(&[&["pod", "pod.yaml", "--image", &format!("app={}", sandbox.add(image))], options].concat())
}

fn pods(image: &Image, manifests: &str, options: &[&str]) -> Vec<Value> {
    run(image, manifests, &[&["--format", "json"], options].concat()).json()["pods"].as_array().unwrap().clone()
}

/// Its errors and warnings, or else whether anything is unknown.
pub fn verdict(pod: &Value) -> String {
    let findings = pod["findings"].as_array().unwrap();
    let faults = findings.iter().filter(|it| it["severity"] != "note");
    let faults: Vec<_> =
        faults.map(|it| format!("{} {}", it["severity"].as_str().unwrap(), it["rule"].as_str().unwrap())).collect();
    match () {
        () if !faults.is_empty() => faults.join(", "),
        () if findings.iter().any(|it| it["unknown"] == true) => "unknown".into(),
        () => "clean".into(),
    }
}

/// One container with `more`, in a pod with `spec`, beside `others`.
fn judge(image: &Image, more: Value, spec: Value, others: &[Value]) -> String {
    let mut pod = gpu_pod("app:1", more);
    pod["spec"].as_object_mut().unwrap().extend(spec.as_object().cloned().unwrap_or_default());
    let documents: Vec<String> = [&pod].into_iter().chain(others).map(Value::to_string).collect();
    verdict(pods(image, &documents.join("\n---\n"), &[]).last().unwrap())
}

fn config_map(name: &str, data: Value) -> Value {
    json!({ "kind": "ConfigMap", "metadata": { "name": name }, "data": data })
}

#[test]
fn a_reference_to_the_images_variable_is_caught_at_its_line() {
    for reference in ["$(LD_LIBRARY_PATH)", "$LD_LIBRARY_PATH", "${LD_LIBRARY_PATH}"] {
        let manifest = format!(
            "# a comment\napiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\nspec:\n  containers:\n  - name: main\n    image: app\n    {EFA_LIMITS}\n    env:\n    - name: LD_LIBRARY_PATH\n      value: /extra:{reference}\n"
        );
        for saved in [manifest.clone(), format!("\u{feff}{}", manifest.replace('\n', "\r\n"))] {
            let pod = pods(&aws(), &saved, &[]).remove(0);
            assert_eq!(verdict(&pod), format!("{UNREACHABLE}, warning pod-variable-unexpanded"));
            for finding in pod["findings"].as_array().unwrap() {
                assert_eq!(finding["location"], json!({ "file": "pod.yaml", "line": 12 }));
                assert_eq!(
                    finding["fix"]["actions"][0],
                    format!("set LD_LIBRARY_PATH=/extra:{GOOD_PATH}:{CUDA_PATH} in the container's env")
                );
            }
        }
        run(&aws(), &manifest, &[]).exits(1).says(&["Pod a, container main  pod.yaml:8", "--> pod.yaml:12"]);
        run(&aws(), &manifest, &["--format=github"]).exits(1).says(&["::warning file=pod.yaml,line=12,"]);
    }
}

#[test]
fn variables_are_made_as_the_kubelet_makes_them() {
    let maps = [
        config_map("good", json!({ "LD_LIBRARY_PATH": GOOD_PATH })),
        config_map("bad", json!({ "LD_LIBRARY_PATH": "/x", "PATH": GOOD_PATH })),
    ];
    let secret = json!({ "kind": "Secret", "metadata": { "name": "token" }, "stringData": { "HF_TOKEN": "a" } });
    let (from, path) = (
        |name: &str| json!({ "configMapRef": { "name": name } }),
        |value: &str| json!({ "name": "LD_LIBRARY_PATH", "value": value }),
    );
    let key = |name: &str, key: &str| json!([{ "name": "LD_LIBRARY_PATH", "valueFrom": { "configMapKeyRef": { "name": name, "key": key, "optional": true } } }]);
    let unexpanded = format!("{UNREACHABLE}, warning pod-variable-unexpanded");
    for (more, expected) in [
        (json!({}), UNREACHABLE),
        (json!({ "env": [path(GOOD_PATH)] }), "clean"),
        (json!({ "env": [path(GOOD_PATH), { "name": "LD_LIBRARY_PATH" }] }), UNREACHABLE),
        (json!({ "env": [{ "name": "A", "value": GOOD_PATH }, path("/x:$(A)")] }), "clean"),
        (json!({ "env": [path("/x:$(A)"), { "name": "A", "value": GOOD_PATH }] }), &unexpanded),
        (json!({ "env": [{ "name": "A", "value": GOOD_PATH }, path("/x:$$(A)")] }), &unexpanded),
        (json!({ "env": [path(&format!("{GOOD_PATH}:$LD_LIBRARY_PATH"))] }), "warning pod-variable-unexpanded"),
        (json!({ "envFrom": [from("bad"), from("good")], "env": [path("/x:$(LD_LIBRARY_PATH)")] }), "clean"),
        (json!({ "envFrom": [from("good"), from("bad")] }), UNREACHABLE),
        (json!({ "envFrom": [{ "prefix": "LD_LIBRARY_", "configMapRef": { "name": "bad" } }] }), "clean"),
        (json!({ "envFrom": [from("unseen")] }), "unknown"),
        (json!({ "envFrom": [from("unseen")], "env": [path("$(LD_LIBRARY_PATH)")] }), "unknown"),
        (
            json!({ "envFrom": [{ "prefix": "APP_", "secretRef": { "name": "unseen" } }], "env": [path("$(APP_LIBS)")] }),
            "unknown",
        ),
        (
            json!({ "envFrom": [{ "prefix": "APP_", "configMapRef": { "name": "unseen" } }, { "secretRef": { "name": "token" } }] }),
            UNREACHABLE,
        ),
        (json!({ "env": key("good", "LD_LIBRARY_PATH") }), "clean"),
        (json!({ "env": key("good", "absent") }), UNREACHABLE),
        (json!({ "env": key("unseen", "a") }), "unknown"),
        (
            json!({ "env": [{ "name": "HF_TOKEN", "valueFrom": { "secretKeyRef": { "name": "a", "key": "b" } } }] }),
            UNREACHABLE,
        ),
    ] {
        assert_eq!(
            judge(&dormant_aws(), more.clone(), Value::Null, &[&maps[..], std::slice::from_ref(&secret)].concat()),
            expected,
            "{more}"
        );
    }
}

#[test]
fn the_command_decides_how_it_starts() {
    let export = format!("export LD_LIBRARY_PATH={GOOD_PATH}:$LD_LIBRARY_PATH");
    let image = dormant_aws()
        .entrypoint(&export)
        .file("/etc/profile", export.as_str())
        .program("/run.sh", format!("#!/bin/sh\n{export}\ntorchrun a.py\n"))
        .program("/setup.sh", format!("#!/bin/sh\n{export}\n"));
    let shell = |flags: &str, script: &str| json!({ "command": ["/bin/bash", flags], "args": [script] });
    for (more, expected) in [
        (json!({ "args": ["python", "a.py"] }), "clean"),
        (json!({ "command": ["python", "/run.sh"] }), UNREACHABLE),
        (json!({ "command": ["/run.sh"] }), "clean"),
        (json!({ "command": ["env", format!("LD_LIBRARY_PATH={GOOD_PATH}"), "python"] }), "clean"),
        (shell("-c", "torchrun a.py"), UNREACHABLE),
        (shell("-lc", "torchrun a.py"), "clean"),
        (
            shell("-c", &format!("python get.py; {export}; torchrun --node-rank $(RANK) a.py 2>&1 | tee log; sleep 9")),
            "clean",
        ),
        (shell("-c", &format!("torchrun a.py; {export}")), UNREACHABLE),
        (shell("-c", &format!("LD_LIBRARY_PATH={GOOD_PATH} python a.py & wait")), "clean"),
        (shell("-c", "chmod +x /run.sh && torchrun a.py"), UNREACHABLE),
        (shell("-c", "cd / && ./run.sh"), "clean"),
        (shell("-c", "bash /setup.sh; torchrun a.py"), UNREACHABLE),
        (shell("-c", "source /setup.sh; torchrun a.py"), "clean"),
        (shell("-c", "eval \"$(cat /run/a)\"; torchrun a.py"), "unknown"),
    ] {
        assert_eq!(judge(&image, more.clone(), Value::Null, &[]), expected, "{more}");
    }
    let by_bash_env = dormant_aws().file("/etc/env.sh", export.as_str()).env("BASH_ENV", "/etc/env.sh");
    assert_eq!(judge(&by_bash_env, shell("-c", "python a.py"), Value::Null, &[]), "clean");
    assert_eq!(judge(&by_bash_env, json!({ "command": ["sh", "-c", "python a.py"] }), Value::Null, &[]), UNREACHABLE);
}

#[test]
fn mounts_the_user_and_the_working_folder_count() {
    let files = config_map(
        "files",
        json!({ "nccl.conf": "NCCL_NET=Socket\n", "run.sh": "#!/bin/sh\nunset LD_LIBRARY_PATH\npython a.py\n" }),
    );
    let mounted = |mut volume: Value, mut mount: Value, command: Value| {
        (volume["name"], mount["name"]) = ("v".into(), "v".into());
        judge(
            &aws(),
            json!({ "volumeMounts": [mount], "command": command }),
            json!({ "volumes": [volume] }),
            std::slice::from_ref(&files),
        )
    };
    let (at, claim, map) = (
        |path: &str| json!({ "mountPath": path }),
        json!({ "persistentVolumeClaim": {} }),
        json!({ "configMap": { "name": "files" } }),
    );
    assert_eq!(mounted(json!({ "emptyDir": {} }), at("/opt/amazon/ofi-nccl"), json!([])), "error nccl-plugin-missing");
    assert_eq!(mounted(json!({ "emptyDir": {} }), at("/dev/shm"), json!([])), "clean");
    assert_eq!(mounted(claim.clone(), at("/opt/amazon"), json!([])), "unknown");
    assert_eq!(mounted(claim.clone(), at("/data"), json!(["torchrun", "/data/a.py"])), "clean");
    assert_eq!(mounted(claim, at("/data"), json!(["/data/run.sh"])), "unknown");
    assert_eq!(
        mounted(map.clone(), json!({ "mountPath": "/etc/nccl.conf", "subPath": "nccl.conf" }), json!([])),
        "error nccl-plugin-bypassed"
    );
    assert_eq!(mounted(map, at("/scripts"), json!(["/scripts/run.sh"])), UNREACHABLE);

    let closed = aws().folder(OFI, 0o750);
    let as_user = |more: Value| judge(&closed, more, json!({ "securityContext": { "runAsUser": 1000 } }), &[]);
    assert!(as_user(json!({})).starts_with("error"));
    assert_eq!(
        [
            as_user(json!({ "securityContext": { "runAsUser": 0 } })),
            as_user(json!({ "securityContext": { "runAsGroup": 0 } }))
        ],
        ["clean"; 2]
    );
    let relative = dormant_aws().env("LD_LIBRARY_PATH", "ofi-nccl/lib:efa/lib");
    let in_folder =
        |folder: &str| judge(&relative, json!({ "workingDir": folder }), Value::Null, &[]).contains(UNREACHABLE);
    assert_eq!([in_folder("/opt/amazon"), in_folder("/opt")], [false, true]);
}

#[test]
fn the_target_comes_from_the_pod_or_the_settings_and_never_from_the_image() {
    let targets = |limits: Value, spec: Value, options: &[&str]| {
        let mut pod = gpu_pod(
            "app",
            json!({ "resources": { "limits": limits }, "volumeMounts": [{ "name": "v", "mountPath": "/opt/amazon" }] }),
        );
        pod["spec"].as_object_mut().unwrap().extend(spec.as_object().cloned().unwrap());
        pods(&efa_fault(), &pod.to_string(), options)
            .iter()
            .map(|it| it["target"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let (efa, rdma, none) = (|| json!({ "vpc.amazonaws.com/efa": "4" }), || json!({ "rdma/hca_a": 1 }), || json!({}));
    let label = "node.kubernetes.io/instance-type";
    let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": [{ "key": label, "operator": "In", "values": ["p5.48xlarge", "p5en.48xlarge"] }] }] });
    assert_eq!(targets(efa(), none(), &[]), "aws-efa");
    assert_eq!(targets(json!({ "vpc.amazonaws.com/efa": 0 }), none(), &[]), "nvidia");
    assert_eq!(targets(rdma(), none(), &[]), "infiniband");
    assert_eq!(targets(json!({ "rdma/roce_gdr": 1 }), none(), &[]), "roce");
    assert_eq!(targets(rdma(), none(), &["--target", "roce,h100"]), "roce,h100");
    assert_eq!(targets(efa(), none(), &["--target", "infiniband", "--target", "p5"]), "aws-efa,p5");
    assert_eq!(targets(efa(), none(), &["--target", "infiniband,h100"]), "aws-efa,h100");
    assert_eq!(targets(none(), json!({ "nodeSelector": { label: "p5en.48xlarge" } }), &["--target", "a100"]), "p5en");
    assert_eq!(
        targets(
            none(),
            json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } } }),
            &[]
        ),
        "p5 p5en"
    );
    assert_eq!(
        targets(none(), json!({ "nodeSelector": { "cloud.google.com/gke-accelerator": "nvidia-b200" } }), &[]),
        "gke,b200"
    );
    assert_eq!(
        targets(efa(), json!({ "volumes": [{ "name": "v", "hostPath": { "path": "/opt/amazon" } }] }), &[]),
        "aws-efa-host,aws-efa"
    );
    let gpu_only = json!({ "resources": { "limits": { "nvidia.com/gpu": 1 } } });
    assert_eq!(
        [efa_fault(), base().verbs().amazon_libfabric()].map(|image| judge(&image, gpu_only.clone(), Value::Null, &[])),
        ["clean"; 2]
    );
    let on_arm = json!({ "kind": "Pod", "spec": { "nodeSelector": { "kubernetes.io/arch": "arm64" }, "containers": [{ "image": "app" }] } });
    run(&aws(), &on_arm.to_string(), &[]).exits(2).says(&["no image for the platform linux/arm64"]);
}

#[test]
fn templates_are_found_in_any_workload() {
    let manifests = format!(
        "kind: PyTorchJob
spec:
  pytorchReplicaSpecs:
    Master: {{template: &pod {{spec: {{initContainers: [{{name: fetch, image: app}}], containers: [{{name: main, image: app, env: , {EFA_LIMITS}}}]}}}}}}
    Worker:
      template:
        <<: *pod
---
---
kind: List
items:
- {{kind: RayCluster, spec: {{headGroupSpec: {{template: &one {{spec: {{containers: [{{name: main, image: app, {EFA_LIMITS}}}]}}}}}}, workerGroupSpecs: [{{groupName: big, template: *one}}]}}}}
- {{kind: JobSet, spec: {{replicatedJobs: [{{name: ranks, template: {{spec: {{template: *one}}}}}}]}}}}
- {{kind: LeaderWorkerSet, spec: {{leaderWorkerTemplate: {{leaderTemplate: *one, workerTemplate: *one}}}}}}
- {{kind: CronJob, spec: {{jobTemplate: {{spec: {{template: *one}}}}}}}}
- {{kind: Service, spec: {{ports: [{{port: 1}}]}}}}
- {{kind: CustomResourceDefinition, spec: {{versions: [{{schema: {{openAPIV3Schema: {{properties: {{spec: {{properties: {{containers: {{type: array}}}}}}}}}}}}}}]}}}}
"
    );
    let found = pods(&efa_fault(), &manifests, &[]);
    let found: Vec<_> = found
        .iter()
        .map(|it| {
            format!("{} {} {} {}", it["kind"], it["role"], it["container"], verdict(it))
                .replace('"', "")
                .replace(UNREACHABLE, "fails")
        })
        .collect();
    let expected = "PyTorchJob Master fetch clean, PyTorchJob Master main fails, PyTorchJob Worker fetch clean, PyTorchJob Worker main fails, \
        RayCluster headGroupSpec main fails, RayCluster big main fails, JobSet ranks main fails, \
        LeaderWorkerSet leaderTemplate main fails, LeaderWorkerSet workerTemplate main fails, CronJob null main fails";
    assert_eq!(found.join(", "), expected);
    assert_valid_sarif(&run(&efa_fault(), &manifests, &["--format=sarif"]).exits(1).json());
}

#[test]
fn an_mpi_jobs_workers_get_what_the_launcher_passes() {
    let worker = |launcher: Value| {
        let template = |container: Value| json!({ "template": { "spec": { "containers": [container] } } });
        let worker = gpu_pod("app", Value::Null)["spec"]["containers"][0].take();
        let job = json!({ "kind": "MPIJob", "spec": { "mpiReplicaSpecs": { "Launcher": template(launcher), "Worker": template(worker) } } });
        verdict(&pods(&dormant_aws(), &job.to_string(), &[])[1])
    };
    let env = json!([{ "name": "LD_LIBRARY_PATH", "value": GOOD_PATH }]);
    assert_eq!(
        worker(json!({ "image": "app", "env": env, "command": ["/opt/bin/mpirun", "-x", "LD_LIBRARY_PATH", "a"] })),
        "clean"
    );
    assert_eq!(worker(json!({ "image": "app", "env": env, "command": ["mpirun", "a"] })), UNREACHABLE);
    assert_eq!(
        worker(
            json!({ "image": "app", "command": ["sh", "-c", format!("mpirun \\\n -x LD_LIBRARY_PATH={GOOD_PATH} a")] })
        ),
        "clean"
    );
    assert_eq!(worker(json!({ "image": "app", "command": ["/launch.sh"] })), "unknown");
    assert_eq!(judge(&dormant_aws(), json!({ "command": ["/usr/sbin/sshd", "-De"] }), Value::Null, &[]), "unknown");
}

#[test]
fn bad_input_names_its_cause_and_is_never_clean() {
    let refused = |manifests: &str, parts: &[&str]| drop(run(&aws(), manifests, &[]).refuses(parts));
    refused("kind: Pod\nspec:\n  a: [\n", &["pod.yaml is not valid YAML", "line "]);
    refused("kind: Pod\nspec:\n{{- if .Values.a }}\n  a: 1\n", &["helm template"]);
    refused("# nothing\n", &["holds no Kubernetes object"]);
    refused("kind: Service\n---\nreplicas: 2\n", &["pod.yaml:3", "no kind"]);
    refused(
        "kind: Pod\nspec:\n  containers:\n  - image: app\n    env:\n      A: b\n",
        &["pod.yaml:6", "spec.containers.0.env", "expected a sequence"],
    );
    let doubling: String = (1..40).map(|n| format!("{{name: A{n}, value: $(A{0})$(A{0})}},", n - 1)).collect();
    refused(
        &format!("kind: Pod\nspec: {{containers: [{{image: app, env: [{{name: A0, value: x}}, {doubling}]}}]}}"),
        &["limit of 4 MiB"],
    );
    let laughs: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    refused(&format!("kind: Pod\na0: &a0 [x]\n{laughs}"), &["pod.yaml"]);
    refused(&format!("kind: Pod\na: {}", "[".repeat(100_000)), &["pod.yaml"]);
    run(&aws(), "kind: Service\n", &[]).exits(0).says(&["nothing was judged"]);

    let unreadable =
        gpu_pod("oci:absent", json!({ "env": [{ "name": "LD_LIBRARY_PATH", "value": "$(LD_LIBRARY_PATH)" }] }));
    let both = format!("{unreadable}\n---\n{}", gpu_pod("app", Value::Null));
    run(&aws(), &both, &[]).exits(2).says(&["pod.yaml:1: oci:absent", "image not judged, 1 warning", "no findings"]);
}

#[test]
fn stdin_baselines_and_house_rules_work_for_pods() {
    let sandbox = Sandbox::new();
    let mut pod = gpu_pod(&sandbox.add(&efa_fault()), json!({ "resources": { "limits": { "nvidia.com/gpu": 8 } } }));
    pod["spec"]["nodeSelector"] = json!({ "node.kubernetes.io/instance-type": "p5.48xlarge" });
    pod["spec"]["containers"][0]["command"] = json!(["torchrun", "--nnodes=2", "a.py"]);
    let file = sandbox.write("manifests/pod.json", pod.to_string());
    let first = Run::of(sandbox.command(&["pod", "--format=json"]).stdin(File::open(file).unwrap()))
        .exits(1)
        .says(&["pod-efa-not-requested", "\"stdin\""]);
    sandbox.write("baseline.json", first.stdout);
    sandbox.run(&["pod", "manifests", "--baseline", "baseline.json"]).exits(0).says(&["2 in the baseline"]);
    let rule = |subject: &str, check: &str| {
        sandbox.write("house.toml", format!("[[rule]]\nid = 'house'\nsubject = '{subject}'\nseverity = 'error'\nsummary = 'Set it'\nrequire.{check}.name = 'NCCL_DEBUG'\n"));
        sandbox.run(&["pod", "manifests", "--rules", "house.toml"])
    };
    rule("pod", "pod-env").exits(1).says(&["error[house]", "the pod does not set NCCL_DEBUG"]);
    rule("pod", "label").refuses(&["house.toml:2", "a check for the subject \"image\""]);
    rule("image", "pod-env").refuses(&["a check for the subject \"pod\""]);
}
