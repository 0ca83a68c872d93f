//! Holds the shell model against real bash and dash, on generated scripts. `IMGLINT_SCRIPTS=FIRST..END` picks the seeds.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{self, Stdio};
use std::rc::Rc;
use std::sync::Arc;

use super::grammar;
use crate::base::parallel;
use crate::base::path::parent;
use crate::base::text::from_name;
use crate::image::{Config, Platform};
use crate::launch::{Launch, Route};
use crate::mount::{Command, ImageView, Invocation, MountedImage, Origin, Scenario};
use crate::policy::{RuleSources, Rules};
use crate::rootfs::{Files, Folder, User};
use crate::target::Place;

const WATCHED: [&str; 5] = ["NCCL_A", "NCCL_B", "NCCL_C", "NCCL_R", "LD_LIBRARY_PATH"];
const NODES: u8 = 4;

const FILES: [(&str, &str); 7] = [
    ("d/a.sh", "export NCCL_A=\"from-a${NCCL_A:+:$NCCL_A}\"\n[ -n \"${A:-}\" ] || return 2\nB=sourced\n"),
    ("d/b.sh", "# a comment\nNCCL_B=\"$#:${1-}:${A-}\"\nfalse\n"),
    ("d/.hidden", ""),
    ("d/sub/c.sh", "exit 1\n"),
    ("list.txt", "b\n  a:b  c\\ d \n/opt/a/lib:/opt/b\n\n10\n9\nb"),
    ("env.txt", "# settings\nNCCL_B=\"two\"\nNCCL_C=a=b\n"),
    ("empty", ""),
];

/// Programs whose answer depends on the node, which the model cannot know.
const OF_THE_NODE: [(&str, &str); 2] = [
    ("probe", "exit($ENV{NODE} >> $ARGV[0] - 1 & 1);"),
    ("ask", "print((qw(a b 2), '/opt/a /opt/b')[$ENV{NODE}], qq(\\n));"),
];

type Variables = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    /// The script asks nothing of the node, and the model knows every variable.
    Exact,
    /// It asks nothing, and the model is unsure of some variable.
    Unknown,
    /// It asks, and each node's job is among the model's ways.
    Covered,
    /// It fails before its job, and the model has no sure job either.
    NeverStarts,
    Wrong(String),
}

struct Bench {
    folder: tempfile::TempDir,
    script: String,
    shell: &'static str,
}

impl Bench {
    fn generated(seed: u64) -> Self {
        let (shell, is_bash) = [("/bin/bash", true), ("/bin/dash", false)][(seed % 2) as usize];
        Self::new(shell, grammar::script(seed, is_bash))
    }

