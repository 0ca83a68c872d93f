//! What is kept of a program or a library.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::gpu_code::GpuCode;
use super::needles::NEEDLES;
use crate::base::path;

/// The cause of a [`Binary::Malformed`] that the loader may well take. It is ours to give up, so that is a doubt.
pub const OVER_LIMIT: &str = "its dynamic tables are over imglint's limits";
/// No plugin ABI has come near it.
pub const HIGHEST_ABI: u32 = 40;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Binary {
    NotElf,
    /// It starts with `#!`.
    Script {
        for_shell: bool,
    },
    /// 32-bit. Our loaders pass over it.
    OtherClass,
    /// The loader refuses it, in words like these. The machine is known when the header could be read.
    Malformed {
        machine: Option<u16>,
        cause: String,
    },
    Elf(Arc<Elf>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Elf {
    /// Equal for equal summaries.
    pub fingerprint: u64,
    pub machine: u16,
    /// `ET_DYN`, which position-independent programs are too.
    pub shared: bool,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// `DT_FLAGS_1`, with `DF_1_NOW` also for its older spellings.
    pub flags: u64,
    /// `PT_GNU_STACK`'s execute bit, if it has that header.
    pub executable_stack: Option<bool>,
    pub has_symbol_versions: bool,
    pub versions: Vec<SymbolVersion>,
    /// Sorted. Hashes take a tenth of the room of C++ names, and the loader only ever asks for a name it has.
    pub exports: Vec<Export>,
    /// The non-weak symbols that relocations need from elsewhere.
    pub imports: Vec<Import>,
    /// The strings and words that `rules/markers.toml` asks for.
    pub markers: Vec<String>,
    /// Exported tables, each with the string that it starts with.
    pub labels: Vec<(String, String)>,
    /// `None` when it has not been looked for.
    pub gpu_code: Option<GpuCode>,
    /// Set on a stand-in for a library that the host brings.
    #[serde(skip)]
    pub from_host: Option<StandIn>,
    /// What it has not been searched for, so that `markers` says nothing of them.
    #[serde(skip)]
    pub unsearched: Arc<[String]>,
}

#[derive(Clone, Debug)]
pub struct StandIn {
    /// It is taken to have every symbol that starts with one of these.
    pub symbol_prefixes: Vec<String>,
    pub component: Option<String>,
}

impl Elf {
    /// A stand-in for a library that is not in the image.
    pub fn stand_in(machine: u16, soname: &str, symbol_prefixes: &[String], component: Option<String>) -> Self {
        let fingerprint = xxh3_64(format!("{soname} {symbol_prefixes:?}").as_bytes());
        Self {
            fingerprint,
            machine,
            shared: true,
            soname: Some(soname.to_owned()),
            executable_stack: Some(false),
            gpu_code: Some(GpuCode::default()),
            from_host: Some(StandIn { symbol_prefixes: symbol_prefixes.to_vec(), component }),
            ..Self::default()
        }
    }

    /// Gives a finished summary its fingerprint.
    pub fn sealed(mut self) -> Binary {
        self.fingerprint = xxh3_64(&postcard::to_stdvec(&self).unwrap_or_default());
        Binary::Elf(Arc::new(self))
    }

    pub fn exports_with(&self, hash: u64) -> impl Iterator<Item = &Export> {
        self.exports[self.exports.partition_point(|export| export.hash < hash)..]
            .iter()
            .take_while(move |export| export.hash == hash)
    }

    pub fn exports(&self, name: &str) -> bool {
        self.exports_with(symbol_hash(name.as_bytes())).next().is_some()
            || self.from_host.iter().flat_map(|it| &it.symbol_prefixes).any(|prefix| name.starts_with(prefix))
    }

    pub fn version(&self, index: u16) -> Option<&SymbolVersion> {
        self.versions.iter().find(|version| version.index == index & 0x7fff)
    }

    pub fn has_labelled_table(&self) -> bool {
        (1..=HIGHEST_ABI).any(|abi| self.exports(&format!("{}{abi}", NEEDLES.labelled_tables)))
    }

    /// Whether it has yet to be searched for something that a file of its name is recognised by.
    pub fn lacks_telling_markers(&self, file: &str) -> bool {
        let names = self.soname.as_deref().into_iter().chain([path::file_name(file)]);
        !self.unsearched.is_empty()
            && names.flat_map(|name| NEEDLES.telling(name)).any(|it| self.unsearched.contains(it))
    }

    /// Whether a marker that holds `text` could have been missed.
    pub fn may_lack(&self, text: &str) -> bool {
        self.unsearched.iter().any(|needle| text.contains(needle))
    }

    pub fn has_marker(&self, text: &str) -> bool {
        self.markers.iter().any(|marker| marker.contains(text))
    }

    /// Roughly its size in memory.
    pub fn weight(&self) -> usize {
        let names = self
            .imports
            .iter()
            .map(|import| &import.name)
            .chain(&self.markers)
            .chain(&self.needed)
            .chain(self.versions.iter().map(|version| &version.name));
        self.gpu_code.as_ref().map_or(0, GpuCode::weight)
            + size_of_val(self.exports.as_slice())
            + names.map(|name| name.len() + size_of::<Import>()).sum::<usize>()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SymbolVersion {
    pub index: u16,
    pub name: String,
    /// The library that must define it. `None` when this file does.
    pub needed_from: Option<String>,
    pub weak: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Export {
    #[serde(with = "postcard::fixint::le")]
    pub hash: u64,
    /// The `DT_VERSYM` entry: an index, and the hidden bit.
    pub version: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Import {
    pub name: String,
    pub version: u16,
    /// Only called through the PLT, so lazy binding defers its lookup.
    pub deferrable: bool,
}

pub fn symbol_hash(name: &[u8]) -> u64 {
    xxh3_64(name)
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Summary {
    Known(Binary),
    /// An ELF file whose tables lie outside what the pass kept. A second pass needs these ranges.
    Needs(Vec<Range<u64>>),
    /// Stored with holes, which we do not put together.
    Sparse,
}
