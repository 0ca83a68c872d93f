//! The variables that NCCL and its plugins see: the environment, then NCCL's config files (`src/misc/param.cc`).

use std::collections::BTreeMap;
use std::rc::Rc;

use super::library::{DATA, NcclLibrary};
use crate::base::doubt::{Doubt, Doubts};
use crate::base::path;
use crate::launch::{ConfigLine, Setting, Settings};
use crate::loader::Environment;
use crate::rootfs::Files;

/// NCCL's own.
const FIELD_LIMIT: usize = 1023;
const SETTING_LIMIT: usize = 10_000;

#[derive(Clone)]
pub struct NcclSettings {
    /// The best guesses. A verdict must take a value from [`NcclSettings::setting`].
    pub values: BTreeMap<String, Setting>,
    /// Every line that was read, whether or not it took effect.
    pub lines: Vec<ConfigLine>,
    env: Rc<Environment>,
    /// Why the config files may set more.
    file_doubts: Vec<Doubt>,
    doubts: Doubts,
}

impl NcclSettings {
    pub fn read(files: &Files, env: &Environment, nccl: Option<&NcclLibrary>) -> Self {
        let mut values: BTreeMap<_, _> =
            env.iter().map(|(name, value)| (name.clone(), Setting { value: value.clone(), line: None })).collect();
        let (lines, file_doubts) =
            files.doubts.during(|| nccl.map(|nccl| config_lines(files, env, nccl)).unwrap_or_default());
        // Each line is a `setenv` that does not overwrite, so the first wins.
        for line in &lines {
            values
                .entry(line.name.clone())
                .or_insert_with(|| Setting { value: line.value.clone(), line: Some(line.clone()) });
        }
        Self { values, lines, env: Rc::new(env.clone()), file_doubts, doubts: files.doubts.clone() }
    }

    /// Raises a doubt if it is not sure.
    pub fn setting(&self, name: &str) -> Option<&Setting> {
        if self.env.read(name, &self.doubts).is_none() {
            self.doubts.raise_all(&self.file_doubts);
        }
        self.values.get(name)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.setting(name).map(|setting| setting.value.as_str())
    }

    /// As NCCL's `strtoll` reads it: a word such as `true` is 0.
    pub fn is_on(&self, name: &str) -> bool {
        let digits = self.get(name).unwrap_or_default().trim_start().trim_start_matches(['+', '-']);
        let (digits, radix) = digits.strip_prefix("0x").map_or((digits, 10), |digits| (digits, 16));
        digits.chars().take_while(|digit| digit.is_digit(radix)).any(|digit| digit != '0')
    }
}

fn config_lines(files: &Files, env: &Environment, nccl: &NcclLibrary) -> Vec<ConfigLine> {
    let facts = &DATA.config;
    let name = nccl.installed.component.collectives.as_ref().map_or("", |it| &it.config);
    let named = nccl.is(&facts.own_file_variable).then(|| env.read("NCCL_CONF_FILE", &files.doubts)).flatten();
    let named = named.filter(|file| !file.is_empty()).map(str::to_owned);
    let home = if nccl.is(&facts.home_from_environment) { env.get("HOME") } else { files.user.home.as_ref() };
    let mut lines = Vec::new();
    for file in
        named.or(home.map(|home| path::join(home, &format!(".{name}")))).into_iter().chain([format!("/etc/{name}")])
    {
        for (at, line) in files.text(&file).unwrap_or_default().split('\n').enumerate() {
            let line = line.strip_suffix('\r').filter(|_| nccl.is(&facts.strips_carriage_returns)).unwrap_or(line);
            // Blanks, quotes and `export` all stay. Older releases read a comment as a variable that nothing asks for.
            if let Some((name, value)) = line.split_once('=').filter(|_| !line.starts_with('#')) {
                if lines.len() == SETTING_LIMIT {
                    files.doubt(format!("{file} has more than the limit of {SETTING_LIMIT} settings"));
                    return lines;
                }
                let capped = |text: &str| text[..text.floor_char_boundary(FIELD_LIMIT)].to_owned();
                lines.push(ConfigLine { file: file.clone(), number: at + 1, name: capped(name), value: capped(value) });
            }
        }
    }
    lines
}

impl Settings for NcclSettings {
    fn value(&self, name: &str) -> Option<&str> {
        self.get(name)
    }
}
