//! A cold and a warm lint, beside bare `igzip`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use crate::measure::{MEBIBYTE, Measured, ROUNDS, measure, median};
use crate::support::{Run, Sandbox};
use crate::{Bench, Figure, Goal};

/// As imglint does: one blob to a core, largest first.
pub fn for_each_blob(blobs: &[PathBuf], script: &str) -> f64 {
    let each = r#"printf '%s\n' "$@" | xargs -P "$(nproc)" -I {} sh -c "$0" {}"#;
    let start = Instant::now();
    Run::of(Command::new("sh").args(["-c", each, script]).args(blobs)).exits(0);
    start.elapsed().as_secs_f64()
}

fn igzip(blobs: &[PathBuf]) -> f64 {
    for_each_blob(blobs, "igzip -dc < \"$0\" > /dev/null")
}

/// Median seconds, and the worst cold round's bytes.
pub struct Rounds {
    pub bare: f64,
    pub cold: f64,
    pub warm: f64,
    pub peak_bytes: f64,
    written_bytes: f64,
}

impl Rounds {
    pub fn of(sandbox: &Sandbox, image: &str, blobs: &[PathBuf], exit: i32) -> Self {
        // This fills the page cache, so that every round starts alike.
        igzip(blobs);
        let round = |_| {
            let _ = fs::remove_dir_all(sandbox.path("cache"));
            (igzip(blobs), measure(sandbox, &[image], exit), measure(sandbox, &[image], exit))
        };
        let rounds: Vec<(f64, Measured, Measured)> = (0..ROUNDS).map(round).collect();
        let bare = median(rounds.iter().map(|round| round.0));
        let cold = median(rounds.iter().map(|round| round.1.seconds));
        let warm = median(rounds.iter().map(|round| round.2.seconds));
        let most = |of: fn(&Measured) -> f64| rounds.iter().map(|round| of(&round.1)).fold(0.0, f64::max);
        println!("{image}: igzip {bare:.2} s, cold lint {cold:.2} s, warm lint {warm:.2} s");
        Self { bare, cold, warm, peak_bytes: most(|run| run.peak_bytes), written_bytes: most(|run| run.written_bytes) }
    }
}

/// Also returns the seconds of a cold lint.
pub fn run(Bench { sandbox, image, blobs, .. }: &Bench) -> (f64, Vec<Figure>) {
    let Rounds { bare, cold, warm, peak_bytes, written_bytes } = Rounds::of(sandbox, image, blobs, 1);
    sandbox.lint(image, &[]).has_faults(&["nccl-plugin-unreachable"]);
    let figures = vec![
        ("cold lint / igzip".into(), cold / bare, Goal::AtMost(1.15)),
        ("peak memory, MiB".into(), peak_bytes / MEBIBYTE, Goal::AtMost(128.0)),
        ("written to disk, MiB".into(), written_bytes / MEBIBYTE, Goal::AtMost(32.0)),
        ("warm lint / cold lint".into(), warm / cold, Goal::AtMost(0.05)),
    ];
    (cold, figures)
}
