//! The webhook on objects that refer to others.

use serde_json::{Value, json};

use crate::project::in_project;
use crate::real_cluster::install;
use crate::support::cluster::{Cluster, PROGRAMS};
use crate::support::gate::{Gate, gpu_pod, review_of};
use crate::support::mock_registry::{Reply, Server};
use crate::support::tools::{lacks, wait_for};
use crate::support::*;

const UNREACHABLE: &str = "nccl-plugin-unreachable";

/// It has the faulty image, whose name is returned too.
fn registry(sandbox: &Sandbox) -> (Server, String) {
    sandbox.add(&efa_fault());
    let layout = Layout(sandbox.layout.0.clone());
    let server = Server::start(move |request| Reply::from_layout(&layout, request));
    let image = format!("{}/public/a:v1", server.host);
    (server, image)
}

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

/// A kind of an operator that is not there, and takes any fields.
fn define(cluster: &Cluster, version: &str, kind: &str, plural: &str, scope: &str) {
    let (group, version) = version.split_once('/').unwrap();
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let versions = json!([{ "name": version, "served": true, "storage": true, "schema": schema }]);
    let spec =
        json!({ "group": group, "scope": scope, "names": { "kind": kind, "plural": plural }, "versions": versions });
    let name = format!("{plural}.{group}");
    cluster.create(&object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, spec), "").exits(0);
    wait_for("the kind to be served", || (cluster.run(&format!("kubectl get {name}")).code == 0).then_some(()));
}

#[test]
fn the_gate_follows_claims_runtimes_queues_and_policies_in_a_real_cluster() {
    if lacks(&PROGRAMS) {
        return;
    }
    let control = Sandbox::new();
    let mut sandbox = Sandbox::new();
    let (registry, image) = registry(&sandbox);
    let cluster = Cluster::start(&control);
    for namespace in ["gate", "ml", "other"] {
        cluster.run(&format!("kubectl create namespace {namespace}")).exits(0);
        cluster.run(&format!("kubectl create serviceaccount default --namespace {namespace}")).exits(0);
    }
    let trainer = "trainer.kubeflow.org/v1alpha1";
    // An older Kueue, so that the newer version is tried in vain.
    let kueue = "kueue.x-k8s.io/v1beta1";
    let sriov = "sriovnetwork.openshift.io/v1";
    define(&cluster, trainer, "TrainJob", "trainjobs", "Namespaced");
    define(&cluster, trainer, "ClusterTrainingRuntime", "clustertrainingruntimes", "Cluster");
    define(&cluster, kueue, "LocalQueue", "localqueues", "Namespaced");
    define(&cluster, kueue, "ClusterQueue", "clusterqueues", "Cluster");
    define(&cluster, kueue, "ResourceFlavor", "resourceflavors", "Cluster");
    define(&cluster, sriov, "SriovNetworkNodePolicy", "sriovnetworknodepolicies", "Namespaced");
    let _gate = install(&mut sandbox, &cluster, &registry.host);
    let create =
        |namespace: &str, object: Value| drop(cluster.create(&object, &format!("--namespace {namespace}")).exits(0));
    let try_in = |namespace: &str, it: &Value| cluster.create(it, &format!("--namespace {namespace} --dry-run=server"));
    wait_for("the webhook to take effect", || (try_in("ml", &gpu_pod(&image, Value::Null)).code == 1).then_some(()));

    let dra = "resource.k8s.io/v1";
    let is_efa = "device.attributes['dra.net'].pciDevice == 'Elastic Fabric Adapter (EFA)'";
    let requests = json!([{ "name": "a", "exactly": { "deviceClassName": "fast" } }]);
    let template =
        object(dra, "ResourceClaimTemplate", "nics", json!({ "spec": { "devices": { "requests": requests } } }));
    let mut claiming = gpu_pod(&image, json!({ "resources": { "claims": [{ "name": "c" }] } }));
    claiming["spec"]["resourceClaims"] = json!([{ "name": "c", "resourceClaimTemplateName": "nics" }]);
    try_in("ml", &claiming).exits(0).says(&["the ResourceClaimTemplate nics is not among"]);
    create("ml", object(dra, "DeviceClass", "fast", json!({ "selectors": [{ "cel": { "expression": is_efa } }] })));
    create("ml", template.clone());
    create("other", template);
    wait_for("the claim to be found", || try_in("ml", &claiming).stderr.contains(UNREACHABLE).then_some(()));
    try_in("other", &claiming).exits(0).says(&["cannot read the ResourceClaimTemplate nics", "403"]);

    let gpus = json!({ "limits": { "nvidia.com/gpu": 8 } });
    let pod = json!({ "spec": { "containers": [{ "name": "node", "image": image, "resources": gpus }] } });
    let jobs = json!([{ "name": "node", "template": { "spec": { "template": pod } } }]);
    create(
        "ml",
        object(
            trainer,
            "ClusterTrainingRuntime",
            "torch",
            json!({ "template": { "spec": { "replicatedJobs": jobs } } }),
        ),
    );
    let groups = json!([{ "coveredResources": ["nvidia.com/gpu"], "flavors": [{ "name": "p5" }] }]);
    create("ml", object(kueue, "LocalQueue", "team", json!({ "clusterQueue": "all" })));
    create("ml", object(kueue, "ClusterQueue", "all", json!({ "resourceGroups": groups })));
    create(
        "ml",
        object(
            kueue,
            "ResourceFlavor",
            "p5",
            json!({ "nodeLabels": { "node.kubernetes.io/instance-type": "p5.48xlarge" } }),
        ),
    );
    let mut job =
        object(trainer, "TrainJob", "a", json!({ "runtimeRef": { "name": "torch" }, "trainer": { "numNodes": 2 } }));
    assert_eq!(try_in("ml", &job).exits(0).stderr, "");
    job["metadata"]["labels"] = json!({ "kueue.x-k8s.io/queue-name": "team" });
    try_in("ml", &job).exits(1).says(&[UNREACHABLE, "pod-efa-not-requested"]);

    create("other", object(sriov, "SriovNetworkNodePolicy", "rail", json!({ "resourceName": "rail", "isRdma": true })));
    let resources = json!({ "limits": { "nvidia.com/gpu": 8, "openshift.io/rail": 1 } });
    let on_rail =
        gpu_pod(&image, json!({ "resources": resources, "env": [{ "name": "NCCL_IB_DISABLE", "value": "1" }] }));
    try_in("ml", &on_rail).exits(1).says(&["error[infiniband-disabled]"]);

    // The chart's roles cover every kind that is looked up.
    let kinds: toml::Value =
        toml::from_str(&std::fs::read_to_string(in_project("rules/cluster-kinds.toml")).unwrap()).unwrap();
    let roles =
        cluster.run("kubectl get clusterrole gate-imglint gate-imglint-cluster-objects --output json").exits(0).json();
    let rules: Vec<&Value> =
        roles["items"].as_array().unwrap().iter().flat_map(|it| it["rules"].as_array().unwrap()).collect();
    for kind in kinds["kinds"].as_array().unwrap() {
        let covers = |rule: &&Value| {
            rule["apiGroups"][0] == kind["group"].as_str().unwrap()
                && rule["resources"].as_array().unwrap().contains(&json!(kind["resource"]))
        };
        assert!(rules.iter().any(covers), "{kind}");
    }
}

