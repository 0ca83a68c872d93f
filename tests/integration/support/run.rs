//! Runs the real binary in a folder of its own, with nothing of this machine's configuration.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::tools::which;
use super::{Image, Layout};

pub struct Sandbox {
    folder: TempDir,
    pub layout: Layout,
    pub env: Vec<(String, String)>,
    images: Cell<usize>,
}

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        // buildah makes an image name of a layout's path, so that may hold no capitals.
        let name = format!("imglint-test-{:x}", fastrand::u64(..));
        let folder = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempdir().unwrap();
        Self { layout: Layout::create(folder.path().join("images")), folder, env: Vec::new(), images: Cell::new(0) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns the file's path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// Puts a shell script on the `PATH` of later runs.
    pub fn script(&self, name: &str, body: &str) {
        let path = self.write(&format!("bin/{name}"), format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{body}\n"));
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.env.push((name.into(), value.to_string()));
    }

    /// Returns its name, which is relative to the sandbox.
    pub fn add(&self, image: &Image) -> String {
        self.images.set(self.images.get() + 1);
        self.layout.tag(&format!("v{}", self.images.get()), self.layout.manifest(image));
        format!("oci:images:v{}", self.images.get())
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_under(&[], arguments)
    }

    /// `wrapper` is a program of this machine, such as strace, with its options.
    pub fn command_under(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let mut words = wrapper.iter().chain([&env!("CARGO_BIN_EXE_imglint")]).chain(arguments);
        let mut command = Command::new(which(words.next().unwrap()).unwrap());
        command.args(words).current_dir(self.folder.path()).env_clear();
        command
            .env("HOME", self.path("home"))
            .env("PATH", self.path("bin"))
            .env("IMGLINT_CACHE_DIR", self.path("cache"))
            .envs(self.env.clone());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(arguments))
    }

    pub fn lint(&self, name: &str, options: &[&str]) -> Run {
        self.run(&[&[name, "--format", "json"], options].concat())
    }

    pub fn cached_layers(&self) -> usize {
        std::fs::read_dir(self.path("cache/layers")).map_or(0, Iterator::count)
    }
}

impl Image {
    /// With a JSON report.
    pub fn lint(&self, options: &[&str]) -> Run {
        let sandbox = Sandbox::new();
        sandbox.lint(&sandbox.add(self), options)
    }

    /// `IMAGE` among the arguments stands for this image.
    pub fn run(&self, arguments: &[&str]) -> Run {
        let sandbox = Sandbox::new();
        let name = sandbox.add(self);
        sandbox.run(&arguments.iter().map(|word| if *word == "IMAGE" { &name } else { *word }).collect::<Vec<_>>())
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let run = Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        };
        assert!(!run.stderr.contains("panicked"), "{}", run.stderr);
        run
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    /// Exit 2, with one message that has all these parts, and no report.
    #[track_caller]
    pub fn refuses(self, parts: &[&str]) -> Self {
        assert_eq!((self.stdout.as_str(), self.stderr.matches("error: ").count()), ("", 1), "{}", self.stderr);
        self.exits(2).says(parts)
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(
                self.stdout.contains(part) || self.stderr.contains(part),
                "{part:?} is not in:\n{}{}",
                self.stdout,
                self.stderr
            );
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {}{}", self.stdout, self.stderr))
    }

    pub fn image(&self) -> Value {
        self.json()["images"][0].clone()
    }

    #[track_caller]
    pub fn stack(&self, name: &str) -> Value {
        let image = self.image();
        image["stacks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|stack| stack["name"] == name)
            .unwrap_or_else(|| panic!("no stack {name} in {image:#}"))
            .clone()
    }

    pub fn findings(&self) -> Vec<Value> {
        self.image()["findings"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn finding(&self, rule: &str) -> Value {
        self.findings()
            .into_iter()
            .find(|finding| finding["rule"] == rule)
            .unwrap_or_else(|| panic!("no {rule} in {}", self.stdout))
    }

    /// The rules that gave an error or a warning.
    pub fn faults(&self) -> Vec<String> {
        self.findings()
            .iter()
            .filter(|finding| finding["severity"] != "note")
            .map(|finding| finding["rule"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn has_faults(self, rules: &[&str]) -> Self {
        assert_eq!(self.faults(), rules, "{}", self.stdout);
        self
    }

    /// What must be the same for every form of one image.
    pub fn verdict(&self) -> (i32, Value, Vec<Value>) {
        (self.code, self.image()["stacks"].clone(), self.findings())
    }
}
