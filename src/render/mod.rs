//! Showing results: a file for each format. Nothing here judges.

mod coverage;
mod diff;
mod finding;
mod fleet;
mod github;
mod html;
mod inspect;
mod junit;
mod manual;
mod markdown;
mod page;
mod plan;
mod plan_json;
mod runs_on;
mod sarif;
mod section;
mod table;
mod text;
mod why;

pub use github::github;
pub use html::html;
pub use junit::junit;
pub use manual::{explanation, rule_list, rule_manual, target_list};
pub use markdown::markdown;
pub use plan::plan_summary;
pub use plan_json::plans_as_json;
pub use sarif::sarif;
pub use text::{Repeated, text, word};
