//! The shape of the code: which module may use which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

use crate::project::in_project;
use crate::support::image::Member;
use crate::support::*;

/// What each module may use beside `base`. It can name only modules that come before it.
const ALLOWED: &[(&str, &str)] = &[
    ("base", ""),
    ("image", ""),
    ("elf", ""),
    ("excerpt", ""),
    ("target", "image"),
    ("rootfs", "elf excerpt"),
    ("loader", "elf target rootfs"),
    ("inventory", "elf target rootfs loader"),
    ("mount", "image elf target rootfs loader inventory"),
    ("launch", "image elf target rootfs loader mount"),
    ("stack", "rootfs loader inventory mount launch"),
    ("python", "elf excerpt rootfs loader inventory stack"),
    ("gpu", "elf target loader inventory mount stack python"),
    ("jit", "target rootfs loader inventory stack python"),
    ("transport", "excerpt target rootfs loader inventory mount launch stack python"),
    ("nccl", "elf target rootfs loader inventory mount launch stack python transport"),
    ("workload", "target loader mount launch"),
    ("host", "target rootfs"),
    ("log", ""),
    (
        "policy",
        "image elf target rootfs loader inventory mount launch stack python gpu jit transport nccl workload host log",
    ),
    ("assess", "image target loader mount launch stack python gpu jit transport nccl workload policy"),
    ("report", "image target loader inventory mount launch stack python transport nccl host log policy assess"),
    ("registry", "image"),
    ("source", "image registry"),
    ("index", "image elf excerpt rootfs registry source"),
    ("input", "image elf excerpt target rootfs loader mount launch host registry source index"),
    ("patch", "image elf target rootfs loader inventory mount launch nccl policy assess registry source input"),
    ("lint", "image target mount workload host log policy assess report registry source index input patch"),
    ("render", "image inventory mount nccl policy assess report input patch"),
    ("fleet", "image report registry index lint"),
    ("admission", "image workload policy assess report registry index input lint"),
    ("api", "report patch lint"),
    (
        "cli",
        "image target inventory mount launch workload host log policy assess report registry source index input patch lint render fleet admission",
    ),
];

type Module = Vec<String>;

/// The code of each module, without its tests.
fn modules() -> BTreeMap<Module, String> {
    let files = Image::empty().step("").tree(Path::new(&in_project("src"))).layers.remove(0).1;
    let module = |file: &Member| {
        let path = file.path.strip_suffix(".rs")?.trim_end_matches("/mod");
        let code = String::from_utf8_lossy(&file.data).split("#[cfg(test)]\nmod tests").next()?.to_owned();
        let is_product = !["lib", "main", "fuzz"].contains(&path.split('/').next()?);
        is_product.then(|| (path.split('/').map(str::to_owned).collect(), code))
    };
    files.iter().filter_map(module).collect()
}

/// Each use of one module by another, as the two sides of the place where their paths part.
fn edges(modules: &BTreeMap<Module, String>) -> BTreeSet<(Module, Module)> {
    let path = Regex::new(r"\b((?:crate|super)(?:::\w+)*)(?:::\{([^}]*)\})?").unwrap();
    let export = Regex::new(r"pub use (\w+)::([^;]*);").unwrap();
    let exporter = |module: &Module, name: &str| {
        let mut exports = export.captures_iter(modules.get(module)?);
        let has_it = |names: &str| names.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it == name);
        exports.find(|it| has_it(&it[2])).map(|it| it[1].to_owned())
    };
    let mut edges = BTreeSet::new();
    for (own, code) in modules {
        for found in path.captures_iter(code) {
            for last in found.get(2).map_or("", |names| names.as_str()).split(',') {
                let mut used = own.clone();
                for name in found[1].split("::").chain([last.trim()]).filter(|name| !name.is_empty()) {
                    match name {
                        "crate" => used.clear(),
                        "super" => drop(used.pop()),
                        _ if modules.contains_key(&[&used[..], &[name.to_owned()]].concat()) => used.push(name.into()),
                        _ => used.extend(exporter(&used, name)),
                    }
                }
                // What a folder's `mod.rs` defines is the common vocabulary of its files.
                if let Some(at) = own.iter().zip(&used).position(|(a, b)| a != b) {
                    edges.insert((own[..=at].to_vec(), used[..=at].to_vec()));
                }
            }
        }
    }
    edges
}

/// The edges that are on a circle, or lead to one.
fn circles(mut edges: BTreeSet<(Module, Module)>) -> BTreeSet<(Module, Module)> {
    loop {
        let users: BTreeSet<Module> = edges.iter().map(|(from, _)| from.clone()).collect();
        let before = edges.len();
        edges.retain(|(_, to)| users.contains(to));
        if edges.len() == before {
            return edges;
        }
    }
}

#[test]
fn imports_run_one_way() {
    let edges = edges(&modules());
    for (at, (module, allowed)) in ALLOWED.iter().enumerate() {
        let used = edges.iter().filter(|(from, _)| from == &[*module]).map(|(_, to)| to[0].as_str());
        let allowed: BTreeSet<&str> = allowed.split_whitespace().collect();
        assert_eq!(used.filter(|it| *it != "base").collect::<BTreeSet<_>>(), allowed, "what {module} uses");
        assert!(allowed.iter().all(|it| ALLOWED[..at].iter().any(|(earlier, _)| earlier == it)), "{module}");
    }
    assert_eq!(modules().keys().filter(|module| module.len() == 1).count(), ALLOWED.len());
}

#[test]
fn no_imports_run_in_a_circle_inside_a_module() {
    let mut modules = modules();
    assert_eq!(circles(edges(&modules)), BTreeSet::new());
    // One that goes through the folder's exports is seen too.
    modules.get_mut(&["nccl", "settings"].map(String::from)[..]).unwrap().push_str("use super::{Nccl};");
    assert!(
        circles(edges(&modules)).iter().any(|(from, to)| from == &["nccl", "settings"] && to == &["nccl", "state"])
    );
}

#[test]
fn only_the_command_line_names_clap_and_only_models_open_libraries() {
    for (module, code) in modules() {
        let path = module.join("/");
        assert!(module[0] == "cli" || !code.contains("clap"), "{path}");
        // The checks `library` and `symbol` open what a user's rule names.
        let only_judges = ["policy/check", "report", "render"].iter().any(|it| path.starts_with(it));
        let opens = code.contains("Mode::") || code.contains("Process::start");
        assert!(!(only_judges && opens) || path == "policy/check/content", "{path}");
    }
}
