//! Reading a layer's tar and ELF files, and stacking layers.

use crate::support::image::{Member, gzip, tar_of};
use crate::support::*;

const NCCL: &str = "/usr/lib64/libnccl.so.2";

fn with_nccl(version: &str) -> Image {
    Image::empty().step("ADD rootfs").lib(NCCL, nccl(version))
}

fn version(run: &Run) -> Option<String> {
    run.image()["stacks"][0]["nccl"]["version"].as_str().map(str::to_owned)
}

#[track_caller]
fn loads(image: &Image, expected: Option<&str>) {
    assert_eq!(version(&image.lint(&["--target", "plain"])).as_deref(), expected);
}

fn lint_tar(tar: Vec<u8>) -> Run {
    let sandbox = Sandbox::new();
    sandbox.lint(
        &sandbox.layout.tag("v1", sandbox.layout.manifest_of_tars(&Image::empty().step("ADD"), &[tar], gzip)),
        &[],
    )
}

#[test]
fn a_whiteout_hides_lower_layers_only() {
    loads(&with_nccl("2.29.7").remove(NCCL), None);
    loads(&with_nccl("2.29.7").remove("/usr"), None);
    loads(
        &with_nccl("2.29.7").step("RUN").lib(NCCL, nccl("2.30.4")).file("/usr/lib64/.wh.libnccl.so.2", ""),
        Some("2.30.4"),
    );
}

#[test]
fn opaque_whiteout_keeps_same_layer_files() {
    loads(&with_nccl("2.29.7").step("RUN").file("/usr/.wh..wh..opq", ""), None);
    loads(&with_nccl("2.29.7").step("RUN").lib(NCCL, nccl("2.30.4")).file("/usr/.wh..wh..opq", ""), Some("2.30.4"));
}

#[test]
fn a_hard_link_keeps_the_content_that_it_was_made_with() {
    let image = Image::empty().step("ADD").lib("/cache/blob", nccl("2.29.7")).hardlink(NCCL, "/cache/blob");
    loads(&image.clone().remove("/cache"), Some("2.29.7"));
    loads(&image.step("RUN").lib("/cache/blob", nccl("2.30.4")), Some("2.29.7"));
}

#[test]
fn a_hard_link_to_nothing_is_unknown_and_not_absent() {
    let run = Image::empty().step("ADD").hardlink(NCCL, "/nowhere").lint(&["--fail-on-unknown"]).exits(1);
    assert!(run.finding("stack-unknown")["evidence"].to_string().contains("hard link"));
}

#[test]
fn only_a_layers_own_symlinks_are_written_through() {
    let linked = Image::empty().step("ADD").folder("/usr/lib64", 0o755).link("/lib64", "usr/lib64");
    let own = linked.clone().lib("/lib64/libnccl.so.2", nccl("2.29.7")).lint(&[]).has_faults(&[]);
    assert_eq!(own.stack("system")["nccl"]["path"], NCCL);
    let lower =
        linked.step("ADD").lib("/lib64/libnccl.so.2", nccl("2.29.7")).lint(&[]).has_faults(&["layer-hides-symlink"]);
    assert_eq!(lower.stack("system")["nccl"]["path"], "/lib64/libnccl.so.2");
}

#[test]
fn a_repeated_layer_applies_at_every_position() {
    loads(
        &with_nccl("2.29.7").step("RUN").lib(NCCL, nccl("2.30.4")).step("ADD rootfs").lib(NCCL, nccl("2.29.7")),
        Some("2.29.7"),
    );
}

#[test]
fn symlinks_stay_inside_the_image_and_loops_end() {
    let image = Image::empty().step("ADD").lib("/opt/nccl", nccl("2.29.7"));
    loads(&image.clone().link(NCCL, "../../../../../opt/nccl"), Some("2.29.7"));
    loads(&image.clone().link(NCCL, "/missing/../opt/nccl"), None);
    loads(&image.link(NCCL, "libnccl.so.2"), None);
}

