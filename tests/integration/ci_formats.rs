//! The formats for CI, each read back by an independent reader, and the GitHub Action.

use std::fs;
use std::process::Command;

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::Value;

use crate::project::in_project;
use crate::support::tools::{lacks, tool};
use crate::support::*;

const FORMATS: [&str; 7] = ["text", "json", "sarif", "junit", "github", "markdown", "html"];
const HOSTILE: &str = "/x<script>a</script>]]>&\"`|[a](http://e.example)\n::error::x\r%0A\x1b[2J##[y]```";

fn hostile() -> Image {
    let site = format!("{HOSTILE}/lib/python3.12/site-packages").replace("//", "/");
    let image = efa_fault().env("LD_LIBRARY_PATH", &HOSTILE.replace(':', "")).env("NCCL_NET", HOSTILE);
    image.nccl_wheel(&site, "2.29.7").torch(&site, torch().rpath(WHEEL_RPATH)).step(HOSTILE).file("/a", "")
}

fn report(image: &Image, format: &str) -> String {
    image.run(&["IMAGE", "--format", format]).exits(1).stdout
}

/// OASIS's schema, as a crate ships it.
pub fn assert_valid_sarif(sarif: &Value) {
    let metadata =
        tool(env!("CARGO"), &["metadata", "--format-version=1", "--manifest-path", &in_project("Cargo.toml")]);
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let package = metadata["packages"].as_array().unwrap().iter().find(|it| it["name"] == "serde-sarif").unwrap();
    let file = package["manifest_path"].as_str().unwrap().replace("Cargo.toml", "src/schema.json");
    // One of its patterns has a stray bracket, which a strict reader refuses.
    let schema = serde_json::from_str(&fs::read_to_string(file).unwrap().replace("{2}]?$", "{2}$")).unwrap();
    let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
    assert_eq!(validator.iter_errors(sarif).map(|error| error.to_string()).collect::<Vec<_>>(), [""; 0]);
    assert!(!validator.is_valid(&serde_json::json!({ "version": "2.1.0", "runs": [{}] })));
}

#[test]
fn the_exit_code_is_the_same_in_every_format() {
    let sandbox = Sandbox::new();
    let (faulty, healthy) = (sandbox.add(&efa_fault()), sandbox.add(&aws()));
    for format in FORMATS {
        sandbox.run(&[&healthy, "--format", format]).exits(0);
        sandbox.run(&[&faulty, "--format", format]).exits(1).says(&["nccl-plugin-unreachable"]);
        sandbox.run(&[&faulty, "--format", format, "--fail-on", "never"]).exits(0);
        sandbox.run(&[&healthy, "oci:images:absent", "--format", &format!("{format}=out")]).exits(2);
        assert!(fs::read_to_string(sandbox.path("out")).unwrap().contains("no image is named"), "{format}");
    }
}

#[test]
fn several_formats_go_to_files_in_one_run() {
    let sandbox = Sandbox::new();
    let image = sandbox.add(&efa_fault());
    let options = FORMATS.map(|format| format!("--format={format}=reports/a.{format}"));
    let run = sandbox.run(&[&[image.as_str()], &options.each_ref().map(String::as_str)[..]].concat()).exits(1);
    assert!(run.stdout.contains("1 error, fixable"));
    for format in FORMATS {
        let written = fs::read_to_string(sandbox.path(&format!("reports/a.{format}"))).unwrap();
        assert_eq!(written, sandbox.run(&[&image, "--format", format]).stdout);
    }
    sandbox.run(&[&image, "--format", "json", "--format", "html"]).refuses(&["two formats would go to stdout"]);
    sandbox.run(&[&image, "--format", "json=reports"]).exits(2).says(&["cannot write reports"]);
}

