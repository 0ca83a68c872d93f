//! The variables that NCCL and its plugins see: the environment, then NCCL's config files (`src/misc/param.cc`).

use std::collections::BTreeMap;

use super::Nccl;
use super::nccl::DATA;
use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::loader::Environment;
use crate::rootfs::Files;

const FIELD_LIMIT: usize = 1023;
const LINE_LIMIT: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Setting {
    pub value: String,
    /// `None` when it is from the environment.
    pub line: Option<ConfigLine>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigLine {
    pub file: String,
    pub number: usize,
    pub name: String,
    pub value: String,
}

impl ConfigLine {
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.number)
    }
}

#[derive(Clone)]
pub struct Settings {
    pub values: BTreeMap<String, Setting>,
    /// Every line that was read, whether or not it took effect.
    pub lines: Vec<ConfigLine>,
    files: Files,
}

impl Settings {
    pub fn read(files: &Files, env: &Environment, nccl: Option<&Nccl>) -> Self {
        let mut values: BTreeMap<_, _> =
            env.iter().map(|(name, value)| (name.clone(), Setting { value: value.clone(), line: None })).collect();
        let lines = nccl.map(|nccl| config_lines(files, env, nccl)).unwrap_or_default();
        // Each line is a `setenv` that does not overwrite, so the first wins.
        for line in &lines {
            values
                .entry(line.name.clone())
                .or_insert_with(|| Setting { value: line.value.clone(), line: Some(line.clone()) });
        }
        Self { values, lines, files: files.clone() }
    }

    /// Asking for a value that is not known records a doubt.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = &self.values.get(name)?.value;
        if value.contains(UNKNOWN) {
            self.files.doubt(format!("the value of {name} is not in the image"));
        }
        Some(value)
    }

    /// As NCCL's `strtoll` reads it: a word such as `true` is 0.
    pub fn is_on(&self, name: &str) -> bool {
        let digits = self.get(name).unwrap_or_default().trim_start().trim_start_matches(['+', '-']);
        let (digits, radix) = digits.strip_prefix("0x").map_or((digits, 10), |digits| (digits, 16));
        digits.chars().take_while(|digit| digit.is_digit(radix)).any(|digit| digit != '0')
    }
}

fn config_lines(files: &Files, env: &Environment, nccl: &Nccl) -> Vec<ConfigLine> {
    let (facts, name) = (&DATA.config, nccl.installed.component.collectives.as_ref().map_or("", |it| &it.config));
    let named = env.get("NCCL_CONF_FILE").filter(|file| !file.is_empty() && nccl.is(&facts.own_file_variable)).cloned();
    let home = if nccl.is(&facts.home_from_environment) { env.get("HOME") } else { files.user.home.as_ref() };
    let mut lines = Vec::new();
    for file in
        named.or(home.map(|home| path::join(home, &format!(".{name}")))).into_iter().chain([format!("/etc/{name}")])
    {
        for (at, line) in files.text(&file).unwrap_or_default().split('\n').enumerate().take(LINE_LIMIT) {
            let line = line.strip_suffix('\r').filter(|_| nccl.is(&facts.strips_carriage_returns)).unwrap_or(line);
            // Blanks, quotes and `export` all stay. Older releases read a comment as a variable that nothing asks for.
            if let Some((name, value)) = line.split_once('=').filter(|_| !line.starts_with('#')) {
                let capped = |text: &str| text[..text.floor_char_boundary(FIELD_LIMIT)].to_owned();
                lines.push(ConfigLine { file: file.clone(), number: at + 1, name: capped(name), value: capped(value) });
            }
        }
    }
    lines
}