#[test]
fn a_tar_may_end_without_padding_but_not_inside_a_file() {
    let library = nccl("2.29.7").bytes();
    let tar = tar_of(&[Member::file(NCCL, library.clone())]);
    assert_eq!(version(&lint_tar(tar[..512 + library.len()].to_vec())).unwrap(), "2.29.7");
    lint_tar(tar[..511 + library.len()].to_vec()).refuses(&["cut short"]);
    lint_tar(Vec::new()).exits(0);
}

#[test]
fn pax_records_are_split_by_length() {
    let library = nccl("2.29.7").bytes();
    let size = library.len().to_string();
    let mut builder = tar::Builder::new(Vec::new());
    builder
        .append_pax_extensions([
            ("SCHILY.xattr.user.a", &b"\n\0\xff\n"[..]),
            ("SCHILY.xattr.user.b", b""),
            ("path", b"./usr//lib64/libnccl.so.2"),
            ("size", size.as_bytes()),
        ])
        .unwrap();
    let mut header = tar::Header::new_ustar();
    header.set_mode(0o644);
    header.set_size(0);
    builder.append_data(&mut header, "stand-in", library.as_slice()).unwrap();
    assert_eq!(version(&lint_tar(builder.into_inner().unwrap())).unwrap(), "2.29.7");
}

#[test]
fn tables_in_an_unusual_place_cost_a_second_read_and_only_once() {
    let sandbox = Sandbox::new();
    let name = sandbox.add(
        &Image::empty().step("ADD").lib(NCCL, nccl("2.29.7").needs("libabsent.so").tables_in_the_middle(13 << 20)),
    );
    let first = sandbox.lint(&name, &[]).has_faults(&["library-missing"]).says(&["again, for /usr/lib64/libnccl.so.2"]);
    let second = sandbox.lint(&name, &[]);
    assert_eq!((second.verdict(), second.stderr.as_str()), (first.verdict(), ""));
}

#[test]
fn a_malformed_library_is_a_fact_about_the_image() {
    let plugin = ofi("libnccl-net-ofi.so", "1.21.1").bytes();
    let replaced = |bytes: &[u8]| {
        aws()
            .step("RUN")
            .file(&format!("{OFI}/libnccl-net-ofi.so"), bytes)
            .lint(&["--target", "aws-efa"])
            .exits(1)
            .has_faults(&["nccl-plugin-broken"])
    };
    replaced(&plugin[..300]).says(&["cut short"]);
    replaced(b"").says(&["file too short"]);
    replaced("INPUT(libother.so) ".repeat(9).as_bytes()).says(&["invalid ELF header"]);
}

#[test]
fn damaged_libraries_and_caches_never_crash_a_run() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut damaged = |mut bytes: Vec<u8>| {
        for _ in 0..random.usize(1..6) {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 0xff, 0x7f, 0x80, random.u8(..)][random.usize(..5)];
        }
        bytes
    };
    let sound = ofi("libnccl-net.so", "1.21.1").defines_version("V1").rpath("$ORIGIN").bytes();
    let libraries = (0..4000)
        .fold(aws().step("RUN"), |image, at| image.file(&format!("{LIB}/libnccl-net-{at}.so"), damaged(sound.clone())));
    libraries.lint(&[]).exits(0);
    let cache =
        base().cache(&[&format!("{LIB}/libnccl.so.2"), "/x/liba.so"]).layers.pop().unwrap().1.pop().unwrap().data;
    let sandbox = Sandbox::new();
    let names: Vec<String> =
        (0..60).map(|_| sandbox.add(&base().file("/etc/ld.so.cache", damaged(cache.clone())))).collect();
    sandbox
        .run(&names.iter().map(String::as_str).chain(["--target", "plain", "--fail-on", "never"]).collect::<Vec<_>>())
        .exits(0);
}
