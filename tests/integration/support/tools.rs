//! Outside programs that tests compare imglint with.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::{Run, Sandbox};

/// Says that the test is skipped, or fails under CI, which must run everything.
pub fn skip(what_is_missing: &str) -> bool {
    assert!(std::env::var_os("CI").is_none(), "CI needs {what_is_missing}");
    // Straight to the stream, which the test harness does not capture.
    let mut uncaptured = std::io::stderr();
    writeln!(uncaptured, "skipped {}: it needs {what_is_missing}", std::thread::current().name().unwrap_or_default())
        .unwrap();
    true
}

pub fn which(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|file| file.is_file())
}

pub fn lacks(programs: &[&str]) -> bool {
    programs.iter().find(|program| which(program).is_none()).is_some_and(|program| skip(program))
}

pub fn lacks_root() -> bool {
    tool("id", &["-u"]).trim() != "0" && skip("root")
}

/// Runs a program that must succeed, and returns what it printed.
#[track_caller]
pub fn tool(program: &str, arguments: &[&str]) -> String {
    Run::of(Command::new(program).args(arguments)).exits(0).stdout
}

pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_for<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = ready() {
            return result;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// With its storage in the sandbox, and no daemon.
#[track_caller]
pub fn buildah(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let mut command = Command::new("buildah");
    command
        .args(["--storage-driver", "vfs", "--root"])
        .arg(sandbox.path("storage"))
        .arg("--runroot")
        .arg(sandbox.path("run"));
    Run::of(command.args(arguments).current_dir(sandbox.path(""))).exits(0).stdout.trim().to_owned()
}

/// Makes `image.sqsh` of a folder, and returns its path.
pub fn squash(sandbox: &Sandbox, root: &str, options: &str) -> String {
    let file = sandbox.path("image.sqsh").display().to_string();
    let words = [root, &file, "-noappend", "-all-root", "-no-progress"].into_iter().chain(options.split_whitespace());
    tool("mksquashfs", &words.collect::<Vec<_>>());
    file
}

/// Debian's `docker-registry`, on loopback.
pub struct Registry {
    pub host: String,
    process: Child,
}

impl Registry {
    /// `more` is further YAML for its config file.
    pub fn start(folder: &Path, more: &str) -> Self {
        Self::start_at(&free_address(), folder, more, None)
    }

    /// `trusts` is the certificate of the server that it sends events to.
    pub fn start_at(host: &str, folder: &Path, more: &str, trusts: Option<&Path>) -> Self {
        std::fs::create_dir_all(folder).unwrap();
        let config = format!(
            "version: 0.1\nstorage:\n  filesystem:\n    rootdirectory: {}\nhttp:\n  addr: {host}\n{more}",
            folder.display()
        );
        std::fs::write(folder.join("config.yml"), config).unwrap();
        let process = Command::new("docker-registry")
            .arg("serve")
            .arg(folder.join("config.yml"))
            .envs(trusts.map(|file| ("SSL_CERT_FILE", file)))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let registry = Self { host: host.to_owned(), process };
        wait_for("docker-registry", || TcpStream::connect(host).ok());
        registry
    }

    /// Returns the reference.
    pub fn push(&self, source: &str, name: &str, options: &[&str]) -> String {
        let reference = format!("{}/{name}", self.host);
        tool(
            "skopeo",
            &[
                &["--insecure-policy", "copy", "--all", "--dest-tls-verify=false"],
                options,
                &[source, &format!("docker://{reference}")],
            ]
            .concat(),
        );
        reference
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
