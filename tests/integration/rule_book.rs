//! What must hold for every built-in rule, tried on each of `rule_cases`.

use serde_json::Value;

use crate::rule_cases::{self, Case};
use crate::support::tools::{buildah, lacks, lacks_root, squash};
use crate::support::*;

/// Goes on after a failure, so that one run shows them all.
fn for_each_case(check: fn(&Case, &Sandbox, &[&str])) {
    let fails = |case: &Case| {
        let options: Vec<_> = case.options.split_whitespace().collect();
        std::panic::catch_unwind(|| check(case, &Sandbox::new(), &options)).is_err()
    };
    let failures = rule_cases::all().into_iter().enumerate().filter(|(_, case)| fails(case));
    assert_eq!(failures.map(|(at, case)| (at, case.rule)).collect::<Vec<_>>(), []);
}

fn has(run: &Run, rule: &str) -> bool {
    run.findings().iter().any(|finding| finding["rule"] == rule)
}

#[test]
fn each_fault_is_one_finding_with_evidence_and_its_twin_is_quiet() {
    for_each_case(|Case { rule, faulty, healthy, .. }, sandbox, options| {
        let twin = sandbox.lint(&sandbox.add(healthy), options).has_faults(&[]);
        assert!(!has(&twin, rule), "{}", twin.stdout);
        let run = sandbox.lint(&sandbox.add(faulty), options);
        assert!(run.faults().iter().all(|other| other == rule), "one cause gives {:?}", run.faults());
        assert_ne!(run.finding(rule)["evidence"], serde_json::json!([]), "{rule} gives no evidence");
    });
}

#[test]
fn the_command_that_a_report_suggests_mends_the_fault_and_a_second_fix_changes_nothing() {
    for_each_case(|Case { rule, faulty, .. }, sandbox, options| {
        let name = sandbox.add(faulty);
        if sandbox.lint(&name, options).finding(rule)["fix"].is_null() {
            return;
        }
        let text = sandbox.run(&[&[name.as_str()], options].concat()).stdout;
        let command = text.lines().rev().find_map(|line| line.split_once("fixable")?.1.split_once("imglint "));
        let words = shlex::split(command.expect(&text).1).unwrap();
        let fix = |from: &str, to: &str| {
            let words = words.iter().map(|word| if *word == name { from } else { word });
            sandbox.run(&words.chain(["--output", to]).collect::<Vec<_>>()).exits(0)
        };
        let fixed = fix(&name, "oci:images:once");
        assert!(!has(&sandbox.lint("oci:images:once", options), rule), "{}", fixed.stderr);
        fix("oci:images:once", "oci:images:twice");
        assert_eq!(sandbox.layout.entry("once").unwrap()["digest"], sandbox.layout.entry("twice").unwrap()["digest"]);
    });
}

#[test]
fn the_fix_lines_of_a_report_mend_the_fault_when_pasted_into_a_dockerfile() {
    if lacks(&["buildah", "busybox", "ldconfig"]) || lacks_root() {
        return;
    }
    for_each_case(|Case { rule, faulty, .. }, sandbox, options| {
        let fix = faulty.lint(options).finding(rule)["fix"].clone();
        if fix.is_null() || fix["described"] == true {
            return;
        }
        let name = sandbox.add(&faulty.clone().runnable());
        let text = sandbox.run(&[&[name.as_str()], options].concat()).stdout;
        let from_fix = text.lines().skip_while(|line| !line.starts_with("  fix")).take_while(|line| !line.is_empty());
        let lines: Vec<_> =
            from_fix.map(|line| line.strip_prefix("  fix").map_or(line, |it| it.split_once(": ").unwrap().1)).collect();
        assert_eq!(lines.len(), fix["actions"].as_array().unwrap().len(), "{text}");
        sandbox.write("Dockerfile", format!("FROM {name}\n{}\n", lines.join("\n")));
        buildah(sandbox, &["bud", "--isolation", "chroot", "--tag", "oci:out:pasted", "."]);
        let pasted = sandbox.lint("oci:out:pasted", options).has_faults(&[]);
        assert!(!has(&pasted, rule), "{lines:?} leave {}", pasted.stdout);
    });
}