    fn new(shell: &'static str, script: String) -> Self {
        let bench = Self { folder: tempfile::tempdir().unwrap(), script, shell };
        // The job may run as another user.
        fs::set_permissions(bench.folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        fs::create_dir(bench.path("bin")).unwrap();
        fs::write(bench.path("start"), &bench.script).unwrap();
        symlink("/bin/cp", bench.path("bin/job")).unwrap();
        for (name, text) in OF_THE_NODE {
            let file = bench.path(&format!("bin/{name}"));
            fs::write(&file, format!("#!/usr/bin/perl\n{text}\n")).unwrap();
            fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
        }
        bench.reset();
        bench
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    fn reset(&self) {
        _ = (fs::remove_dir_all(self.path("w")), fs::remove_file(self.path("seen")));
        fs::create_dir_all(self.path("w/d/sub")).unwrap();
        FILES.iter().for_each(|(name, text)| fs::write(self.path(&format!("w/{name}")), text).unwrap());
        symlink("sub", self.path("w/d/link")).unwrap();
        symlink("none", self.path("w/d/dangling")).unwrap();
    }

    fn env(&self) -> Vec<(String, String)> {
        let folder = self.path("w");
        let path = format!("{}:/usr/bin:/bin", self.path("bin"));
        let values =
            [("W", folder.as_str()), ("HOME", &folder), ("PATH", &path), ("LD_LIBRARY_PATH", "/opt/a/lib:/opt/b")];
        let more = [("NCCL_A", "a b"), ("P", "/opt/a::/opt/b/lib.so.1:x y"), ("E", ""), ("N", "3"), ("R", "P")];
        values.into_iter().chain(more).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// The job copies its own environment to a file.
    fn job(&self) -> Vec<String> {
        vec![self.path("bin/job"), "/proc/self/environ".into(), self.path("seen")]
    }

    /// `None` when the job does not start. With it, whether the script ended well.
    fn really(&self, node: u8) -> (Option<Variables>, bool) {
        self.reset();
        // A slip in the grammar must fail the test, and not fill the machine.
        let mut command = process::Command::new("prlimit");
        command
            .args(["--data=268435456", "--fsize=1048576", "--cpu=10", "timeout", "--signal=KILL", "30", self.shell])
            .arg(self.path("start"))
            .args(self.job())
            .current_dir(self.path("w"));
        command.env_clear().envs(self.env()).env("NODE", node.to_string());
        let status = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
        assert!(status.code().is_some_and(|code| code != 137), "this script never ends:\n{}", self.script);
        let watched = |entry: &str| {
            let (name, value) = entry.split_once('=').filter(|(name, _)| WATCHED.contains(name))?;
            Some((name.to_owned(), value.to_owned()))
        };
        let seen =
            fs::read(self.path("seen")).ok().map(|bytes| from_name(&bytes).split('\0').filter_map(watched).collect());
        (seen, status.success())
    }

    fn predicted(&self, place: &Place) -> Vec<Launch> {
        let platform = Platform::new("linux", std::env::consts::ARCH, None);
        let mut files = Files::new(Arc::new(Folder::new("/".into())));
        files.user = User::resolve(&rustix::process::getuid().as_raw().to_string(), &files).unwrap();
        files.working_folder = self.path("w");
        let command = Command { entrypoint: vec![self.shell.into(), self.path("start")], arguments: self.job() };
        let invocation = Rc::new(Invocation { command: Some(command), ..Invocation::default() });
        let config = Config { env: self.env(), ..Config::bare(platform) };
        let view = ImageView::new(files, config, Origin::Root { digest: None, runtime: None }).unwrap();
        let mounted = MountedImage::new(&view, Scenario::new(place, &invocation), Some(Rc::default()));
        let mut launches = Launch::direct(&mounted).routes(&mounted);
        launches.retain(|launch| launch.route == Route::Command);
        launches
    }

    fn verdict(&self, place: &Place) -> Verdict {
        let ways = self.predicted(place);
        let asks = OF_THE_NODE.iter().any(|(name, _)| self.script.contains(name));
        let ends: Vec<_> = (0..if asks { NODES } else { 1 }).map(|node| self.really(node)).collect();
        let is_sure = |way: &Launch, name: &str| way.env.doubts_about(name).is_empty();
        let allows = |way: &Launch, real: &Variables| {
            WATCHED.iter().all(|name| !is_sure(way, name) || way.env.get(*name) == real.get(*name))
        };
        let is_exact = ways.len() == 1 && WATCHED.iter().all(|name| is_sure(&ways[0], name));
        let wrong = |real: &dyn std::fmt::Debug| {
            let sure = |way: &Launch| {
                WATCHED
                    .map(|name| is_sure(way, name).then(|| (name, way.env.get(name).cloned())))
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
            };
            Verdict::Wrong(format!(
                "{}\n{}real  {real:?}\nmodel {:?}",
                self.shell,
                self.script,
                ways.iter().map(sure).collect::<Vec<_>>()
            ))
        };
        let jobs: Vec<&Variables> = ends.iter().flat_map(|(job, _)| job).collect();
        match jobs.iter().find(|real| !ways.iter().any(|way| allows(way, real))) {
            Some(real) => wrong(real),
            None if jobs.is_empty() && is_exact && ways[0].guesses.is_empty() && !asks && !ends[0].1 => {
                wrong(&"it fails before the job")
            }
            None if jobs.is_empty() => Verdict::NeverStarts,
            None if asks => Verdict::Covered,
            None if is_exact => Verdict::Exact,
            None => Verdict::Unknown,
        }
    }
}

fn plain() -> Place {
    Rules::load(&RuleSources { targets: vec!["plain".into()], ..RuleSources::default() }).unwrap().places.remove(0)
}

#[test]
fn launchers_pass_on_what_the_real_ones_do() {
    let found =
        process::Command::new("which").args(["sudo", "su", "runuser", "setpriv", "micromamba"]).output().unwrap();
    if !found.status.success() || !rustix::process::getuid().is_root() {
        assert!(std::env::var_os("CI").is_none(), "CI needs root, sudo, util-linux and micromamba");
        return eprintln!("skipped: it needs root, sudo, util-linux and micromamba");
    }
    let folders: Vec<_> = from_name(&found.stdout).lines().map(|file| parent(file).to_owned()).collect();
    let start = format!(
        r#"PATH=$PATH:{}; export NCCL_B=b MAMBA_ROOT_PREFIX=$W/mamba
        hooks=$W/mamba/envs/job/etc/conda; mkdir -p $hooks/activate.d $hooks/deactivate.d $W/mamba/envs/job/conda-meta
        echo 'export LD_LIBRARY_PATH=$CONDA_PREFIX/lib:$LD_LIBRARY_PATH' > $hooks/activate.d/lib.sh
        echo 'unset NCCL_B' > $hooks/deactivate.d/b.sh"#,
        folders.join(":")
    );
    for end in [
        r#"exec sudo "$@""#,
        r#"exec sudo -E -u nobody "$@""#,
        r#"exec sudo --preserve-env=NCCL_A NCCL_C=c "$@""#,
        r#"exec su nobody -s /bin/sh -c "$*""#,
        r#"exec su -m nobody -s /bin/sh -c "NCCL_C=\$HOME $*""#,
        r#"exec runuser -u nobody -- "$@""#,
        r#"exec setpriv --reuid nobody --reset-env env NCCL_C=c "$@""#,
        r#"exec nohup timeout 60 stdbuf -oL env -u NCCL_A "$@""#,
        r#"eval "$(micromamba shell hook -s bash)"; micromamba activate job; exec "$@""#,
        r#"eval "$(micromamba shell hook -s bash)"; micromamba activate job; micromamba deactivate; exec "$@""#,
        r#"exec micromamba run -n job "$@""#,
    ] {
        assert_eq!(Bench::new("/bin/bash", format!("{start}\n{end}\n")).verdict(&plain()), Verdict::Exact, "{end}");
    }
}

#[test]
fn the_model_is_right_or_says_unknown() {
    let seeds = std::env::var("IMGLINT_SCRIPTS").unwrap_or("0..8000".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap()).collect();
    let place = &plain();
    let verdicts = parallel::map(&seeds, parallel::cores(), |seed| Bench::generated(*seed).verdict(place));
    let mut counts = BTreeMap::new();
    let mut wrong = Vec::new();
    for (seed, verdict) in seeds.iter().zip(verdicts) {
        match verdict {
            Verdict::Wrong(how) => wrong.push(format!("seed {seed}, {how}")),
            verdict => *counts.entry(verdict).or_insert(0) += 1,
        }
    }
    println!("{} scripts: {counts:?}, {} wrong", seeds.len(), wrong.len());
    wrong.sort_by_key(String::len);
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
    // A model that always said unknown would never be wrong.
    let count = |verdict| counts.get(&verdict).copied().unwrap_or(0);
    assert!(count(Verdict::Unknown) * 4 <= count(Verdict::Exact) && count(Verdict::NeverStarts) * 3 <= seeds.len());
}
