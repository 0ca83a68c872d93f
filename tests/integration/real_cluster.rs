//! The chart and the webhook against a real API server.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::project::in_project;
use crate::support::cluster::{Cluster, PROGRAMS};
use crate::support::gate::{Gate, certificate, gpu_pod};
use crate::support::mock_registry::{Reply, Server};
use crate::support::tools::{free_address, lacks, tool, wait_for};
use crate::support::*;

/// Installs the chart, and runs the server as its Deployment would: with those arguments, files and account.
pub fn install(sandbox: &mut Sandbox, cluster: &Cluster, registry: &str) -> Gate {
    let (address, chart) = (free_address(), in_project("deploy/chart"));
    let url = format!("https://{}/validate", address.replace("127.0.0.1", "localhost"));
    let values = json!({
        "registries": [registry], "mode": "enforce", "onUnknown": "deny", "access": { "namespaces": ["ml"] },
        "extraArgs": ["--wait=25", "--remember=0"], "config": { "imglint.toml": "pins = ['nccl>=2.20']" },
        "mutate": { "namespaces": ["mended"] },
        "tls": { "hosts": ["localhost"] }, "webhook": { "url": url, "failurePolicy": "Fail", "timeoutSeconds": 30 },
    });
    cluster.sandbox.write("values.json", values.to_string());
    let installed =
        cluster.run(&format!("helm install imglint {chart} --namespace gate --values values.json")).exits(0);
    assert!(!installed.stderr.contains("PodSecurity"), "{}", installed.stderr);
    let get = |what: &str| cluster.run(&format!("kubectl get {what} --namespace gate --output json")).exits(0).json();
    let secret = get("secret imglint-tls");
    cluster.run(&format!("helm upgrade imglint {chart} --namespace gate --values values.json")).exits(0);
    assert_eq!(get("secret imglint-tls")["data"], secret["data"]);
    for name in ["tls.crt", "tls.key"] {
        sandbox.write(
            &format!("run/imglint/tls/{name}"),
            BASE64_STANDARD.decode(secret["data"][name].as_str().unwrap()).unwrap(),
        );
    }
    sandbox.write("etc/imglint/imglint.toml", get("configmap imglint")["data"]["imglint.toml"].as_str().unwrap());
    sandbox.write("account/token", cluster.run("kubectl create token imglint --namespace gate").exits(0).stdout);
    sandbox.write("account/ca.crt", fs::read(cluster.sandbox.path("api.crt")).unwrap());
    sandbox.set("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    sandbox.set("KUBERNETES_SERVICE_PORT", &cluster.port);
    let arguments: Vec<String> =
        serde_json::from_value(get("deployment imglint")["spec"]["template"]["spec"]["containers"][0]["args"].take())
            .unwrap();
    let here: Vec<String> =
        arguments.iter().map(|word| word.replace("=/", "=").replace("=:8443", &format!("={address}"))).collect();
    let here: Vec<&str> = here.iter().map(String::as_str).chain(["--service-account=account"]).collect();
    Gate::start_with(sandbox, certificate(sandbox, "unused"), &here)
}

#[test]
fn the_api_server_takes_the_chart_denies_a_bad_pod_and_admits_the_fixed_one() {
    if lacks(&PROGRAMS) {
        return;
    }
    let (control, mut sandbox) = (Sandbox::new(), Sandbox::new());
    [efa_fault(), aws()].iter().for_each(|image| drop(sandbox.add(image)));
    let layout = Layout(sandbox.layout.0.clone());
    let registry = Server::start(move |request| match request.header("authorization") {
        login if request.path.contains("/private/") && login != Some("Basic dXNlcjpodW50ZXIy") => {
            Reply::new(401, "").header("WWW-Authenticate", "Basic realm=\"r\"")
        }
        _ => Reply::from_layout(&layout, request),
    });
    let cluster = Cluster::start(&control);
    for namespace in ["gate", "ml", "other", "mended"] {
        cluster.run(&format!("kubectl create namespace {namespace}")).exits(0);
    }
    for namespace in ["gate", "ml", "other", "mended", "kube-system"] {
        cluster.run(&format!("kubectl create serviceaccount default --namespace {namespace}")).exits(0);
        let login = format!("--docker-server={} --docker-username=user --docker-password=hunter2", registry.host);
        cluster.run(&format!("kubectl create secret docker-registry pull {login} --namespace {namespace}")).exits(0);
    }
    cluster.run("kubectl label namespace gate pod-security.kubernetes.io/warn=restricted").exits(0);
    let gate = install(&mut sandbox, &cluster, &registry.host);
    let image = |name: &str| format!("{}/{name}", registry.host);
    let try_in =
        |namespace: &str, pod: &Value| cluster.create(pod, &format!("--namespace {namespace} --dry-run=server"));

    let bad = gpu_pod(&image("public/a:v1"), Value::Null);
    wait_for("the webhook to take effect", || (try_in("ml", &bad).code == 1).then_some(()));
    assert!(gate.logged("review").is_empty());
    let denied = cluster.create(&bad, "--namespace ml").exits(1).says(&[
        "denied the request",
        "nccl-plugin-unreachable",
        "container trainer",
    ]);
    let fix = denied.stderr.split("fix: set LD_LIBRARY_PATH=").nth(1).unwrap().split(' ').next().unwrap();
    let mut fixed = gpu_pod(&image("public/a:v1"), json!({ "env": [{ "name": "LD_LIBRARY_PATH", "value": fix }] }));
    assert_eq!(cluster.create(&fixed, "--namespace ml").exits(0).stderr, "");
    ["gate", "kube-system"].into_iter().for_each(|namespace| drop(try_in(namespace, &bad).exits(0)));
    cluster.run("kubectl label pod train team=a --namespace ml").exits(0);
    cluster
        .run(&format!("kubectl debug train --namespace ml --profile=general --image={}", image("public/a:v1")))
        .exits(1)
        .says(&["nccl-plugin-unreachable"]);
    cluster.run("kubectl delete pod train --namespace ml").exits(0);
    let job = json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "a" }, "spec": { "template": { "spec": bad["spec"] } } });
    try_in(
        "ml",
        &serde_json::from_str(&job.to_string().replace("\"containers\"", "\"restartPolicy\":\"Never\",\"containers\""))
            .unwrap(),
    )
    .exits(1)
    .says(&["nccl-plugin-unreachable"]);

    // In a namespace that the chart names, the same pod is mended and admitted, and then stays as it is.
    let mended = cluster.create(&bad, "--namespace mended --output json").exits(0).json();
    assert_eq!(mended["spec"]["containers"][0]["env"], fixed["spec"]["containers"][0]["env"]);
    let record = &mended["metadata"]["annotations"];
    assert_eq!(record["imglint/fixed"], "trainer: LD_LIBRARY_PATH (nccl-plugin-unreachable)");
    let again = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "again", "annotations": record }, "spec": mended["spec"] });
    let again = cluster.create(&again, "--namespace mended --output json").exits(0).json();
    assert_eq!((&again["spec"], &again["metadata"]["annotations"]), (&mended["spec"], record));

    // A pull secret serves its own pod, where the chart lets imglint read it, and no other.
    let mut private = gpu_pod(&image("private/a:v2"), Value::Null);
    private["spec"]["imagePullSecrets"] = json!([{ "name": "absent" }, { "name": "pull" }]);
    try_in("ml", &private).exits(0);
    try_in("other", &private).exits(1).says(&["access denied", "cannot use the pull secret pull", "403"]);
    try_in("ml", &gpu_pod(&image("private/a:v2"), Value::Null)).exits(1).says(&["access denied"]);

    // A template has its service account's pull secrets, as its pods will.
    cluster.create(&json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": "puller" }, "imagePullSecrets": [{ "name": "pull" }] }), "--namespace ml").exits(0);
    let job_of = |account: &str| {
        let mut spec = gpu_pod(&image("private/a:v2"), Value::Null)["spec"].take();
        spec["restartPolicy"] = "Never".into();
        spec["serviceAccountName"] = account.into();
        json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "a" }, "spec": { "template": { "spec": spec } } })
    };
    try_in("ml", &job_of("puller")).exits(0);
    try_in("ml", &job_of("default")).exits(1).says(&["access denied"]);
    try_in("other", &job_of("puller")).exits(1).says(&["cannot read the service account puller", "403"]);

    // Every login that fits is tried.
    let auths = json!({ "auths": { image("private"): { "auth": "dXNlcjpvbGQ=" }, format!("https://{}/v2/", registry.host): { "auth": "dXNlcjpodW50ZXIy" } } });
    cluster.sandbox.write("logins.json", auths.to_string());
    cluster
        .run("kubectl create secret docker-registry both --from-file=.dockerconfigjson=logins.json --namespace ml")
        .exits(0);
    private["spec"]["imagePullSecrets"] = json!([{ "name": "both" }]);
    try_in("ml", &private).exits(0);

    // envFrom is resolved, and a Secret that sets nothing relevant hides no fault.
    cluster
        .run(&format!("kubectl create configmap paths --from-literal=LD_LIBRARY_PATH={fix} --namespace ml"))
        .exits(0);
    cluster.run("kubectl create secret generic token --from-literal=HF_TOKEN=hunter2 --namespace ml").exits(0);
    let from = |sources: Value| gpu_pod(&image("public/a:v1"), json!({ "envFrom": sources }));
    try_in("ml", &from(json!([{ "secretRef": { "name": "token" } }]))).exits(1).says(&["nccl-plugin-unreachable"]);
    fixed = from(json!([{ "secretRef": { "name": "token" } }, { "configMapRef": { "name": "paths" } }]));
    assert_eq!(try_in("ml", &fixed).exits(0).stderr, "");
    try_in("other", &fixed).exits(0).says(&["Warning: imglint: unknown[", "cannot read the ConfigMap paths", "403"]);
    assert!(!gate.log_text().contains("hunter2"));

    cluster.run("kubectl auth can-i list secrets --namespace ml --as system:serviceaccount:gate:imglint").exits(1);
    let scan =
        cluster.run(&format!("kubectl apply --namespace gate --filename {}", in_project("deploy/scan"))).exits(0);
    assert!(scan.stdout.lines().count() == 3 && scan.stderr.is_empty(), "{}", scan.stderr);
    let usual = format!(
        "helm install other {} --namespace other --set access.allNamespaces=true,events.secretName=a,cache.claimName=b",
        in_project("deploy/chart")
    );
    cluster.run(&usual).exits(0);
}

#[test]
fn the_charts_port_and_user_can_be_changed_and_openshift_chooses_the_user() {
    if lacks(&["helm"]) {
        return;
    }
    let render = |options: &[&str]| tool("helm", &[&["template", &in_project("deploy/chart")], options].concat());
    let changed = render(&["--set=port=10250,user=1000700000"]);
    let parts = ["--listen=:10250", "containerPort: 10250", "port: \"10250\"", "runAsUser: 1000700000"];
    assert!(parts.iter().all(|part| changed.contains(part)) && !changed.contains(":8443"), "{changed}");
    assert!(render(&[]).contains("runAsUser: 65532"));
    for options in ["--set=user=null", "--api-versions=security.openshift.io/v1"] {
        let text = render(&[options]);
        assert!(text.contains("runAsNonRoot: true") && !text.contains("runAsUser") && !text.contains("fsGroup"));
    }
}
