//! `kill -9` and a full disk. A run gives the undisturbed result or exit 2, and what it leaves misleads no later one.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::fix_output::needs_a_layer;
use crate::support::tools::{Registry, lacks, lacks_root, tool};
use crate::support::*;

const FILE_CALLS: [&str; 5] = ["write", "/^rename", "/^link", "/^mkdir", "fsync"];
const KILLED: i32 = -1;

/// Kills the run as it makes each of these system calls for the first time, then for the second, and so on until it
/// survives. `{}` in an argument is a number that is new for each run, and `check` is given it.
fn kill_at_each(sandbox: &Sandbox, calls: &[&str], arguments: &[&str], check: impl Fn(usize)) {
    let mut kills = 0;
    for call in calls {
        for time in 1.. {
            let arguments: Vec<String> = arguments.iter().map(|word| word.replace("{}", &kills.to_string())).collect();
            let inject = format!("--inject={call}:signal=KILL:when={time}");
            let strace = ["strace", "-f", "--output=/dev/null", &format!("--trace={call}"), &inject];
            let run =
                Run::of(&mut sandbox.command_under(&strace, &Vec::from_iter(arguments.iter().map(String::as_str))));
            check(kills);
            kills += 1;
            if run.code != KILLED {
                assert!(run.code < 2, "{}", run.stderr);
                break;
            }
        }
    }
    assert!(kills > calls.len() + 3, "only {kills} runs");
}

/// A tmpfs in the sandbox.
struct Disk(PathBuf);

impl Disk {
    fn new(sandbox: &Sandbox, name: &str, pages: usize) -> Self {
        fs::create_dir_all(sandbox.path(name)).unwrap();
        let disk = Self(sandbox.path(name));
        disk.mount(&format!("nr_blocks={pages}"));
        disk
    }

    fn mount(&self, options: &str) {
        tool("mount", &["-t", "tmpfs", "-o", options, "tmpfs", self.0.to_str().unwrap()]);
    }

