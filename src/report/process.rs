//! What the process of `--pid` has really mapped, beside the prediction.

use serde::{Deserialize, Serialize};

use super::model::{ImageReport, Library};
use super::section::{Mood, Table};
use crate::lint::Assessment;
use crate::stack::Observed;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessReport {
    pid: u32,
    /// The stack that predicts it.
    stack: Option<String>,
    nccl: Vec<Library>,
    plugins: Vec<Library>,
}

impl ProcessReport {
    pub fn of(assessment: &Assessment) -> Option<Self> {
        let running = assessment.mounted.ground.invocation.running.as_ref()?;
        let pid = running.pid?;
        let observed = Observed::of(&assessment.mounted, &assessment.reported().stacks, &running.mapped);
        Some(Self {
            pid,
            stack: observed.stack.map(|stack| stack.name.clone()),
            nccl: observed.nccl.iter().map(|nccl| Library::new(&nccl.path, Some(nccl))).collect(),
            plugins: observed.plugins.iter().map(|(path, installed)| Library::new(path, installed.as_ref())).collect(),
        })
    }

    pub fn table(&self, image: &ImageReport) -> Table {
        let stack = image.stacks.iter().find(|stack| Some(&stack.name) == self.stack.as_ref());
        let words = |libraries: &[Library]| {
            let each = libraries.iter().map(|it| {
                it.version.as_ref().map_or_else(|| it.path.clone(), |version| format!("{version} in {}", it.path))
            });
            Some(each.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty()).unwrap_or_else(|| "none".into())
        };
        let row = |what: &str, predicted: &[Library], mapped: &[Library]| {
            let mapped = if predicted == mapped { (Mood::Good, "the same".into()) } else { (Mood::Bad, words(mapped)) };
            vec![(Mood::Plain, what.to_owned()), (Mood::Plain, words(predicted)), mapped]
        };
        Table {
            titles: vec![format!("process {}", self.pid), "predicted".into(), "mapped".into()],
            rows: vec![
                row("NCCL", stack.map_or(&[], |stack| stack.nccl.as_slice()), &self.nccl),
                row("net plugin", stack.map_or(&[], |stack| stack.plugin.as_slice()), &self.plugins),
            ],
        }
    }
}
