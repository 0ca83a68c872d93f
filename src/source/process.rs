//! A running process: this one, or another through procfs.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{getegid, geteuid, getgroups};

use crate::base::explained::helped;
use crate::base::path::{clean, is_within};
use crate::base::text::from_name;

pub struct LiveProcess {
    /// `None` is imglint's own.
    pub pid: Option<u32>,
    pub root: PathBuf,
    pub env: Vec<(String, String)>,
    pub uid: u32,
    /// The primary one first.
    pub groups: Vec<u32>,
    pub working_folder: String,
    /// The files in its memory, by their paths under its root.
    pub mapped: BTreeSet<String>,
}

impl LiveProcess {
    /// `/` stands for imglint's own, and `/proc/PID/root` for another.
    pub(super) fn rooted_at(path: &Path) -> Result<Option<Self>> {
        let text = path.to_str().unwrap_or_default().trim_end_matches('/');
        match text.strip_prefix("/proc/").and_then(|rest| rest.strip_suffix("/root")?.parse().ok()) {
            Some(pid) => Self::other(pid).map(Some),
            None if path.canonicalize().is_ok_and(|real| real == Path::new("/")) => Self::own().map(Some),
            None => Ok(None),
        }
    }

    fn own() -> Result<Self> {
        Ok(Self {
            pid: None,
            root: "/".into(),
            env: std::env::vars_os()
                .map(|(name, value)| (from_name(name.as_bytes()), from_name(value.as_bytes())))
                .collect(),
            uid: geteuid().as_raw(),
            groups: [getegid()].into_iter().chain(getgroups()?).map(|group| group.as_raw()).collect(),
            working_folder: std::env::current_dir()
                .map_or_else(|_| "/".into(), |folder| from_name(folder.as_os_str().as_bytes())),
            mapped: BTreeSet::new(),
        })
    }

    fn other(pid: u32) -> Result<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let refused = |error| {
            helped(
                format!("cannot look into process {pid}: {error}"),
                "run imglint on its node, as its user or as root",
            )
        };
        let text = |name: &str| fs::read(folder.join(name)).map(|bytes| from_name(&bytes)).map_err(refused);
        let link = |name: &str| {
            fs::read_link(folder.join(name)).map(|target| from_name(target.as_os_str().as_bytes())).map_err(refused)
        };
        let status = text("status")?;
        let root = link("root")?;
        let numbers = |field: &str| -> Vec<u32> {
            let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse().ok()).collect()
        };
        // Under chroot the kernel gives paths as we see them, and in another mount namespace as the process does.
        let inside = |path: &str| clean(if is_within(path, &root) { &path[root.len()..] } else { path });
        let mapped = |line: &str| Some(inside(line[line.find(" /")? + 1..].trim_end_matches(" (deleted)")));
        let pair = |entry: &str| entry.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        Ok(Self {
            pid: Some(pid),
            env: text("environ")?.split('\0').filter_map(pair).collect(),
            uid: *numbers("Uid:").get(1).context("procfs does not give its user")?,
            groups: numbers("Gid:").into_iter().skip(1).take(1).chain(numbers("Groups:")).collect(),
            working_folder: inside(&link("cwd")?),
            mapped: text("maps")?.lines().filter_map(mapped).collect(),
            root: folder.join("root"),
        })
    }
}
