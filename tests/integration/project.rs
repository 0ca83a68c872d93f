//! Files that are generated. `UPDATE=1 cargo test` rewrites them.

use std::fs;
use std::path::Path;

use crate::support::*;

pub const SAMPLE: &str = "testdata/efa-fault.tar";
const THREE_FAULTS: &str = "testdata/train.tar";

pub fn in_project(file: &str) -> String {
    format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
pub fn assert_current(file: &str, content: impl AsRef<[u8]>) {
    let path = in_project(file);
    if std::env::var_os("UPDATE").is_some() {
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, &content).unwrap();
    }
    let shown = String::from_utf8_lossy(content.as_ref());
    assert!(
        fs::read(&path).is_ok_and(|stored| stored == content.as_ref()),
        "{file} is stale; `UPDATE=1 cargo test` makes it:\n{shown:.3000}"
    );
}

/// OpenCV lacks libGL, flash-attn is built for Ampere alone, and NCCL misses its EFA plugin.
fn three_faults() -> Image {
    let image = cuda_base().verbs().amazon_libfabric().ofi(NGC_OFI, "1.14.0", &["libnccl-net.so"]).python();
    let image = image.nccl_wheel(SITE, "2.29.7").torch(SITE, torch().rpath(WHEEL_RPATH).cuda(&["sm_80 sm_90 sm_100"]));
    let image = image
        .wheel("flash_attn", "2.8.3", &[], "from . import _C\n")
        .lib(&format!("{SITE}/flash_attn/_C.abi3.so"), extension("_C").cuda(&["sm_80"]));
    image
        .wheel("cv2", "4.12.0", &[], "from . import cv2\n")
        .lib(&format!("{SITE}/cv2/cv2.abi3.so"), extension("cv2").needs("libGL.so.1"))
}

#[test]
fn the_sample_images_are_what_their_code_builds() {
    let shadowed = cuda_base().nccl("2.21.5").verbs().nccl_wheel(SITE, "2.29.7");
    let shadowed = shadowed.torch(SITE, torch().runpath(WHEEL_RPATH)).on_path(&[LIB]);
    assert_current("testdata/shadowed-nccl.tar", shadowed.old_docker_archive("shadowed-nccl:latest", <[u8]>::to_vec));
    assert_current(THREE_FAULTS, three_faults().old_docker_archive("train:latest", <[u8]>::to_vec));
    assert_current(SAMPLE, efa_fault().old_docker_archive("efa-fault:latest", <[u8]>::to_vec));
}

#[test]
fn the_rule_manual_and_the_schemas_are_current() {
    let sandbox = Sandbox::new();
    assert_current("docs/rules.md", sandbox.run(&["rules", "--format", "markdown"]).stdout);
    for kind in ["rules", "config"] {
        assert_current(&format!("docs/schema/{kind}.json"), sandbox.run(&["schema", kind]).stdout);
    }
}

#[test]
fn the_readme_shows_the_samples_real_report() {
    let report =
        Run::of(Sandbox::new().command(&[THREE_FAULTS, "--target", "p5"]).current_dir(in_project(""))).exits(1).stdout;
    assert!(fs::read_to_string(in_project("README.md")).unwrap().contains(&report), "{report}");
}
