//! A team's own rules, config, waivers and baselines.

use crate::project::{SAMPLE, in_project};
use crate::support::*;

fn rule(check: &str) -> String {
    format!("[[rule]]\nid = \"house\"\nseverity = \"error\"\nsummary = \"Règle de la maison\"\nrequire = {check}\n")
}

#[test]
fn the_documented_house_policy_works() {
    let sandbox = Sandbox::new();
    let config = in_project("docs/house-policy/imglint.toml");
    let legacy = |image: Image| image.nccl_wheel("/opt/legacy/lib/python3.12/site-packages", "2.27.7");
    let passing = sandbox.lint(&sandbox.add(&legacy(aws())), &["--config", &config]).exits(0);
    assert_eq!(passing.image()["waived"][0]["stacks"][0], "/opt/legacy");

    let name = sandbox.add(&legacy(dormant_aws().hpcx().pypi_torch("2.30.7")));
    let failing = sandbox.lint(&name, &["--config", &config]).has_faults(&[
        "nccl-plugin-unreachable",
        "version-pin",
        "house-efa-paths",
        "house-hpcx-plugin",
        "version-known-bad",
    ]);
    assert!(failing.finding("house-efa-paths")["defined_at"].as_str().unwrap().ends_with("house.toml:5"));
    let name = sandbox.add(&dormant_aws().hpcx());
    sandbox.run(&["fix", &name, "--config", &config, "--unsafe", "--output", "oci:images:fixed"]).exits(0);
    sandbox.lint("oci:images:fixed", &["--config", &config]).has_faults(&[]);
}

#[test]
fn each_general_check_passes_and_fails() {
    let sandbox = Sandbox::new();
    let image = aws()
        .conf("efa", &[EFA])
        .file("/etc/nccl.conf", "NCCL_DEBUG=WARN\n")
        .file("/srv/notes/deep/release.txt", "team: café\n");
    let name = sandbox.add(&image.set("Labels", serde_json::json!({ "team": "ml" })));
    // Each row is a check with one part that makes it pass, or fail.
    let rows = [
        ("target.fabric = '@'", "efa", "infiniband"),
        ("env = { name = 'NVIDIA_VISIBLE_DEVICES', @ }", "equals = 'all'", "set = false"),
        ("env = { name = 'NCCL_DEBUG', set = @ }", "false", "true"),
        ("variable = { name = 'NCCL_DEBUG', one-of = [@] }", "'INFO', 'WARN'", "'INFO'"),
        ("label = { name = 'team', matches = '@' }", "^m", "^l"),
        ("env-path = { name = 'LD_LIBRARY_PATH', contains = ['@'] }", "/opt/amazon/*/lib/", "/opt/amazon"),
        ("env-path = { name = 'LD_LIBRARY_PATH', starts-with = ['@'] }", OFI, EFA),
        ("env-path = { name = 'LD_LIBRARY_PATH', lacks = ['@'] }", "**/stubs", "**/compat/**"),
        ("file = { path = '@', exists = false }", "/usr/lib/*/libcuda.so.1", "/lib/*/libnccl.so.2"),
        ("file = { path = '/srv/**/*.txt', contains = '@' }", "café", "tea "),
        ("ld-conf.contains = ['@']", EFA, OFI),
        ("library = { name = 'libfabric.so.1', resolves-to = '@' }", "/opt/amazon/efa", "/usr/**"),
        ("library.name = '@'", "libefa.so.1", "libgdrapi.so"),
        ("symbol = { library = 'libnccl.so.2', exports = ['@'] }", "ncclCommShrink", "ncclCommGrow"),
        ("component = { name = 'libfabric', version = '@' }", ">=1.22", "<2"),
        ("component = { name = 'aws-ofi-nccl', loaded = @ }", "true", "false"),
        ("outcome = '@'", "plugin", "builtin"),
        ("stack = '@'", "sys*", "/opt/*"),
        ("any = [{ label.name = 'absent' }, { not.label.name = '@' }]", "absent", "team"),
        ("all = [{ label.name = 'team' }, { label.name = '@' }]", "team", "absent"),
    ];
    let rules = rows.iter().enumerate().flat_map(|(at, (check, good, bad))| {
        [("good", good), ("bad", bad)].map(|(kind, part)| {
            rule(&format!("{{ {} }}", check.replace('@', part))).replace("\"house\"", &format!("\"{kind}-{at}\""))
        })
    });
    let run = sandbox.lint(&name, &["--rules", &sandbox.write("rules.toml", rules.collect::<String>())]);
    assert_eq!(run.faults(), (0..rows.len()).map(|at| format!("bad-{at}")).collect::<Vec<_>>());
    assert!(run.findings().iter().all(|finding| finding["evidence"][0].is_object() && finding["unknown"] == false));
}

