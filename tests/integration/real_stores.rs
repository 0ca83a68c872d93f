//! Stores that the real Podman, Buildah, Docker and containerd wrote. Each test starts its own daemons.

use std::fs;
use std::os::unix::fs::chown;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::support::tools::{lacks, lacks_root, tool, wait_for, which};
use crate::support::*;

const NAME: &str = "registry.example/team/app:v1";

/// Its verdict rests on a whiteout, an opaque folder, a hard link, an owner and a script.
fn image() -> Image {
    let plugin = format!("{OFI}/libnccl-net-ofi.so");
    let image = dormant_aws()
        .lib("/usr/local/nvidia/lib/libnccl.so.2", nccl("2.18.1"))
        .lib("/usr/local/nvidia/lib64/libnccl.so.2", nccl("2.19.3"))
        .hardlink("/opt/spare/libnccl-net.so", &plugin);
    let image = image.step("RUN rm").remove("/usr/local/nvidia/lib/libnccl.so.2");
    let image = image.file("/usr/local/nvidia/lib64/.wh..wh..opq", "").file("/usr/local/nvidia/lib64/README", "");
    image.entrypoint("export NCCL_IB_DISABLE=1").folder("/opt/amazon/aws-ofi-nccl", 0o700).set("User", "app")
}

/// The archive's path, and what a lint of it says.
fn saved(sandbox: &Sandbox) -> (String, Value) {
    let archive = sandbox.write("app.tar", image().old_docker_archive(NAME, <[u8]>::to_vec));
    let run = sandbox.lint(&archive, &[]).exits(1);
    assert!(run.stdout.contains("2.29.7") && run.stdout.contains("RUN install-aws-ofi-nccl.sh"), "{}", run.stdout);
    (archive, essence(&run))
}

fn essence(run: &Run) -> Value {
    ["stacks", "findings", "unjudged"].map(|field| run.image()[field].clone()).into()
}

#[track_caller]
fn is_read_in_place(sandbox: &Sandbox, name: &str, expected: &Value) -> Run {
    let run = sandbox.lint(name, &["-v"]);
    assert_eq!(essence(&run), *expected, "{name}: {}", run.stderr);
    assert!(!run.stderr.contains(" to read in ") && !run.stderr.contains("save`"), "{name}: {}", run.stderr);
    run
}

fn shell(sandbox: &Sandbox, line: &str) -> String {
    tool("sh", &["-ec", &format!("cd \"$0\"; {line}"), sandbox.path("").to_str().unwrap()])
}

struct Daemon(Child);

impl Daemon {
    fn start(sandbox: &Sandbox, line: &str, is_up: &str) -> Self {
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("exec {line} 2>> daemons.log")])
            .current_dir(sandbox.path(""))
            .stdout(Stdio::null());
        let mut daemon = Self(command.spawn().unwrap());
        wait_for(line, || {
            assert!(
                daemon.0.try_wait().unwrap().is_none(),
                "{}",
                fs::read_to_string(sandbox.path("daemons.log")).unwrap()
            );
            (Run::of(Command::new("sh").args(["-c", is_up]).current_dir(sandbox.path(""))).code == 0).then_some(())
        });
        daemon
    }

    fn containerd(sandbox: &Sandbox) -> Self {
        sandbox.write(
            "containerd.toml",
            "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n",
        );
        let line =
            "containerd --config containerd.toml --root $PWD/containerd --state $PWD/state --address $PWD/c.sock";
        Self::start(sandbox, line, "test -S c.sock && ctr --address c.sock version")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        tool("kill", &[&self.0.id().to_string()]);
        self.0.wait().unwrap();
    }
}

fn use_store(sandbox: &mut Sandbox, driver: &str) {
    let [root, state] = [driver, "run"].map(|it| sandbox.path(it).display().to_string());
    let config = format!("[storage]\ndriver = '{driver}'\ngraphroot = '{root}'\nrunroot = '{state}/{driver}'\n");
    let config = sandbox.write("storage.conf", config + "[storage.options.overlay]\nskip_mount_home = 'true'\n");
    sandbox.set("CONTAINERS_STORAGE_CONF", config);
}

#[test]
fn buildahs_store_is_read_in_place_with_each_driver() {
    if lacks(&["buildah"]) || lacks_root() {
        return;
    }
    let mut sandbox = Sandbox::new();
    let (archive, expected) = saved(&sandbox);
    for driver in ["vfs", "overlay"] {
        use_store(&mut sandbox, driver);
        let id = shell(
            &sandbox,
            &format!("CONTAINERS_STORAGE_CONF=$PWD/storage.conf buildah pull -q docker-archive:{archive}"),
        );
        let with_folder = format!("[{driver}@{}+/run]{NAME}", sandbox.path(driver).display());
        for name in [NAME, "team/app:v1", &id.trim()[..12], &with_folder] {
            is_read_in_place(&sandbox, &format!("containers-storage:{name}"), &expected);
        }
    }
    sandbox.write("Dockerfile", format!("FROM {NAME}\nCOPY nccl.conf /etc/\n"));
    sandbox.write("nccl.conf", "NCCL_NET=Socket\n");
    shell(
        &sandbox,
        "CONTAINERS_STORAGE_CONF=$PWD/storage.conf buildah bud -q --pull-never --isolation chroot --tag built .",
    );
    sandbox.lint("containers-storage:built", &["--target=infiniband"]).says(&["/etc/nccl.conf"]);
    sandbox.lint("containers-storage:absent", &[]).refuses(&["has no image absent"]);

    shell(&sandbox, "find overlay -name 'libnccl.so.2.29.7' -delete");
    sandbox.lint("containers-storage:built", &[]).refuses(&["the store has changed", "libnccl.so.2.29.7"]);
}

