//! The kinds whose operators put a pod together from parts.

use serde_json::{Value, json};

use crate::pods::{GOOD_PATH, run, verdict};
use crate::support::*;

/// `EFA` stands for limits with GPUs and EFA, `MEND` for the variable that leads NCCL to the plugin, and `BREAK` for
/// one that makes it pass the plugin over.
fn filled(manifests: &str) -> String {
    manifests
        .replace("EFA", "{limits: {nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 32}}")
        .replace("MEND", &format!("{{name: LD_LIBRARY_PATH, value: '{GOOD_PATH}'}}"))
        .replace("BREAK", "{name: NCCL_NET, value: Socket}")
        .replace("GOOD_PATH", GOOD_PATH)
}

fn report(manifests: &str) -> Value {
    run(&dormant_aws(), &filled(manifests), &["--format", "json"]).json()
}

/// A line for each container, and for each thing that is not judged.
#[track_caller]
fn gives(manifests: &str, expected: &[&str]) {
    let report = report(manifests);
    assert_eq!(report["errors"], Value::Null);
    let list = |value: &Value| value.as_array().unwrap().clone();
    let mut lines = Vec::new();
    for pod in list(&report["pods"]) {
        let verdict = verdict(&pod).replace("error nccl-plugin-", "");
        lines.push(format!("{} {} {}: {verdict}", pod["role"], pod["container"], pod["target"]).replace('"', ""));
        lines.extend(list(&pod["unjudged"]).iter().map(|it| format!("unjudged: {}", it["why"].as_str().unwrap())));
    }
    lines.extend(list(&report["skipped"]).iter().map(|it| format!("skipped: {}", it["why"].as_str().unwrap())));
    assert_eq!(lines, expected);
}

#[test]
fn dynamo_merges_the_graph_the_service_and_the_main_container() {
    let service = |more: &str, main: &str| {
        let resources = "resources: {limits: {gpu: '8', custom: {vpc.amazonaws.com/efa: '32'}}}";
        format!(
            "{{componentType: worker, {resources}, extraPodSpec: {{mainContainer: {{image: app, {main}}}}}, {more}}}"
        )
    };
    gives(
        &format!(
            "apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
spec:
  envs: [{{name: LD_LIBRARY_PATH, value: /nowhere}}]
  services:
    front: {{componentType: frontend, extraPodSpec: {{mainContainer: {{image: app}}}}}}
    plain: {}
    mended: {}
    shell: {}
    blank: {{componentType: worker}}",
            service("", ""),
            service("envs: [MEND]", ""),
            service("", "args: ['export LD_LIBRARY_PATH=GOOD_PATH; python3 -m dynamo.vllm']"),
        ),
        &[
            "front main nvidia: clean",
            "plain main aws-efa: unreachable",
            "mended main aws-efa: clean",
            "shell main aws-efa: clean",
            "skipped: it names no image",
        ],
    );
    gives(
        &format!("kind: DynamoComponentDeployment\nspec: {}", service("serviceName: one, envs: [MEND, BREAK]", "")),
        &["one main aws-efa: bypassed"],
    );
    gives(
        "apiVersion: nvidia.com/v1beta1
kind: DynamoGraphDeployment
spec:
  env: [MEND]
  components:
  - {name: shared, podTemplate: {spec: {containers: [{name: main, image: app, resources: EFA}]}}}
  - {name: own, podTemplate: {spec: {containers: [{name: main, image: app, resources: EFA, env: [{name: LD_LIBRARY_PATH}]}]}}}
  - name: wide
    multinode: {nodeCount: 2}
    podTemplate: {spec: {nodeSelector: {node.kubernetes.io/instance-type: p5.48xlarge}, containers: [{name: main, image: app, resources: {limits: {nvidia.com/gpu: 8}}}]}}",
        &["shared main aws-efa: clean", "own main aws-efa: unreachable", "wide main p5: warning pod-efa-not-requested"],
    );
}

#[test]
fn a_nim_has_its_image_in_two_parts_and_its_claims_in_its_own_spec() {
    gives(
        "kind: NIMPipeline
spec:
  services:
  - {name: a, enabled: true, spec: {image: {repository: app, tag: 1.7}, resources: EFA}}
  - {name: b, enabled: false, spec: {image: {repository: absent, tag: '1'}}}
  - name: c
    spec:
      image: {repository: app, tag: '1'}
      env: [MEND]
      draResources:
      - claimCreationSpec:
          devices:
          - {name: gpu, attributeSelectors: [{key: productName, op: Equal, value: {stringValue: NVIDIA H200}}]}
          - {name: nic, deviceClassName: efa.networking.k8s.aws}
---
kind: NIMCache
spec: {source: {ngc: {modelPuller: 'app:1'}}}",
        &["a a-ctr aws-efa: unreachable", "c c-ctr aws-efa,h200: clean", "null nim-cache-ctr nvidia: clean"],
    );
}

