//! A layer's index in the form that is published: zstd-compressed JSON lines, a header and then one for each entry.
//!
//! Every later imglint must read what any release wrote. So these types stand apart from the cache's, and only gain
//! optional fields. docs/publishing.md describes them.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::scan::{ENTRY_LIMIT, METADATA_LIMIT};
use super::{Content, Entry, EntryKind, LayerIndex};
use crate::base::path;
use crate::elf::{Binary, Code, Elf, Export, GpuCode, Import, LIST_LIMIT, NEEDLES, Summary, SymbolVersion};
use crate::image::Digest;
use crate::rootfs::{FolderExtras, Ownership};

const FORMAT: &str = "imglint-layer-index";
const VERSION: u32 = 1;
const LINE_LIMIT: u64 = 64 << 20;
const PATH_LIMIT: usize = 4096;

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
    layer: String,
    entries: usize,
    searched: Searched,
}

/// What the writer looked for in each file.
#[derive(Serialize, Deserialize)]
struct Searched {
    strings: Vec<String>,
    words: Vec<String>,
    shells: Vec<String>,
    labelled_tables: String,
    symbol_hash: String,
    #[serde(default)]
    gpu_code: bool,
}

impl Searched {
    fn own() -> Self {
        Self {
            strings: NEEDLES.strings().cloned().collect(),
            words: NEEDLES.words().cloned().collect(),
            shells: NEEDLES.shells.clone(),
            labelled_tables: NEEDLES.labelled_tables.clone(),
            symbol_hash: "xxh3-64".into(),
            gpu_code: true,
        }
    }

    fn lacks(&self) -> Lacks {
        let own = Self::own();
        let strings = own.strings.iter().filter(|needle| !self.strings.contains(needle));
        let words = own.words.iter().filter(|needle| !self.words.contains(needle));
        Lacks {
            needles: strings.chain(words).cloned().collect(),
            shells: own.shells.iter().any(|shell| !self.shells.contains(shell)),
            labels: self.labelled_tables != own.labelled_tables,
            symbols: self.symbol_hash != own.symbol_hash,
            gpu_code: !self.gpu_code,
        }
    }
}

/// What we look for, and the writer did not.
struct Lacks {
    needles: Arc<[String]>,
    shells: bool,
    labels: bool,
    symbols: bool,
    gpu_code: bool,
}

#[derive(Serialize, Deserialize)]
struct Record {
    path: String,
    mode: u32,
    uid: u32,
    gid: u32,
    is: Kind,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Folder {
        mtime: u64,
        xattrs: Vec<(String, String)>,
    },
    File {
        size: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        base64: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        holds: Option<Holds>,
        #[serde(skip_serializing_if = "Option::is_none")]
        excerpt: Option<Arc<str>>,
    },
    Symlink(String),
    Hardlink(String),
    Special,
}

/// Absent for a file that is neither ELF nor a script.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Holds {
    Script { for_shell: bool },
    Elf32,
    MalformedElf { machine: Option<u16>, cause: String },
    Elf(Box<ElfRecord>),
    UnreadElf,
    Holes,
}

#[derive(Serialize, Deserialize)]
struct ElfRecord {
    machine: u16,
    shared: bool,
    interpreter: Option<String>,
    soname: Option<String>,
    needed: Vec<String>,
    rpath: Option<String>,
    runpath: Option<String>,
    flags_1: u64,
    executable_stack: Option<bool>,
    has_symbol_versions: bool,
    /// Index, name, the library that must define it, weak.
    versions: Vec<(u16, String, Option<String>, bool)>,
    /// Base64 of a little-endian `u64` hash and `u16` version for each.
    exports: String,
    /// Name, version, deferrable.
    imports: Vec<(String, u16, bool)>,
    markers: Vec<String>,
    labels: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gpu_code: Option<GpuRecord>,
}

/// Each list of code, with the number of containers that have it.
#[derive(Default, Serialize, Deserialize)]
struct GpuRecord {
    containers: Vec<(Vec<String>, u32)>,
    relocatable: Vec<(Vec<String>, u32)>,
    damaged: bool,
}

/// Equal indexes give equal bytes, so a registry stores a base image's only once.
pub fn encode(layer: &Digest, index: &LayerIndex) -> Result<Vec<u8>> {
    let header = Header {
        format: FORMAT.into(),
        version: VERSION,
        layer: layer.to_string(),
        entries: index.entries.len(),
        searched: Searched::own(),
    };
    let mut encoder = zstd::Encoder::new(Vec::new(), 9)?;
    writeln!(encoder, "{}", serde_json::to_string(&header)?)?;
    for entry in &index.entries {
        writeln!(encoder, "{}", serde_json::to_string(&Record::of(entry))?)?;
    }
    Ok(encoder.finish()?)
}

