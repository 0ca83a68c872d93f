//! Following start-up scripts.

use std::process::Command;

use crate::support::tools::lacks;
use crate::support::*;

const EXPORT: &str =
    "export LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib:/opt/amazon/efa/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}";

fn outcome_in_shell(image: &Image) -> serde_json::Value {
    image.lint(&["--launch", "shell"]).stack("system")["outcome"].clone()
}

#[test]
fn what_a_script_exports_is_what_bash_exports() {
    if lacks(&["bash"]) {
        return;
    }
    let scripts = [
        r#"A=1; export NCCL_X="${A}-${B:-b}-${A:+c}-${B+d}-${C:=e}$C" NCCL_Y='$A'\ x"#,
        r#"NCCL_X=hidden; export NCCL_Y=1; unset NCCL_Y; NCCL_Z=1 true"#,
        r#"set -a; NCCL_X=1; set +a; NCCL_Y=2; NCCL_X+=3; declare -x NCCL_Z=4"#,
        r#"P=/a/b.tar.gz; export NCCL_X="${P%.*} ${P%%.*} ${P#*/} ${P##*/} $(dirname $P) `basename "$P"`""#,
        r#"for d in a "b c" $(echo d e); do [ "$d" = d ] && continue; X=$X$d,; done; export NCCL_X=$X"#,
        r#"add() { local v=$1; case ":$NCCL_X:" in *":$v:"*) return;; esac; export NCCL_X=${NCCL_X:+$NCCL_X:}$v; }; v=0; add a; add b; add a; export NCCL_Y=$v"#,
        r#"if [ -z "$PS1" -a ! -d /nowhere ]; then X=1; elif true; then X=2; else X=3; fi; [[ $X == [0-1] && abc != a*d ]] || X=4; export NCCL_X=$X"#,
        r#"case $- in *i*) export NCCL_X=interactive;; *) export NCCL_X=job;; esac; (export NCCL_Y=1); export NCCL_Z=1 | cat"#,
        r#"L=(a "b c"); L+=(d); for i in "${L[@]}"; do N=$N.; done; eval "export NCCL_X=$N${L[2]}"; IFS=:; P=x:y; for i in $P; do export NCCL_Y=$i; done"#,
        r#"[ 10 -gt 9 ] && ! false && export NCCL_X=$(uname -s); test -n "" || export NCCL_Y="$(cd /usr/../etc && pwd)""#,
    ];
    for script in scripts {
        let real = Run::of(
            Command::new("bash").env_clear().env("PATH", "/usr/bin:/bin").args(["-c", &format!("{script}\nexec env")]),
        )
        .exits(0);
        let mut expected: Vec<&str> = real.stdout.lines().filter(|line| line.starts_with("NCCL_")).collect();
        expected.sort_unstable();
        let settings = base()
            .entrypoint(script)
            .run(&["inspect", "IMAGE", "--launch", "shell", "--format", "json"])
            .image()["settings"]
            .clone();
        let ours = settings
            .as_object()
            .unwrap()
            .iter()
            .filter(|(name, _)| name.starts_with("NCCL_"))
            .map(|(name, setting)| format!("{name}={}", setting["value"].as_str().unwrap()));
        assert_eq!(ours.collect::<Vec<_>>(), expected, "{script}");
    }
}

