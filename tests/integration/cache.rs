//! The cache of layer indexes.

use std::fs;
use std::process::Stdio;

use crate::support::*;

#[test]
fn a_known_layer_is_not_read_again_for_a_new_image_or_target() {
    let sandbox = Sandbox::new();
    sandbox.lint(&sandbox.add(&base()), &[]).says(&["to read in 2 layers (0 cached)"]);
    let name = sandbox.add(&base().verbs());
    sandbox.lint(&name, &[]).says(&["to read in 1 layer (2 cached)"]);
    assert_eq!(sandbox.lint(&name, &["--target", "infiniband,h100,gke"]).exits(0).stderr, "");
}

#[test]
fn a_damaged_or_unwritable_cache_changes_no_verdict() {
    let sandbox = Sandbox::new();
    let name = sandbox.add(&efa_fault());
    let expected = sandbox.lint(&name, &[]).verdict();
    let files: Vec<_> =
        fs::read_dir(sandbox.path("cache/layers")).unwrap().map(|entry| entry.unwrap().path()).collect();
    let mut flipped = fs::read(&files[0]).unwrap();
    flipped[9] ^= 1;
    fs::write(&files[0], flipped).unwrap();
    fs::write(&files[1], "").unwrap();
    fs::copy(&files[3], &files[2]).unwrap();
    assert_eq!(sandbox.lint(&name, &[]).says(&["to read in 3 layers"]).verdict(), expected);
    let blocked = sandbox.lint(&name, &["--cache-dir", &sandbox.write("a-file", "")]);
    assert_eq!((blocked.verdict(), blocked.stderr.matches("cannot write the cache").count()), (expected, 1));
}

#[test]
fn concurrent_runs_share_one_cache() {
    let sandbox = Sandbox::new();
    let name = sandbox.add(&efa_fault());
    let runs: Vec<_> = (0..20)
        .map(|_| sandbox.command(&[&name, "-q"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
        .collect();
    let outputs: Vec<_> = runs.into_iter().map(|run| run.wait_with_output().unwrap()).collect();
    assert!(
        outputs
            .iter()
            .all(|output| *output == outputs[0] && output.status.code() == Some(1) && output.stderr.is_empty())
    );
    assert_eq!(sandbox.cached_layers(), efa_fault().layers.len());
}

#[test]
fn prune_drops_what_is_old_or_of_another_version_and_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.run(&["cache"]).exits(0).says(&["0 layers"]);
    sandbox.lint(&sandbox.add(&base().verbs()), &[]);
    let oldest = fs::read_dir(sandbox.path("cache/layers")).unwrap().next().unwrap().unwrap().path();
    fs::File::open(oldest).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    sandbox.write("cache/layers/abc.0000000000000000.index", "older");
    sandbox.write("cache/layers/notes.txt", "not ours");
    sandbox.run(&["cache"]).says(&["3 layers", "of other versions or interrupted runs: 1 layer"]);
    sandbox.run(&["cache", "prune"]).says(&["\n2 layers", "dropped 2 layers"]);
    sandbox.run(&["cache", "clear"]).says(&["\n0 layers"]);
    assert_eq!(sandbox.cached_layers(), 1);
}
