//! A plan of variables alone, as settings for whatever starts the container. Nothing needs rebuilding.

use anyhow::{Result, ensure};

use super::Plan;
use crate::base::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Kubernetes,
    Docker,
    Srun,
    /// A file for `environ.d`.
    Enroot,
    Shell,
}

/// Values are given in full, since none of these expands the image's own.
pub fn launcher_settings(plan: &Plan, launcher: Launcher) -> Result<String> {
    let quote = |word: &str| anyhow::Ok(shlex::try_quote(word)?.into_owned());
    let set = || plan.variables.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)));
    let unset: Vec<&str> =
        plan.variables.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.as_str()).collect();
    let wrapper = unset.iter().map(|name| Ok(format!(" -u {}", quote(name)?))).collect::<Result<String>>()?;
    let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let export = |(name, value): (&str, &str)| {
        ensure!(is_plain(name), "a shell cannot set {name:?}");
        Ok(format!("export {name}={}  # {}", quote(value)?, plan.rules_for(name)))
    };
    let exports = || set().map(export).collect::<Result<Vec<_>>>();
    let mut lines: Vec<String> = Vec::new();
    match launcher {
        Launcher::Kubernetes => {
            if !unset.is_empty() {
                lines.push(format!(
                    "# A pod cannot unset a variable of the image. Start its command with: env{}",
                    printable(&wrapper)
                ));
            }
            lines.push(if set().next().is_some() { "env:" } else { "env: []" }.into());
            for (name, value) in set() {
                // A JSON string is a YAML string. Kubernetes reads `$$` as `$`, and would expand `$(NAME)`.
                let key = serde_json::to_string(name)?;
                let value = serde_json::to_string(&value.replace("$$", "$$$$").replace("$(", "$$("))?;
                let key = if is_plain(name) && name.contains('_') { name } else { &key };
                lines.extend([
                    format!("  # {}", plan.rules_for(name)),
                    format!("  - name: {key}"),
                    format!("    value: {value}"),
                ]);
            }
        }
        // A name without a value takes the caller's, and is unset if the caller has none.
        Launcher::Docker => {
            let flags = set()
                .map(|(name, value)| Ok(format!("-e {}={}", quote(name)?, quote(value)?)))
                .chain(unset.iter().map(|name| Ok(format!("-e {}", quote(name)?))));
            lines.push(flags.collect::<Result<Vec<_>>>()?.join(" "));
        }
        Launcher::Enroot => {
            lines.push(
                "# Save this as ~/.config/enroot/environ.d/imglint.env, where it holds for all your containers.".into(),
            );
            lines.push("# For one job alone, use --format srun.".into());
            if !unset.is_empty() {
                lines.push(format!(
                    "# This file cannot unset a variable. Start the command with: env{}",
                    printable(&wrapper)
                ));
            }
            for (name, value) in set() {
                ensure!(
                    is_plain(name) && !value.contains(['\n', '\r']) && !value.contains("${"),
                    "enroot cannot be given this value of {name:?}"
                );
                // enroot takes one pair of quotes off.
                let marks = if value.starts_with(['"', '\'']) { "\"" } else { "" };
                lines.extend([format!("# {}", plan.rules_for(name)), format!("{name}={marks}{value}{marks}")]);
            }
        }
        Launcher::Shell => {
            lines.extend(exports()?);
            lines.extend(
                unset
                    .iter()
                    .map(|name| Ok(format!("unset {}  # {}", quote(name)?, plan.rules_for(name))))
                    .collect::<Result<Vec<_>>>()?,
            );
        }
        // Under pyxis the image's value wins unless the name is given to --container-env.
        Launcher::Srun => {
            lines.extend(exports()?);
            let names = set().map(|(name, _)| name).collect::<Vec<_>>().join(",");
            let flag = if names.is_empty() { String::new() } else { format!(" --container-env={names}") };
            lines.push(format!(
                "srun{flag} --container-image=\"$IMAGE\"{}{wrapper} \"$@\"",
                if unset.is_empty() { "" } else { " env" }
            ));
        }
    }
    Ok(lines.join("\n") + "\n")
}