#[test]
fn every_way_into_a_script_is_followed() {
    let with_script = || dormant_aws().program("/opt/setup.sh", format!("#!/usr/bin/env bash\n{EXPORT}\n"));
    let parts = r#"DIR="$( cd -- "$( dirname -- "${BASH_SOURCE[0]}" )" &> /dev/null && pwd )"
        shopt -s nullglob extglob
        declare -a PARTS=( "${DIR}/entrypoint.d"/*@(.txt|.sh) )
        for part in "${PARTS[@]}"; do case "${part}" in *.txt) cat "${part}";; *.sh) source "${part}";; esac; done
        if [[ $# -eq 0 ]]; then exec /bin/bash; else exec "$@"; fi"#;
    let images = [
        with_script().env("BASH_ENV", "/opt/setup.sh"),
        with_script().file("/root/.profile", ". /opt/setup.sh"),
        dormant_aws()
            .file("/etc/profile", "for i in /etc/profile.d/*.sh; do if [ -r $i ]; then . $i; fi; done")
            .file("/etc/profile.d/efa.sh", EXPORT),
        with_script().entrypoint("exec /opt/setup.sh \"$@\""),
        with_script().set("Entrypoint", vec!["/usr/bin/tini", "--", "setup.sh"]).env("PATH", "/opt"),
        with_script().set("Entrypoint", vec!["/bin/bash", "-lc", "source /opt/setup.sh && exec \"$@\"", "--"]),
        with_script().set("Cmd", vec!["sh", "/opt/setup.sh"]),
        dormant_aws().entrypoint(&format!("exec env LD_LIBRARY_PATH={OFI}:{EFA} \"$@\"")),
        dormant_aws().entrypoint(&format!("[ -d {OFI} ] || exit 1\n{EXPORT}")),
        dormant_aws()
            .program("/opt/nvidia/start", format!("#!/bin/bash\n{parts}"))
            .file("/opt/nvidia/entrypoint.d/10-banner.txt", "exit 1")
            .file("/opt/nvidia/entrypoint.d/50-efa.sh", EXPORT)
            .set("Entrypoint", vec!["/opt/nvidia/start"]),
    ];
    for (at, image) in images.iter().enumerate() {
        assert_eq!(outcome_in_shell(image), "plugin", "image {at}");
    }
    assert_eq!(
        outcome_in_shell(&dormant_aws().entrypoint(&format!("if [ -f /absent ]; then {EXPORT}; fi"))),
        "builtin"
    );
}

#[test]
fn a_fault_under_one_start_says_which() {
    let only_direct = dormant_aws().entrypoint(EXPORT);
    let run =
        only_direct.lint(&[]).exits(1).says(&["only under a direct start: /entrypoint.sh:2 sets LD_LIBRARY_PATH"]);
    assert_eq!(
        (run.finding("nccl-plugin-unreachable")["launch"].clone(), run.stack("system")["outcome"].clone()),
        ("direct".into(), "builtin".into())
    );
    assert_eq!(
        only_direct.lint(&["--launch", "shell"]).exits(0).finding("nccl-plugin-unreachable")["severity"],
        "note"
    );

    let only_shell = aws().entrypoint("true\nexport NCCL_NET_PLUGIN=spcx");
    let run = only_shell
        .lint(&[])
        .exits(1)
        .says(&["only under a login shell and the entrypoint: /entrypoint.sh:3 sets NCCL_NET_PLUGIN"]);
    assert_eq!(
        (run.finding("nccl-plugin-unreachable")["launch"].clone(), run.stack("system")["outcome"].clone()),
        ("shell".into(), "plugin".into())
    );
    only_shell.lint(&["--launch", "direct"]).exits(0);
}

#[test]
fn what_cannot_be_decided_is_unknown_with_its_line() {
    let scripts = [
        "true\nif lspci | grep -q Mellanox; then export NCCL_NET_PLUGIN=spcx; fi",
        "true\n[ -d /sys/class/infiniband/mlx5_0 ] && export NCCL_NET_PLUGIN=spcx",
        "true\nexport NCCL_NET_PLUGIN=$(cat /run/secrets/plugin)",
        "true\nexport LD_LIBRARY_PATH=$(detect-paths)",
    ];
    for script in scripts {
        let image = aws().entrypoint(script);
        let run = image.lint(&[]).exits(0).has_faults(&[]).says(&["/entrypoint.sh:3"]);
        assert_eq!(run.finding("nccl-plugin-unreachable")["unknown"], true);
        image.lint(&["--fail-on-unknown"]).exits(1);
        assert_eq!(outcome_in_shell(&image), "unknown");
    }
    aws()
        .entrypoint("eval \"$(conda shell.bash hook)\"")
        .lint(&["--launch", "shell"])
        .says(&["/entrypoint.sh:2: evaluates text"]);
}

#[test]
fn conditions_that_change_nothing_relevant_leave_the_answer_sure() {
    let noise: String = (0..40).map(|at| format!("if probe{at}; then export STATUS_{at}=1; fi\n")).collect();
    assert_eq!(outcome_in_shell(&dormant_aws().entrypoint(&format!("{noise}{EXPORT}"))), "plugin");
}

#[test]
fn scripts_past_the_limits_are_unknown_and_nothing_is_ever_run() {
    let sandbox = Sandbox::new();
    let witness = sandbox.path("ran");
    let scripts = [
        format!("{}true{}", "( ".repeat(100_000), " )".repeat(100_000)),
        format!("{}true{}", "if true; then ".repeat(1500), "; fi".repeat(1500)),
        "f() { f; f; }; f".to_owned(),
        "source /entrypoint.sh".to_owned(),
        "for a in 1 2 3 4 5 6; do for b in 1 2 3 4 5 6; do NCCL_NET_PLUGIN=x$NCCL_NET_PLUGIN$NCCL_NET_PLUGIN; done; done; export NCCL_NET_PLUGIN".to_owned(),
        "if then fi (".to_owned(),
    ];
    for script in scripts {
        let name = sandbox.add(&aws().entrypoint(&format!(": > {}\n{script}", witness.display())));
        assert_eq!(sandbox.lint(&name, &["--launch", "shell"]).stack("system")["outcome"], "unknown", "{:.40}", script);
    }
    assert!(!witness.exists());
}

#[test]
fn an_entrypoint_costs_no_second_read_of_its_layer() {
    let image = dormant_aws()
        .program("/srv/tools/start", "#!/bin/sh\n. /srv/lib/paths.sh\nexec /srv/serve")
        .file("/srv/lib/paths.sh", EXPORT);
    let run = image
        .program("/srv/serve", "#!/usr/bin/python3\n")
        .set("Entrypoint", vec!["/srv/tools/start"])
        .lint(&["--launch", "shell"])
        .exits(0);
    assert!(!run.stderr.contains("again"), "{}", run.stderr);
}