#[test]
fn pins_take_ranges_and_judge_the_copy_that_loads() {
    let image = aws().pypi_torch("2.30.7").nccl_wheel("/opt/unused", "2.18.1");
    image
        .lint(&[
            "--pin",
            "nccl>=2.29,<2.31",
            "--pin",
            "libfabric==2.6",
            "--pin",
            "aws-ofi-nccl>=1.21",
            "--pin",
            "torch==2.11.*",
            "--pin",
            "rdma-core>=60",
        ])
        .has_faults(&[]);
    assert_eq!(image.lint(&["--pin", "NCCL <= 2.29"]).finding("version-pin")["stacks"], serde_json::json!([VENV]));
    assert_eq!(image.lint(&["--pin", "ucx==1.18"]).exits(0).finding("version-pin")["unknown"], true);
    image.lint(&["--pin", "ncl==2.29"]).refuses(&["the nearest is \"nccl\""]);
    image.lint(&["--pin", "nccl"]).exits(2).says(&["not a pin"]);
    base().nccl_wheel(SITE, "2.30.7").torch(SITE, torch()).lint(&["--pin", "nccl==2.29.7"]).has_faults(&[]);
}

#[test]
fn the_config_is_found_upward_and_flags_beat_it() {
    let sandbox = Sandbox::new();
    let name = sandbox.layout.tag("v1", sandbox.layout.manifest(&base().env("NCCL_DEBUGG", "1")));
    sandbox.write("imglint.toml", "\u{feff}# équipe\r\ntargets = ['aws-efa']\r\npins = ['nccl<2.29']\r\n[severity]\r\nvariable-misspelt = 'off'\r\nnccl-plugin-missing = 'warning'\r\n");
    sandbox.write("deep/down/file", "");
    let lint = |options: &[&str]| {
        Run::of(
            sandbox.command(&[&[&name, "--format", "json"], options].concat()).current_dir(sandbox.path("deep/down")),
        )
    };
    lint(&[]).exits(1).has_faults(&["version-pin", "nccl-plugin-missing"]);
    lint(&["--pin", "nccl==2.29.7"]).exits(0).has_faults(&["nccl-plugin-missing"]);
    lint(&["--pin", "nccl==2.29.7", "--fail-on", "warning"]).exits(1);
    lint(&["--target", "plain", "--fail-on", "never"]).exits(0).has_faults(&["version-pin"]);
    lint(&["--no-config"]).has_faults(&["variable-misspelt"]);
}

#[test]
fn a_wrong_file_refuses_with_its_line_and_the_nearest_name() {
    let sandbox = Sandbox::new();
    let name = sandbox.add(&base());
    let nested = format!("{}{{ label.name = 'a' }}{}", "{ not = ".repeat(20), " }".repeat(20));
    let rules = [
        (rule("{ env-pth = { name = 'A' } }"), [":5:", "env-pth", "\"env-path\""]),
        (rule("{ env = { name = 'A', equal = 'b' } }"), [":5:", "equal = 'b'", "\"equals\""]),
        (rule("{ component.name = 'libfabrik' }"), [":5:", "libfabrik", "\"libfabric\""]),
        (rule("{ target.fabric = 'aws-efa' }"), [":5:", "aws-efa", "\"efa\""]),
        (rule("{ env = { name = 'A', matches = '(' } }"), [":5:", "matches", "unclosed"]),
        (rule("{ component = { name = 'nccl', version = '=>2' } }"), [":5:", "=>2", "version range"]),
        (rule("{ all = [] }"), [":2:", "house", "at least one"]),
        (rule(&nested), [":2:", "house", "limit of 16"]),
        (rule("{ stack = 'a' }").replace("severity", "severty"), [":3:", "severty", "\"severity\""]),
        (rule("{ stack = 'a' }").replace("error", "fatal"), [":3:", "fatal", "nearest"]),
        (rule("{ stack = 'a' }").replace("house", "version-pin"), [":2:", "version-pin", "already"]),
        (rule("{ stack = 'a' }") + "fix = [{ remove.path = 'etc' }]", [":2:", "etc", "absolute"]),
        ("[[target]]\nname = 'a'\nimplies = ['h10']".into(), [":3:", "h10", "\"h100\""]),
        ("schema = 2\n[[novelty]]".into(), [":1:", "schema = 2", "a later one"]),
    ];
    for (text, parts) in rules {
        sandbox.lint(&name, &["--rules", &sandbox.write("rules.toml", text)]).refuses(&parts).says(&["rules.toml:"]);
    }
    sandbox.lint(&name, &["--rules", &sandbox.write("empty.toml", "")]).refuses(&["empty.toml holds no [[rule]]"]);
    let configs = [
        ("target = ['aws-efa']", [":1:", "target =", "\"targets\""]),
        ("\ntargets = ['aws-efa,enrot']", [":2:", "enrot", "\"enroot\""]),
        ("pins = ['ncl==2']", [":1:", "ncl==2", "\"nccl\""]),
        ("[severity]\nversion-pins = 'off'", [":2:", "version-pins", "\"version-pin\""]),
        ("[[waiver]]\nrule = 'version-pin'", [":1:", "waiver", "reason"]),
        ("[[waiver]]\nrule = 'version-pin'\nreason = 'a'\nexpires = '01/02/2027'", [":4:", "01/02/2027", "2027-03-31"]),
    ];
    for (text, parts) in configs {
        sandbox.lint(&name, &["--config", &sandbox.write("team.toml", text)]).refuses(&parts).says(&["team.toml:"]);
    }
}