/// Where the writer looked for less than we do, only a question about the rest reads the layer.
pub fn decode(layer: &Digest, stored: impl Read) -> Result<LayerIndex> {
    let mut reader = BufReader::new(zstd::Decoder::new(stored)?.take(METADATA_LIMIT as u64));
    let mut line = String::new();
    let mut next = |line: &mut String| {
        line.clear();
        reader.by_ref().take(LINE_LIMIT).read_line(line)
    };
    next(&mut line)?;
    let start: serde_json::Value = serde_json::from_str(&line)?;
    ensure!(start["format"] == FORMAT, "it is no layer index");
    ensure!(
        start["version"] == VERSION,
        "this imglint reads version {VERSION}; a later one may read version {}",
        start["version"]
    );
    let header: Header = serde_json::from_value(start)?;
    ensure!(header.layer == layer.as_str(), "it describes another layer");
    ensure!(header.entries <= ENTRY_LIMIT, "it has more than the limit of {ENTRY_LIMIT} entries");
    let lacks = header.searched.lacks();
    let mut entries = Vec::new();
    while next(&mut line)? > 0 && entries.len() <= header.entries {
        let record: Record = serde_json::from_str(&line).with_context(|| format!("entry {}", entries.len() + 1))?;
        entries.push(record.into_entry(&lacks)?);
    }
    ensure!(entries.len() == header.entries, "it does not have the {} entries that it announces", header.entries);
    Ok(LayerIndex { entries, ..LayerIndex::default() })
}

impl Record {
    fn of(entry: &Entry) -> Self {
        let is = match &entry.kind {
            EntryKind::Folder(FolderExtras { mtime, xattrs }) => Kind::Folder {
                mtime: *mtime,
                xattrs: xattrs.iter().map(|(name, value)| (name.clone(), BASE64_STANDARD.encode(value))).collect(),
            },
            EntryKind::File { size, content } => Kind::File {
                size: *size,
                base64: content
                    .as_ref()
                    .and_then(|content| content.bytes.as_ref())
                    .map(|bytes| BASE64_STANDARD.encode(bytes)),
                holds: content.as_ref().and_then(|content| Holds::of(&content.summary)),
                excerpt: content.as_ref().and_then(|content| content.excerpt.clone()),
            },
            EntryKind::Symlink(target) => Kind::Symlink(target.clone()),
            EntryKind::Hardlink(target) => Kind::Hardlink(target.clone()),
            EntryKind::Special => Kind::Special,
        };
        Self { path: entry.path.clone(), mode: entry.owner.mode, uid: entry.owner.uid, gid: entry.owner.gid, is }
    }

    fn into_entry(self, lacks: &Lacks) -> Result<Entry> {
        ensure!(self.path.len() <= PATH_LIMIT * 3, "a path is over the limit of {PATH_LIMIT} bytes");
        let kind = match self.is {
            Kind::Folder { mtime, xattrs } => {
                let xattrs = xattrs.into_iter().map(|(name, value)| Ok((name, BASE64_STANDARD.decode(value)?)));
                EntryKind::Folder(FolderExtras { mtime, xattrs: xattrs.collect::<Result<_>>()? })
            }
            Kind::File { size, base64: None, holds: None, excerpt: None } => EntryKind::File { size, content: None },
            Kind::File { size, base64, holds, excerpt } => {
                let bytes = base64.map(|text| BASE64_STANDARD.decode(text)).transpose()?.map(Arc::from);
                let summary = holds.map_or(Ok(Summary::Known(Binary::NotElf)), |holds| holds.into_summary(lacks))?;
                EntryKind::File { size, content: Some(Box::new(Content { bytes, excerpt, summary })) }
            }
            Kind::Symlink(target) => EntryKind::Symlink(target),
            Kind::Hardlink(target) => EntryKind::Hardlink(path::clean(&target)),
            Kind::Special => EntryKind::Special,
        };
        Ok(Entry {
            path: path::clean(&self.path),
            owner: Ownership { mode: self.mode, uid: self.uid, gid: self.gid },
            kind,
        })
    }
}

impl Holds {
    fn of(summary: &Summary) -> Option<Self> {
        Some(match summary {
            Summary::Known(Binary::NotElf) => return None,
            Summary::Known(Binary::Script { for_shell }) => Self::Script { for_shell: *for_shell },
            Summary::Known(Binary::OtherClass) => Self::Elf32,
            Summary::Known(Binary::Malformed { machine, cause }) => {
                Self::MalformedElf { machine: *machine, cause: cause.clone() }
            }
            Summary::Known(Binary::Elf(elf)) => Self::Elf(Box::new(ElfRecord::of(Elf::clone(elf)))),
            Summary::Needs(_) => Self::UnreadElf,
            Summary::Sparse => Self::Holes,
        })
    }