const TORCH_RUNTIME: &str = "kind: ClusterTrainingRuntime
metadata: {name: torch}
spec:
  template:
    spec:
      replicatedJobs:
      - name: fetch
        template: {spec: {template: {spec: {containers: [{name: fetch, image: app}]}}}}
      - name: node
        template:
          metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
          spec: {template: {spec: {containers: [{name: node, image: 'app:base', env: [MEND], resources: EFA}]}}}
---
kind: TrainJob
";

#[test]
fn a_train_job_goes_on_top_of_its_runtime() {
    let job = |spec: &str, node: &str| {
        let manifests = format!("{TORCH_RUNTIME}spec: {{runtimeRef: {{name: torch}}, {spec}}}");
        gives(&manifests, &["fetch fetch nvidia: clean", &format!("node node {node}")]);
    };
    job("", "aws-efa: clean");
    job("trainer: {env: [BREAK]}", "aws-efa: bypassed");
    let gpus = "trainer: {numNodes: 2, resourcesPerNode: {limits: {nvidia.com/gpu: 8}}}";
    let p5 = "nodeSelector: {node.kubernetes.io/instance-type: p5.48xlarge}";
    job(gpus, "nvidia: clean");
    for change in [
        format!("podSpecOverrides: [{{targetJobs: [{{name: node}}], {p5}}}]"),
        format!("podTemplateOverrides: [{{targetJobs: [{{name: node}}], spec: {{{p5}}}}}]"),
        format!(
            "runtimePatches: [{{trainingRuntimeSpec: {{template: {{spec: {{replicatedJobs: [{{name: node, template: {{spec: {{template: {{spec: {{{p5}}}}}}}}}}}]}}}}}}}}]"
        ),
    ] {
        job(&format!("{gpus}, {change}"), "p5: warning pod-efa-not-requested");
    }
    let missing = "the TrainingRuntime torch is not in the input";
    let of_namespace = "kind: TrainJob\nspec: {runtimeRef: {name: torch, kind: TrainingRuntime}, trainer: ";
    gives(&format!("{of_namespace}{{}}}}"), &[&format!("skipped: {missing}")]);
    gives(
        &format!("{of_namespace}{{image: app, resourcesPerNode: EFA}}}}"),
        &["node node aws-efa: unreachable", &format!("unjudged: {missing}")],
    );
}

#[test]
fn a_finding_points_into_the_object_that_its_value_comes_from() {
    let line = |trainer: &str| {
        let report = report(&format!("{TORCH_RUNTIME}spec:\n  runtimeRef: {{name: torch}}\n  trainer:\n{trainer}"));
        let pod = &report["pods"][1];
        [pod["location"]["line"].clone(), pod["findings"][0]["location"]["line"].clone()]
    };
    assert_eq!(line("    env:\n    - BREAK"), [12, 19]);
    assert_eq!(line("    image: app\n    env:\n    - BREAK"), [18, 20]);
    let malformed = format!("{TORCH_RUNTIME}spec:\n  runtimeRef: {{name: torch}}\n  trainer:\n    env: {{A: b}}");
    run(&aws(), &filled(&malformed), &[]).exits(2).says(&["pod.yaml:18: spec.trainer.env", "name"]);
}

