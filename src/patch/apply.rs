//! Applying fixes to an image in memory.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::Step;
use super::supplied::Supplied;
use crate::base::text::{UNKNOWN, to_name};
use crate::loader::{Environment, ldconfig};
use crate::mount::Invoked;
use crate::policy::{Action, as_meant};
use crate::rootfs::{Change, FileBody, Files, Kind, Overlay, Ownership, User};

pub struct Patched {
    pub invoked: Invoked,
    pub overlay: Overlay,
    /// What the steps change, each with its rule. Supplied files and ldconfig's work are not among them.
    pub edits: Vec<(String, Change, String)>,
    pub ldconfig: Option<String>,
}

/// The variables that fixes act on. With `is_at_launch` they are the launch's, and otherwise the image's alone.
pub fn variables_of(invoked: &Invoked, is_at_launch: bool) -> Environment {
    let of_image: Environment = invoked.view.config.env.iter().cloned().collect();
    let invocation = &invoked.invocation;
    let meant = |(name, value): &(String, String)| {
        let meant = as_meant(name, value, &of_image).filter(|_| invocation.is_pod && value.contains('$'));
        (name.clone(), meant.unwrap_or_else(|| value.clone()))
    };
    invoked.view.config.env.iter().cloned().chain(invocation.env.iter().filter(|_| is_at_launch).map(meant)).collect()
}

/// Gives the variables in `names` the values that they have in `env`.
fn set_variables(
    invoked: &mut Invoked,
    names: &BTreeSet<&str>,
    env: &Environment,
    is_at_launch: bool,
) -> Result<(), String> {
    let changed = names.iter().filter_map(|name| Some(((*name).to_owned(), env.get(*name)?.clone())));
    if changed.clone().any(|(_, value)| value.contains(UNKNOWN)) {
        return Err("it needs a value that is not in the image".into());
    }
    let mut invocation = (*invoked.invocation).clone();
    if is_at_launch {
        invocation.env.retain(|(name, _)| !names.contains(name.as_str()));
        names.iter().for_each(|name| invocation.unsure.iter_mut().for_each(|unsure| unsure.settle(name)));
    }
    if !invocation.is_pod {
        let own = &mut Rc::make_mut(&mut invoked.view.config).env;
        own.retain(|(name, _)| !names.contains(name.as_str()));
        own.extend(changed);
        own.sort_by(|a, b| a.0.cmp(&b.0));
    } else if let Some((name, _)) =
        invoked.view.config.env.iter().find(|(name, _)| names.contains(name.as_str()) && !env.contains_key(name))
    {
        return Err(format!("a pod cannot unset the image's {name}"));
    } else {
        invocation.env.extend(changed);
    }
    invoked.invocation = Rc::new(invocation);
    Ok(())
}

/// The error says why an action cannot be carried out in this image.
pub fn apply(base: &Invoked, supplied: &[Supplied], steps: &[Step], is_at_launch: bool) -> Result<Patched, String> {
    let mut overlay = Overlay::new(Arc::clone(&base.view.files.tree), "added by the patch");
    let view = |overlay: &Overlay| base.view.files.with_tree(Arc::new(overlay.clone())).with_user(User::root());
    for (path, change) in supplied.iter().flat_map(|file| &file.changes) {
        overlay.set(&destination(&view(&overlay), path)?, change.clone());
    }
    let mut env = variables_of(base, is_at_launch);
    let mut edits: Vec<(String, Change, String)> = Vec::new();
    let mut rerun = None;
    for step in steps {
        for action in &step.fix.actions {
            action.apply_to_env(&mut env);
            if *action == (Action::Ldconfig {}) {
                rerun = Some(step.rule.clone());
            } else if action.path().is_some()
                && let Some((path, change)) = change(&view(&overlay), action)?
            {
                overlay.set(&path, change.clone());
                edits.retain(|(edited, earlier, _)| *edited != path || matches!(earlier, Change::Removed));
                edits.push((path, change, step.rule.clone()));
            }
        }
    }
    let mut invoked = base.clone();
    let names = steps.iter().flat_map(|step| &step.fix.actions).filter_map(Action::variable).collect();
    set_variables(&mut invoked, &names, &env, is_at_launch)?;
    if rerun.is_some() {
        ldconfig(&view(&overlay), base.view.machine, &[], &mut overlay);
    }
    if !overlay.changes().is_empty() {
        invoked.view.files = base.view.files.with_tree(Arc::new(overlay.clone()));
    }
    Ok(Patched { invoked, overlay, edits, ldconfig: rerun })
}

/// A layer that names a path through a symlink would replace that symlink with a folder, so only real paths are
/// written.
fn destination(files: &Files, path: &str) -> Result<String, String> {
    let real =
        files.real_destination(path).filter(|real| real != "/" && !real.contains("/.wh.") && !real.contains('\0'));
    real.ok_or_else(|| format!("{path} cannot be written in this image"))
}

fn change(files: &Files, action: &Action) -> Result<Option<(String, Change)>, String> {
    let Some(path) = action.path() else { return Ok(None) };
    let existing = files.resolve(path).ok();
    let is_folder = files.resolve_link(path).is_ok_and(|found| found.node.kind == Kind::Folder);
    let lines = || match (&existing, files.text(path)) {
        (Some(_), None) => Err(format!("{path} cannot be read")),
        (_, text) => Ok(text.unwrap_or_default().split_inclusive('\n').map(str::to_owned).collect::<Vec<_>>()),
    };
    let content = match action {
        Action::Remove { .. } => return Ok(files.resolve_link(path).ok().map(|found| (found.path, Change::Removed))),
        _ if is_folder => return Err(format!("{path} is a folder")),
        Action::Symlink { target, .. } => {
            return Ok(Some((destination(files, path)?, Change::Symlink(target.clone()))));
        }
        Action::WriteFile { content, .. } => content.clone(),
        Action::DropLine { number, .. } => {
            lines()?.into_iter().enumerate().filter(|(at, _)| at + 1 != *number).map(|(_, line)| line).collect()
        }
        Action::SetLine { value: None, .. } if existing.is_none() => return Ok(None),
        Action::SetLine { name, value, .. } => with_line(lines()?, name, value.as_deref()),
        _ => return Ok(None),
    };
    // An existing file keeps its owner and mode, and a symlink to it stays a symlink.
    let (real, owner) = match existing {
        Some(found) if found.node.kind == Kind::File => (found.path, found.node.owner),
        Some(_) => return Err(format!("{path} is no regular file")),
        None => (destination(files, path)?, Ownership::root(0o644)),
    };
    Ok(Some((real, Change::File { body: FileBody::plain(to_name(&content)), owner })))
}

/// The line stands where the first one for that name stood, and above any `[section]`. UCC refuses a second one.
fn with_line(mut lines: Vec<String>, name: &str, value: Option<&str>) -> String {
    let is_for_name = |line: &String| {
        line.split_once('=').is_some_and(|(key, _)| key.trim_start_matches('\u{feff}').trim_ascii() == name)
    };
    let sections = lines.split_off(lines.iter().position(|line| line.starts_with('[')).unwrap_or(lines.len()));
    let at = lines.iter().position(is_for_name).unwrap_or(lines.len());
    lines.retain(|line| !is_for_name(line));
    if let Some(value) = value {
        lines[..at].iter_mut().filter(|line| !line.ends_with('\n')).for_each(|line| line.push('\n'));
        lines.insert(at, format!("{name}={value}\n"));
    }
    lines.concat() + &sections.concat()
}