#[test]
fn the_gate_reads_what_pod_reads_and_owns_up_to_the_rest() {
    let sandbox = Sandbox::new();
    let (registry, image) = registry(&sandbox);
    let gate =
        Gate::start(&sandbox, &["--registry", &registry.host, "--mode=enforce", "--wait=25", "--fail-on-unknown"]);
    let denial = |answer: Value| answer["status"]["message"].as_str().unwrap_or("allowed").to_owned();
    let made = gpu_pod(&image, Value::Null).to_string();
    let templates = json!([{ "name": "a", "resource": { "action": "create", "manifest": made } }]);
    let workflow = object("argoproj.io/v1alpha1", "Workflow", "a", json!({ "templates": templates }));
    assert!(denial(gate.review(&workflow)).contains(UNREACHABLE));

    let mut alone = gpu_pod(&image, json!({ "resources": { "limits": { "nvidia.com/gpu": 1 } } }));
    alone["spec"]["nodeSelector"] = json!({ "node.kubernetes.io/instance-type": "p5.48xlarge" });
    assert_eq!(denial(gate.review(&alone)), "allowed");
    alone["spec"]["containers"][0]["env"] = json!([{ "name": "PET_NNODES", "value": "2" }]);
    assert!(denial(gate.review(&alone)).contains(UNREACHABLE));

    let job = |resource: &str| {
        let trainer = json!({ "resourcesPerNode": { "limits": { resource: 8 } } });
        object(
            "trainer.kubeflow.org/v1alpha1",
            "TrainJob",
            "a",
            json!({ "runtimeRef": { "name": "torch" }, "trainer": trainer }),
        )
    };
    let on_gpus = job("nvidia.com/gpu");
    assert!(denial(gate.review(&on_gpus)).contains("the ClusterTrainingRuntime torch is not among"));
    assert_eq!(denial(gate.review(&job("cpu"))), "allowed");
    let update = review_of(&on_gpus, json!({ "operation": "UPDATE", "oldObject": on_gpus }));
    assert_eq!(denial(gate.ask(&update)), "allowed");

    let service =
        json!({ "resources": { "limits": { "gpu": "1" } }, "extraPodSpec": { "mainContainer": { "image": image } } });
    let services: Value = (0..200).map(|number| (number.to_string(), service.clone())).collect();
    let envs: Value = (0..5000).map(|number| json!({ "name": format!("A{number}") })).collect();
    let wide =
        object("nvidia.com/v1alpha1", "DynamoGraphDeployment", "a", json!({ "envs": envs, "services": services }));
    assert!(denial(gate.review(&wide)).contains("limit of 32 MiB"));
}
