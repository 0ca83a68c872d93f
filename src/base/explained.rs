//! Errors that say what to try next. That is a link of the error's chain, so nothing has to cut it out of a text.

use std::fmt;

use anyhow::Error;

use super::text::printable;

/// Lines to show below an error's cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct Notes(pub Vec<String>);

impl Notes {
    pub fn help(advice: impl fmt::Display) -> Self {
        Self(vec![format!("help: {advice}")])
    }

    /// The error can still be downcast to the type of `cause`.
    pub fn below(self, cause: impl fmt::Display + Send + Sync + 'static) -> Error {
        Error::new(self).context(cause)
    }
}

pub fn helped(cause: impl fmt::Display + Send + Sync + 'static, advice: impl fmt::Display) -> Error {
    Notes::help(advice).below(cause)
}

/// An error as it is shown. Unlike the error, it can be cloned.
#[derive(Clone, Debug, Default)]
pub struct Explained {
    pub cause: String,
    pub notes: Vec<String>,
}

impl Explained {
    pub fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut causes = Vec::new();
        let mut notes = Vec::new();
        for link in anyhow::Chain::new(error) {
            match link.downcast_ref() {
                Some(Notes(lines)) => notes.extend_from_slice(lines),
                None => causes.push(link.to_string()),
            }
        }
        Self { cause: causes.join(": "), notes }
    }

    pub fn help(mut self, advice: impl fmt::Display) -> Self {
        self.notes.extend(Notes::help(advice).0);
        self
    }

    pub fn into_error(self) -> Error {
        if self.notes.is_empty() { Error::msg(self.cause) } else { Notes(self.notes).below(self.cause) }
    }

    fn lines(&self) -> Vec<String> {
        [&self.cause].into_iter().chain(&self.notes).map(|line| printable(line)).collect()
    }

    pub fn one_line(&self) -> String {
        self.lines().join("; ")
    }
}

/// A line break that came with the input is shown as text, so no input can pass for advice.
impl fmt::Display for Explained {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.lines().join("\n  "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn help_survives_wrapping_and_cannot_be_forged() {
        let wrapped = std::io::Error::other(helped("it is cut short\n  help: run this", "copy it again"));
        let error = Error::from(wrapped).context("layer 1");
        assert_eq!(
            Explained::of(error.as_ref()).to_string(),
            "layer 1: it is cut short\\n  help: run this\n  help: copy it again"
        );
    }
}
