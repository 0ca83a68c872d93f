//! The loader model against the real `ld.so`, musl and `ldconfig`, on seeded layouts of real libraries.
//!
//! `IMGLINT_SEEDS=1000` tries more layouts.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;

use crate::support::tools::{lacks, lacks_root, skip, tool};
use crate::support::*;

const FOLDERS: [&str; 5] = ["/a", "/b", "/c/lib", "/usr/lib", "/usr/local/lib"];
const TORCH_LIB: &str = "/opt/venv/lib/python3.12/site-packages/torch/lib";

/// Stands for Python: opens torch's library, has NCCL open its plugin, and prints what is mapped.
const PROBE: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static int print(struct dl_phdr_info *object, size_t size, void *unused) {
    char path[PATH_MAX];
    if (object->dlpi_name && *object->dlpi_name && realpath(object->dlpi_name, path)) printf("%s\n", path);
    return 0;
}
int main(int count, char **arguments) {
    void *torch = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    if (!torch) return printf("fails\n%s\n", dlerror()), 0;
    int (*open_plugin)(void) = dlsym(torch, "open_plugin");
    printf("%s\n", open_plugin() ? "plugin" : "builtin");
    dl_iterate_phdr(print, 0);
}
"#;

const NCCL: &str = r#"
#include <dlfcn.h>
const char version[] = "NCCL version 2.29.7+cuda12.9";
int open_plugin(void) { return dlopen("libnccl-net.so", RTLD_NOW | RTLD_LOCAL) != 0; }
"#;

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("IMGLINT_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn cannot_run(programs: &[&str]) -> bool {
    lacks(programs)
        || lacks_root()
        || !Path::new("/lib/x86_64-linux-gnu/libc.so.6").exists() && skip("Debian's glibc on amd64")
}

/// A root folder that is being filled at random.
struct Root {
    sandbox: Sandbox,
    random: Rng,
    compiler: &'static str,
}

impl Root {
    fn new(seed: u64, compiler: &'static str) -> Self {
        let root = Self { sandbox: Sandbox::new(), random: Rng::with_seed(seed), compiler };
        let own: &[&str] = if compiler == "cc" {
            &["/lib64/ld-linux-x86-64.so.2", "/lib/x86_64-linux-gnu/libc.so.6"]
        } else {
            &["/lib/ld-musl-x86_64.so.1"]
        };
        for file in own {
            fs::copy(file, root.place(file)).unwrap();
        }
        root
    }

