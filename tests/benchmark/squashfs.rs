//! The image as enroot would import it, beside `unsquashfs`.

use std::fs;
use std::time::Instant;

use crate::measure::{MEBIBYTE, measure, median};
use crate::support::tools::tool;
use crate::{Bench, Figure, Goal};

/// Each one writes 5 GB.
const ROUNDS: usize = 3;

pub fn run(bench: &Bench, _: f64) -> Vec<Figure> {
    let (file, root) = (bench.layout.0.with_file_name("torch.sqsh"), bench.layout.0.with_file_name("unpacked"));
    let (file_name, root_name) = (file.to_str().unwrap(), root.to_str().unwrap());
    if !file.exists() {
        let (_, config) = (bench.unpack(), bench.layout.image("torch").1);
        let env: String = config["config"]["Env"]
            .as_array()
            .unwrap()
            .iter()
            .map(|line| format!("{}\n", line.as_str().unwrap()))
            .collect();
        fs::write(root.join("etc/environment"), env).unwrap();
        tool("mksquashfs", &[root_name, file_name, "-all-root", "-no-progress", "-comp", "lzo", "-noD"]);
    }
    let round = |_| {
        let (_, start) = (fs::remove_dir_all(&root), Instant::now());
        tool("unsquashfs", &["-no-progress", "-dest", root_name, file_name]);
        let unpacking = start.elapsed().as_secs_f64();
        fs::remove_dir_all(&root).unwrap();
        (unpacking, measure(&bench.sandbox, &[file_name], 1))
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let stacks = |image: &str| bench.sandbox.lint(image, &["--target=enroot"]).image()["stacks"].take();
    assert_eq!(stacks(file_name), stacks(&bench.image));
    let (unpacking, linting) =
        (median(rounds.iter().map(|round| round.0)), median(rounds.iter().map(|round| round.1.seconds)));
    println!("unsquashfs {unpacking:.2} s, lint of the .sqsh {linting:.2} s");
    vec![
        ("lint of the .sqsh / unsquashfs".into(), linting / unpacking, Goal::AtMost(0.2)),
        ("its peak memory, MiB".into(), rounds[0].1.peak_bytes / MEBIBYTE, Goal::None),
    ]
}
