//! `imglint diff A B`

use anyhow::{Result, ensure};
use clap::Args;

use super::inspect::inspect;
use super::{Common, Exit, Format, print_entries};
use crate::base::explained::helped;
use crate::report::{Difference, Inspection};

#[derive(Args)]
#[command(
    after_help = "Exit codes: 0, B has no new finding at or above --fail-on; 1, it has; 2, the job could not be done."
)]
pub struct Diff {
    /// The image before
    a: String,
    /// The image after
    b: String,
    /// The comparison's form
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    common: Common,
}

impl Diff {
    pub fn run(self) -> Result<Exit> {
        let linter = self.common.linter()?;
        let mut before = inspect(&linter, &self.a)?;
        let mut after = inspect(&linter, &self.b)?;
        ensure!(
            before.len() == after.len(),
            helped("the two images have different platforms", "choose one with --platform")
        );
        [&mut before, &mut after]
            .into_iter()
            .for_each(|side| side.sort_by_key(|it: &Inspection| it.image.platform.clone()));
        let differences: Vec<Difference> =
            before.iter().zip(&after).map(|(before, after)| Difference::between(before, after)).collect();
        print_entries(self.format, "differences", &differences, Difference::text)?;
        Ok(Exit::findings_if(
            differences.iter().flat_map(|it| &it.new_findings).any(|finding| finding.fails(linter.rules.threshold))
                || linter.rules.threshold.counts_unknown && differences.iter().any(|it| it.has_new_doubts),
        ))
    }
}