    fn into_summary(self, lacks: &Lacks) -> Result<Summary> {
        Ok(match self {
            Self::Script { for_shell } if for_shell || !lacks.shells => Summary::Known(Binary::Script { for_shell }),
            Self::Elf(record) if !lacks.symbols => match record.into_elf(lacks)? {
                elf if lacks.labels && elf.has_labelled_table() => Summary::Needs(Vec::new()),
                elf => Summary::Known(elf.sealed()),
            },
            Self::Script { .. } | Self::Elf(_) | Self::UnreadElf => Summary::Needs(Vec::new()),
            Self::Elf32 => Summary::Known(Binary::OtherClass),
            Self::MalformedElf { machine, cause } => Summary::Known(Binary::Malformed { machine, cause }),
            Self::Holes => Summary::Sparse,
        })
    }
}

impl ElfRecord {
    fn of(elf: Elf) -> Self {
        let exports =
            elf.exports.iter().flat_map(|it| it.hash.to_le_bytes().into_iter().chain(it.version.to_le_bytes()));
        Self {
            exports: BASE64_STANDARD.encode(exports.collect::<Vec<u8>>()),
            machine: elf.machine,
            shared: elf.shared,
            interpreter: elf.interpreter,
            soname: elf.soname,
            needed: elf.needed,
            rpath: elf.rpath,
            runpath: elf.runpath,
            flags_1: elf.flags,
            executable_stack: elf.executable_stack,
            has_symbol_versions: elf.has_symbol_versions,
            versions: elf.versions.into_iter().map(|it| (it.index, it.name, it.needed_from, it.weak)).collect(),
            imports: elf.imports.into_iter().map(|it| (it.name, it.version, it.deferrable)).collect(),
            markers: elf.markers,
            labels: elf.labels,
            gpu_code: elf.gpu_code.filter(|code| *code != GpuCode::default()).map(GpuRecord::of),
        }
    }

    fn into_elf(self, lacks: &Lacks) -> Result<Elf> {
        let export = |&[hash @ .., low, high]: &[u8; 10]| Export {
            hash: u64::from_le_bytes(hash),
            version: u16::from_le_bytes([low, high]),
        };
        let mut exports: Vec<Export> = BASE64_STANDARD.decode(self.exports)?.as_chunks().0.iter().map(export).collect();
        exports.sort_unstable();
        let version = |(index, name, needed_from, weak)| SymbolVersion { index, name, needed_from, weak };
        Ok(Elf {
            fingerprint: 0,
            machine: self.machine,
            shared: self.shared,
            interpreter: self.interpreter,
            soname: self.soname,
            needed: self.needed,
            rpath: self.rpath,
            runpath: self.runpath,
            flags: self.flags_1,
            executable_stack: self.executable_stack,
            has_symbol_versions: self.has_symbol_versions,
            versions: self.versions.into_iter().map(version).collect(),
            exports,
            imports: self
                .imports
                .into_iter()
                .map(|(name, version, deferrable)| Import { name, version, deferrable })
                .collect(),
            markers: self.markers,
            labels: self.labels,
            from_host: None,
            unsearched: Arc::clone(&lacks.needles),
            gpu_code: (!lacks.gpu_code).then(|| self.gpu_code.unwrap_or_default().into_code()).transpose()?,
        })
    }
}

impl GpuRecord {
    fn of(code: GpuCode) -> Self {
        let spelt = |(list, count): (BTreeSet<Code>, u32)| (list.iter().map(ToString::to_string).collect(), count);
        let [containers, relocatable] =
            [code.containers, code.relocatable].map(|it| it.into_iter().map(spelt).collect());
        Self { containers, relocatable, damaged: code.is_damaged }
    }

    fn into_code(self) -> Result<GpuCode> {
        ensure!(
            self.containers.len() + self.relocatable.len() <= 2 * LIST_LIMIT + 2,
            "a file has too many lists of GPU code"
        );
        let parsed = |(list, count): (Vec<String>, u32)| {
            let list: Result<_, String> = list.iter().map(|it| it.parse()).collect();
            list.map(|list| (list, count)).map_err(anyhow::Error::msg)
        };
        let [containers, relocatable] =
            [self.containers, self.relocatable].map(|it| it.into_iter().map(parsed).collect::<Result<_>>());
        Ok(GpuCode { containers: containers?, relocatable: relocatable?, is_damaged: self.damaged })
    }
}
