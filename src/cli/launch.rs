//! Reading the flags that describe a launch, as `docker run` reads them.

use anyhow::{Result, ensure};

use crate::base::explained::helped;

/// Docker's rules: the value is taken as it stands, quotes and all, and a bare name takes this process's value.
pub fn assignment(text: &str) -> Result<Option<(String, String)>> {
    let (name, value) =
        text.split_once('=').map_or((text.trim_end(), None), |(name, value)| (name, Some(value.to_owned())));
    ensure!(
        !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control()),
        helped(
            format!("{name:?} is no variable name"),
            "write NAME=value, with no `export` and no blanks around the name"
        )
    );
    Ok(value.or_else(|| std::env::var(name).ok()).map(|value| (name.to_owned(), value)))
}
