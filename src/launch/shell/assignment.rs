//! An assignment whose words have been expanded.

use super::text::flat;

/// An assignment whose words have been expanded.
#[derive(Clone)]
pub struct Setting {
    pub name: String,
    pub key: Option<String>,
    pub appends: bool,
    pub value: Given,
}

impl Setting {
    /// A word that became `name=value` only by expansion or by losing its quotes.
    pub fn spelled(word: &str) -> Self {
        let (name, value) =
            word.split_once('=').map_or((word, Given::Nothing), |(name, value)| (name, Given::Scalar(flat(value))));
        Self { name: name.trim_end_matches('+').to_owned(), key: None, appends: name.ends_with('+'), value }
    }
}

#[derive(Clone)]
pub enum Given {
    Nothing,
    Scalar(String),
    Array(Vec<(Option<String>, String)>),
}