    fn make_room(&self) {
        self.mount("remount,size=64m");
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// The digest that an undisturbed fix gives.
fn fixed_digest(sandbox: &Sandbox, from: &str) -> serde_json::Value {
    sandbox.run(&["fix", from, "--output=oci:expected:fixed"]).exits(0);
    sandbox.lint("oci:expected:fixed", &[]).exits(0).image()["digest"].take()
}

/// With a new cache, so that every blob is read and verified.
#[track_caller]
fn assert_whole(sandbox: &Sandbox, image: &str, digest: &serde_json::Value) {
    let cache = format!("--cache-dir=cache-{}", fastrand::u64(..));
    assert_eq!(sandbox.lint(image, &[&cache]).exits(0).image()["digest"], *digest);
}

#[test]
fn a_run_that_is_killed_while_it_writes_the_cache_leaves_a_usable_one() {
    if lacks(&["strace"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let name = sandbox.add(&efa_fault());
    let expected = sandbox.lint(&name, &[]).verdict();
    kill_at_each(&sandbox, &FILE_CALLS[..2], &[&name, "-q", "--cache-dir=cache-{}"], |run| {
        assert_eq!(sandbox.lint(&name, &[&format!("--cache-dir=cache-{run}")]).verdict(), expected);
    });
}

#[test]
fn a_fix_that_is_killed_leaves_a_layout_whole_or_as_it_was() {
    if lacks(&["strace"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let name = sandbox.add(&needs_a_layer());
    let (digest, old) = (fixed_digest(&sandbox, &name), Layout::create(sandbox.path("old")));
    old.tag("other", old.manifest(&base()));
    kill_at_each(&sandbox, &FILE_CALLS[1..3], &["fix", &name, "-q", "--output=oci:new-{}:fixed"], |run| {
        if sandbox.path(&format!("new-{run}")).exists() {
            assert_whole(&sandbox, &format!("oci:new-{run}:fixed"), &digest);
        }
    });
    kill_at_each(&sandbox, &FILE_CALLS, &["fix", &name, "-q", "--output=oci:old:v{}"], |run| {
        assert!(old.entry("other").is_some());
        if old.entry(&format!("v{run}")).is_some() {
            assert_whole(&sandbox, &format!("oci:old:v{run}"), &digest);
        }
    });
}

#[test]
fn a_push_that_is_killed_leaves_no_tag_and_can_be_run_again() {
    if lacks(&["strace", "docker-registry"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let (name, registry) = (sandbox.add(&needs_a_layer()), Registry::start(&sandbox.path("registry"), ""));
    let digest = fixed_digest(&sandbox, &name);
    let fix = ["fix", &name, "-q", &format!("--output={}/fixed{{}}:v1", registry.host)];
    kill_at_each(&sandbox, &["writev"], &fix, |run| {
        let pushed = format!("{}/fixed{run}:v1", registry.host);
        if sandbox.run(&[&pushed]).code == 2 && run % 4 == 0 {
            sandbox.run(&["fix", &name, "--output", &pushed]).exits(0);
        }
        match sandbox.run(&[&pushed]) {
            absent if absent.code == 2 => drop(absent.says(&["not found", "manifest unknown"])),
            _ => assert_whole(&sandbox, &pushed, &digest),
        }
    });
}

#[test]
fn a_full_or_read_only_cache_changes_no_verdict() {
    if lacks_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let name = sandbox.add(&efa_fault());
    let expected = sandbox.lint(&name, &[]).verdict();
    let disk = Disk::new(&sandbox, "small", 2);
    let lint = || sandbox.lint(&name, &["--cache-dir=small"]);
    assert_eq!(lint().says(&["cannot write the cache", "No space left"]).verdict(), expected);
    assert_eq!(fs::read_dir(sandbox.path("small/layers")).unwrap().count(), 2);
    disk.mount("remount,ro");
    assert_eq!(lint().says(&["(2 cached)", "Read-only"]).verdict(), expected);
}

#[test]
fn a_full_disk_fails_a_fix_with_that_cause_and_loses_nothing() {
    if lacks_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let name = sandbox.add(&needs_a_layer());
    let digest = fixed_digest(&sandbox, &name);
    // An archive that holds no image, on one page.
    let earlier = image::tar_of(&[image::Member::file("manifest.json", "[]")]);
    for (to, room) in
        [("oci:disk/new:fixed", [1, 10]), ("oci:disk/old:fixed", [6, 16]), ("oci-archive:disk/kept", [2, 3])]
    {
        for pages in room {
            let disk = Disk::new(&sandbox, "disk", 100);
            let (old, kept) = (Layout::create(sandbox.path("disk/old")), sandbox.write("disk/kept", &earlier));
            old.tag("other", old.manifest(&Image::empty()));
            disk.mount(&format!("remount,nr_blocks={}", 5 + pages / 2 + 1));
            sandbox.run(&["fix", &name, "--output", to]).exits(2).says(&["cannot write", "No space left"]);
            assert_eq!((fs::read_dir(&disk.0).unwrap().count(), old.entries().len()), (2, 1));
            assert_eq!(fs::read(kept).unwrap(), earlier);
            disk.make_room();
            sandbox.run(&["fix", &name, "--output", to]).exits(0);
            assert_whole(&sandbox, to, &digest);
        }
    }
}

#[test]
fn a_full_disk_on_either_side_fails_a_push_and_moves_no_tag() {
    if lacks_root() || lacks(&["docker-registry"]) {
        return;
    }
    let mut sandbox = Sandbox::new();
    let name = sandbox.add(&needs_a_layer());
    let digest = fixed_digest(&sandbox, &name);
    let archive = sandbox.write("image.tar.gz", image::gzip(&sandbox.layout.archive(Vec::new())));
    let (here, there) = (Disk::new(&sandbox, "temporary", 1), Disk::new(&sandbox, "registry", 4));
    sandbox.set("TMPDIR", here.0.display());
    let registry = Registry::start(&there.0, "");
    let pushed = format!("{}/fixed:v1", registry.host);
    let fix = || sandbox.run(&["fix", &archive, "--output", &pushed]);
    fix().exits(2).says(&["temporary copy", "No space left"]);
    here.make_room();
    fix().exits(2).says(&["cannot upload", "answered 500"]);
    sandbox.run(&[&pushed]).refuses(&["not found"]);
    there.make_room();
    // The registry may have left an empty link file, and answers 500 for that blob until it is gone.
    tool("find", &[there.0.to_str().unwrap(), "-name", "link", "-empty", "-delete"]);
    fix().exits(0);
    assert_whole(&sandbox, &pushed, &digest);
}