#[test]
fn a_waiver_covers_what_it_names_and_is_reported_when_stale_or_expired() {
    let sandbox = Sandbox::new();
    let name = sandbox.add(&dormant_aws().pypi_torch("2.29.7"));
    let with = |scope: &str| {
        sandbox.lint(
            &name,
            &[
                "--config",
                &sandbox.write(
                    "team.toml",
                    format!("[[waiver]]\nrule = 'nccl-plugin-unreachable'\nreason = 'set by the job'\n{scope}"),
                ),
            ],
        )
    };
    assert_eq!(
        with("image = 'oci:*'\npath = '/opt/amazon'\nexpires = '2999-01-01'").exits(0).image()["waived"][0]["waiver_reason"],
        "set by the job"
    );
    assert_eq!(
        with("stack = '/opt/*'").exits(1).finding("nccl-plugin-unreachable")["stacks"],
        serde_json::json!(["system"])
    );
    with("expires = 2020-01-01")
        .has_faults(&["nccl-plugin-unreachable", "waiver-expired"])
        .says(&["expired on 2020-01-01", "team.toml:2"]);
    with("path = '/elsewhere'").exits(1).finding("waiver-stale");
    assert_eq!(with("image = 'another'").findings().len(), 1);
}

#[test]
fn a_baseline_fails_on_new_findings_only() {
    let sandbox = Sandbox::new();
    let baseline = sandbox.write("baseline.json", sandbox.lint(&sandbox.add(&dormant_aws()), &[]).stdout);
    let lint = |image: Image| sandbox.lint(&sandbox.add(&image), &["--baseline", &baseline]);
    assert_eq!(
        lint(dormant_aws().step("COPY app /").file("/app", "")).exits(0).image()["baselined"][0]["rule"],
        "nccl-plugin-unreachable"
    );
    lint(dormant_aws().env("NCCL_DEBUGG", "1")).has_faults(&["variable-misspelt"]);
    lint(dormant_aws().pypi_torch("2.29.7")).exits(1);
    sandbox
        .lint("oci:images:v1", &["--baseline", &sandbox.write("other.json", "{}")])
        .refuses(&["other.json is no baseline"]);
}

#[test]
fn files_of_schema_1_keep_opening() {
    let (sandbox, config) = (Sandbox::new(), in_project("testdata/formats-v1/imglint.toml"));
    let lint = |more: &[&str]| sandbox.lint(&in_project(SAMPLE), &[&["--config", &config], more].concat());
    // The sample's GB300 has an Arm CPU, and the image is for amd64.
    let run = lint(&[]).exits(1).has_faults(&["platform-mismatch", "nccl-plugin-unreachable"]);
    assert_eq!((run.findings().len(), run.image()["waived"][0]["rule"].clone()), (2, "version-known-bad".into()));
    lint(&["--baseline", &in_project("testdata/formats-v1/baseline.json")]).has_faults(&["platform-mismatch"]);
}

#[test]
fn the_schemas_accept_our_files_and_refuse_an_unknown_key() {
    let is_valid = |kind: &str, text: &str| {
        jsonschema::is_valid(
            &Sandbox::new().run(&["schema", kind]).json(),
            &toml::from_str::<serde_json::Value>(&text.replace("expires = 2999-01-01", "expires = '2999-01-01'"))
                .unwrap(),
        )
    };
    let read = |file: &str| std::fs::read_to_string(in_project(file)).unwrap();
    for file in [
        "rules/targets.toml",
        "rules/advisories.toml",
        "rules/book/variables.toml",
        "testdata/formats-v1/rules.toml",
        "testdata/formats-v1/cluster.toml",
    ] {
        assert!(is_valid("rules", &read(file)), "{file}");
    }
    assert!(is_valid("config", &read("testdata/formats-v1/imglint.toml")));
    assert!(!is_valid("rules", &rule("{ env = { name = 'A', equal = 'b' } }")) && !is_valid("config", "target = []"));
}

#[test]
fn a_rule_that_names_environments_is_run_for_those_without_nccl_too() {
    let rule = |key: &str| {
        format!(
            "[[rule]]\nid = 'house'\nseverity = 'error'\nsummary = 'No zlib'\nwhen.{key} = '/opt/*'\nrequire.library.name = 'libz.so.1'\n"
        )
    };
    let sandbox = Sandbox::new();
    let image = base().package(SITE, "numpy", "2.0", &[]);
    let name = sandbox.add(&image);
    let [environment, stack] = ["environment", "stack"].map(|key| sandbox.write(&format!("{key}.toml"), rule(key)));
    assert_eq!(sandbox.lint(&name, &["--rules", &environment]).finding("house")["stacks"], serde_json::json!([VENV]));
    sandbox.run(&[&name, "--rules", &environment]).exits(1).says(&["  in /opt/venv"]);
    sandbox.lint(&name, &["--rules", &stack]).exits(0);
    let healthy = sandbox.add(&image.lib(&format!("{LIB}/libz.so.1"), Lib::new("libz.so.1")));
    sandbox.lint(&healthy, &["--rules", &environment]).exits(0);
}
