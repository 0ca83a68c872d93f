//! A plan's changes to files as commands, for the forms that build an image.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::Plan;
use super::supplied::Form;
use crate::base::explained::helped;
use crate::base::path;
use crate::base::text::to_name;
use crate::rootfs::Change;

pub enum Line {
    Comment(String),
    /// A program and its arguments.
    Run(Vec<String>),
    /// A file of the build's context, and where it goes.
    Copy(String, String),
}

fn run(words: &[&str]) -> Line {
    Line::Run(words.iter().map(|word| (*word).to_owned()).collect())
}

pub fn commands(plan: &Plan) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for supplied in &plan.supplied {
        let name = supplied.file.file_name().unwrap_or_default().to_string_lossy();
        let folder = supplied.folder.as_str();
        let package = format!("{}.package", supplied.folder);
        let copy = |to: &str| Line::Copy(name.to_string(), to.to_owned());
        lines.extend([
            Line::Comment(format!("--with: {name} must be in the build context")),
            run(&["mkdir", "-p", folder]),
        ]);
        lines.extend(match supplied.form {
            Form::Library => vec![copy(&supplied.changes[0].0)],
            Form::Wheel => {
                vec![copy(&package), run(&["python3", "-m", "zipfile", "-e", &package, folder]), run(&["rm", &package])]
            }
            Form::Deb => vec![copy(&package), run(&["dpkg-deb", "-x", &package, folder]), run(&["rm", &package])],
        });
    }
    if let Some(install) = &plan.install {
        let pip = ["python3", "-m", "pip", "install", "--no-deps", "--no-cache-dir", "--target"];
        lines.extend([
            Line::Comment(
                "version-pin: this step is unproved, since the image has no such copy. Lint the result.".into(),
            ),
            run(&[&pip[..], &[&install.folder, &install.requirement]].concat()),
            run(&["test", "-f", &install.library]),
        ]);
    }
    lines.extend(file_commands(&plan.edits, &plan.files, plan.ldconfig.as_ref())?);
    Ok(lines)
}

/// `files` are all changes, with the folders that they need. `ldconfig` is the rule that has it run.
pub fn file_commands<'a>(
    edits: impl IntoIterator<Item = &'a (String, Change, String)>,
    files: &BTreeMap<String, Change>,
    ldconfig: Option<&String>,
) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    let mut made = Vec::new();
    for (file, change, rule) in edits {
        lines.push(Line::Comment(rule.clone()));
        let folder = path::parent(file);
        if matches!(files.get(folder), Some(Change::Folder))
            && !made.contains(&folder)
            && !matches!(change, Change::Removed)
        {
            made.push(folder);
            lines.push(run(&["mkdir", "-p", folder]));
        }
        ensure!(
            to_name(file) == file.as_bytes(),
            helped(format!("a build file cannot name {file:?}"), "write the image with --output")
        );
        lines.push(match change {
            Change::Removed => run(&["rm", "-rf", "--", file]),
            Change::Folder => run(&["mkdir", "-p", file]),
            Change::Symlink(target) => run(&["ln", "-sfn", "--", target, file]),
            Change::File { body, .. } => {
                run(&["/bin/sh", "-c", "printf %b \"$1\" > \"$2\"", "sh", &escaped(&body.bytes), file])
            }
        });
    }
    lines.extend(ldconfig.into_iter().flat_map(|rule| [Line::Comment(rule.clone()), run(&["/sbin/ldconfig"])]));
    Ok(lines)
}

/// For `printf %b`, on one line.
fn escaped(bytes: &[u8]) -> String {
    let escaped = |&byte: &u8| match byte {
        b'\n' => "\\n".to_owned(),
        b' '..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\0{byte:03o}"),
    };
    bytes.iter().map(escaped).collect()
}
