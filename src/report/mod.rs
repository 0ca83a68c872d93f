//! What is shown: one file for each kind of output.

mod baseline;
mod coverage;
mod diff;
mod dockerfile;
mod fleet;
mod github;
mod host;
mod html;
mod inspect;
mod junit;
mod manual;
mod markdown;
mod model;
mod page;
mod plan;
mod pod;
mod process;
mod sarif;
mod section;
mod text;
mod trace;
mod why;

pub use baseline::Baseline;
pub use diff::Difference;
pub use dockerfile::Dockerfile;
pub use fleet::Fleet;
pub use github::github;
pub use html::html;
pub use inspect::Inspection;
pub use junit::junit;
pub use manual::{explanation, rule_list, rule_manual, target_list};
pub use markdown::markdown;
pub use model::{Finding, ImageReport, Library, Outcome, Report, Stack, Unread};
pub use plan::{plan_summary, plans_as_json};
pub use sarif::sarif;
pub use text::{Repeated, text, word};
pub use why::Why;

/// The version of every JSON output. Fields may be added without raising it.
pub const SCHEMA: u32 = 1;
