//! The examples in the README and in `docs/`. `UPDATE=1 cargo test` rewrites the output that they show.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::symlink;
use std::process::Command;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::project::{SAMPLE, assert_current, in_project};
use crate::support::tools::{Registry, lacks};
use crate::support::*;

/// Each with its path in the project. The manual of rules is generated, and has no examples.
fn pages() -> Vec<(String, String)> {
    let names =
        fs::read_dir(in_project("docs")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let paths = names.filter(|name| name.ends_with(".md") && name != "rules.md").map(|name| format!("docs/{name}"));
    paths
        .chain(["README.md".into()])
        .map(|path| (path.clone(), fs::read_to_string(in_project(&path)).unwrap()))
        .collect()
}

/// The insides of a page's code blocks of one language.
fn blocks(page: &str, language: &str) -> Vec<Range<usize>> {
    let inside = |(event, whole): (Event, Range<usize>)| match event {
        Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) if *info == *language => {
            Some(whole.start + "```\n".len() + language.len()..whole.end - "```".len())
        }
        _ => None,
    };
    Parser::new(page).into_offset_iter().filter_map(inside).collect()
}

/// A folder that looks like a clone, with `imglint` on the `PATH`.
fn clone() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.script("imglint", &format!("exec '{}' \"$@\"", env!("CARGO_BIN_EXE_imglint")));
    for folder in ["docs", "testdata"] {
        symlink(in_project(folder), sandbox.path(folder)).unwrap();
    }
    sandbox
}

fn in_shell(sandbox: &Sandbox, script: &str) -> Run {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("exec 2>&1; {script}")]).current_dir(sandbox.path("")).env_clear();
    let path = format!("{}:/usr/bin:/bin", sandbox.path("bin").display());
    Run::of(command.env("PATH", path).env("HOME", sandbox.path("home")))
}

#[test]
fn each_transcript_is_what_its_commands_print() {
    let mut count = 0;
    for (path, page) in pages() {
        let sandbox = clone();
        let mut current = String::new();
        let mut copied = 0;
        let mut code = 0;
        for block in blocks(&page, "console") {
            current += &page[copied..block.start];
            copied = block.end;
            for command in page[block].lines().filter_map(|line| line.strip_prefix("$ ")) {
                let run = in_shell(&sandbox, &format!("(exit {code}); {command}"));
                assert!(run.code <= 1, "{path}: {command}\n{}", run.stdout);
                current += &format!("$ {command}\n{}", run.stdout.replace(sandbox.path("").to_str().unwrap(), "/src/"));
                code = run.code;
                count += 1;
            }
        }
        assert_current(&path, current + &page[copied..]);
    }
    assert!(count > 15);
}

/// A command on the sample or on the example registry is run. One that needs more, such as a node or a public
/// registry, must at least have flags that exist.
#[test]
fn each_command_works() {
    if lacks(&["docker-registry", "skopeo"]) {
        return;
    }
    let storage = Sandbox::new();
    let registry = Registry::start(&storage.path("registry"), "");
    registry.push(&format!("docker-archive:{}", in_project(SAMPLE)), "team/app:v1", &[]);
    let command_line = regex::Regex::new(r"^(?:sudo |srun (?:-\S+ )*)?imglint (.*)").unwrap();
    let mut count = 0;
    for (path, page) in pages() {
        let sandbox = clone();
        sandbox.write("Dockerfile", "FROM base\n");
        sandbox.write("job.log", fs::read(in_project("testdata/logs/2.28.9.log")).unwrap());
        sandbox.write("cluster.toml", "schema = 1\n[[target]]\nname = 'cluster'\nimplies = ['infiniband']\n");
        sandbox.layout.tag("latest", sandbox.layout.manifest(&efa_fault()));
        symlink("images", sandbox.path("build")).unwrap();
        let lines = blocks(&page, "sh").into_iter().flat_map(|block| page[block].lines());
        for piece in lines.flat_map(|line| line.split(" #").next().unwrap().split(['|', '&'])) {
            let Some(arguments) = command_line.captures(piece.trim()).map(|found| found[1].to_owned()) else {
                continue;
            };
            let has = |words: &[&str]| words.iter().any(|word| arguments.contains(word));
            let runs_here = has(&["IMAGE", "testdata/", "oci:build", "registry.example"])
                && !has(&["serve", "pod", "--with", "store:"]);
            let arguments = arguments.replace("NEWER-IMAGE", SAMPLE).replace("IMAGE", SAMPLE);
            let arguments = arguments.replace("registry.example", &registry.host);
            let command =
                if runs_here { arguments } else { format!("{} --help", arguments.split('>').next().unwrap()) };
            let run = in_shell(&sandbox, &format!("imglint {command}"));
            assert!(run.code <= i32::from(runs_here), "{path}: {piece}\n{}", run.stdout);
            count += usize::from(runs_here);
        }
    }
    assert!(count > 15);
}

#[test]
fn each_rule_target_and_config_loads() {
    let mut count = 0;
    for (path, page) in pages() {
        for text in
            blocks(&page, "toml").into_iter().map(|block| &page[block]).filter(|it| !it.contains("[[registry]]"))
        {
            let sandbox = clone();
            let flag = if text.contains("[[rule]]") || text.contains("[[target]]") { "--rules" } else { "--config" };
            let run = sandbox.run(&[SAMPLE, flag, &sandbox.write("example.toml", text)]);
            assert!(run.code <= 1, "{path}: {}", run.stderr);
            count += 1;
        }
    }
    assert!(count > 4);
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        let words = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        Some(words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect::<String>())
    };
    for (path, page) in pages() {
        for event in Parser::new(&page) {
            let Event::Start(Tag::Link { dest_url, .. }) = event else { continue };
            let (file, heading) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let own = std::path::PathBuf::from(in_project(&path));
            let target = if file.is_empty() { own } else { own.parent().unwrap().join(file) };
            let has_heading =
                || fs::read_to_string(&target).unwrap().lines().filter_map(anchor).any(|it| it == heading);
            assert!(
                file.contains("://") || target.exists() && (heading.is_empty() || has_heading()),
                "{path}: {dest_url}"
            );
        }
    }
}
