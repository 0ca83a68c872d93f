//! Reading the TOML files that people write, with errors that point at the line.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Error, Result};
use serde::de::DeserializeOwned;

use super::explained::Notes;
use super::text::{nearest, shortened};

#[derive(Debug)]
pub struct TomlFile {
    pub name: String,
    text: String,
}

/// A text file that a user saved, without the byte-order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Parses one of the data files that are compiled in.
pub fn built_in<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("the tests load every file under rules/")
}

impl TomlFile {
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.to_owned(), text: text.to_owned() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { name: path.display().to_string(), text: read_text(path)? })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text)
            .map_err(|error| self.error(error.span().unwrap_or_default(), &with_nearest(error.message())))
    }

    pub fn hash_onto(&self, earlier: u64) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(self.text.as_bytes(), earlier)
    }

    /// `name:line`
    pub fn place(&self, span: &Range<usize>) -> String {
        format!("{}:{}", self.name, self.text.get(..span.start).unwrap_or_default().matches('\n').count() + 1)
    }

    pub fn error(&self, span: Range<usize>, message: &str) -> Error {
        let start = self.text.get(..span.start).and_then(|before| before.rfind('\n')).map_or(0, |newline| newline + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        Notes(vec![format!("| {}", shortened(line, 160))]).below(format!("{}: {message}", self.place(&span)))
    }
}

/// serde lists every valid name in backquotes, after the wrong one.
fn with_nearest(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    let near = names
        .next()
        .filter(|_| message.starts_with("unknown "))
        .and_then(|wrong| Some((wrong, nearest(wrong, names)?.0)));
    match near {
        Some((wrong, near)) => format!("unknown name {wrong:?}; the nearest is {near:?}"),
        None => message.trim().to_owned(),
    }
}
