//! What imglint could not know, and so did not judge.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Deref;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

/// Why an answer may be wrong.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Doubt {
    pub why: String,
    /// What would settle it, such as a flag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
}

impl Doubt {
    pub fn new(why: impl Into<String>) -> Self {
        Self { why: why.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn about(self, what: impl Into<String>) -> Unjudged {
        Unjudged { what: what.into(), doubt: self, finding: None }
    }
}

impl From<String> for Doubt {
    fn from(why: String) -> Self {
        Self::new(why)
    }
}

/// Gathers doubts. Work that meets something unknown raises one here, and goes on with its best guess.
#[derive(Clone, Default)]
pub struct Doubts(Rc<RefCell<BTreeSet<Doubt>>>);

impl Doubts {
    pub fn raise(&self, doubt: impl Into<Doubt>) {
        self.0.borrow_mut().insert(doubt.into());
    }

    pub fn raise_all<'a>(&self, doubts: impl IntoIterator<Item = &'a Doubt>) {
        self.0.borrow_mut().extend(doubts.into_iter().cloned());
    }

    /// The result of `work`, and why it may be wrong. Those doubts go no further.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Doubt>) {
        let outer = self.0.take();
        let result = work();
        (result, self.0.replace(outer).into_iter().collect())
    }

    pub fn answer<T>(&self, work: impl FnOnce() -> T) -> Answer<T> {
        let (value, doubts) = self.during(work);
        Answer { value, doubts, collector: self.clone() }
    }
}

/// A fact, with the doubts that were met while it was worked out. Reading it raises them again, so they reach
/// whatever depends on the fact, and nothing else.
#[derive(Clone)]
#[must_use]
pub struct Answer<T> {
    value: T,
    pub doubts: Vec<Doubt>,
    collector: Doubts,
}

impl<T> Answer<T> {
    /// The value without its doubts, for wording or for a what-if.
    pub fn guess(&self) -> &T {
        &self.value
    }

    pub fn guess_mut(&mut self) -> &mut T {
        &mut self.value
    }

    /// Raises its doubts, for work that rests on it.
    pub fn rely(&self) {
        self.collector.raise_all(&self.doubts);
    }

    pub fn into_value(self) -> T {
        self.rely();
        self.value
    }
}

impl<T> Deref for Answer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.rely();
        &self.value
    }
}

/// Something that a report has no verdict on. It is an entry of `unjudged` or `skipped` in the JSON.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Unjudged {
    pub what: String,
    #[serde(flatten)]
    pub doubt: Doubt,
    /// The fingerprint of the unknown finding that tells of it too. Waiving that finding sets this aside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<String>,
}
