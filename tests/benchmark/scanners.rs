//! imglint beside trivy, syft and `crane export`, from a layout and from a registry.

use std::fs;
use std::process::Command;

use crate::measure::{MEBIBYTE, Measured, ROUNDS, measure, measure_command, median};
use crate::support::{Layout, Sandbox};
use crate::{Bench, Figure, Goal};

/// None of them may look for updates, databases or a daemon.
pub const TRIVY: &str = "trivy image --quiet --format cyclonedx --offline-scan --skip-db-update --skip-java-db-update \
    --skip-version-check --disable-telemetry --timeout 1h --cache-dir trivy --output trivy.json";
const SYFT: &str = "SYFT_CHECK_FOR_APP_UPDATE=false SYFT_REGISTRY_INSECURE_USE_HTTP=true \
    syft scan --quiet --output cyclonedx-json=syft.json";

pub fn shell(sandbox: &Sandbox, line: &str) -> Measured {
    let mut command = Command::new("sh");
    command.args(["-c", line]).env("HOME", sandbox.path("home")).env("TMPDIR", sandbox.path(""));
    measure_command(sandbox, &command, 0)
}

pub fn run(bench: &Bench, _: f64) -> Vec<Figure> {
    // syft wants a layout with one image.
    let alone = Layout::create(bench.layout.0.with_file_name("alone"));
    let manifest = bench.layout.image("torch").0;
    let entry = bench.layout.entry("torch").unwrap();
    for blob in manifest["layers"].as_array().unwrap().iter().chain([&manifest["config"], &entry]) {
        let _ = fs::hard_link(bench.layout.path_of(blob), alone.path_of(blob));
    }
    let (layout, pushed) = (alone.0.display(), format!("{}/base:v1", bench.registry().host));
    let local = [alone.tag("torch", entry), format!("--input '{layout}'"), format!("'oci-dir:{layout}'")];
    let remote = [pushed.clone(), format!("--image-src remote --insecure {pushed}"), format!("registry:{pushed}")];
    let crane = format!("crane export --insecure {pushed} - > /dev/null");
    [compare("a layout", &local, None), compare("a registry", &remote, Some(&crane))].into_iter().flatten().collect()
}

/// crane cannot export from a layout.
fn compare(from: &str, [image, for_trivy, for_syft]: &[String; 3], crane: Option<&str>) -> Vec<Figure> {
    let (sandbox, mut colds) = (Sandbox::new(), Vec::new());
    let mut after_a_cold_lint = |line: &str| {
        let _ = fs::remove_dir_all(sandbox.path("cache"));
        colds.push(measure(&sandbox, &[image], 1));
        shell(&sandbox, line)
    };
    let cold_trivy = format!("rm -rf trivy; {TRIVY} {for_trivy}");
    let trivies: Vec<_> =
        (0..if crane.is_some() { ROUNDS } else { 1 }).map(|_| after_a_cold_lint(&cold_trivy)).collect();
    let syft = after_a_cold_lint(&format!("{SYFT} {for_syft}"));
    let crane = Some(after_a_cold_lint(crane.unwrap_or("true"))).filter(|_| crane.is_some());
    for report in ["trivy.json", "syft.json"] {
        assert!(fs::read_to_string(sandbox.path(report)).unwrap().contains("pkg:pypi/torch@"), "{report} lacks torch");
    }
    let warm_rounds: Vec<_> =
        (0..5).map(|_| (measure(&sandbox, &[image], 1), shell(&sandbox, &format!("{TRIVY} {for_trivy}")))).collect();
    let (warm, warm_trivy): (Vec<_>, Vec<_>) = warm_rounds.into_iter().unzip();
    let least = trivies.iter().zip(&colds).map(|(trivy, own)| trivy.seconds / own.seconds).fold(f64::MAX, f64::min);
    let trivy = typical(&trivies);
    let (cold, warm, warm_trivy) = (typical(&colds), typical(&warm), typical(&warm_trivy));

    println!("from {from}:");
    let rows = [
        ("imglint", &cold),
        ("trivy", &trivy),
        ("syft", &syft),
        ("imglint, warm", &warm),
        ("trivy, warm", &warm_trivy),
    ];
    for (name, run) in rows.into_iter().chain(crane.as_ref().map(|run| ("crane export", run))) {
        let (peak, written) = (run.peak_bytes / MEBIBYTE, run.written_bytes / MEBIBYTE);
        println!("  {name:14} {:7.2} s {peak:6.0} MiB peak {written:6.0} MiB written", run.seconds);
    }
    let figure = |name: &str, value: f64, goal| (format!("from {from}: {name}"), value, goal);
    let mut figures = vec![
        figure("trivy / cold lint, at least", least, Goal::AtLeast(2.5)),
        figure("warm trivy / warm lint", warm_trivy.seconds / warm.seconds, Goal::AtLeast(1.0)),
        figure("syft / cold lint", syft.seconds / cold.seconds, Goal::AtLeast(6.0)),
        figure("peak memory, MiB", cold.peak_bytes / MEBIBYTE, Goal::AtMost(128.0)),
    ];
    figures.extend(crane.map(|crane| figure("crane export / cold lint", crane.seconds / cold.seconds, Goal::None)));
    figures
}

/// The median time, and the worst memory and disk.
fn typical(runs: &[Measured]) -> Measured {
    let most = |of: fn(&Measured) -> f64| runs.iter().map(of).fold(0.0, f64::max);
    Measured {
        seconds: median(runs.iter().map(|run| run.seconds)),
        peak_bytes: most(|run| run.peak_bytes),
        written_bytes: most(|run| run.written_bytes),
    }
}
