//! Builds the inputs that fuzzing and the property tests start from.

use std::fs;

use crate::project::{assert_current, in_project};
use crate::support::image::gzip;
use crate::support::node::config_space;
use crate::support::*;

const SCRIPTS: [&str; 3] = [
    r#"#!/bin/bash
set -euo pipefail
prepend() { local name=$1; shift; export "$name=$*${!name:+:${!name}}"; }
here="$(dirname "$(realpath "${BASH_SOURCE[0]}")")"
for d in /opt/amazon/*/lib "${here%/}/lib"; do [ -d "$d" ] && prepend LD_LIBRARY_PATH "$d" || continue; done
parts=(a "b c" ~/d); parts+=("${#parts[@]}")
export NCCL_DEBUG=${NCCL_DEBUG:-WARN} A="${parts[*]}" B=${PATH//:/ } C=${here:1:3} D=${here##*/} E=$((1 + 2))
exec "$@"
"#,
    r#"case "$(uname -m)" in x86_64|amd*) a=1 ;; [a-z]?*) a=2 ;& *) exit 1 ;; esac
if [[ -e /dev/infiniband && $a == @(1|2) || ! -z ${X-} ]]; then . /etc/profile; elif test "$a" -gt 0 -a -f /etc/passwd; then unset -v a; fi
while read -r line; do eval "export $line"; break; done <<END
$a `pwd`
END
(cd /opt; echo $'a\tb' | cat) > /dev/null 2>&1; { declare -x NCCL_NET="${a^^}"; return 3; }
"#,
    "exec env -u HOME NCCL_NET=Socket bash -lc 'shift; set -- \"$@\" x; printf %s $1; mpirun -x NCCL_DEBUG=INFO a' sh \"$@\"\n",
];

const CONFIGS: [(&str, &str); 12] = [
    ("/etc/ld.so.conf", "# libc\ninclude ld.so.conf.d/*.conf /etc/[a-z]?.conf\n/opt/amazon/efa/lib/\nhwcap 0 x\n"),
    ("/etc/ld.so.preload", "/opt/amazon/efa/lib/libfabric.so.1 libnccl.so.2:$ORIGIN/${LIB}/a.so # one\n"),
    (
        "/etc/nccl.conf",
        "NCCL_NET_PLUGIN=ofi,/a/b.so\r\nNCCL_NET=\"Socket\"\nNCCL_IB_DISABLE=0x1\nFI_PROVIDER=^efa\nNCCL_DEBG=1\n",
    ),
    ("/etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"),
    ("/etc/environment", "LD_LIBRARY_PATH=\"/a:${LD_LIBRARY_PATH}\"\nexport NCCL_DEBUG='INFO'\n"),
    ("/etc/libibverbs.d/efa.driver", "driver efa\ndriver /usr/lib/libefa\n"),
    ("/.singularity.d/env/10-docker.sh", "export NCCL_DEBUG=\"${NCCL_DEBUG:-\"INFO\"}\"\n"),
    (
        "/opt/hpcx/ucc/share/ucc.conf",
        "UCC_TLS=^nccl,ucp ; why\nUCC_TL_NCCL_TUNE=allreduce:0#inf\n[part]\n  UCC_CLS: basic\n",
    ),
    ("/opt/venv/pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = true\nversion = 3.12.3\n"),
    ("/opt/venv/lib/python3.12/site-packages/a.pth", "../other\n/opt/more\nimport os\n"),
    (
        "/opt/venv/lib/python3.12/site-packages/torch/__init__.py",
        "cuda_libs = {\n  \"nccl\": \"libnccl.so.*[0-9]\",\n}\n",
    ),
    (
        "/opt/venv/lib/python3.12/site-packages/torch/version.py",
        "__version__ = '2.11.0+cu130'\ncuda: Optional[str] = '13.0'\n",
    ),
];

const PYTHON_FILES: [&str; 3] = [
    "\"\"\"import no\"\"\"\nimport a.b as c, d; from . import (e,\n  f)  # g\ntry:\n    from ..h import \\\n i\nexcept OSError:\n    raise\nCDLL('j')\n",
    "Name: a\r\nVersion: 1.0\nRequires-Dist: b>=2;\n  extra == 'c'\nd/__init__.py,,\nd/libe.so.1,sha256=f,1\n\ntext",
    r#"{"name": "a", "version": "1", "build": "b_0", "depends": ["c >=2"], "files": []}"#,
];

const OPERATORS: &str = r#"kind: Workflow
spec:
  entrypoint: a
  templates:
  - {name: a, steps: [[{template: b, withItems: [1, {x: 2}], arguments: {parameters: [{name: n, value: "{{item}}"}]}}]]}
  - {name: b, script: {image: "a:{{inputs.parameters.n}}", source: NCCL_IB_HCA=mlx5}, podSpecPatch: "{hostNetwork: true}"}
---
{kind: TrainJob, spec: {runtimeRef: {name: r}, trainer: {image: a, numNodes: 2, resourcesPerNode: {limits: {rdma/ib: 1}}}}}
---
{kind: ResourceClaimTemplate, metadata: {name: t}, spec: {spec: {devices: {requests: [{deviceClassName: efa}]}}}}
---
kind: RayJob
spec:
  runtimeEnvYAML: "env_vars: {A: $B}"
  rayClusterSpec:
    headGroupSpec:
      template:
        metadata: {annotations: {k8s.v1.cni.cncf.io/networks: "a/b@c"}}
        spec:
          nodeSelector: {node.kubernetes.io/instance-type: gd-8xh100ib-i128}
          resourceClaims: [{name: c, resourceClaimTemplateName: t}]
          containers: [{image: a}]
"#;

