//! Globs and regular expressions that are checked when their file is loaded.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

use globset::{GlobBuilder, GlobMatcher};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

/// Gives a type that is read from a string the JSON Schema of a string.
macro_rules! string_schema {
    ($type:ty, $description:literal) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                schemars::json_schema!({ "type": "string", "description": $description })
            }
        }
    };
}
pub(crate) use string_schema;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Glob {
    glob: globset::Glob,
    literal_length: usize,
    /// Built on first use: most globs in the rule book are settled by their literal ends.
    matcher: OnceLock<GlobMatcher>,
}

string_schema!(Glob, "A glob. `*` stops at a slash, and `**` does not.");

impl Glob {
    pub fn new(text: &str) -> Result<Self, globset::Error> {
        Ok(Self {
            glob: GlobBuilder::new(text).literal_separator(true).empty_alternates(true).build()?,
            literal_length: text.find(['*', '?', '[', '{', '\\']).unwrap_or(text.len()),
            matcher: OnceLock::new(),
        })
    }

    pub fn as_str(&self) -> &str {
        self.glob.glob()
    }

    /// The text before the first wildcard.
    pub fn literal_start(&self) -> &str {
        &self.as_str()[..self.literal_length]
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some(rest) = text.strip_prefix(self.literal_start().trim_end_matches('/')) else { return false };
        match &self.as_str()[text.len() - rest.len()..] {
            "" => rest.is_empty(),
            "*" => !rest.contains('/'),
            _ => self.matcher.get_or_init(|| self.glob.compile_matcher()).is_match(text),
        }
    }

    pub fn any(globs: &[Self], text: &str) -> bool {
        globs.iter().any(|glob| glob.matches(text))
    }
}

impl TryFrom<String> for Glob {
    type Error = globset::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::new(&text)
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Regex(pub regex::Regex);

string_schema!(Regex, "A regular expression. It matches anywhere unless anchored with `^` and `$`.");

impl TryFrom<String> for Regex {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // The crate's message draws the pattern first, and ends with the cause.
        let cause = |error: regex::Error| error.to_string().rsplit("error: ").next().unwrap_or_default().to_owned();
        regex::Regex::new(&text)
            .map(Self)
            .map_err(|error| format!("the regular expression is malformed: {}", cause(error)))
    }
}

impl Regex {
    /// The first group of the first match.
    pub fn capture<'a>(&self, text: &'a str) -> Option<&'a str> {
        Some(self.0.captures(text)?.get(1)?.as_str())
    }
}
