//! What goes with the binary: completions, man pages, and the release's workflow.

use crate::project::in_project;
use crate::support::tools::{lacks, tool};
use crate::support::*;

#[test]
fn bash_completes_commands_and_flags_and_other_shells_have_scripts() {
    let sandbox = Sandbox::new();
    let script = sandbox.write("completions", sandbox.run(&["completions", "bash"]).exits(0).stdout);
    let complete = r#". "$1"; COMP_WORDS=("${@:2}") COMP_CWORD=$(($# - 2)); _imglint imglint "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    let offered = |words: &[&str]| tool("bash", &[&["-c", complete, "bash", &script, "imglint"], words].concat());
    assert_eq!(offered(&["insp"]), "inspect\n");
    assert_eq!(offered(&["fix", "--dry"]), "--dry-run\n");
    assert_eq!(offered(&["lint", "--launch", "s"]), "shell\n");
    sandbox.run(&["completions", "zsh"]).exits(0).says(&["#compdef imglint"]);
    sandbox.run(&["completions", "fish"]).exits(0).says(&["complete -c imglint"]);
}

#[test]
fn man_shows_a_page_for_each_command() {
    if lacks(&["man"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run(&["man", "--output", "man/man1"]).exits(0);
    let page = |name: &str| {
        let justified = tool("man", &["-M", sandbox.path("man").to_str().unwrap(), "-P", "cat", name]);
        justified.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert!(["--target", "imglint-host(1)", "Exit codes"].iter().all(|part| page("imglint").contains(part)));
    assert!(page("imglint-fix").contains("--dry-run"));
    assert_eq!(sandbox.run(&["man"]).stdout, std::fs::read_to_string(sandbox.path("man/man1/imglint.1")).unwrap());
    sandbox.run(&["man", "--output", &sandbox.write("a-file", "")]).refuses(&["cannot write in"]);
}

#[test]
fn actionlint_accepts_the_release_workflow() {
    if !lacks(&["actionlint"]) {
        tool("actionlint", &[&in_project(".github/workflows/release.yml")]);
    }
}
