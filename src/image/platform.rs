//! Platforms, in one spelling.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
    pub variant: String,
}

impl Platform {
    pub fn new(os: &str, architecture: &str, variant: Option<&str>) -> Self {
        let architecture = match architecture {
            "x86_64" | "x86-64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let variant = match (architecture, variant.unwrap_or_default()) {
            ("amd64", "v1") | ("arm64", "v8" | "8") => "",
            ("arm", "") => "v7",
            (_, variant) => variant,
        };
        Self { os: os.to_owned(), architecture: architecture.to_owned(), variant: variant.to_owned() }
    }

    /// A request without a variant takes any.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        self.os == wanted.os
            && self.architecture == wanted.architecture
            && (wanted.variant.is_empty() || self.variant == wanted.variant)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.os, self.architecture)?;
        if self.variant.is_empty() { Ok(()) } else { write!(out, "/{}", self.variant) }
    }
}

pub const USUAL_ARCHITECTURE: &str = "amd64";

/// Which images of a multi-platform index to take.
#[derive(Clone, Debug, Default, Hash)]
pub enum PlatformChoice {
    /// linux/amd64, or the only one there is. Never the platform that imglint runs on, which may be a laptop.
    #[default]
    Usual,
    /// Each of these architectures that it has, or else as `Usual`.
    Preferred(Vec<String>),
    All,
    One(Platform),
}

impl PlatformChoice {
    /// Unless the user has chosen, the places do. One that names no architecture takes the usual one.
    pub fn preferring<'a>(&self, of_places: impl Iterator<Item = Option<&'a str>>) -> Self {
        let wanted: BTreeSet<&str> = of_places.map(|it| it.unwrap_or(USUAL_ARCHITECTURE)).collect();
        match self {
            Self::All | Self::One(_) => self.clone(),
            _ if wanted.iter().all(|it| *it == USUAL_ARCHITECTURE) => Self::Usual,
            _ => Self::Preferred(wanted.into_iter().map(str::to_owned).collect()),
        }
    }
}

impl FromStr for PlatformChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().split('/').collect::<Vec<_>>()[..] {
            ref parts if parts.contains(&"") => Err(format!("{text:?} is not a platform such as linux/arm64, or all")),
            ["all"] => Ok(Self::All),
            [architecture] => Ok(Self::One(Platform::new("linux", architecture, None))),
            [os, architecture] => Ok(Self::One(Platform::new(os, architecture, None))),
            [os, architecture, variant] => Ok(Self::One(Platform::new(os, architecture, Some(variant)))),
            _ => Err(format!("{text:?} has more parts than OS/ARCHITECTURE/VARIANT")),
        }
    }
}

impl fmt::Display for PlatformChoice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Usual => out.write_str("linux/amd64"),
            Self::Preferred(architectures) => out.write_str(&architectures.join(",")),
            Self::All => out.write_str("all"),
            Self::One(platform) => platform.fmt(out),
        }
    }
}
