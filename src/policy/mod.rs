//! Rules, the typed checks that they pick, and what comes of them: findings, and fixes as data.

mod action;
mod advisory;
mod book;
mod check;
mod config;
mod context;
mod cure;
mod evidence;
mod finding;
mod readiness;
mod rule;
mod waiver;

pub use action::{Action, Fix};
pub use book::{Policy, RuleFile};
pub use check::{HostContext, PodContext, as_meant};
pub use config::ConfigFile;
pub use context::{Context, Variants};
pub use cure::FixHint;
pub use evidence::Evidence;
pub use finding::{Advice, Finding};
pub use readiness::Readiness;
pub use rule::{FailOn, Rule, Severity, Subject};
pub use waiver::Waivers;

/// The version of the rule, target and config formats.
const SCHEMA: u32 = 1;
