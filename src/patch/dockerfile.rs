//! A plan as a Dockerfile. Commands are in exec form, so that no shell ever reads text from the image.

use std::fmt::Write;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Plan;
use super::commands::{Line, commands};
use crate::base::explained::helped;
use crate::base::text::printable;
use crate::image::{Config, Digest, Image, Location, Reference};
use crate::input::Input;
use crate::source::Source;

pub fn dockerfile(input: &Input, plans: &[Plan]) -> Result<String> {
    let source = input.source().ok_or_else(|| {
        helped(
            "a Dockerfile cannot start from this kind of image",
            "leave --format out, or lint the image that it was made from",
        )
    })?;
    let patched: Vec<(&Image, &Plan)> = source.images.iter().zip(plans).collect();
    let mut text = String::new();
    let base = base(source, patched[0].0, &mut text)?;
    let stages: Vec<String> = patched.iter().map(|(image, plan)| stage(image, plan)).collect::<Result<_>>()?;
    let flattens = patched.iter().any(|(_, plan)| unsets(plan));
    if let ([first, others @ ..], false) = (&stages[..], flattens && patched.len() > 1)
        && others.iter().all(|other| other == first)
    {
        // A proof for one platform of several must not be built for another.
        let platform = source
            .raw_index
            .as_ref()
            .filter(|_| others.is_empty())
            .map(|_| format!("--platform={} ", word(&patched[0].0.platform.to_string())));
        write!(
            text,
            "FROM {}{base}{}\n{first}",
            platform.unwrap_or_default(),
            flattened(patched[0].0, patched[0].1, "base", "")?
        )?;
        return Ok(text);
    }
    for ((image, plan), stage) in patched.iter().zip(stages) {
        let architecture = word(&image.platform.architecture);
        let name = format!(" AS patched-{architecture}");
        let rest = Some(flattened(image, plan, &format!("base-{architecture}"), &name)?)
            .filter(|rest| !rest.is_empty())
            .unwrap_or(name);
        writeln!(text, "FROM --platform={} {base}{rest}\n{stage}", word(&image.platform.to_string()))?;
    }
    Ok(text + "FROM patched-${TARGETARCH}\n")
}

fn word(text: &str) -> String {
    text.chars().filter(|c| c.is_ascii_alphanumeric() || "/._-".contains(*c)).collect()
}

/// What `FROM` names. Anything that must stand before it goes into `text`.
fn base(source: &Source, image: &Image, text: &mut String) -> Result<String> {
    let digest = source.raw_index.as_deref().map_or_else(|| image.digest.clone(), Digest::of);
    let local = |form: &str, path: &std::path::Path, name: &Option<String>| {
        format!(
            "{form}:{}{}",
            std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).display(),
            name.as_ref().map(|name| format!(":{name}")).unwrap_or_default()
        )
    };
    let name = match &source.location {
        Location::Registry(reference) => {
            return Ok(Reference { digest: reference.digest.clone().or(Some(digest)), ..reference.clone() }.to_string());
        }
        Location::Daemon { name, .. } | Location::Containers { name, .. } | Location::Containerd { name, .. } => {
            name.clone()
        }
        Location::Dir(folder) => local("dir", folder, &None),
        Location::Layout { folder, name } => local("oci", folder, name),
        Location::OciArchive { file, name } => local("oci-archive", file, name),
        Location::DockerArchive { file, name } => local("docker-archive", file, name),
        Location::Path(path) if path.is_dir() => local("oci", path, &None),
        Location::Path(path) => {
            local(if image.raw_manifest.is_some() { "oci-archive" } else { "docker-archive" }, path, &None)
        }
    };
    let hint = if matches!(
        source.location,
        Location::Daemon { .. } | Location::Containers { .. } | Location::Containerd { .. }
    ) {
        ""
    } else {
        " Buildah reads this form; for Docker, name the pushed or loaded image."
    };
    writeln!(text, "# The base is {digest}.{hint}")?;
    if is_plain(&name) {
        return Ok(name);
    }
    writeln!(text, "ARG BASE={}", quoted(&name)?)?;
    Ok("${BASE}".into())
}

fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:,@+^=".contains(c))
}

fn quoted(text: &str) -> Result<String> {
    ensure!(
        !text.contains(['\n', '\r', '\0']),
        helped(format!("a Dockerfile cannot hold the line break in {text:?}"), "write the image with --output")
    );
    Ok(if is_plain(text) {
        text.to_owned()
    } else {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$"))
    })
}

pub(super) fn assignment(name: &str, value: &str) -> Result<String> {
    Ok(format!("{}={}", if name.contains('=') { format!("\"{name}\"") } else { quoted(name)? }, quoted(value)?))
}

