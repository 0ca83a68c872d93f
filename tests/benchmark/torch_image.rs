//! Builds the benchmark's image from wheels: this machine's C runtime, the EFA fault, NVIDIA's libraries, and torch.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::image::{OCI, gzip};
use crate::support::tools::tool;
use crate::support::*;

const REQUIREMENT: &str = "torch==2.11.0";
const RUNTIME: [&str; 8] = [
    "libc.so.6",
    "libm.so.6",
    "libdl.so.2",
    "librt.so.1",
    "libpthread.so.0",
    "libutil.so.1",
    "libstdc++.so.6",
    "libgcc_s.so.1",
];

/// Unpacks the wheels whose names do or do not start with `nvidia_` into a layer. Prints its diff ID, digest and size.
const PACK: &str = r#"
    cd "$1"; rm -rf root; mkdir -p "root$2"
    for wheel in wheels/*.whl; do
        case ${wheel#wheels/} in nvidia_*) kind=nvidia;; *) kind=rest;; esac
        if [ $kind = "$3" ]; then unzip -qo "$wheel" -d "root$2"; fi
    done
    tar -C root --sort=name --numeric-owner -cf layer opt; rm -r root
    sha256sum < layer; pigz -nf layer; digest=$(sha256sum < layer.gz); echo "$digest"; wc -c < layer.gz
    mv layer.gz "layout/blobs/sha256/${digest%% *}"
"#;

/// All that lies below the wheels.
pub fn small() -> Image {
    let small = cuda_base().program("/lib64/ld-linux-x86-64.so.2", fs::read("/lib64/ld-linux-x86-64.so.2").unwrap());
    let small = RUNTIME
        .iter()
        .fold(small, |image, name| image.file(&format!("{LIB}/{name}"), fs::read(format!("{LIB}/{name}")).unwrap()));
    small.verbs().amazon_libfabric().ofi(NGC_OFI, "1.21.1", &["libnccl-net.so"])
}

/// It is built once, and kept in `folder`.
pub fn build(folder: &Path) -> Layout {
    let layout = Layout::create(folder.join("layout"));
    if layout.entry("torch").is_some() {
        return layout;
    }
    eprintln!("building the image from {REQUIREMENT}, once; it needs 15 GB in {}", folder.display());
    let wheels = folder.join("wheels");
    tool("python3", &["-m", "pip", "download", "--quiet", "--dest", wheels.to_str().unwrap(), REQUIREMENT]);

    let small = small();
    let mut manifest = layout.read(&layout.manifest_of_tars(&small, &small.tars(), gzip));
    let mut config = layout.read(&manifest["config"]);
    let push = |list: &mut Value, item: Value| list.as_array_mut().unwrap().push(item);
    for kind in ["nvidia", "rest"] {
        let printed = tool("bash", &["-ec", PACK, "bash", folder.to_str().unwrap(), SITE, kind]);
        let words: Vec<&str> = printed.lines().filter_map(|line| line.split_whitespace().next()).collect();
        push(&mut config["rootfs"]["diff_ids"], format!("sha256:{}", words[0]).into());
        push(&mut config["history"], json!({ "created_by": format!("RUN pip install {REQUIREMENT} ({kind})") }));
        let size: u64 = words[2].parse().unwrap();
        push(
            &mut manifest["layers"],
            json!({ "mediaType": format!("{OCI}layer.v1.tar+gzip"), "digest": format!("sha256:{}", words[1]), "size": size }),
        );
    }
    manifest["config"] = layout.blob(&format!("{OCI}config.v1+json"), config.to_string().as_bytes());
    layout.tag("torch", layout.document(&manifest));
    fs::remove_dir_all(wheels).unwrap();
    layout
}
