//! What a transport is asked to reach, and why it cannot.

use super::data::DATA;
use crate::launch::Setting;
use crate::loader::{Load, Process};
use crate::stack::Stack;
use crate::target::Fabric;

/// How one transport finds its modules and reads its settings.
pub trait Model {
    /// With the modules that it opens wherever it runs.
    fn process(&self) -> &Process;

    fn gaps(&self, stack: &Stack, need: Need) -> Vec<Gap>;
}

#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub fabric: Option<&'a Fabric>,
    /// `cuda` or `rocm`
    pub gpu: Option<&'static str>,
}

pub fn verbs_providers(fabric: &Fabric) -> &[String] {
    DATA.verbs_providers.get(&fabric.name).unwrap_or(&fabric.verbs_providers)
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lost {
    Everything,
    Fabric,
    GpuMemory,
    /// libfabric's own rule tells of it.
    GpuMemoryInLibfabric,
}

pub struct Gap {
    pub lost: Lost,
    pub cause: String,
    /// The `dlopen` that failed.
    pub load: Option<Box<Load>>,
    /// The settings that led there.
    pub settings: Vec<(String, Setting)>,
    pub lines: Vec<String>,
    /// Each would do alone.
    pub mends: Vec<Mend>,
    /// No job is known to depend on it, so only the table shows it.
    pub is_incidental: bool,
}

/// Variables, each with its new value.
pub struct Mend {
    pub changes: Vec<(String, String)>,
    /// It undoes what may be deliberate.
    pub is_unsafe: bool,
}

impl Gap {
    pub fn new(lost: Lost, cause: impl Into<String>) -> Self {
        let (settings, lines, mends) = Default::default();
        Self { lost, cause: cause.into(), load: None, settings, lines, mends, is_incidental: false }
    }

    /// `what` is such as `UCX's module libuct_ib.so.0`.
    pub fn unloaded(lost: Lost, what: &str, load: Load) -> Self {
        let state = if load.request.decisive().is_some() { "does not load" } else { "is not found" };
        Self { load: Some(Box::new(load)), ..Self::new(lost, format!("{what} {state}")) }
    }

    pub fn under(mut self, setting: Option<(String, Setting)>) -> Self {
        self.settings.extend(setting);
        self
    }

    pub fn line(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    pub fn mended_by(self, name: &str, value: &str) -> Self {
        self.with_mend(&[(name, value)], false)
    }

    pub fn overruled_by(self, changes: &[(&str, &str)]) -> Self {
        self.with_mend(changes, true)
    }

    pub fn with_mend(mut self, changes: &[(&str, &str)], is_unsafe: bool) -> Self {
        let changes = changes.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
        self.mends.push(Mend { changes: changes.collect(), is_unsafe });
        self
    }
}

/// `None` if one of the ways has no gap. Otherwise that of the first.
pub fn unless_one_works(ways: impl IntoIterator<Item = Option<Gap>>) -> Option<Gap> {
    ways.into_iter().collect::<Option<Vec<Gap>>>()?.into_iter().next()
}

pub fn from_environment(stack: &Stack, name: &str) -> Option<(String, Setting)> {
    let value = stack.env.read(name, &stack.files().doubts)?;
    Some((name.to_owned(), Setting { value: value.to_owned(), line: None }))
}
