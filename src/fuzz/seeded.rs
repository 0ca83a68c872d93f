//! Each target on its stored inputs, and on seeded changes to them. `IMGLINT_SEEDS` sets how many.

use std::fs;
use std::path::Path;

use fastrand::Rng;

use super::run;

fn changed(random: &mut Rng, inputs: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = inputs[random.usize(..inputs.len())].clone();
    for _ in 0..random.usize(1..5) {
        let at = random.usize(..=bytes.len());
        let other = &inputs[random.usize(..inputs.len())];
        let end = (at + random.usize(1..9)).min(bytes.len());
        let borrowed = &other[random.usize(..=other.len())..];
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, borrowed.iter().copied().take(random.usize(1..40)))),
            3 => bytes[at..end].fill([0, 0xff, 0x7f, 0x80][random.usize(..4)]),
            _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte = random.u8(..)),
        }
    }
    bytes
}

fn holds(target: &str, rounds_for_each_seed: u64) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/fuzz").join(target);
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files.iter().for_each(|file| run(target, &fs::read(file).unwrap()));
    files.retain(|file| file.file_name().unwrap().to_string_lossy().starts_with("seed-"));
    let inputs: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
    let seeds = std::env::var("IMGLINT_SEEDS").map_or(10, |count| count.parse().unwrap());
    for round in 0..seeds * rounds_for_each_seed {
        let input = changed(&mut Rng::with_seed(round), &inputs);
        let passed = std::panic::catch_unwind(|| run(target, &input)).is_ok();
        assert!(passed, "{target} fails on b\"{}\"", input.escape_ascii());
    }
}

macro_rules! properties {
    ($($target:ident: $rounds:literal),*) => {$(
        #[test]
        fn $target() {
            holds(stringify!($target), $rounds);
        }
    )*};
}

properties!(elf: 200, ld_cache: 200, layer: 50, contents_table: 200, sif: 200, pci: 200);
properties!(image_config: 8, shell: 30, policy: 4, pod: 50, excerpt: 200, log: 100);