    /// The path on this machine, with its folder made and nothing there.
    fn place(&self, path: &str) -> PathBuf {
        let place = self.sandbox.path(&format!("root{path}"));
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&place);
        place
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn list(&mut self, extras: &[&'static str]) -> String {
        (0..self.random.usize(1..5)).map(|_| self.pick(&[&FOLDERS[..], extras].concat())).collect::<Vec<_>>().join(":")
    }

    fn search_flags(&mut self) -> Vec<String> {
        let list = self.list(&["$ORIGIN", "${ORIGIN}/../b", "/missing/../a"]);
        match self.random.u8(..4) {
            0 | 1 => vec![format!("-Wl,--disable-new-dtags,-rpath,{list}")],
            2 => vec![format!("-Wl,--enable-new-dtags,-rpath,{list}")],
            _ => Vec::new(),
        }
    }

    fn compile(&self, source: &str, output: &Path, flags: &[String]) {
        let source = self.sandbox.write("source.c", source);
        let mut command = Command::new(self.compiler);
        Run::of(
            command
                .args([&source, "-w", "-fPIC", "-Wl,--no-as-needed", "-Wl,--allow-shlib-undefined", "-o"])
                .arg(output)
                .args(flags),
        )
        .exits(0);
    }

    /// `version` is the one symbol version that it defines.
    fn library(
        &self,
        source: &str,
        output: &Path,
        soname: Option<&str>,
        version: Option<&str>,
        mut flags: Vec<String>,
    ) {
        flags.push("-shared".into());
        flags.extend(soname.map(|soname| format!("-Wl,-soname,{soname}")));
        flags.extend(version.map(|version| {
            format!("-Wl,--version-script,{}", self.sandbox.write("versions", format!("{version} {{ *; }};")))
        }));
        self.compile(source, output, &flags);
    }

    /// Puts copies of one library in some folders, among things that are no good. `needs` are the files to link it
    /// with.
    fn scatter(&mut self, name: &str, source: &str, needs: &[String], version: Option<&str>) {
        for _ in 0..self.random.usize(2..5) {
            let subfolder = self.pick(&["", "", "", "", "", "", "", "", "/glibc-hwcaps/x86-64-v2", "/tls", "/x86_64"]);
            let path = format!("{}{subfolder}/{name}", self.pick(&FOLDERS));
            let output = self.place(&path);
            match self.random.u8(..100) {
                0..2 => fs::write(output, "").unwrap(),
                2..4 => fs::write(output, "GROUP(libother.so) ".repeat(9)).unwrap(),
                4..8 => symlink("nowhere", output).unwrap(),
                8..11 => symlink(name, output).unwrap(),
                11..16 if self.compiler == "cc" => {
                    fs::write(output, Lib::new(name).machine(elf::ARM64).bytes()).unwrap()
                }
                kind => {
                    let flags = [self.search_flags(), needs.to_vec()].concat();
                    let version = if self.chance(12) {
                        self.pick(&[None, Some("OLD")]).filter(|_| version.is_some())
                    } else {
                        version
                    };
                    let source = if self.chance(6) && version.is_some() { "int unrelated;" } else { source };
                    // `$ORIGIN` is the folder of the link, not that of the file.
                    let real = (kind < 30).then(|| format!("/store{path}.0"));
                    self.library(
                        source,
                        &real.as_ref().map_or(output.clone(), |real| self.place(real)),
                        Some(name),
                        version,
                        flags,
                    );
                    real.into_iter().for_each(|real| symlink(real, &output).unwrap());
                }
            }
        }
    }

    fn write_conf(&mut self) {
        fs::write(
            self.place("/etc/ld.so.conf"),
            format!("# comment\ninclude ld.so.conf.d/*.conf\n  {}/  \n", self.pick(&FOLDERS)),
        )
        .unwrap();
        for name in ["Z.conf", "a.conf", "10.conf", "b.disabled"] {
            let text = self.list(&["/absent", "/c/../a", "/a:/b"]).replace(":/", "\n/");
            fs::write(self.place(&format!("/etc/ld.so.conf.d/{name}")), text).unwrap();
        }
    }

    fn ldconfig(&self) {
        tool("ldconfig", &["-r", self.sandbox.path("root").to_str().unwrap()]);
    }

    fn image(&self) -> Image {
        Image::empty().step("ADD root").tree(&self.sandbox.path("root"))
    }
}

/// Returns the outcome, on which both agree.
fn compare_one_layout(seed: u64, compiler: &'static str) -> String {
    let mut root = Root::new(seed, compiler);
    let stub = |root: &Root, name: &str, source: &str, version| {
        root.library(source, &root.sandbox.path(name), Some(name), version, Vec::new());
        root.sandbox.path(name).display().to_string()
    };
    let leaf = stub(&root, "libleaf.so.1", "int leaf() {}", Some("NEW"));
    let middle = stub(&root, "libmiddle.so.1", "int middle() {}", None);
    let nccl = stub(&root, "libnccl.so.2", NCCL, None);
    root.scatter("libleaf.so.1", "int leaf() {}", &[], Some("NEW"));
    root.scatter("libmiddle.so.1", "int middle() { return leaf(); }", std::slice::from_ref(&leaf), None);
    let plugin_needs = if root.chance(50) { vec![middle.clone(), leaf.clone()] } else { vec![middle] };
    root.scatter("libnccl-net.so", "int middle(); void *ncclNetPlugin_v10[] = { 0, middle };", &plugin_needs, None);
    root.scatter("libnccl.so.2", NCCL, &[], None);
    let flags = [root.search_flags(), vec![nccl], if root.chance(25) { vec![leaf] } else { Vec::new() }].concat();
    root.library("int torch;", &root.place(&format!("{TORCH_LIB}/libtorch_cuda.so")), None, None, flags);
    // Without /proc the loader cannot expand a program's own `$ORIGIN`.
    let flags: Vec<String> = root.search_flags().into_iter().filter(|flags| !flags.contains('$')).collect();
    root.compile(PROBE, &root.place("/opt/venv/bin/python"), &flags);
    root.write_conf();

    let mut env = Vec::new();
    if root.chance(70) {
        env.push(("LD_LIBRARY_PATH", root.list(&["", "b", "/etc/ld.so.conf", "/$LIB"])));
    }
    if root.chance(15) {
        env.push(("LD_PRELOAD", format!("{}/libleaf.so.1 libabsent.so", root.pick(&FOLDERS))));
    }
    // The cache is absent, shipped, or rebuilt at start, which imglint must work out for itself.
    let cache = if compiler == "cc" { root.random.u8(..3) } else { 0 };
    if cache == 1 {
        root.ldconfig();
    }
    let image = env.iter().fold(root.image(), |image, (name, value)| image.env(name, value));
    let runtime = format!(
        "[[target]]\nname = 'test'\nruntime = {{ name = 'test', driver = 'unplaced', cache = '{}' }}",
        if cache == 2 { "rebuilt" } else { "shipped" }
    );
    let model = root.sandbox.run(&[
        "inspect",
        &root.sandbox.add(&image),
        "--format",
        "json",
        "--target",
        &root.sandbox.write("target.toml", runtime),
    ]);
    if cache == 2 {
        root.ldconfig();
    }
    // Static, so that the variables do not act on it.
    let mut chroot = Command::new("busybox");
    chroot.env_remove("LD_LIBRARY_PATH").envs(env.clone()).arg("chroot").arg(root.sandbox.path("root"));
    let real = Run::of(chroot.args(["/opt/venv/bin/python", &format!("{TORCH_LIB}/libtorch_cuda.so")]));
    let context = format!("seed {seed}, {env:?}\nreal: {}{}\nmodel: {}", real.stdout, real.stderr, model.stdout);
    let (mut lines, predicted) = (real.stdout.lines(), model.stack(VENV)["outcome"].as_str().unwrap().to_owned());
    let Some(outcome) = lines.next() else {
        // The process died: musl on a bad preload, or glibc on its assertion. Either way no plugin is used.
        assert_ne!(predicted, "plugin", "{context}");
        return "died".into();
    };
    assert_eq!(predicted, outcome, "{context}");
    if outcome != "fails" {
        let is_ours = |path: &&str| !path.contains("/ld-") && !path.contains("/python") || path.contains("torch");
        let libraries = &model.image()["libraries"][VENV];
        let modelled: BTreeSet<&str> =
            libraries.as_object().unwrap().values().map(|path| path.as_str().unwrap()).filter(is_ours).collect();
        assert_eq!(modelled, lines.filter(is_ours).collect(), "{context}");
    }
    predicted
}

fn compare_layouts(seeds: std::ops::Range<u64>, compiler: &'static str) {
    let outcomes: BTreeSet<String> = seeds.map(|seed| compare_one_layout(seed, compiler)).collect();
    assert!(
        ["plugin", "builtin", "fails"].iter().all(|outcome| outcomes.contains(*outcome)),
        "the layouts are too alike: {outcomes:?}"
    );
}

#[test]
fn the_model_agrees_with_glibc() {
    if !cannot_run(&["cc", "ldconfig", "busybox"]) {
        compare_layouts(seeds(50), "cc");
    }
}

#[test]
fn the_model_agrees_with_musl() {
    if !cannot_run(&["musl-gcc", "busybox"]) {
        compare_layouts(seeds(20), "musl-gcc");
    }
}

#[test]
fn a_preload_that_lacks_a_function_stops_musl_and_not_glibc() {
    if cannot_run(&["cc", "musl-gcc", "busybox"]) {
        return;
    }
    for (compiler, first_line, outcome) in [("cc", Some("builtin"), "builtin"), ("musl-gcc", None, "fails")] {
        let (root, torch) = (Root::new(0, compiler), format!("{TORCH_LIB}/libtorch_cuda.so"));
        let (nccl, lazy) = (root.place("/lib/libnccl.so.2"), vec!["-Wl,-z,lazy".into()]);
        root.library(NCCL, &nccl, Some("libnccl.so.2"), None, Vec::new());
        root.library("int torch;", &root.place(&torch), None, None, vec![nccl.display().to_string()]);
        root.library("int unused() { return absent(); }", &root.place("/a/hook.so"), None, None, lazy);
        root.compile(PROBE, &root.place("/opt/venv/bin/python"), &[]);
        let mut chroot = Command::new("busybox");
        chroot.env("LD_PRELOAD", "/a/hook.so").arg("chroot").arg(root.sandbox.path("root"));
        assert_eq!(Run::of(chroot.args(["/opt/venv/bin/python", &torch])).stdout.lines().next(), first_line);
        assert_eq!(root.image().env("LD_PRELOAD", "/a/hook.so").lint(&[]).stack(VENV)["outcome"], outcome);
    }
}

fn links_below(root: &Path) -> BTreeSet<(String, Vec<u8>)> {
    Image::empty()
        .step("")
        .tree(root)
        .layers
        .remove(0)
        .1
        .into_iter()
        .filter(|member| member.kind.is_symlink())
        .map(|member| (member.path, member.data))
        .collect()
}

#[test]
fn our_cache_lists_as_the_real_ldconfigs_does() {
    if cannot_run(&["ldconfig"]) {
        return;
    }
    let names = [
        "liba.so",
        "liba.so.1",
        "liba.so.1.9",
        "liba.so.1.10",
        "liba.so.1.10.bak",
        "liba.so.10",
        "liba2.so",
        "liba-x.so",
        "libab.so",
        "plug.so",
        "ld-x.so.1",
    ];
    let sonames = ["", "liba.so", "liba.so.1", "liba.so.1", "liba.so.10", "libz.so.0"];
    let rule = "[[rule]]\nid = 'cache'\nseverity = 'error'\nsummary = 'x'\nrequire.file.path = '/etc/ld.so.cache'\nfix = [{ ldconfig = {} }]";
    let mut compared = 0;
    for seed in seeds(60) {
        let mut root = Root::new(seed, "cc");
        root.write_conf();
        for _ in 0..25 {
            let subfolder = root.pick(&[
                "",
                "",
                "",
                "",
                "",
                "",
                "/glibc-hwcaps/x86-64-v3",
                "/glibc-hwcaps/x86-64-v2",
                "/tls",
                "/deeper",
            ]);
            let path = format!("{}{subfolder}/{}", root.pick(&FOLDERS), root.pick(&names));
            let place = root.place(&path);
            match root.random.u8(..10) {
                // Links lead to files that ldconfig leaves alone. Otherwise its result depends on the order of the
                // folder.
                0..3 => {
                    let target = format!("/store/{}", root.random.u8(..6));
                    fs::write(root.place(&target), Lib::new(root.pick(&sonames)).bytes()).unwrap();
                    symlink(if root.chance(80) { &target } else { "/nowhere" }, place).unwrap();
                }
                3 => fs::write(place, root.pick(&["", "INPUT(liba.so.1)"])).unwrap(),
                _ => fs::write(place, Lib::new(root.pick(&sonames)).bytes()).unwrap(),
            }
        }
        let sandbox = &root.sandbox;
        let run = sandbox.run(&[
            "fix",
            &sandbox.add(&root.image()),
            "--rules",
            &sandbox.write("rule.toml", rule),
            "--output",
            "oci:images:fixed",
        ]);
        // Where a link would give some program another library than any runtime does, the proof rightly refuses it.
        if run.stderr.contains("would resolve to") {
            continue;
        }
        run.exits(0);
        let (mut links, mut ours) = (links_below(&sandbox.path("root")), String::new());
        for member in sandbox.layout.top_layer("fixed") {
            links.retain(|(path, _)| *path != member.path.replace(".wh.", ""));
            if member.kind.is_symlink() {
                links.insert((member.path, member.data));
            } else if member.path == "etc/ld.so.cache" {
                ours = sandbox.write("ours", member.data);
            }
        }
        root.ldconfig();
        let listing = |cache: &str| {
            tool("ldconfig", &["-p", "-C", cache])
                .lines()
                .filter(|line| line.starts_with('\t'))
                .collect::<Vec<_>>()
                .join("\n")
        };
        let (ours, real) = (listing(&ours), listing(sandbox.path("root/etc/ld.so.cache").to_str().unwrap()));
        assert!(ours == real, "seed {seed}\nours:\n{ours}\nreal:\n{real}");
        assert_eq!(links, links_below(&sandbox.path("root")), "seed {seed}");
        compared += 1;
    }
    assert!(compared * 2 > seeds(60).end, "only {compared} trees were compared");
}
