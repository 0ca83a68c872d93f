//! The NCCL that a process got, and the names that its release passes to `dlopen`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::toml_file::built_in;
use crate::base::version::{Range, Version};
use crate::elf::{Elf, HIGHEST_ABI};
use crate::inventory::{Component, ComponentFile};
use crate::loader::{Load, Mode, Process};
use crate::rootfs::Files;

pub(super) static DATA: LazyLock<Data> = LazyLock::new(|| built_in(include_str!("../../rules/nccl.toml")));

/// These two are NCCL's own.
const LIST_LIMIT: usize = 14;
const ENTRY_LIMIT: usize = 255;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Data {
    pub config: ConfigFacts,
    naming: Vec<Naming>,
    kind: BTreeMap<PluginKind, KindFacts>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct ConfigFacts {
    pub own_file_variable: Range,
    pub home_from_environment: Range,
    pub strips_carriage_returns: Range,
    pub verbs_variable: Range,
    pub net_name_ignores_case: Range,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Naming {
    releases: Range,
    tries: Tries,
    #[serde(default)]
    empty_means_unset: bool,
    #[serde(default)]
    lists: bool,
    #[serde(default)]
    static_plugin: bool,
    #[serde(default)]
    none: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Tries {
    Wrapped,
    GivenThenWrapped,
    LibraryNameOrWrapped,
    GivenThenWrappedSuffix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PluginKind {
    Net,
    Tuner,
    Profiler,
    Gin,
    Env,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct KindFacts {
    variable: String,
    symbol: String,
    releases: Option<Range>,
    given_only: Option<Range>,
    lazy: Option<Range>,
    falls_back_to_net: Option<Range>,
    lists: bool,
    accepts: Vec<Accepts>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Accepts {
    releases: Range,
    oldest: u32,
    newest: u32,
}

impl PluginKind {
    fn facts(self) -> &'static KindFacts {
        &DATA.kind[&self]
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Net => "net",
            Self::Tuner => "tuner",
            Self::Profiler => "profiler",
            Self::Gin => "gin",
            Self::Env => "env",
        }
    }

    pub fn variable(self) -> &'static str {
        &self.facts().variable
    }

    pub fn symbol(self) -> &'static str {
        &self.facts().symbol
    }

    /// The ABI versions that a library exports.
    pub fn offered_by(self, elf: &Elf) -> Vec<u32> {
        (1..=HIGHEST_ABI).filter(|abi| elf.exports(&format!("{}{abi}", self.symbol()))).collect()
    }
}

#[derive(Clone)]
pub struct NcclLibrary {
    pub installed: ComponentFile,
    /// Its place in the process. Its code is what calls `dlopen`.
    pub object: usize,
}

impl NcclLibrary {
    /// The copy that the root's symbols bind to, which a preload may decide. It may be linked into the root itself.
    pub fn of(root: &Load) -> Option<Self> {
        let process = &root.process;
        let files = &root.process.loader.files;
        let scope = process.scope(root.object.as_slice());
        let shared = scope.iter().find_map(|&object| {
            let found = &process.objects[object];
            Component::of(&found.path, &found.elf)?.collectives.as_ref()?;
            Some(Self { installed: ComponentFile::of(files, found)?, object })
        });
        let embedded = || {
            let found =
                root.found().filter(|it| Component::of(&it.path, &it.elf).is_none_or(|it| it.collectives.is_none()))?;
            Some(Self { installed: Self::linked_into(files, &found.path, &found.elf)?, object: root.object? })
        };
        let nccl = embedded().or(shared)?;
        if nccl.installed.version.is_none() && !nccl.installed.is_from_host() {
            files.doubt(format!("{} does not state its version", nccl.installed.path));
        }
        Some(nccl)
    }

    pub fn is_named(file_name: &str) -> bool {
        Component::may_be_plugin(file_name)
            && Component::by_file_name(file_name).is_some_and(|it| it.collectives.is_some())
    }

    pub fn is_needed_by(elf: &Elf) -> bool {
        elf.needed.iter().any(|name| Self::is_named(name))
    }

    /// The NCCL that is linked statically into a library.
    pub fn linked_into(files: &Files, real_path: &str, elf: &Arc<Elf>) -> Option<ComponentFile> {
        if Self::is_needed_by(elf) {
            return None;
        }
        let mut collectives = Component::all().iter().filter(|it| it.collectives.is_some());
        let (component, version, elf) = collectives.find_map(|component| {
            let elf = files.searched(real_path, elf, component.version_marker()?)?;
            Some((component, component.version_in(&elf)?, elf))
        })?;
        Some(ComponentFile { component, version: Some(version), path: real_path.to_owned(), elf })
    }

    /// A release that cannot be read is taken to be the newest.
    pub fn is(&self, range: &Range) -> bool {
        self.installed.version.clone().or_else(|| Version::parse("999")).is_some_and(|version| range.contains(&version))
    }

    fn is_some(&self, range: Option<&Range>) -> bool {
        range.is_some_and(|range| self.is(range))
    }

    pub fn has(&self, kind: PluginKind) -> bool {
        kind.facts().releases.as_ref().is_none_or(|range| self.is(range))
    }

    pub fn falls_back_to_net(&self, kind: PluginKind) -> bool {
        self.is_some(kind.facts().falls_back_to_net.as_ref())
    }

    /// The CUDA release that it was built for.
    pub fn cuda(elf: &Elf) -> Option<Version> {
        elf.markers
            .iter()
            .filter(|marker| marker.contains("CCL version "))
            .find_map(|marker| Version::parse(marker.split_once("+cuda")?.1))
    }

    /// The ABI versions that it looks up, from its own strings where they tell.
    pub fn accepts(&self, kind: PluginKind) -> Vec<u32> {
        let mut named: Vec<u32> = self
            .installed
            .elf
            .markers
            .iter()
            .filter_map(|marker| marker.split_once(kind.symbol())?.1.parse().ok())
            .collect();
        if named.is_empty() {
            named.extend(
                kind.facts()
                    .accepts
                    .iter()
                    .find(|row| self.is(&row.releases))
                    .into_iter()
                    .flat_map(|row| row.oldest..=row.newest),
            );
        }
        named.sort_unstable();
        named
    }

    /// `libnccl-net`. RCCL's prefixes have changed between releases, so its own strings decide.
    pub fn prefix(&self, kind: PluginKind) -> String {
        let own = self.installed.component.collectives.as_ref().map_or("", |it| &it.prefix);
        let word = kind.word();
        let upstream = format!("libnccl-{word}");
        // Its messages name NCCL's plugin whichever it opens.
        let is_own_string =
            |marker: &String| marker.strip_prefix(&upstream).is_some_and(|it| ["", ".so", "-%s.so"].contains(&it));
        if self.installed.elf.markers.iter().any(is_own_string) { upstream } else { format!("{own}-{word}") }
    }

    /// For each entry of the variable's value, the names to try. An empty name stands for `dlopen(NULL)`.
    pub fn names(&self, kind: PluginKind, value: Option<&str>) -> Vec<Vec<String>> {
        let Some(naming) = DATA.naming.iter().find(|naming| self.is(&naming.releases)).filter(|_| self.has(kind))
        else {
            return Vec::new();
        };
        let prefix = self.prefix(kind);
        let given_only = self.is_some(kind.facts().given_only.as_ref());
        let Some(value) = value.filter(|value| !value.is_empty() || !naming.empty_means_unset) else {
            // The first tuner releases open nothing unasked.
            return if given_only && kind == PluginKind::Tuner {
                Vec::new()
            } else {
                vec![vec![format!("{prefix}.so")]]
            };
        };
        if naming.none && value.eq_ignore_ascii_case("none") {
            return Vec::new();
        }
        let names = |entry: &str| {
            let given = entry.to_owned();
            let wrapped = format!("{prefix}-{entry}.so");
            let is_library_name = entry.starts_with("lib") && entry.ends_with(".so");
            match naming.tries {
                _ if given_only => vec![given],
                // Compared only over the value's own length.
                _ if naming.static_plugin && "STATIC_PLUGIN".starts_with(&entry.to_uppercase()) => vec![String::new()],
                Tries::LibraryNameOrWrapped if is_library_name && entry.len() >= 7 => vec![given],
                Tries::Wrapped | Tries::LibraryNameOrWrapped => vec![wrapped],
                Tries::GivenThenWrappedSuffix if is_library_name || entry.contains('/') => vec![given],
                Tries::GivenThenWrapped | Tries::GivenThenWrappedSuffix => vec![given, wrapped],
            }
        };
        let entries: Vec<&str> = if naming.lists && kind.facts().lists {
            value.split(',').filter(|entry| entry.len() < ENTRY_LIMIT).collect()
        } else {
            vec![value]
        };
        entries.into_iter().filter(|entry| !entry.is_empty()).take(LIST_LIMIT).map(names).collect()
    }

    /// Tries one entry's names until one opens. Only the last load can be a success.
    pub fn open(&self, process: &Process, kind: PluginKind, names: &[String]) -> Vec<Load> {
        let mode = if self.is_some(kind.facts().lazy.as_ref()) { Mode::Lazy } else { Mode::Local };
        let global = || {
            process
                .scope(&[])
                .into_iter()
                .map(|object| &process.objects[object])
                .find(|object| !kind.offered_by(&object.elf).is_empty())
        };
        let mut loads: Vec<Load> = Vec::new();
        for name in names
            .iter()
            .filter_map(|name| if name.is_empty() { global().map(|object| &object.opened) } else { Some(name) })
        {
            if !loads.last().is_some_and(Load::is_ok) {
                loads.push(process.open(name, self.object, mode));
            }
        }
        loads
    }
}