const PODS: &str = "\
kind: ConfigMap
metadata: {name: settings}
data: {NCCL_DEBUG: INFO, nccl.conf: \"NCCL_NET=IB\\n\"}
---
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: train}
spec:
  mpiReplicaSpecs:
    Launcher:
      template: &pod
        spec:
          nodeSelector: {node.kubernetes.io/instance-type: p5.48xlarge}
          securityContext: {runAsUser: 1000}
          volumes: [{name: a, configMap: {name: settings, items: [{key: nccl.conf, path: b/c}]}}]
          containers:
            - name: main
              image: trainer:v1
              command: [mpirun, -x, NCCL_NET, -x, 'A=$(B)', python]
              envFrom: [{prefix: X_, configMapRef: {name: settings}}]
              env: [{name: B, value: \"$$/a:$(X_NCCL_DEBUG)\"}, {name: C, valueFrom: {fieldRef: {}}}]
              volumeMounts: [{name: a, mountPath: /etc/x, subPath: b}]
              resources: {limits: {nvidia.com/gpu: 8, vpc.amazonaws.com/efa: \"32\"}}
    Worker: {template: *pod}
";

/// A header, one descriptor, and the four bytes that stand for its squashfs.
fn sif() -> Vec<u8> {
    let mut bytes = vec![0; 128 + 585 + 4];
    let numbers =
        [(88, 1), (96, 128), (128, 1 << 32 | 0x4004), (128 + 17, 713), (128 + 25, 4), (128 + 201, 2 << 32 | 1)];
    numbers.into_iter().for_each(|(at, number): (usize, u64)| bytes[at..at + 8].copy_from_slice(&number.to_le_bytes()));
    bytes[32..44].copy_from_slice(b"SIF_MAGIC\x0001");
    bytes
}

fn layers() -> Vec<Vec<u8>> {
    let image = Image::empty().step("").folder("/a", 0o755).link("/b", "a/../a").program("/b/c.sh", "#!/bin/sh\n");
    let image =
        image.hardlink("/d", "/b/c.sh").file("/a/.wh..wh..opq", "").file(&format!("/{}", "long/".repeat(30)), "");
    let mut pax = tar::Builder::new(Vec::new());
    pax.append_pax_extensions([("path", &b"e/f"[..]), ("SCHILY.xattr.user.a", b"\n\0"), ("uid", b"7")]).unwrap();
    vec![image.tars().remove(0), [&pax.into_inner().unwrap()[..1024], &image.tars()[0][..1536]].concat()]
}

fn contents_table() -> Vec<u8> {
    let digest = format!("sha256:{}", "0".repeat(64));
    let entries = serde_json::json!([
        {"type": "dir", "name": "a/", "mode": 493},
        {"type": "reg", "name": "a/b", "size": 9, "offset": 10, "endOffset": 20, "digest": digest},
        {"type": "reg", "name": "c", "size": 900, "offset": 30, "endOffset": 90, "chunkDigest": digest},
        {"type": "chunk", "name": "c", "offset": 50, "chunkOffset": 300, "chunkType": "zeros"},
        {"type": "chunk", "name": "c", "offset": 60, "chunkOffset": 700, "chunkDigest": digest},
        {"type": "hardlink", "name": "d", "linkName": "c"},
    ]);
    serde_json::json!({"version": 1, "entries": entries}).to_string().into_bytes()
}

#[test]
fn the_seeds_are_what_their_code_builds() {
    let image = aws().pypi_torch("2.29.7").ucc("UCC_TLS=all\n").entrypoint("").env("NCCL_DEBUG", "WARN");
    assert_current("testdata/fuzz/image.tar", gzip(&image.old_docker_archive("fuzz:latest", <[u8]>::to_vec)));
    let cache =
        base().cache(&["/a/libb.so.10", "/a/libb.so.2", "/liba.so"]).layers.pop().unwrap().1.pop().unwrap().data;
    let stored = |file: &str| fs::read(in_project(&format!("testdata/formats-v1/{file}"))).unwrap();
    let libraries = [
        nccl("2.29.7"),
        ofi("a.so", "1.21.1").defines_version("V1").rpath("$ORIGIN"),
        Lib::new("").cuda(&["sm_80 sm_90a compute_100f@8.8", "", "sm_120"]).relocatable("compute_90@8.0"),
        Lib::new("").hip(&[bundle(&["gfx942:xnack-", "gfx90a"])]),
        Lib::new("").hip(&[compressed(&bundle(&["gfx950"]))]),
    ];
    let seeds: [(&str, Vec<Vec<u8>>); 12] = [
        ("elf", libraries.iter().map(Lib::bytes).collect()),
        ("ld_cache", vec![[b"ld.so-1.7.0\0\0\0\0\0", &cache[..]].concat(), cache]),
        ("layer", layers()),
        ("contents_table", vec![contents_table()]),
        ("sif", vec![sif()]),
        ("pci", vec![config_space(6, [5, 16], Some(0x1d))[..512].to_vec()]),
        ("image_config", CONFIGS.map(|(path, text)| format!("{path}\n{text}").into_bytes()).into()),
        ("shell", SCRIPTS.map(Vec::from).into()),
        ("policy", vec![stored("rules.toml"), stored("imglint.toml"), stored("cluster.toml")]),
        ("pod", vec![PODS.into(), OPERATORS.into()]),
        (
            "log",
            vec![
                crate::logs::job(&[&crate::logs::OVER_EFA, &crate::logs::OVER_TCP]).into(),
                include_bytes!("../../testdata/logs/2.28.9-hung.log").into(),
            ],
        ),
        ("excerpt", PYTHON_FILES.map(Vec::from).into()),
    ];
    for (target, inputs) in seeds {
        for (number, input) in inputs.iter().enumerate() {
            assert_current(&format!("testdata/fuzz/{target}/seed-{number}"), input);
        }
    }
}
