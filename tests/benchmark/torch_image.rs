//! Builds the benchmark's image from wheels: this machine's C runtime, the EFA fault, NVIDIA's libraries, and torch.

use std::fs;
use std::path::Path;

use crate::layers::Growing;
use crate::support::image::gzip;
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

/// Unpacks the wheels whose names do or do not start with `nvidia_`.
const UNPACK: &str = r#"
    mkdir -p "root$1"
    for wheel in wheels/*.whl; do
        case ${wheel#wheels/} in nvidia_*) kind=nvidia;; *) kind=rest;; esac
        if [ $kind = "$2" ]; then unzip -qo "$wheel" -d "root$1"; fi
    done
    tar -C root --sort=name --numeric-owner -cf layer opt; rm -r root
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
    let mut image = Growing::from(&layout, &layout.manifest_of_tars(&small, &small.tars(), gzip));
    for kind in ["nvidia", "rest"] {
        image.add_layer(&format!("RUN pip install {REQUIREMENT} ({kind})"), UNPACK, &[SITE, kind]);
    }
    image.tag("torch");
    fs::remove_dir_all(wheels).unwrap();
    layout
}