/// All but the wording, which names layers.
fn essence(run: &Run) -> (i32, Value, Vec<[Value; 5]>, usize) {
    let fields =
        |finding: &Value| ["rule", "severity", "unknown", "fingerprint", "stacks"].map(|it| finding[it].clone());
    let findings = run.findings().iter().map(fields).collect();
    (run.code, run.image()["stacks"].clone(), findings, run.image()["unjudged"].as_array().unwrap().len())
}

#[test]
fn layers_a_folder_and_a_squashfs_give_one_verdict() {
    if lacks(&["mksquashfs"]) || lacks_root() {
        return;
    }
    for_each_case(|case, _, options| {
        // Only layers can have this fault.
        if case.rule == "layer-hides-symlink" {
            return;
        }
        // A squashfs is taken to be for enroot unless another runtime is named.
        let mut options: Vec<String> = options.iter().map(|word| word.to_string()).collect();
        match options.iter().position(|word| word == "--target") {
            Some(at) if ["plain", "enroot", "gke"].contains(&options[at + 1].as_str()) => {}
            Some(at) => options[at + 1] += ",nvidia",
            None => options.push("--target=nvidia".into()),
        }
        for image in [&case.faulty, &case.healthy] {
            // A root keeps its ENV in /etc/environment, where `${NAME}` would stand for the node's value.
            let (given, stored): (Vec<&str>, Vec<&str>) = image.variables().iter().partition(|it| it.contains("${"));
            let given = given.into_iter().flat_map(|entry| ["--env", entry]);
            let options: Vec<&str> = options.iter().map(String::as_str).chain(given).collect();
            let image = image.clone().step("RUN env").file("/etc/environment", stored.join("\n") + "\n");
            let sandbox = Sandbox::new();
            let layered = essence(&sandbox.lint(&sandbox.add(&image), &options));
            let folder = image.unpack(&sandbox.path("root"));
            assert_eq!(essence(&sandbox.lint(&folder, &options)), layered, "as a folder");
            let squashed = squash(&sandbox, &folder, "-processors 1");
            assert_eq!(essence(&sandbox.lint(&squashed, &options)), layered, "as a squashfs");
        }
    });
}

#[test]
fn every_rule_has_an_explanation_a_remedy_and_a_source() {
    let listing = Sandbox::new().run(&["rules", "--format", "json"]).json();
    let rules = listing["rules"].as_array().unwrap();
    for rule in rules {
        assert!(rule["why"] != "" && rule["remedy"] != "" && rule["sources"][0].is_string(), "{rule}");
    }
}

#[test]
fn an_advisory_is_reported_only_under_its_conditions() {
    let severity = |image: Image, target: &str| {
        image
            .lint(&["--target", target])
            .findings()
            .into_iter()
            .find(|it| it["rule"] == "version-known-bad")
            .map(|it| it["severity"].clone())
    };
    let warning = Some("warning".into());
    assert_eq!(severity(cuda_base().nccl("2.30.4"), "gb200"), None);
    assert_eq!(severity(cuda_base().nccl("2.30.4"), "nvidia"), None);
    // The start of that hang is unknown, so releases long before its fix are left alone.
    assert_eq!(severity(cuda_base().nccl("2.21.5"), "gb200"), None);
    assert_eq!(severity(cuda_base().nccl("2.28.7"), "nvidia"), Some("note".into()));
    let on_arm = Image::empty()
        .architecture("arm64")
        .step("ADD")
        .lib("/usr/lib64/libnccl.so.2", nccl("2.29.2").machine(elf::ARM64));
    assert_eq!((severity(on_arm, "nvidia"), severity(cuda_base().nccl("2.29.2"), "nvidia")), (warning.clone(), None));
    let with = |package, version| base().pypi_torch("2.29.7").package(SITE, package, version, &[]);
    assert_eq!(
        (
            severity(with("nvidia_nvshmem_cu12", "3.4.5"), "roce"),
            severity(with("nvidia_nvshmem_cu12", "3.4.5"), "infiniband")
        ),
        (warning.clone(), None)
    );
    assert_eq!(
        (severity(with("nixl_cu12", "1.3.0"), "aws-efa"), severity(with("nixl_cu12", "1.3.2"), "aws-efa")),
        (warning, None)
    );
}