#[test]
fn an_inference_service_goes_on_top_of_the_runtime_that_kserve_chooses() {
    let runtime = |kind: &str, name: &str, priority: u8, more: &str| {
        format!(
            "kind: {kind}\nmetadata: {{name: {name}}}\nspec: {{supportedModelFormats: [{{name: huggingface, autoSelect: true, priority: {priority}}}], {more}}}\n---\n"
        )
    };
    let server = |env: &str| format!("containers: [{{name: kserve-container, image: app, env: [{env}]}}]");
    let workers = format!("{}, workerSpec: {{containers: [{{name: worker-container, image: app}}]}}", server("MEND"));
    let runtimes = [
        runtime("ClusterServingRuntime", "low", 1, &server("")),
        runtime("ClusterServingRuntime", "high", 2, &server("MEND")),
        runtime("ClusterServingRuntime", "wide", 3, &workers),
    ]
    .concat();
    let first = |objects: &str, predictor: &str, count: usize| {
        let report = report(&format!("{objects}kind: InferenceService\nspec: {{predictor: {{{predictor}}}}}"));
        let pods = report["pods"].as_array().unwrap().iter().filter(|it| it["kind"] == "InferenceService");
        let verdicts: Vec<String> = pods.map(|it| verdict(it).replace("error nccl-plugin-", "")).collect();
        assert_eq!(verdicts.len(), count);
        verdicts.join(" ")
    };
    let model = |more: &str| format!("model: {{modelFormat: {{name: huggingface}}, resources: EFA, {more}}}");
    assert_eq!(first(&runtimes, &model(""), 1), "clean");
    assert_eq!(first(&runtimes, "huggingface: {resources: EFA, env: [BREAK]}", 1), "bypassed");
    assert_eq!(first(&runtimes, &model("runtime: low"), 1), "unreachable");
    assert_eq!(first(&(runtime("ServingRuntime", "own", 1, &server("")) + &runtimes), &model(""), 1), "unreachable");
    let with_workers = format!("{}, workerSpec: {{containers: [{{resources: EFA}}]}}", model(""));
    assert_eq!(first(&runtimes, &with_workers, 2), "clean unreachable");
    assert_eq!(first("", "containers: [{name: kserve-container, image: app, resources: EFA}]", 1), "unreachable");
    gives(
        &format!("kind: InferenceService\nspec: {{predictor: {{{}}}}}", model("")),
        &["skipped: no ServingRuntime in the input is chosen for the model format huggingface"],
    );
    // One that nothing uses is judged by itself.
    gives(
        &runtime("ServingRuntime", "wide", 1, &workers),
        &["null kserve-container nvidia: clean", "workerSpec worker-container nvidia: clean"],
    );
}

#[test]
fn an_llm_service_goes_on_top_of_its_preset_and_its_configs() {
    let service = "kind: LLMInferenceService
spec:
  baseRefs: [{name: fast}]
  template: {containers: [{name: main, env: [MEND]}]}
  worker: {}
  parallelism: {data: 2}";
    let pod = "{containers: [{name: main, image: app, command: [vllm]}]}";
    let configs = format!(
        "kind: LLMInferenceServiceConfig
metadata: {{name: kserve-config-llm-worker-data-parallel, namespace: kserve}}
spec: {{template: {pod}, worker: {pod}}}
---
kind: LLMInferenceServiceConfig
metadata: {{name: fast}}
spec: {{template: &efa {{containers: [{{name: main, resources: EFA}}]}}, worker: *efa}}"
    );
    gives(&format!("{service}\n---\n{configs}"), &["template main aws-efa: clean", "worker main aws-efa: unreachable"]);
    let missing = "skipped: the LLMInferenceServiceConfig fast is not in the input";
    gives(service, &[missing, missing]);
    gives(
        "kind: LLMInferenceService
spec:
  template: {containers: [{name: main, image: app, command: [vllm], resources: EFA}]}
  prefill: {template: {containers: [{name: main, resources: EFA}]}}",
        &[
            "template main aws-efa: unreachable",
            "skipped: the LLMInferenceServiceConfig kserve-config-llm-prefill-template is not in the input",
        ],
    );
}