/// `PATH=/new:$PATH`, which keeps what the base has.
pub(super) fn list_edit(name: &str, entries: &str, is_first: bool) -> Result<String> {
    ensure!(name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'), "a Dockerfile cannot refer to {name:?}");
    let entries = quoted(entries)?;
    Ok(if is_first { format!("{name}={entries}:${name}") } else { format!("{name}=${name}:{entries}") })
}

/// `<` is escaped, since BuildKit looks for here-documents in any line.
fn list(words: &Value) -> String {
    words.to_string().replace("\",\"", "\", \"").replace('<', "\\u003c")
}

fn comment(text: &str) -> String {
    format!("# {}\n", printable(text).trim_end_matches('\\'))
}

fn unsets(plan: &Plan) -> bool {
    plan.variables.iter().any(|(_, value)| value.is_none())
}

/// No instruction unsets a variable, and an empty one still counts as set. So the files go into a fresh stage, which
/// restates the rest of the config. This is what follows the first `FROM`'s image.
fn flattened(image: &Image, plan: &Plan, stage: &str, name: &str) -> Result<String> {
    if !unsets(plan) {
        return Ok(String::new());
    }
    let mut text = format!(" AS {stage}\n");
    for (variable, _) in plan.variables.iter().filter(|(_, value)| value.is_none()) {
        text += &comment(&format!("{}: {variable} must be unset", plan.rules_for(variable)));
    }
    text +=
        "# A Dockerfile can do that only by copying all files to a fresh stage. `imglint fix --output` copies none.\n";
    write!(text, "FROM scratch{name}\nCOPY --from={stage} / /")?;
    let (config, raw): (_, Value) = (&image.config, serde_json::from_slice(&image.raw_config)?);
    let raw = &raw["config"];
    let mut lines = Vec::new();
    for (name, value) in config.env.iter().filter(|(name, _)| plan.variables.iter().all(|(changed, _)| changed != name))
    {
        lines.push(format!("ENV {}", assignment(name, value)?));
    }
    for (name, value) in &config.labels {
        lines.push(format!("LABEL {}", assignment(name, &value.replace(['\n', '\r'], " "))?));
    }
    for (instruction, field) in [("EXPOSE", "ExposedPorts"), ("VOLUME", "Volumes")] {
        for key in raw[field].as_object().into_iter().flat_map(|set| set.keys()) {
            lines.push(format!("{instruction} {}", quoted(key)?));
        }
    }
    for (instruction, field) in [("WORKDIR", "WorkingDir"), ("STOPSIGNAL", "StopSignal"), ("USER", "User")] {
        lines.extend(
            raw[field]
                .as_str()
                .filter(|value| !value.is_empty())
                .map(quoted)
                .transpose()?
                .map(|value| format!("{instruction} {value}")),
        );
    }
    for (instruction, field) in [("SHELL", "Shell"), ("ENTRYPOINT", "Entrypoint"), ("CMD", "Cmd")] {
        lines.extend(raw[field].is_array().then(|| format!("{instruction} {}", list(&raw[field]))));
    }
    lines.extend(healthcheck(&raw["Healthcheck"]));
    lines.extend(
        raw["OnBuild"]
            .as_array()
            .filter(|triggers| !triggers.is_empty())
            .map(|_| "# The base's ONBUILD triggers run in the first stage, and are not passed on.".to_owned()),
    );
    Ok(lines.into_iter().fold(text, |text, line| text + "\n" + &line))
}

fn healthcheck(check: &Value) -> Option<String> {
    let (kind, command) = check["Test"].as_array()?.split_first()?;
    let shell = [json!("/bin/sh"), json!("-c")];
    let command: Value = if kind == "CMD-SHELL" { &shell[..] } else { &[] }.iter().chain(command).cloned().collect();
    let times = [("interval", "Interval"), ("timeout", "Timeout"), ("start-period", "StartPeriod")]
        .map(|(flag, field)| Some(format!("--{flag}={}ns ", check[field].as_u64()?)));
    let flags: String = times
        .into_iter()
        .chain([check["Retries"].as_u64().map(|count| format!("--retries={count} "))])
        .flatten()
        .collect();
    Some(if kind == "NONE" {
        "HEALTHCHECK NONE".to_owned()
    } else {
        format!("HEALTHCHECK {flags}CMD {}", list(&command))
    })
}

fn stage(image: &Image, plan: &Plan) -> Result<String> {
    let mut text = String::new();
    for mount in &plan.mounts {
        text += &comment(&format!("This rests on the node mounting {mount}."));
    }
    for (name, value) in plan.variables.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
        writeln!(text, "{}ENV {}", comment(&plan.rules_for(name)), assignment(name, value)?)?;
    }
    Ok(text + &as_root(&image.config, &commands(plan)?)?)
}

pub(super) fn as_root(config: &Config, lines: &[Line]) -> Result<String> {
    let commands: String = lines.iter().map(instruction).collect();
    let user = &config.user;
    if commands.is_empty() || ["", "root", "0"].contains(&user.as_str()) {
        return Ok(commands);
    }
    Ok(format!("USER 0:0\n{commands}USER {}\n", quoted(user)?))
}

fn instruction(line: &Line) -> String {
    match line {
        Line::Comment(text) => comment(text),
        Line::Run(words) => format!("RUN {}\n", list(&json!(words))),
        Line::Copy(name, to) => format!("COPY --chmod=644 {}\n", list(&json!([name, to]))),
    }
}
