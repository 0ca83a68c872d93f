//! A model of GPU.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::pin::Pin;
use crate::base::pattern::Glob;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Gpu {
    pub name: String,
    /// NVIDIA's compute capability, such as `9.0`, or AMD's processor, such as `gfx942`.
    #[schemars(with = "Option<String>")]
    pub capability: Option<Capability>,
    /// The oldest versions that support it, such as `nccl>=2.25.1`.
    #[serde(default)]
    pub needs: Vec<Pin>,
    /// CUDA's forward-compatibility package does not work on it.
    #[serde(default)]
    pub refuses_compat: bool,
    /// It is in every table of the GPUs that an image runs on.
    #[serde(default)]
    pub always_shown: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Capability {
    /// 103 for 10.3.
    Nvidia(u32),
    Amd(String),
}

impl Capability {
    pub fn is_nvidias(&self) -> bool {
        matches!(self, Self::Nvidia(_))
    }

    pub fn is_among(&self, globs: &[Glob]) -> bool {
        Glob::any(globs, &self.to_string())
    }
}

impl TryFrom<String> for Capability {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let of_nvidia = text.split_once('.').and_then(|(major, minor)| {
            let minor = minor.parse::<u8>().ok().filter(|minor| *minor < 10)?;
            Some(Self::Nvidia(u32::from(major.parse::<u8>().ok()?) * 10 + u32::from(minor)))
        });
        let is_amds = text.strip_prefix("gfx").is_some_and(|it| u32::from_str_radix(it, 16).is_ok());
        let of_amd = is_amds.then(|| Self::Amd(text.to_lowercase()));
        of_nvidia.or(of_amd).ok_or_else(|| format!("{text:?} is no capability, such as \"9.0\" or \"gfx942\""))
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nvidia(number) => write!(out, "{}.{}", number / 10, number % 10),
            Self::Amd(name) => out.write_str(name),
        }
    }
}
