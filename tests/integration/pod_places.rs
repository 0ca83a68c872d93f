//! The signs by which a pod shows its fabric and its GPU, and whether it can use the fabric.

use serde_json::{Value, json};

use crate::pods::{UNREACHABLE, run, verdict};
use crate::support::*;

const TYPE: &str = "node.kubernetes.io/instance-type";

fn merge(base: &mut Value, more: &Value) {
    match (base.as_object_mut(), more.as_object()) {
        (Some(base), Some(more)) => more.iter().for_each(|(key, it)| merge(base.entry(key).or_insert(Value::Null), it)),
        _ => *base = more.clone(),
    }
}

/// A pod template with eight GPUs. `more` goes into its spec, but for `container` and `metadata`.
fn template(more: &Value) -> Value {
    let mut container = json!({ "name": "main", "image": "app", "resources": { "limits": { "nvidia.com/gpu": 8 } } });
    merge(&mut container, more.get("container").unwrap_or(&json!({})));
    let mut spec = more.clone();
    spec["containers"] = [container].into_iter().chain(more.get("sidecar").cloned()).collect();
    spec.as_object_mut().unwrap().retain(|key, _| !["container", "sidecar", "metadata"].contains(&key.as_str()));
    json!({ "metadata": more["metadata"], "spec": spec })
}

/// On four nodes.
fn job(name: usize, more: &Value) -> Value {
    let roles = json!({ "Worker": { "replicas": 4, "template": template(more) } });
    json!({ "kind": "PyTorchJob", "metadata": { "name": name.to_string() }, "spec": { "pytorchReplicaSpecs": roles } })
}

fn main_containers(image: &Image, objects: &[Value], options: &[&str]) -> Vec<Value> {
    let documents: Vec<String> = objects.iter().map(Value::to_string).collect();
    let mut report = run(image, &documents.join("\n---\n"), &[&["--format=json"], options].concat()).json();
    assert_eq!(report["errors"], Value::Null);
    report["pods"].as_array_mut().unwrap().drain(..).filter(|pod| pod["container"] == "main").collect()
}

