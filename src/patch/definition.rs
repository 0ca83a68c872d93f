//! A plan as an Apptainer definition file.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Plan;
use super::commands::{Line, commands};
use super::launcher::{Launcher, launcher_settings};
use crate::base::explained::helped;
use crate::base::text::printable;
use crate::image::{Location, Reference};
use crate::input::Input;
use crate::source::Source;

fn absolute(path: &Path) -> io::Result<String> {
    std::path::absolute(path).map(|path| path.display().to_string())
}

/// The bootstrap agent, and what it starts from.
fn base(source: &Source) -> Result<(&'static str, String)> {
    Ok(match &source.location {
        Location::Registry(reference) => {
            ("docker", Reference { tag: None, digest: Some(source.digest()), ..reference.clone() }.to_string())
        }
        Location::Daemon { name, .. } => ("docker-daemon", name.clone()),
        Location::Dir(_) | Location::Containers { .. } | Location::Containerd { .. } => {
            bail!(helped(
                "Apptainer cannot read a dir: folder or that store",
                "write the image with --output, and build from that"
            ))
        }
        Location::Layout { name: Some(_), .. } | Location::OciArchive { name: Some(_), .. } => {
            bail!(helped(
                "Apptainer cannot choose an image of a layout by its tag",
                "write the image with --output, and build from that"
            ))
        }
        other => {
            let path = other.path().context("it has no path")?;
            let has_manifest = source.images.iter().all(|image| image.raw_manifest.is_some());
            (
                if path.is_dir() {
                    "oci"
                } else if has_manifest {
                    "oci-archive"
                } else {
                    "docker-archive"
                },
                absolute(path)?,
            )
        }
    })
}

pub fn definition(input: &Input, plan: &Plan) -> Result<String> {
    let (agent, from) = match input {
        Input::Layers(source) => base(source)?,
        Input::Root(root) => ("localimage", absolute(&root.path)?),
    };
    ensure!(!from.contains('#'), "a definition file cannot name {from:?}, since # starts a comment there");
    let mut files = Vec::new();
    let mut post = Vec::new();
    for line in commands(plan)? {
        match line {
            Line::Comment(text) => post.push(format!("# {}", printable(&text))),
            Line::Run(words) => post.push(shlex::try_join(words.iter().map(String::as_str))?),
            Line::Copy(name, to)
                if format!("{name}{to}").contains(|c: char| !c.is_ascii_alphanumeric() && !"/._+-".contains(c)) =>
            {
                bail!(helped(format!("a definition file cannot name {name:?}"), "give the file a plainer name"))
            }
            Line::Copy(name, to) => files.push(format!("{name} {to}")),
        }
    }
    let environment = launcher_settings(plan, Launcher::Shell)?;
    let mut lines = vec![format!("Bootstrap: {agent}"), format!("From: {from}")];
    for (section, body) in
        [("files", files), ("post", post), ("environment", environment.lines().map(str::to_owned).collect())]
    {
        if body.iter().any(|line| !line.is_empty()) {
            lines.extend(
                [String::new(), format!("%{section}")].into_iter().chain(body.iter().map(|line| format!("    {line}"))),
            );
        }
    }
    // The parser sees sections and templates before any shell sees quotes.
    let values = plan.variables.iter().filter_map(|(_, value)| value.as_ref());
    let risky = lines.iter().chain(values).find(|text| text.contains(['\n', '\r']) || text.contains("{{"));
    risky.map_or(Ok(()), |text| bail!("a definition file cannot hold {text:?}"))?;
    Ok(lines.join("\n") + "\n")
}
