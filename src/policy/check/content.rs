//! General checks on files, `ld.so.conf`, libraries and their symbols.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::scope::Scope;
use super::setting::is_entry;
use super::verdict::Verdict;
use crate::base::path;
use crate::base::pattern::{Glob, Regex};
use crate::loader::{Load, Mode, conf_entries};
use crate::policy::evidence::{describe_fault, how_found};
use crate::policy::observation::Observation;
use crate::rootfs::User;

/// A file, folder or link of the image itself. With the path alone, it must exist. Of several that a glob matches, one
/// must pass.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileIs {
    path: Glob,
    /// `false`: nothing may be there.
    exists: Option<bool>,
    /// Text that its content holds.
    contains: Option<String>,
    /// On its whole content. Start with `(?m)` to have `^` and `$` match lines.
    matches: Option<Regex>,
}

impl FileIs {
    pub fn verdict(&self, context: &Context) -> Verdict {
        let files = &context.mounted.view.files.with_user(User::root());
        let pattern = self.path.as_str();
        let mut found = match pattern.split_once("**") {
            None => files.glob(pattern),
            Some(_) => {
                let top = path::parent(self.path.literal_start());
                let last = Glob::new(path::file_name(pattern)).ok();
                let real = files.real_path(if top == "." { "/" } else { top }).unwrap_or_default();
                let below = if real.is_empty() {
                    Vec::new()
                } else {
                    files.tree.find(&real, &|name| last.as_ref().is_none_or(|last| last.matches(name)))
                };
                below
                    .into_iter()
                    .map(|file| if top == "." { file } else { file.replacen(&real, top, 1) })
                    .filter(|file| self.path.matches(file))
                    .collect()
            }
        };
        found.retain(|file| files.exists(file));
        let about = |file: &str, state: &str| {
            let real = files.real_path(file).unwrap_or_default();
            Observation::fact(pattern, files.noting_origin(&format!("{file} {state}"), &real)).at(&real)
        };
        let Some(first) = found.first() else {
            return Verdict::holds(
                self.exists == Some(false),
                Observation::fact(pattern, format!("there is no {pattern}")),
            );
        };
        let wanted = self.contains.as_deref().or(self.matches.as_ref().map(|pattern| pattern.0.as_str()));
        let Some(wanted) = wanted.filter(|_| self.exists != Some(false)) else {
            return Verdict::holds(self.exists != Some(false), about(first, "exists"));
        };
        let has_it = |text: &str| {
            self.contains.as_ref().is_none_or(|part| text.contains(part))
                && self.matches.as_ref().is_none_or(|pattern| pattern.0.is_match(text))
        };
        match found.iter().find(|file| files.text(file).is_some_and(|text| has_it(&text))) {
            Some(file) => Verdict::holds(true, about(file, &format!("holds {wanted:?}"))),
            None => Verdict::holds(false, about(first, &format!("does not hold {wanted:?}"))),
        }
    }
}

/// The folders that `ld.so.conf` and its includes list.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LdConf {
    /// Globs, each of which must match a listed folder.
    contains: Vec<Glob>,
}

impl LdConf {
    pub fn verdict(&self, context: &Context) -> Verdict {
        let entries = conf_entries(&context.files().with_user(User::root()));
        Verdict::all(self.contains.iter().map(
            |glob| match entries.iter().find(|entry| is_entry(glob, &entry.folder)) {
                Some(entry) => Verdict::holds(
                    true,
                    Observation::fact(glob.as_str(), format!("{} lists {}", entry.file, entry.folder)).at(&entry.file),
                ),
                None => Verdict::holds(
                    false,
                    Observation::fact(glob.as_str(), format!("no file that ld.so.conf includes lists {glob}")),
                ),
            },
        ))
    }
}

/// As NCCL would open it in this stack, or a plain program in an image with no stack.
fn open(context: &Context, name: &str) -> Load {
    context.process().open(name, context.running().map_or(0, |(_, library)| library.object), Mode::Local)
}

/// A library that must load in each stack, with all that it needs.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Library {
    name: String,
    /// A glob for the file that wins, or a folder above it.
    resolves_to: Option<Glob>,
}

impl Library {
    pub fn verdict(&self, context: &Context) -> Verdict {
        let name = &self.name;
        let load = open(context, &self.name);
        let Some(found) = load.found().filter(|_| load.is_ok()) else {
            return Verdict::holds(
                false,
                Observation::fact(name, format!("{name} does not load")).lines(describe_fault(context.mounted, &load)),
            );
        };
        let fits = |glob: &Glob| {
            [&found.path, &found.opened].iter().any(|file| glob.matches(file) || path::is_within(file, glob.as_str()))
        };
        let fact =
            Observation::fact(name, format!("{name} is {}", how_found(context.mounted, &found.request, &found.path)))
                .at(&found.path);
        Verdict::holds(self.resolves_to.as_ref().is_none_or(fits), fact)
    }
}

/// Dynamic symbols that a library must export.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Symbols {
    /// A path, or a name that the loader resolves.
    library: String,
    exports: Vec<String>,
}

impl Symbols {
    pub fn scope(&self) -> Scope {
        if self.library.starts_with('/') { Scope::Image } else { Scope::NcclStack }
    }

    pub fn verdict(&self, context: &Context) -> Verdict {
        let name = &self.library;
        let found = if name.starts_with('/') {
            context.files().elf(name)
        } else {
            open(context, name).found().map(|found| (found.path.clone(), found.elf.clone()))
        };
        let Some((file, elf)) = found else {
            return Verdict::holds(false, Observation::fact(name, format!("there is no library {name}")));
        };
        if elf.from_host.is_some() {
            return Verdict::Unknown(Observation::fact(name, format!("{name} comes from the host")));
        }
        Verdict::all(self.exports.iter().map(|symbol| {
            let has = elf.exports(symbol);
            Verdict::holds(
                has,
                Observation::fact(name, format!("{file} {} {symbol}", if has { "exports" } else { "does not export" }))
                    .at(&file),
            )
        }))
    }
}
