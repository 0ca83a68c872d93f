//! What the process of `--pid` has really mapped, beside the prediction.

use serde::{Deserialize, Serialize};

use super::stack::Library;
use crate::assess::Assessment;
use crate::nccl::Observed;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessReport {
    pub pid: u32,
    /// The stack that predicts it.
    pub stack: Option<String>,
    pub nccl: Vec<Library>,
    pub plugins: Vec<Library>,
}

impl ProcessReport {
    pub fn of(assessment: &Assessment) -> Option<Self> {
        let running = assessment.mounted.scenario.invocation.running.as_ref()?;
        let pid = running.pid?;
        let observed = Observed::of(&assessment.mounted, assessment.reported().nccl_stacks(), &running.mapped);
        Some(Self {
            pid,
            stack: observed.predicted.map(|nccl| nccl.stack.name.clone()),
            nccl: observed.nccl.iter().map(|nccl| Library::new(&nccl.path, Some(nccl))).collect(),
            plugins: observed.plugins.iter().map(|(path, installed)| Library::new(path, installed.as_ref())).collect(),
        })
    }
}
