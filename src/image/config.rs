//! A read-only view of an image's config. Any optional field may be `null`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::digest::Digest;
use super::platform::Platform;

#[derive(Clone, Debug)]
pub struct Config {
    pub platform: Platform,
    /// In order. Of two entries with one name, runtimes take the last.
    pub env: Vec<(String, String)>,
    pub user: String,
    pub working_dir: String,
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub diff_ids: Vec<Digest>,
    /// Empty when the history does not pair up with the layers.
    pub layer_steps: Vec<Option<String>>,
}

#[derive(Deserialize)]
struct Raw {
    os: Option<String>,
    architecture: String,
    variant: Option<String>,
    config: Option<Settings>,
    rootfs: RootFs,
    history: Option<Vec<Step>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    labels: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Step {
    created_by: Option<String>,
    empty_layer: Option<bool>,
}

impl Config {
    pub fn bare(platform: Platform) -> Self {
        Self {
            platform,
            env: Vec::new(),
            user: String::new(),
            working_dir: "/".into(),
            entrypoint: Vec::new(),
            command: Vec::new(),
            labels: BTreeMap::new(),
            diff_ids: Vec::new(),
            layer_steps: Vec::new(),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let raw: Raw =
            serde_json::from_slice(bytes).context("not a supported image: its config is not an image config")?;
        let settings = raw.config.unwrap_or_default();
        let diff_ids: Vec<Digest> = raw.rootfs.diff_ids.iter().flatten().map(|id| id.parse()).collect::<Result<_>>()?;
        let steps = raw.history.into_iter().flatten().filter(|step| step.empty_layer != Some(true));
        let layer_steps: Vec<_> = steps.map(|step| step.created_by.as_deref().map(as_instruction)).collect();
        Ok(Self {
            platform: Platform::new(raw.os.as_deref().unwrap_or("linux"), &raw.architecture, raw.variant.as_deref()),
            env: settings
                .env
                .iter()
                .flatten()
                .filter_map(|entry| entry.split_once('='))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            user: settings.user.unwrap_or_default(),
            working_dir: settings.working_dir.filter(|folder| !folder.is_empty()).unwrap_or_else(|| "/".into()),
            entrypoint: settings.entrypoint.unwrap_or_default(),
            command: settings.cmd.unwrap_or_default(),
            labels: settings
                .labels
                .into_iter()
                .flatten()
                .map(|(name, value)| (name, value.unwrap_or_default()))
                .collect(),
            layer_steps: if layer_steps.len() == diff_ids.len() { layer_steps } else { Vec::new() },
            diff_ids,
        })
    }
}

/// The Dockerfile line behind a history entry, without the builder's wrapping. That drops build arguments, which may be
/// secrets.
fn as_instruction(created_by: &str) -> String {
    let text = created_by.trim_end_matches("# buildkit").split_whitespace().collect::<Vec<_>>().join(" ");
    let wrapped = text.starts_with(['|', '/']) || text.starts_with("RUN |") || text.starts_with("RUN /");
    match text.split_once("sh -c ").or_else(|| text.split_once("pipefail -c ")).filter(|_| wrapped) {
        Some((_, command)) => command.strip_prefix("#(nop) ").map_or_else(|| format!("RUN {command}"), str::to_owned),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::as_instruction;

    #[test]
    fn history_reads_as_dockerfile_lines() {
        assert_eq!(
            as_instruction("RUN |2 TOKEN=abc V=1 /bin/sh -c install-efa.sh   -y # buildkit"),
            "RUN install-efa.sh -y"
        );
        assert_eq!(as_instruction("/bin/sh -c #(nop) ADD file:12 in /"), "ADD file:12 in /");
        assert_eq!(as_instruction("RUN sudo sh -c make"), "RUN sudo sh -c make");
    }
}
