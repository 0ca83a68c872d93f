//! A process's variables, and which of them are not sure.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};

use crate::base::doubt::{Doubt, Doubts};
use crate::base::text::UNKNOWN;

/// As a map it holds the best guesses. A verdict must take its values from [`Environment::read`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Environment {
    values: BTreeMap<String, String>,
    pub unsure: Vec<Unsure>,
    /// For values that hold [`UNKNOWN`]: why they do.
    pub unknown: BTreeMap<String, Doubt>,
}

/// Something that imglint cannot see may have set, changed or unset these variables.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Unsure {
    pub doubt: Doubt,
    pub names: Names,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Names {
    Only(BTreeSet<String>),
    /// All that start so, but for those that were set afterwards.
    Starting {
        prefix: String,
        except: BTreeSet<String>,
    },
}

impl Unsure {
    pub fn of_all(doubt: Doubt) -> Self {
        Self { doubt, names: Names::Starting { prefix: String::new(), except: BTreeSet::new() } }
    }

    pub fn covers(&self, name: &str) -> bool {
        match &self.names {
            Names::Only(names) => names.contains(name),
            Names::Starting { prefix, except } => name.starts_with(prefix) && !except.contains(name),
        }
    }

    pub fn may_cover(&self, wanted: impl Fn(&str) -> bool) -> bool {
        !matches!(&self.names, Names::Only(names) if !names.iter().any(|name| wanted(name)))
    }

    /// The variable has been set or unset for sure.
    pub fn settle(&mut self, name: &str) {
        _ = match &mut self.names {
            Names::Only(names) => names.remove(name),
            Names::Starting { except, .. } => except.insert(name.to_owned()),
        };
    }
}

impl Environment {
    /// Raises a doubt if the value is not sure.
    pub fn read(&self, name: &str, doubts: &Doubts) -> Option<&str> {
        doubts.raise_all(&self.doubts_about(name));
        self.get(name).map(String::as_str)
    }

    pub fn doubts_about(&self, name: &str) -> Vec<Doubt> {
        let unsure = self.unsure.iter().filter(|unsure| unsure.covers(name)).map(|unsure| unsure.doubt.clone());
        let unknown = self.get(name).filter(|value| value.contains(UNKNOWN)).map(|_| {
            self.unknown.get(name).cloned().unwrap_or_else(|| {
                Doubt::new(format!("the value of {name} is not in the image"))
                    .help(format!("give it with --env {name}=VALUE"))
            })
        });
        unsure.chain(unknown).collect()
    }

    pub fn is_unsure(&self, name: &str) -> bool {
        self.unsure.iter().any(|unsure| unsure.covers(name))
    }

    /// `None` unsets it.
    pub fn settle(&mut self, name: &str, value: Option<String>) {
        self.unsure.iter_mut().for_each(|unsure| unsure.settle(name));
        self.unknown.remove(name);
        _ = match value {
            Some(value) => self.values.insert(name.to_owned(), value),
            None => self.values.remove(name),
        };
    }
}

impl Deref for Environment {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.values
    }
}

impl DerefMut for Environment {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.values
    }
}

impl FromIterator<(String, String)> for Environment {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self { values: pairs.into_iter().collect(), ..Self::default() }
    }
}

impl IntoIterator for Environment {
    type Item = (String, String);
    type IntoIter = std::collections::btree_map::IntoIter<String, String>;

    fn into_iter(self) -> Self::IntoIter {
        self.values.into_iter()
    }
}