#[test]
fn a_rootless_store_is_read_with_the_images_own_owners() {
    if lacks(&["podman", "setpriv"]) || lacks_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let (archive, expected) = saved(&sandbox);
    fs::create_dir_all(sandbox.path("user/run")).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_imglint"), sandbox.path("user/imglint")).unwrap();
    ["user", "user/run"].iter().for_each(|it| chown(sandbox.path(it), Some(65534), Some(65534)).unwrap());
    let as_user = "chmod 755 .; setpriv --reuid=65534 --regid=65534 --clear-groups env -i PATH=/usr/bin HOME=$PWD/user XDG_RUNTIME_DIR=$PWD/user/run";
    shell(
        &sandbox,
        &format!(
            "{as_user} podman --cgroup-manager=cgroupfs --events-backend=none --storage-driver=vfs load -qi {archive}"
        ),
    );
    let lint = format!("{as_user} user/imglint containers-storage:{NAME} -v --format=json");
    let run = Run::of(Command::new("sh").args(["-c", &lint]).current_dir(sandbox.path("")));
    shell(&sandbox, "pid=user/run/libpod/tmp/pause.pid; if test -f $pid; then kill $(cat $pid); fi");
    assert!(run.stderr.contains("from the engine's store"), "{}", run.stderr);
    assert_eq!(essence(&run), expected);
}

#[test]
fn containerds_snapshots_are_read_in_place_and_else_its_blobs() {
    if lacks(&["containerd", "ctr"]) || lacks_root() {
        return;
    }
    let mut sandbox = Sandbox::new();
    let (archive, expected) = saved(&sandbox);
    let _containerd = Daemon::containerd(&sandbox);
    let ctr = "ctr --address c.sock --namespace";
    // So many names fill more than one page of its database.
    let tags = format!("{ctr} k8s.io images tag {NAME} $(seq -f 'registry.example/other:%g' 300)");
    shell(
        &sandbox,
        &format!("{ctr} k8s.io images import {archive}; {tags}; {ctr} packed images import --no-unpack {archive}"),
    );
    let name = |name: &str| format!("containerd-store:[{}]{name}", sandbox.path("containerd").display());
    for known in [NAME, "other:1", "other:299"] {
        is_read_in_place(&sandbox, &name(known), &expected);
    }
    sandbox.lint(&name("absent"), &[]).refuses(&["has no image absent"]);
    let name = name(NAME);
    sandbox.set("CONTAINERD_NAMESPACE", "packed");
    let run = sandbox.lint(&name, &["-v"]);
    assert!(essence(&run) == expected && run.stderr.contains("not unpacked"), "{}", run.stderr);
}

#[test]
fn dockers_store_is_read_in_place_and_save_serves_for_the_rest() {
    if lacks(&["containerd", "ctr", "dockerd", "docker"]) || lacks_root() {
        return;
    }
    let mut sandbox = Sandbox::new();
    let (archive, expected) = saved(&sandbox);
    let _containerd = Daemon::containerd(&sandbox);
    sandbox.write("daemon.json", format!(r#"{{"deprecated-key-path": "{}"}}"#, sandbox.path("key.json").display()));
    let line = "dockerd --config-file daemon.json --containerd $PWD/c.sock --data-root $PWD/docker --exec-root $PWD/exec \
        --pidfile $PWD/pid --host unix://$PWD/d.sock --storage-driver overlay2 --bridge none --iptables=false --ip-forward=false";
    let docker = format!("{} --host unix://{}", which("docker").unwrap().display(), sandbox.path("d.sock").display());
    let _docker = Daemon::start(&sandbox, line, &format!("{docker} version"));
    shell(&sandbox, &format!("{docker} load --quiet --input {archive}"));
    sandbox.script("docker", &format!("exec {docker} \"$@\""));
    sandbox.set("PATH", sandbox.path("bin").display());
    let name = format!("docker-daemon:{NAME}");
    let run = is_read_in_place(&sandbox, &name, &expected);
    assert!(run.stderr.contains("from the engine's store"));
    sandbox.run(&["fix", &name, "--target=infiniband", "--unsafe", "--output=oci:out:fixed"]).says(&["docker save"]);

    sandbox.script(
        "docker",
        &format!("[ \"$1\" != info ] || exec echo overlay2 /of/another/machine\nexec {docker} \"$@\""),
    );
    let run = sandbox.lint(&name, &["-v"]);
    assert!(essence(&run) == expected && run.stderr.contains("not on this machine"), "{}", run.stderr);
}
