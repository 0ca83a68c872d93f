//! The record of a search, and the ways in which a load fails.

use std::fmt;
use std::rc::Rc;

use crate::base::path;
use crate::base::text::listed;

/// The mechanism that led the loader to a place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Via {
    AlreadyLoaded,
    Path,
    /// Of the object at this path.
    Rpath(String),
    LibraryPath,
    Runpath(String),
    Cache,
    DefaultFolders,
    /// The search found nothing, and the library is one that the host brings.
    Host,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tried {
    Absent,
    /// The user may not read or enter this path.
    Denied(String),
    /// Passed over, for this reason.
    Skipped(&'static str),
    /// The loader gives up the rest of this list.
    EndsList(&'static str),
    /// The whole request fails, though a good copy may come later.
    Refused(String),
    Found,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub via: Via,
    /// Empty when the cache has no entry.
    pub path: String,
    pub result: Tried,
}

#[derive(Debug)]
pub struct Search {
    pub name: String,
    /// The path of the object that asked.
    pub requester: String,
    pub steps: Vec<Step>,
}

impl Search {
    /// The step that ended the search, well or badly.
    pub fn decisive(&self) -> Option<&Step> {
        self.steps.last().filter(|step| matches!(step.result, Tried::Found | Tried::Refused(_)))
    }

    pub fn denied(&self) -> Option<(&str, &str)> {
        self.steps.iter().find_map(|step| match &step.result {
            Tried::Denied(at) => Some((step.path.as_str(), at.as_str())),
            _ => None,
        })
    }
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// Not found, or found and refused.
    Unloadable(Rc<Search>),
    /// Objects are named by real path.
    Version {
        object: String,
        provider: String,
        needed_as: String,
        version: String,
    },
    Symbols {
        object: String,
        names: Rc<[String]>,
    },
}

impl Fault {
    /// The real path of the file whose need is not met.
    pub fn object(&self) -> &str {
        match self {
            Self::Unloadable(request) => &request.requester,
            Self::Version { object, .. } | Self::Symbols { object, .. } => object,
        }
    }
}

impl fmt::Display for Via {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AlreadyLoaded => out.write_str("already loaded"),
            Self::Path => out.write_str("by path"),
            Self::Rpath(owner) => write!(out, "RPATH of {}", path::file_name(owner)),
            Self::LibraryPath => out.write_str("LD_LIBRARY_PATH"),
            Self::Runpath(owner) => write!(out, "RUNPATH of {}", path::file_name(owner)),
            Self::Cache => out.write_str("ld.so.cache"),
            Self::DefaultFolders => out.write_str("default folders"),
            Self::Host => out.write_str("from the host"),
        }
    }
}

impl fmt::Display for Tried {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => out.write_str("absent"),
            Self::Denied(path) => write!(out, "no permission for {path}"),
            Self::Skipped(reason) => write!(out, "skipped: {reason}"),
            Self::EndsList(reason) => write!(out, "{reason}, so the rest of this list is skipped"),
            Self::Refused(reason) => write!(out, "refused: {reason}"),
            Self::Found => out.write_str("found"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unloadable(request) => match request.decisive() {
                Some(step) => {
                    write!(out, "the search for {} ends at {}, which is {}", request.name, step.path, step.result)
                }
                None => write!(
                    out,
                    "{} needs {}, and the loader does not find it",
                    path::file_name(&request.requester),
                    request.name
                ),
            },
            Self::Version { object, provider, version, .. } => {
                write!(out, "{} needs the symbol version {version}, which {provider} lacks", path::file_name(object))
            }
            Self::Symbols { object, names } => write!(
                out,
                "{} needs {}, which nothing that loads has",
                path::file_name(object),
                listed(names.iter(), 3)
            ),
        }
    }
}
