//! The little that the models need of files that are far too large to keep, such as Python's sources and metadata.

mod folders;
mod imports;

use serde::{Deserialize, Serialize};

use crate::base::path;
pub use imports::{Need, Statement};

const HEADERS: [&str; 3] = ["name:", "version:", "requires-dist:"];

/// Published indexes store what each kind cuts out, so a kind's text may never change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Excerpt {
    /// The imports at the top level of a module.
    Source,
    /// The headers that give a package's name, version and requirements.
    Metadata,
    /// The paths of a package's libraries and top-level packages.
    Record,
    /// A [`CondaRecord`] as JSON, or nothing if the file is none.
    CondaRecord,
    /// The folders that Open MPI or UCX was configured with.
    Folders,
}

#[derive(Serialize, Deserialize)]
pub struct CondaRecord {
    pub name: String,
    pub version: String,
    #[serde(default)]
    pub build: String,
    #[serde(default)]
    pub depends: Vec<String>,
}

impl Excerpt {
    pub fn for_file(file: &str) -> Option<Self> {
        let folder = path::parent(file);
        match path::file_name(file) {
            name if name.ends_with(".py") => Some(Self::Source),
            "METADATA" | "PKG-INFO" if folder.ends_with("-info") => Some(Self::Metadata),
            "RECORD" if folder.ends_with("-info") => Some(Self::Record),
            name if name.ends_with(".json") && folder.ends_with("/conda-meta") => Some(Self::CondaRecord),
            name if name.contains(".so.") && (name.starts_with("libopen-pal") || name.starts_with("libucs")) => {
                Some(Self::Folders)
            }
            _ => None,
        }
    }

    pub fn cut(self, bytes: &[u8]) -> String {
        match self {
            Self::Source => imports::cut(bytes),
            Self::Folders => folders::cut(bytes),
            Self::Metadata => headers(&String::from_utf8_lossy(bytes)),
            Self::Record => recorded(&String::from_utf8_lossy(bytes)),
            Self::CondaRecord => serde_json::from_slice::<CondaRecord>(bytes)
                .and_then(|record| serde_json::to_string(&record))
                .unwrap_or_default(),
        }
    }
}

/// One to a line, with its name in lower case. A line that starts with a blank continues the one before.
fn headers(text: &str) -> String {
    let mut kept: Vec<String> = Vec::new();
    let mut is_kept = false;
    for line in text.lines().take_while(|line| !line.is_empty()) {
        if !line.starts_with([' ', '\t']) {
            let is_it = |name: &&str| line.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
            let name = HEADERS.into_iter().find(is_it);
            is_kept = name.is_some();
            kept.extend(name.map(|name| format!("{name}{}", line[name.len()..].trim())));
        } else if let Some(last) = kept.last_mut().filter(|_| is_kept) {
            last.push_str(line);
        }
    }
    kept.join("\n")
}

fn recorded(text: &str) -> String {
    let is_wanted = |file: &&str| {
        let is_top_package = file.strip_suffix("/__init__.py").is_some_and(|folder| !folder.contains('/'));
        is_top_package || file.ends_with(".so") || file.contains(".so.")
    };
    text.lines().filter_map(|line| line.split(',').next()).filter(is_wanted).collect::<Vec<_>>().join("\n")
}
