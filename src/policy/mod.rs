//! Rules, the typed checks that they pick, and what comes of them: findings, and fixes as data.

mod action;
mod book;
mod check;
mod config;
mod cure;
mod evidence;
mod facts;
mod finding;
mod hint;
mod observation;
mod rule;
mod rules;
mod severity;
mod waiver;

pub use action::{Action, Fix};
pub use book::{Policy, RuleFile};
pub use check::{
    Case, Context, HostContext, LogContext, PodContext, Prediction, Scope, Subject, Variants, as_meant, limit_in_words,
    too_old_compiler,
};
pub use config::ConfigFile;
pub use evidence::Evidence;
pub use facts::{Facts, nccl_stacks};
pub use finding::{Advice, Finding};
pub use hint::FixHint;
pub use rule::Rule;
pub use rules::{RuleSources, Rules};
pub use severity::{FailOn, Severity, Threshold};