#[test]
fn rays_runtime_environment_is_set_last_and_may_extend_the_images_path() {
    let cluster = |more: &str| {
        format!(
            "{{workerGroupSpecs: [{{groupName: gpu, template: {{spec: {{containers: [{{name: ray, image: app, resources: EFA, {more}}}]}}}}}}]}}"
        )
    };
    let job = |more: &str, environment: &str, expected: &[&str]| {
        let environment = json!(environment);
        gives(
            &format!("kind: RayJob\nspec: {{runtimeEnvYAML: {environment}, rayClusterSpec: {}}}", cluster(more)),
            expected,
        );
    };
    job("", "pip: [requests]", &["gpu ray aws-efa: unreachable"]);
    job("", "env_vars: {LD_LIBRARY_PATH: 'GOOD_PATH:${LD_LIBRARY_PATH}'}", &["gpu ray aws-efa: clean"]);
    job("env: [MEND]", "env_vars: {LD_LIBRARY_PATH: '/x:${LD_LIBRARY_PATH}'}", &["gpu ray aws-efa: clean"]);
    job("env: [MEND]", "env_vars: {LD_LIBRARY_PATH: /x}", &["gpu ray aws-efa: unreachable"]);
    job("args: ['export LD_LIBRARY_PATH=/x']", "env_vars: {LD_LIBRARY_PATH: 'GOOD_PATH'}", &["gpu ray aws-efa: clean"]);
    job(
        "env: [MEND]",
        "pip: {packages: [torch==2.8.0]}",
        &["gpu ray aws-efa: clean", "unjudged: its runtime environment has pip install packages that may bring NCCL"],
    );
    let serve = json!(
        "applications:\n- {name: a}\n- {name: b, deployments: [{ray_actor_options: {runtime_env: {env_vars: {NCCL_NET: Socket}}}}]}"
    );
    gives(
        &format!("kind: RayService\nspec: {{serveConfigV2: {serve}, rayClusterConfig: {}}}", cluster("env: [MEND]")),
        &["gpu for a ray aws-efa: clean", "gpu for b ray aws-efa: bypassed"],
    );
    let on_cluster =
        "kind: RayJob\nspec: {clusterSelector: {ray.io/cluster: c}, runtimeEnvYAML: 'env_vars: {NCCL_NET: Socket}'}";
    gives(on_cluster, &["skipped: the RayCluster c is not in the input"]);
    gives(
        &format!("{on_cluster}\n---\nkind: RayCluster\nmetadata: {{name: c}}\nspec: {}", cluster("env: [MEND]")),
        &["gpu ray aws-efa: bypassed", "gpu ray aws-efa: clean"],
    );
}

#[test]
fn argo_templates_get_their_defaults_parameters_and_patches() {
    gives(
        r#"kind: CronWorkflow
spec:
  workflowSpec:
    entrypoint: all
    arguments: {parameters: [{name: image, value: app}]}
    templateDefaults: {container: {env: [MEND]}}
    podSpecPatch: '{"containers": [{"name": "wait", "resources": {}}]}'
    templates:
    - name: all
      steps:
      - - {name: a, template: fit, arguments: {parameters: [{name: net, value: "{{item.net}}"}]}, withItems: [{net: Socket}, {net: Socket}]}
        - {name: b, template: fit}
        - {name: c, inline: {name: inline, container: {image: "{{steps.a.outputs.result}}"}}}
    - name: fit
      inputs: {parameters: [{name: net, default: AWS Libfabric}, {name: nics, value: 32}]}
      podSpecPatch: '{"containers": [{"name": "main", "resources": {"limits": {"vpc.amazonaws.com/efa": {{inputs.parameters.nics}} }}}]}'
      container: {image: "{{ workflow.parameters.image }}", env: [{name: NCCL_NET, value: "{{inputs.parameters.net}}"}]}
    - {name: bare, script: {image: app, command: [python], source: pass, resources: EFA}}
    - {name: shell, script: {image: app, command: [bash], source: "export LD_LIBRARY_PATH=GOOD_PATH\ntorchrun a.py", resources: EFA}}
    - {name: set, containerSet: {containers: [{name: one, image: app, resources: EFA}]}, sidecars: [{name: two, image: app}]}"#,
        &[
            "fit main aws-efa: bypassed",
            "fit main aws-efa: clean",
            "bare main aws-efa: unreachable",
            "shell main aws-efa: clean",
            "set one aws-efa: unreachable",
            "set two aws-efa: clean",
            "skipped: its image is chosen when it runs",
        ],
    );
}

#[test]
fn argo_follows_references_and_reads_the_objects_that_it_creates() {
    let shared = r#"
---
kind: WorkflowTemplate
metadata: {name: shared}
spec:
  entrypoint: fit
  arguments: {parameters: [{name: path, value: /nowhere}]}
  templates:
  - name: fit
    inputs: {parameters: [{name: path}]}
    container: {image: app, resources: EFA, env: [{name: LD_LIBRARY_PATH, value: "{{inputs.parameters.path}}"}]}
  - name: create
    resource:
      action: create
      manifest: |
        {apiVersion: batch/v1, kind: Job, spec: {template: {spec: {containers: [{name: made, image: app, resources: EFA}]}}}}"#;
    let arguments = "arguments: {parameters: [{name: path, value: 'GOOD_PATH'}]}";
    let whole = format!("kind: Workflow\nspec: {{workflowTemplateRef: {{name: shared}}, {arguments}}}");
    let step = format!("{{name: a, templateRef: {{name: shared, template: fit}}, {arguments}}}");
    let part =
        format!("kind: Workflow\nspec: {{entrypoint: all, templates: [{{name: all, dag: {{tasks: [{step}]}}}}]}}");
    for workflow in [whole, part] {
        gives(&format!("{workflow}{shared}"), &["fit main aws-efa: clean", "null made aws-efa: unreachable"]);
        gives(&workflow, &["skipped: the WorkflowTemplate shared is not in the input"]);
    }
    gives(shared, &["fit main aws-efa: unreachable", "null made aws-efa: unreachable"]);
}