/// Each case is a job's template and its targets. A `?` follows them if something of its place is not known.
#[track_caller]
fn show(cases: &[(Value, &str)], others: &[Value]) {
    let jobs = cases.iter().enumerate().map(|(number, (more, _))| job(number, more));
    let pods = main_containers(&aws(), &jobs.chain(others.iter().cloned()).collect::<Vec<_>>(), &[]);
    let mut wrong = Vec::new();
    for (number, (more, expected)) in cases.iter().enumerate() {
        let target = |pod: &Value| {
            let is_open = pod["unjudged"].as_array().unwrap().iter().any(|it| it.get("finding").is_none());
            format!("{}{}", pod["target"].as_str().unwrap(), if is_open { "?" } else { "" })
        };
        let shown =
            pods.iter().filter(|pod| pod["name"] == *number.to_string()).map(target).collect::<Vec<_>>().join(" ");
        wrong.extend((shown != *expected).then(|| format!("{more}: {shown}, and not {expected}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn on(labels: Value) -> Value {
    json!({ "nodeSelector": labels, "container": { "securityContext": { "privileged": true } } })
}

fn asking(resource: &str) -> Value {
    json!({ "container": { "resources": { "limits": { resource: 1 } } } })
}

fn annotated(key: &str, value: &str) -> Value {
    json!({ "metadata": { "annotations": { key: value } } })
}

fn mounting(host: &str, at: &str) -> Value {
    let container = json!({ "volumeMounts": [{ "name": "v", "mountPath": at }] });
    json!({ "volumes": [{ "name": "v", "hostPath": { "path": host } }], "container": container })
}

fn running(script: &str) -> Value {
    json!({ "container": { "command": ["bash", "-c", script] } })
}

fn both(mut a: Value, b: Value) -> Value {
    merge(&mut a, &b);
    a
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({ "kind": kind, "metadata": { "name": name }, "spec": spec })
}

#[test]
fn each_vendors_instance_types_give_the_fabric_and_the_gpu() {
    let types = [
        ("ml.p5en.48xlarge", "p5en"),
        ("p6-b200.48xlarge", "p6-b200"),
        ("g6e.12xlarge", "aws-efa,l40s"),
        ("g6e.xlarge", "l40s"),
        ("g7e.2xlarge", "rtx-pro-6000"),
        ("a3-highgpu-1g", "gke,h100"),
        ("a3-highgpu-8g", "gke,h100,gke-tcpx"),
        ("a3-megagpu-8g", "gke,h100,gke-tcpxo"),
        ("a3-ultragpu-8g", "gke,h200,gke-gib"),
        ("Standard_ND96asr_v4", "infiniband,a100"),
        ("Standard_ND96amsr_A100_v4", "a100,infiniband"),
        ("standard_nd96isr_h200_v5", "h200,infiniband"),
        ("Standard_ND96is_MI300X_v5", "mi300x"),
        ("Standard_NC80adis_H100_v5", "h100"),
        ("Standard_NC24ads_A100_v4", "a100"),
        ("BM.GPU4.8", "roce,a100"),
        ("BM.GPU.H100T.8", "h100,roce"),
        ("BM.GPU.B200.8", "b200,roce"),
        ("VM.GPU.A10.1", "a10"),
        ("gd-8xh200ib-i128", "h200,infiniband"),
        ("gd-8xl40s-i128", "l40s"),
        ("gpu-h100-sxm", "h100,infiniband"),
    ];
    show(&types.map(|(name, targets)| (on(json!({ TYPE: name })), targets)), &[]);
}

#[test]
fn other_labels_and_affinities_give_them_too() {
    let terms = |terms: Value| {
        let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } });
        json!({ "affinity": { "nodeAffinity": required } })
    };
    let test =
        |key: &str, operator: &str, values: &[&str]| json!({ "key": key, "operator": operator, "values": values });
    let term = |tests: &[Value]| json!({ "matchExpressions": tests });
    let product = "nvidia.com/gpu.product";
    let family = "karpenter.k8s.aws/instance-family";
    let p4d_or_p5 = test(TYPE, "In", &["p4d.24xlarge", "p5.48xlarge"]);
    let requirements = json!({ "template": { "spec": { "requirements": [test(family, "In", &["p5e"])] } } });
    show(
        &[
            (on(json!({ "beta.kubernetes.io/instance-type": "p4de.24xlarge" })), "p4de"),
            (on(json!({ "eks.amazonaws.com/instance-family": "p5" })), "p5"),
            (on(json!({ family: "g6e" })), "l40s,aws-efa"),
            (on(json!({ family: "g6e", "karpenter.k8s.aws/instance-size": "xlarge" })), "l40s"),
            (on(json!({ "karpenter.k8s.aws/instance-gpu-name": "h200" })), "h200"),
            (on(json!({ "karpenter.sh/nodepool": "gpus" })), "p5e"),
            (on(json!({ "cloud.google.com/compute-class": "big" })), "gke,b200,gke-gib"),
            (on(json!({ "gpu.nvidia.com/class": "A100_PCIE_80GB" })), "a100"),
            (on(json!({ "nebius.com/gpu-name": "B300" })), "b300"),
            (on(json!({ product: "NVIDIA-GH200-480GB" })), "gh200"),
            (on(json!({ product: "NVIDIA-RTX-A1000" })), "nvidia"),
            (on(json!({ "example.com/team": "h100" })), "nvidia"),
            (terms(json!([term(&[test("topology.nebius.com/gpu-cluster-id", "Exists", &[])])])), "infiniband"),
            (terms(json!([term(&[test(TYPE, "NotIn", &["p5.48xlarge"])])])), "nvidia"),
            (terms(json!([term(&[p4d_or_p5.clone(), test(TYPE, "NotIn", &["p5.48xlarge"])])])), "p4d"),
            (
                terms(json!([
                    term(&[test(TYPE, "In", &["p4d.24xlarge"])]),
                    term(&[test(product, "In", &["NVIDIA-B200"])])
                ])),
                "p4d b200",
            ),
            (both(terms(json!([term(&[p4d_or_p5])])), on(json!({ TYPE: "p5.48xlarge" }))), "p5"),
        ],
        &[
            object("NodePool", "gpus", requirements),
            object("ComputeClass", "big", json!({ "priorities": [{ "machineType": "a4-highgpu-8g" }] })),
        ],
    );
}

#[test]
fn devices_mounts_sidecars_and_variables_give_the_fabric() {
    let gke = |network: &str| {
        annotated(
            "networking.gke.io/interfaces",
            &json!([{ "network": "default" }, { "network": network }]).to_string(),
        )
    };
    let devices = || mounting("/dev/infiniband", "/dev/infiniband");
    let env = |name: &str, value: &str| json!({ "container": { "env": [{ "name": name, "value": value }] } });
    let daemon = json!({ "sidecar": { "name": "tcpx-daemon", "image": "app" } });
    show(
        &[
            (asking("nvidia.com/sriov-rdma-vf"), "infiniband"),
            (asking("nvidia.com/roce_gdr"), "roce"),
            (asking("example.com/video-processor"), "nvidia"),
            (asking("example.com/libib2"), "nvidia"),
            (asking("nvidia.com/sriov_resource"), "nvidia?"),
            (both(asking("nvidia.com/rdma-vf"), on(json!({ TYPE: "BM.GPU.H100.8" }))), "h100,roce"),
            (devices(), "infiniband"),
            (both(devices(), on(json!({ TYPE: "p5.48xlarge" }))), "p5"),
            (both(devices(), env("FI_PROVIDER", "efa")), "aws-efa"),
            (mounting("/home/kubernetes/bin/nvidia/lib64", "/usr/local/nvidia/lib64"), "gke"),
            (mounting("/run/tcpx", "/tmp"), "gke-tcpx"),
            (daemon, "gke-tcpx"),
            (gke("additional-rdma-0"), "gke-gib"),
            (gke("fast"), "gke-gib"),
            (gke("storage"), "gke"),
            (env("NCCL_FASTRAK_CTRL_DEV", "eth0"), "gke-tcpxo"),
            (env("NCCL_IB_HCA", "=mlx5_0,mlx5_1"), "infiniband"),
            (env("NCCL_IB_HCA", "^docker0,lo"), "nvidia"),
            (env("NCCL_IB_HCA", ""), "nvidia"),
            (running("export NCCL_IB_HCA=\"bnxt_re0\"; torchrun a.py"), "roce"),
            (running("mpirun -genv NCCL_IB_HCA ibp a"), "infiniband"),
            (running("# NCCL_IB_HCA=mlx5\ntorchrun a.py"), "nvidia"),
            (running("NCCL_IB_HCA=mlx5 NCCL_IB_DISABLE=1 torchrun a.py"), "nvidia"),
        ],
        &[
            object("Network", "fast", json!({ "parametersRef": { "name": "fast" } })),
            object("GKENetworkParamSet", "fast", json!({ "deviceMode": "RDMA" })),
        ],
    );
}

#[test]
fn policies_and_networks_say_which_devices_have_rdma() {
    let policy =
        |name: &str, more: Value| object("SriovNetworkNodePolicy", name, both(json!({ "resourceName": name }), more));
    let shared =
        json!({ "configList": [{ "resourceName": "shared_a", "selectors": { "linkTypes": ["infiniband"] } }] });
    let passed = json!({ "resourceList": [{ "resourceName": "whole", "selectors": { "isRdma": true } }] });
    let plugins = json!({ "rdmaSharedDevicePlugin": { "config": shared.to_string() }, "sriovDevicePlugin": { "config": passed.to_string() } });
    let mut rail = object("NetworkAttachmentDefinition", "rail", json!({ "config": "{\"type\": \"sriov\"}" }));
    rail["metadata"]["annotations"] = json!({ "k8s.v1.cni.cncf.io/resourceName": "openshift.io/a" });
    let networks = |list: &str| annotated("k8s.v1.cni.cncf.io/networks", list);
    show(
        &[
            (asking("openshift.io/a"), "roce"),
            (asking("openshift.io/b"), "infiniband"),
            (asking("openshift.io/rdma_off"), "nvidia"),
            (asking("example.com/shared_a"), "infiniband"),
            (asking("nvidia.com/whole"), "roce"),
            (networks("vlan, other/rail@net1"), "roce"),
            (networks(r#"[{"name": "made"}]"#), "infiniband"),
            (networks("rdma-in-name-only"), "nvidia"),
            (networks("roce-p2"), "roce"),
            (networks("vlan"), "nvidia?"),
        ],
        &[
            policy("a", json!({ "isRdma": true })),
            policy("b", json!({ "isRdma": true, "linkType": "IB" })),
            policy("rdma_off", json!({ "isRdma": false })),
            object("NicClusterPolicy", "nics", plugins),
            object("SriovNetwork", "made", json!({ "resourceName": "b" })),
            object("NetworkAttachmentDefinition", "rdma-in-name-only", json!({ "config": "{\"type\": \"macvlan\"}" })),
            rail,
        ],
    );
}

#[test]
fn claims_lead_through_their_classes_to_the_fabric_and_the_gpu() {
    let selectors = |expression: &str| json!([{ "cel": { "expression": expression } }]);
    let request = |class: &str, expression: &str| json!({ "name": class, "exactly": { "deviceClassName": class, "selectors": selectors(expression) } });
    let claim = |name: &str, requests: Value| {
        object("ResourceClaimTemplate", name, json!({ "spec": { "devices": { "requests": requests } } }))
    };
    let using = |name: &str, request: Option<&str>| {
        let container = json!({ "resources": { "claims": [{ "name": "c", "request": request }] } });
        json!({ "resourceClaims": [{ "name": "c", "resourceClaimTemplateName": name }], "container": container })
    };
    let rdma = "device.attributes['dra.net'].rdma";
    let older = json!({ "devices": { "requests": [{ "name": "a", "deviceClassName": "mrdma.google.com" }] } });
    let gpu = request("gpu.nvidia.com", "device.attributes['gpu.nvidia.com'].productName == 'NVIDIA B200'");
    show(
        &[
            (using("both", None), "aws-efa,b200"),
            (using("both", Some("gpu.nvidia.com")), "b200"),
            (using("rdma", None), "infiniband"),
            (both(using("rdma", None), on(json!({ TYPE: "p5.48xlarge" }))), "p5"),
            (using("not-rdma", None), "nvidia"),
            (using("strange", None), "nvidia?"),
            (using("channel", None), "nvidia"),
            (both(using("absent", None), asking("rdma/ib")), "infiniband?"),
            (json!({ "resourceClaims": [{ "name": "c", "source": { "resourceClaimName": "older" } }] }), "gke-gib"),
        ],
        &[
            claim("both", json!([gpu, request("efa.networking.k8s.aws", "true")])),
            claim("rdma", json!([request("nics", &format!("has({rdma}) && {rdma}"))])),
            claim("not-rdma", json!([request("nics", &format!("has({rdma}) && {rdma} == false"))])),
            claim("strange", json!([request("example.com", "true")])),
            object("ResourceClaim", "older", older),
            object("DeviceClass", "nics", json!({ "selectors": selectors("device.driver == 'dra.net'") })),
            object("ComputeDomain", "rack", json!({ "channel": { "resourceClaimTemplate": { "name": "channel" } } })),
        ],
    );
}

#[test]
fn kueue_may_pick_any_flavor_that_has_the_pods_gpus() {
    let flavor = |name: &str, quota: u8| json!({ "name": name, "resources": [{ "name": "nvidia.com/gpu", "nominalQuota": quota }] });
    let groups = json!([
        { "coveredResources": ["nvidia.com/gpu"], "flavors": [flavor("p4d", 8), flavor("p5", 8), flavor("p5e", 0)] },
        { "coveredResources": ["amd.com/gpu"], "flavors": [{ "name": "absent" }] },
    ]);
    let mut objects = vec![
        object("LocalQueue", "team", json!({ "clusterQueue": "all" })),
        object("ClusterQueue", "all", json!({ "resourceGroups": groups })),
    ];
    let labelled =
        |name: &str| object("ResourceFlavor", name, json!({ "nodeLabels": { TYPE: format!("{name}.48xlarge") } }));
    objects.extend(["p4d", "p5", "p5e"].map(labelled));
    let queued = |queue: &str| json!({ "metadata": { "labels": { "kueue.x-k8s.io/queue-name": queue } } });
    show(
        &[
            (queued("team"), "p4d p5"),
            (both(queued("team"), on(json!({ TYPE: "p5.48xlarge" }))), "p5"),
            (queued("absent"), "nvidia?"),
            (both(queued("absent"), asking("rdma/ib")), "infiniband"),
        ],
        &objects,
    );
}

#[test]
fn a_fabric_is_judged_only_for_a_pod_that_can_cross_nodes() {
    let p5 = json!({ "nodeSelector": { TYPE: "p5.48xlarge" } });
    let pod = template(&p5);
    let judged = |object: Value, options: &[&str]| verdict(&main_containers(&efa_fault(), &[object], options)[0]);
    let kind = |kind: &str, spec: Value| judged(object(kind, "a", spec), &[]);
    let bare = |more: Value| both(template(&more), json!({ "kind": "Pod" }));
    let warned = format!("{UNREACHABLE}, warning pod-efa-not-requested");
    let indexed = json!({ "completionMode": "Indexed", "parallelism": 2, "template": pod });
    let group = |size: u8| json!({ "replicas": 4, "leaderWorkerTemplate": { "size": size, "workerTemplate": pod } });
    assert_eq!(kind("Deployment", json!({ "replicas": 3, "template": pod })), "clean");
    assert_eq!(kind("Job", json!({ "parallelism": 2, "template": pod })), "clean");
    assert_eq!(kind("LeaderWorkerSet", group(1)), "clean");
    assert_eq!(kind("PyTorchJob", json!({ "pytorchReplicaSpecs": { "Master": { "template": pod } } })), "clean");
    assert_eq!(judged(bare(p5.clone()), &[]), "clean");
    assert_eq!(judged(bare(json!({})), &["--target", "aws-efa"]), "clean");
    assert_eq!(kind("Job", indexed.clone()), warned);
    assert_eq!(kind("JobSet", json!({ "replicatedJobs": [{ "template": { "spec": indexed } }] })), warned);
    assert_eq!(kind("LeaderWorkerSet", group(2)), warned);
    assert_eq!(judged(bare(both(p5.clone(), running("torchrun --nnodes 1:4 a.py"))), &[]), warned);
    assert_eq!(judged(bare(on(json!({ TYPE: "p5.48xlarge" }))), &[]), UNREACHABLE);
    assert_eq!(
        judged(job(0, &json!({ "nodeSelector": { TYPE: "g5.12xlarge" } })), &[]),
        "warning pod-efa-not-requested"
    );

    let aks = json!({ "nodeSelector": { TYPE: "Standard_ND96isr_H100_v5" } });
    let on_verbs = |object: Value, options: &[&str]| verdict(&main_containers(&base(), &[object], options)[0]);
    assert_eq!(on_verbs(bare(aks.clone()), &[]), "clean");
    assert_eq!(on_verbs(job(0, &aks), &[]), "error verbs-missing, warning pod-fabric-not-requested");
    assert_eq!(on_verbs(job(0, &both(aks, running("NCCL_IB_HCA=mlx5 torchrun a.py"))), &[]), "error verbs-missing");
    assert_eq!(on_verbs(bare(json!({})), &["--target", "infiniband"]), "error verbs-missing");

    let alone = main_containers(&efa_fault(), &[bare(p5)], &[]).remove(0);
    assert!(alone["target_reason"].as_str().unwrap().starts_with("not judged for EFA"));
    assert_eq!(alone["findings"][0]["fingerprint"], "6a5e7599ad5ceda2");
}

#[test]
fn a_users_target_has_the_same_signs_and_comes_first() {
    let sandbox = Sandbox::new();
    let signs = "kubernetes = { device-classes = ['fast'], networks = ['rail-*'], instance-types = ['big.*'], variables = ['SITE=ours'] }";
    let rules = sandbox.write("ours.toml", format!("[[target]]\nname = 'ours'\nimplies = ['roce']\n{signs}"));
    let jobs = [
        annotated("k8s.v1.cni.cncf.io/networks", "rail-0"),
        on(json!({ TYPE: "Big.8" })),
        running("SITE=ours torchrun a.py"),
    ];
    let pods = main_containers(&aws(), &jobs.map(|more| job(0, &more)), &["--rules", &rules]);
    assert_eq!(pods.iter().map(|pod| pod["target"].clone()).collect::<Vec<_>>(), ["ours"; 3]);
}

#[test]
fn more_kinds_of_node_than_the_limit_are_owned_up_to() {
    let types: String = (0..40)
        .map(|n| format!("[[target]]\nname = 't{n}'\ninstance.name = 't{n}'\nkubernetes.instance-types = ['t{n}']\n"))
        .collect();
    let sandbox = Sandbox::new();
    let rules = sandbox.write("many.toml", types);
    let test = json!({ "key": TYPE, "operator": "In", "values": (0..40).map(|n| format!("t{n}")).collect::<Vec<_>>() });
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [{ "matchExpressions": [test] }] } });
    let pods =
        main_containers(&aws(), &[job(0, &json!({ "affinity": { "nodeAffinity": required } }))], &["--rules", &rules]);
    assert_eq!(pods.len(), 32);
    assert!(pods[0]["unjudged"][0]["why"].as_str().unwrap().contains("limit of 32"));
}
