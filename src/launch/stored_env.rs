//! Where enroot and Apptainer keep what an image's config said.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::shell::Shell;
use super::start::Launch;
use super::variables::is_relevant;
use crate::base::text::UNKNOWN;
use crate::image::Config;
use crate::loader::{LIBRARY_PATH, Unsure};
use crate::mount::MountedImage;
use crate::rootfs::Files;
use crate::target::DriverPlacement;

pub const ENROOT_START: &str = "/etc/rc";
pub const APPTAINER_ENV: &str = "/.singularity.d/env";

static HOST_VALUE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{[A-Za-z_][A-Za-z0-9_]*\}").expect("a valid pattern"));

/// `/etc/environment` and `/etc/rc`, as enroot reads them (`src/common.sh`, `src/docker.sh`).
pub fn read_enroot(files: &Files, config: &mut Config) {
    let variable = |line: &str| {
        let (name, value) = line.trim_ascii_start().split_once('=')?;
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let bare = value.trim_ascii_end().strip_prefix(['"', '\'']).and_then(|rest| rest.strip_suffix(['"', '\'']));
        // `${NAME}` takes the value that it has on the node.
        let value = HOST_VALUE.replace_all(bare.unwrap_or(value), UNKNOWN.to_string()).into_owned();
        (is_name && !name.starts_with("ENROOT_")).then(|| (name.to_owned(), value))
    };
    config.env = files.text("/etc/environment").unwrap_or_default().split('\n').filter_map(variable).collect();
    let Some(start) = files.text(ENROOT_START) else { return };
    config.entrypoint = vec!["/bin/sh".into(), ENROOT_START.into()];
    let folder = start.lines().find_map(|line| line.strip_prefix("cd \"")?.split_once("\" &&"));
    config.working_dir = folder.map_or("/", |(folder, _)| folder).to_owned();
    let labels = start.lines().filter_map(|line| line.strip_prefix("# ")?.split_once(' '));
    config.labels = labels.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
}

/// Follows the scripts that Apptainer sources at every start. Returns the variables that are not sure.
pub fn read_apptainer(mounted: &MountedImage, config: &mut Config) -> Vec<Unsure> {
    let files = mounted.files();
    let ways = Shell::new(mounted).source_all(&Launch::default(), &files.glob(&format!("{APPTAINER_ENV}/*.sh")));
    let mut env = ways.first().map(|way| way.env.clone()).unwrap_or_default();
    for (name, _) in ways.iter().flat_map(Launch::relevant) {
        if ways.iter().any(|way| way.env.get(name) != ways[0].env.get(name)) {
            env.insert(name.clone(), UNKNOWN.into());
        }
    }
    // The last script appends the driver's folder, and so does the target.
    if let (DriverPlacement::OnPath(folder), Some(list)) =
        (&mounted.scenario.place.runtime.driver, env.get_mut(LIBRARY_PATH))
    {
        *list = list
            .strip_suffix(folder.as_str())
            .map_or(list.as_str(), |rest| rest.strip_suffix(':').unwrap_or(rest))
            .to_owned();
    }
    config.env = env
        .into_iter()
        .filter(|(name, value)| !value.is_empty() || name != LIBRARY_PATH && is_relevant(name))
        .collect();
    let script = files.text("/.singularity.d/runscript").unwrap_or_default();
    let entrypoint =
        script.lines().find_map(|line| shlex::split(shlex::split(line.strip_prefix("OCI_ENTRYPOINT=")?)?.first()?));
    config.entrypoint = entrypoint.unwrap_or_default();
    let labels =
        files.read("/.singularity.d/labels.json").and_then(|json| serde_json::from_slice::<BTreeMap<_, _>>(&json).ok());
    config.labels = labels.unwrap_or_default();
    ways.into_iter().flat_map(|way| way.env.unsure).collect()
}
