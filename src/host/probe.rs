//! Reading a node's files, from this machine, a folder or a capture. All that is read is kept, and that is a capture.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::Known;
use super::nvml::Nvml;
use crate::base::explained::helped;
use crate::base::text::shortened;
use crate::base::toml_file::read_text;
use crate::rootfs::{Files, Folder, Kind, Miss, Unread};

const FORMAT: &str = "imglint-host-capture";
const SCHEMA: u32 = 1;
/// This file repeats itself for each core, so only its start is kept.
const PROCESSORS: (&str, usize) = ("/proc/cpuinfo", 16 << 10);
const FILE_LIMIT: usize = 1 << 20;
const CAPTURE_LIMIT: u64 = 64 << 20;

/// Later versions only add fields and paths. A path that a capture lacks is unknown, and not absent.
#[derive(Default, Serialize, Deserialize)]
struct Capture {
    format: String,
    schema: u32,
    name: String,
    nvml: Option<Nvml>,
    files: BTreeMap<String, Reading>,
    folders: BTreeMap<String, Reading>,
    /// With their symlinks resolved.
    paths: BTreeMap<String, Reading>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Reading {
    Text(String),
    Base64(String),
    Names(Vec<String>),
    Absent,
    Failed(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Gap {
    pub is_absent: bool,
    cause: String,
}

pub struct Probe {
    /// `None` for a capture.
    files: Option<Files>,
    seen: RefCell<Capture>,
    excesses: RefCell<BTreeSet<String>>,
}

impl Probe {
    pub fn of_this_machine() -> Self {
        let probe = Self::of_folder(Path::new("/"));
        probe.seen.borrow_mut().nvml = Some(Nvml::ask());
        probe
    }

    pub fn of_folder(root: &Path) -> Self {
        let capture = Capture { format: FORMAT.into(), schema: SCHEMA, ..Capture::default() };
        let probe = Self {
            files: Some(Files::new(Arc::new(Folder::new(root.to_owned())))),
            seen: RefCell::new(capture),
            excesses: RefCell::default(),
        };
        let name = probe.text("/proc/sys/kernel/hostname").ok().filter(|name| !name.is_empty());
        probe.seen.borrow_mut().name = name.unwrap_or_else(|| root.display().to_string());
        probe
    }

    /// A folder that is laid out like `/`, or a capture.
    pub fn of_sysroot(path: &Path) -> Result<Self> {
        let shown = path.display();
        let help = "make one with `imglint host --capture FILE`";
        if path.is_dir() {
            ensure!(path.join("sys").is_dir(), "{shown} has no sys folder, so it is not laid out like /");
            return Ok(Self::of_folder(path));
        }
        ensure!(
            path.metadata().map_or(0, |it| it.len()) <= CAPTURE_LIMIT,
            "{shown} is over the limit of {} MiB",
            CAPTURE_LIMIT >> 20
        );
        let json: serde_json::Value = serde_json::from_str(&read_text(path)?)
            .map_err(|error| helped(format!("{shown} is no capture: {error:#}"), help))?;
        ensure!(json["format"] == FORMAT, helped(format!("{shown} is no capture"), help));
        ensure!(
            json["schema"] == SCHEMA,
            "{shown}: this imglint reads schema {SCHEMA}; a later one may read schema {}",
            json["schema"]
        );
        Ok(Self {
            files: None,
            seen: RefCell::new(serde_json::from_value(json).with_context(|| format!("{shown} is damaged"))?),
            excesses: RefCell::default(),
        })
    }

    pub fn capture(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(&*self.seen.borrow())? + "\n")
    }

    pub fn name(&self) -> String {
        self.seen.borrow().name.clone()
    }

    /// Cuts a list down to `limit`. If that loses any of them, it notes so, and returns the words for it.
    pub(super) fn limit<T>(&self, items: &mut Vec<T>, limit: usize, what: &str) -> Option<String> {
        let excess = (items.len() > limit).then(|| format!("there are more than the limit of {limit} {what}"))?;
        items.truncate(limit);
        self.excesses.borrow_mut().insert(excess.clone());
        Some(excess)
    }

    pub(super) fn excesses(&self) -> Vec<String> {
        self.excesses.borrow().iter().cloned().collect()
    }

    pub(super) fn nvml(&self) -> Nvml {
        self.seen.borrow().nvml.clone().unwrap_or_else(|| Nvml::missing("a folder has no NVML".into()))
    }

    pub fn bytes(&self, path: &str) -> Result<Vec<u8>, Gap> {
        let read = |files: &Files, real: &str| {
            let node = files.tree.stat(real).filter(|node| node.kind == Kind::File);
            let bytes = node.ok_or_else(|| Unread(format!("{path} is no file"))).and_then(|_| files.tree.read(real))?;
            let bytes = if path == PROCESSORS.0 { &bytes[..bytes.len().min(PROCESSORS.1)] } else { &bytes };
            if bytes.len() > FILE_LIMIT {
                return Err(Unread(format!("{path} is over the limit of {} MiB", FILE_LIMIT >> 20)));
            }
            let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
            Ok(text
                .map_or_else(|| Reading::Base64(BASE64_STANDARD.encode(bytes)), |text| Reading::Text(text.to_owned())))
        };
        match self.ask(path, |seen| &mut seen.files, read) {
            Reading::Text(text) => Ok(text.into_bytes()),
            Reading::Base64(text) => BASE64_STANDARD.decode(text).map_err(|_| gap(path, Reading::Names(Vec::new()))),
            other => Err(gap(path, other)),
        }
    }

    pub fn text(&self, path: &str) -> Result<String, Gap> {
        self.bytes(path).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    pub fn parsed<T>(&self, path: &str, parse: impl FnOnce(&str) -> Option<T>) -> Known<T> {
        let text = self.text(path).map_err(|gap| gap.to_string())?;
        parse(&text).ok_or_else(|| format!("{path} says {:?}", shortened(&text, 40)))
    }

    pub fn list(&self, folder: &str) -> Result<Vec<String>, Gap> {
        match self.ask(folder, |seen| &mut seen.folders, |files, real| files.tree.list(real).map(Reading::Names)) {
            Reading::Names(names) => Ok(names),
            other => Err(gap(folder, other)),
        }
    }

    pub fn real(&self, path: &str) -> Result<String, Gap> {
        match self.ask(path, |seen| &mut seen.paths, |_, real| Ok(Reading::Text(real.to_owned()))) {
            Reading::Text(real) => Ok(real),
            other => Err(gap(path, other)),
        }
    }

    fn ask(
        &self,
        path: &str,
        table: fn(&mut Capture) -> &mut BTreeMap<String, Reading>,
        read: impl FnOnce(&Files, &str) -> Result<Reading, Unread>,
    ) -> Reading {
        let mut seen = self.seen.borrow_mut();
        let Some(files) = &self.files else {
            return table(&mut seen)
                .get(path)
                .cloned()
                .unwrap_or_else(|| Reading::Failed(format!("{path} is not in the capture")));
        };
        let fresh = || match files.doubts.during(|| files.resolve(path)) {
            (Ok(found), _) => read(files, &found.path).unwrap_or_else(|Unread(cause)| Reading::Failed(cause)),
            (Err(Miss::Unknown), doubts) => Reading::Failed(doubts.into_iter().map(|doubt| doubt.why).collect()),
            (Err(_), _) => Reading::Absent,
        };
        table(&mut seen).entry(path.to_owned()).or_insert_with(fresh).clone()
    }
}

fn gap(path: &str, reading: Reading) -> Gap {
    match reading {
        Reading::Absent => Gap { is_absent: true, cause: format!("there is no {path}") },
        Reading::Failed(cause) => Gap { is_absent: false, cause },
        _ => Gap { is_absent: false, cause: format!("the capture's entry for {path} is damaged") },
    }
}
