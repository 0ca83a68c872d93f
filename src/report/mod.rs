//! What is shown: one file for each kind of output.

mod baseline;
mod diff;
mod inspect;
mod manual;
mod model;
mod page;
mod plan;
mod text;
mod why;

pub use baseline::Baseline;
pub use diff::Difference;
pub use inspect::Inspection;
pub use manual::{explanation, rule_list, rule_manual, target_list};
pub use model::{Finding, ImageReport, Library, Outcome, Report, Stack};
pub use plan::{plan_summary, plans_as_json};
pub use text::text;
pub use why::Why;

/// The version of every JSON output. Fields may be added without raising it.
pub const SCHEMA: u32 = 1;
