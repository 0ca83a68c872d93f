//! One Python environment.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::policy::Facts;
use crate::python::Harm;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Environment {
    pub name: String,
    pub python: Option<String>,
    pub interpreter: Option<String>,
    /// Wheels and conda packages, each with its version.
    pub packages: BTreeMap<String, String>,
    /// The packages that cannot load a compiled module which they need.
    pub unloadable: BTreeSet<String>,
}

impl Environment {
    pub fn of(facts: &Facts) -> Option<Self> {
        let python = facts.stack.python.as_ref()?;
        let failing = facts.imports_so_far().into_iter().flat_map(|imports| imports.failing());
        let broken = failing.filter(|(module, _, harm)| *harm == Harm::Breaks && module.doubts.is_empty());
        Some(Self {
            name: python.name.clone(),
            python: facts.packages().python_version.clone(),
            interpreter: python.interpreter.clone(),
            packages: facts.packages().all(),
            unloadable: broken.map(|(module, ..)| module.package.clone()).collect(),
        })
    }
}
