//! The GPU code that a file holds.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A container holds one source file's kernels, compiled for several GPUs. The driver picks one of those.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuCode {
    /// Each list of code, with the number of containers that have it.
    pub containers: Vec<(BTreeSet<Code>, u32)>,
    /// The same for the objects of a build with `-rdc`, which the driver can link anew.
    pub relocatable: Vec<(BTreeSet<Code>, u32)>,
    /// Some of it could not be listed.
    pub is_damaged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Code {
    /// NVIDIA's machine code.
    Sass(Sm),
    /// What NVIDIA's driver can compile to that.
    Ptx(Sm, Isa),
    /// Such as `gfx942`.
    Amd(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Sm {
    /// 103 for the capability 10.3.
    pub number: u32,
    pub suffix: Suffix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Suffix {
    None,
    /// `f`
    Family,
    /// `a`
    Exact,
}

/// A version of the PTX language: major, then minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Isa(pub u16, pub u16);

impl GpuCode {
    pub fn is_empty(&self) -> bool {
        self.containers.is_empty() && !self.is_damaged
    }

    pub fn all(&self) -> BTreeSet<&Code> {
        self.containers.iter().chain(&self.relocatable).flat_map(|(list, _)| list).collect()
    }

    /// Roughly its size in memory.
    pub fn weight(&self) -> usize {
        self.containers.iter().chain(&self.relocatable).map(|(list, _)| (list.len() + 8) * size_of::<Code>()).sum()
    }
}

impl Code {
    pub fn sm(&self) -> Option<Sm> {
        match self {
            Self::Sass(sm) | Self::Ptx(sm, _) => Some(*sm),
            Self::Amd(_) => None,
        }
    }
}

impl fmt::Display for Sm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.number, ["", "f", "a"][self.suffix as usize])
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

/// `sm_90a`, `compute_80@9.2` or `gfx942`. Published indexes store this form.
impl fmt::Display for Code {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sass(sm) => write!(out, "sm_{sm}"),
            Self::Ptx(sm, isa) => write!(out, "compute_{sm}@{isa}"),
            Self::Amd(name) => out.write_str(name),
        }
    }
}

impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sm = |text: &str| {
            let (number, suffix) = match (text.strip_suffix('a'), text.strip_suffix('f')) {
                (Some(number), _) => (number, Suffix::Exact),
                (_, Some(number)) => (number, Suffix::Family),
                _ => (text, Suffix::None),
            };
            Some(Sm { number: number.parse().ok()?, suffix })
        };
        let ptx = |text: &str| {
            let (architecture, isa) = text.split_once('@')?;
            let (major, minor) = isa.split_once('.')?;
            Some(Self::Ptx(sm(architecture)?, Isa(major.parse().ok()?, minor.parse().ok()?)))
        };
        let code = match text.split_once('_') {
            Some(("sm", rest)) => sm(rest).map(Self::Sass),
            Some(("compute", rest)) => ptx(rest),
            _ => Some(Self::Amd(text.to_owned())),
        };
        code.ok_or_else(|| format!("{text:?} names no GPU code"))
    }
}