#[test]
fn sarif_is_valid_and_its_fingerprints_outlast_a_rebuild() {
    let sandbox = Sandbox::new();
    let sarif = |image: Image| sandbox.run(&[&sandbox.add(&image), "oci:absent", "--format", "sarif"]).exits(2).json();
    let (first, rebuilt, odd) =
        (sarif(efa_fault()), sarif(efa_fault().step("COPY . /").file("/a", "")), sarif(hostile()));
    [&first, &odd].into_iter().for_each(assert_valid_sarif);
    let (run, result) = (&first["runs"][0], &first["runs"][0]["results"][0]);
    assert_eq!(result["partialFingerprints"], rebuilt["runs"][0]["results"][0]["partialFingerprints"]);
    assert_eq!((&result["ruleId"], &result["level"]), (&run["tool"]["driver"]["rules"][0]["id"], &"error".into()));
    assert_eq!(run["invocations"][0]["executionSuccessful"], false);
    let results = odd["runs"][0]["results"].as_array().unwrap();
    let prints: std::collections::HashSet<_> = results.iter().map(|it| it["partialFingerprints"].to_string()).collect();
    assert!(results.len() > 1 && prints.len() == results.len());
}

#[test]
fn a_finding_is_placed_at_its_dockerfile_line() {
    let sandbox = Sandbox::new();
    let lines = |dockerfile: &str, image: Image| {
        sandbox.write("Dockerfile", dockerfile);
        let findings = sandbox.lint(&sandbox.add(&image), &["--dockerfile", "Dockerfile"]).findings();
        findings.iter().map(|finding| finding["location"]["line"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    let stages = "FROM cuda AS base\nRUN --network=host \\\n  # why\n  install-aws-ofi-nccl.sh\n\nFROM base AS other\nENV LD_LIBRARY_PATH=/x\nfrom base\n";
    assert_eq!(lines(stages, efa_fault()), [2]);
    assert_eq!(lines(&format!("\u{feff}{}", stages.replace('\n', "\r\n")), efa_fault()), [2]);
    assert_eq!(lines(&format!("{stages}ENV A=\"b c\" \\\n LD_LIBRARY_PATH=/y\n"), efa_fault()), [9]);
    assert_eq!(
        lines("FROM a\nRUN install-aws-ofi-nccl.sh\n\nFROM b\nRUN <<E\nENV LD_LIBRARY_PATH=1\nE\n", efa_fault()),
        [4]
    );
    assert_eq!(lines("FROM a\nENV B=1\nENV NCCL_P2P_DISABLE 1\n", aws().env("NCCL_P2P_DISABLE", "1")), [3]);
    let copied = aws().step("COPY nccl.conf /etc/").file("/etc/nccl.conf", "export NCCL_DEBUG=WARN\n");
    assert_eq!(lines("FROM a\nCOPY --chown=1 nccl.conf /etc/\nCOPY . /app\n", copied), [2]);
    let image = sandbox.add(&efa_fault());
    sandbox
        .run(&[&image, "--dockerfile", "Dockerfile", "--format", "github"])
        .says(&["::error file=Dockerfile,line=1,"]);
    sandbox.write("Dockerfile", "apiVersion: v1\n");
    sandbox.run(&[&image, "--dockerfile", "Dockerfile"]).refuses(&["Dockerfile is no Dockerfile", "line 1"]);
}

#[test]
fn junit_fails_the_cases_that_fail_the_run() {
    let failures = |image: Image, level: &str| {
        let xml = image.run(&["IMAGE", "--format", "junit", "--fail-on", level]).stdout;
        let document = roxmltree::Document::parse(&xml).unwrap();
        assert!(document.descendants().any(|node| node.has_tag_name("testcase")));
        assert!(!document.descendants().any(|node| node.has_tag_name("script")));
        document.descendants().filter(|node| node.has_tag_name("failure")).count()
    };
    let warned = || aws().env("NCCL_P2P_DISABLE", "1");
    assert_eq!([failures(aws(), "error"), failures(warned(), "error"), failures(warned(), "warning")], [0, 0, 1]);
    assert!(failures(hostile(), "error") > 0);
}

#[test]
fn text_from_an_image_stays_text_in_every_format() {
    let image = hostile();
    for format in ["text", "junit", "github", "markdown", "html"] {
        let text = report(&image, format);
        assert!(text.contains("e.example") && !text.contains(['\x1b', '\r']) && !text.contains("##["), "{text}");
        let commands = text.lines().filter(|line| line.trim_start().starts_with("::")).count();
        assert_eq!(commands, if format == "github" { image.lint(&[]).findings().len() + 1 } else { 0 }, "{text}");
    }
    assert!(report(&image, "github").contains("%250A"));
    let html = report(&image, "html");
    assert!(!html.contains("<script") && !html.contains("href=\"http") && !html.contains("src="));
    let (markdown, mut in_block) = (report(&image, "markdown"), false);
    for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. }) => panic!("{event:?} in {markdown}"),
            Event::Text(text) => assert!(in_block || !text.contains("example"), "{text}"),
            other => in_block = matches!(other, Event::Start(Tag::CodeBlock(_))),
        }
    }
}