#[test]
fn a_workflow_that_calls_itself_or_sweeps_widely_comes_to_an_end() {
    let report = report(
        r#"kind: Workflow
spec:
  entrypoint: again
  templates:
  - name: again
    inputs: {parameters: [{name: n, default: x}]}
    steps:
    - - {template: fit, arguments: &more {parameters: [{name: n, value: "{{inputs.parameters.n}}x"}]}}
      - {template: again, arguments: *more}
  - {name: fit, container: {image: app, command: [torchrun], args: ["{{inputs.parameters.n}}"], resources: EFA}}"#,
    );
    let pods = report["pods"].as_array().unwrap();
    assert_eq!(pods.len(), 17);
    assert!(pods.iter().all(|pod| verdict(pod) == "error nccl-plugin-unreachable"));
    let creates_itself = "kind: WorkflowTemplate
metadata: {name: a}
spec: {entrypoint: a, templates: [{name: a, resource: {manifest: '{kind: Workflow, spec: {workflowTemplateRef: {name: a}}}'}}]}";
    gives(creates_itself, &["skipped: objects nest deeper than the limit of 4"]);
    let services: String = (0..200)
        .map(|number| format!("    s{number}: {{extraPodSpec: {{mainContainer: {{image: app}}}}}}\n"))
        .collect();
    let wide = format!(
        "kind: DynamoGraphDeployment\nspec:\n  envs: [{{name: A, value: {}}}]\n  services:\n{services}",
        "a".repeat(1 << 20)
    );
    run(&aws(), &wide, &[]).refuses(&["pod templates expand past the limit of 32 MiB"]);
}

#[test]
fn what_names_an_image_and_is_not_read_is_listed_and_what_runs_nothing_is_not() {
    let why = |image: &str| {
        format!("skipped: it names {image} outside any pod template, and imglint does not know this kind")
    };
    gives("kind: Finetune\nspec: {trainerImage: trainer}", &[&why("trainer")]);
    gives("kind: Task\nspec: {steps: [{image: {repository: trainer}}]}", &[&why("trainer")]);
    gives("kind: Model\nspec: {engine: 'registry.example/a/b:1'}", &[&why("registry.example/a/b:1")]);
    gives("apiVersion: other.example/v1\nkind: Workflow\nspec: {templates: [{container: {image: a}}]}", &[&why("a")]);
    let pod = "kind: Pod\nspec: {containers: [{name: main, image: app, imagePullPolicy: Always}], imagePullSecrets: [{name: a}]}";
    let furniture = "
---
{kind: Service, spec: {clusterIP: None}}
---
{kind: ServiceAccount, imagePullSecrets: [{name: a}]}
---
{kind: NicClusterPolicy, spec: {ofedDriver: {image: doca-driver}}}
---
{apiVersion: kyverno.io/v1, kind: ClusterPolicy, spec: {rules: [{validate: {pattern: {spec: {containers: [{image: '!*:latest'}]}}}}]}}";
    gives(&format!("{pod}{furniture}"), &["null main nvidia: clean"]);
    gives(furniture, &["skipped: no object in it runs a container, so nothing was judged"]);
    run(&aws(), furniture, &["--fail-on-unknown"]).exits(1);

    let sandbox = Sandbox::new();
    sandbox.write("all/pod.yaml", pod.replace("image: app", &format!("image: '{}'", sandbox.add(&aws()))));
    sandbox.write("all/more/job.yaml", "kind: Finetune\nspec: {image: a}");
    let skipped = |folders: &[&str]| {
        sandbox.run(&[&["pod", "--format=json"], folders].concat()).json()["skipped"][0]["what"].take()
    };
    assert_eq!(skipped(&["all"]), "all/more");
    assert_eq!(skipped(&["all", "all/more"]), "Finetune (all/more/job.yaml:2)");
}