#[test]
fn the_page_has_the_table_the_searches_and_the_layers() {
    let page = report(&efa_fault(), "html");
    for part in ["TCP fallback", "/usr/local/nvidia/lib64/libnccl-net.so", "no search path", "RUN efa_installer.sh -y"]
    {
        assert!(page.contains(part), "{part}");
    }
}

#[test]
fn actionlint_accepts_the_example_with_the_actions_real_inputs() {
    if lacks(&["actionlint", "git"]) {
        return;
    }
    let (sandbox, example) = (Sandbox::new(), fs::read_to_string(in_project("deploy/ci/github.yml")).unwrap());
    sandbox.write("action/action.yml", fs::read(in_project("action.yml")).unwrap());
    tool("git", &["init", "--quiet", sandbox.path("").to_str().unwrap()]);
    let check = |workflow: &str| {
        sandbox.write(".github/workflows/a.yml", workflow);
        Run::of(Command::new("actionlint").current_dir(sandbox.path("")))
    };
    let local = example.replace("OWNER/imglint@main", "./action");
    check(&example).exits(0);
    check(&local).exits(0);
    check(&local.replace("dockerfile:", "dockerfil:")).exits(1);
}

#[test]
fn the_actions_script_annotates_summarises_and_names_its_cache() {
    if lacks(&["bash", "shasum"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let step = |name: &str, image: &str| {
        let mut command = Command::new(in_project("deploy/ci/action.sh"));
        command.arg(name).current_dir(sandbox.path("")).env("RUNNER_TEMP", sandbox.path("temp"));
        command
            .env("GITHUB_ACTION_PATH", in_project(""))
            .env("GITHUB_OUTPUT", sandbox.path("output"))
            .env("GITHUB_STEP_SUMMARY", "summary");
        let inputs = [
            ("IMAGE", image),
            ("TARGET", "aws-efa h100"),
            ("DOCKERFILE", ""),
            ("FAIL_ON", ""),
            ("ARGS", "--pin\nnccl>=2\n"),
        ];
        Run::of(command.envs(inputs))
    };
    step("setup", "").exits(0);
    fs::create_dir(sandbox.path("temp/imglint/bin")).unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_imglint"), sandbox.path("temp/imglint/bin/imglint")).unwrap();
    step("lint", &sandbox.add(&efa_fault())).exits(1).says(&["::error title=nccl-plugin-unreachable"]);
    step("lint", &sandbox.add(&aws())).exits(0);
    assert_eq!(fs::read_to_string(sandbox.path("summary")).unwrap().matches("### ").count(), 4);
    let output = fs::read_to_string(sandbox.path("output")).unwrap();
    let keys: Vec<&str> = output.lines().filter(|line| line.starts_with("index=")).collect();
    assert!(keys.len() == 2 && keys[0] != keys[1] && sandbox.path("temp/imglint/reports/imglint.sarif").exists());
}

#[test]
fn the_action_caches_indexes_in_a_public_repository_only_when_told() {
    if lacks(&["bash", "shasum"]) {
        return;
    }
    let setup = |cache: &str, is_private: &str| {
        let sandbox = Sandbox::new();
        let mut command = Command::new(in_project("deploy/ci/action.sh"));
        command.arg("setup").env("RUNNER_TEMP", sandbox.path("temp")).env("GITHUB_ACTION_PATH", in_project(""));
        let run = Run::of(
            command.env("GITHUB_OUTPUT", sandbox.path("output")).env("CACHE", cache).env("IS_PRIVATE", is_private),
        );
        let keeps = fs::read_to_string(sandbox.path("output")).unwrap().contains("keeps-index=true");
        (run.code, keeps, run.stdout.contains("::warning"))
    };
    assert_eq!([setup("auto", "true"), setup("true", "false")], [(0, true, false), (0, true, true)]);
    assert_eq!([setup("auto", "false"), setup("auto", ""), setup("false", "true")], [(0, false, false); 3]);
    assert_eq!(setup("yes", "true"), (2, false, false));
}
