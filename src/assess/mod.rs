//! Judging an image at a place by every rule. It reads nothing but the view that it is given.

mod assessment;
mod findings;
mod place;
mod pod;
mod runs_on;
mod searches;
mod starts;
mod table;

pub use assessment::{Assessment, assess, assess_mounted, verdicts};
pub use findings::Verdicts;
pub use pod::Scheduled;
pub use runs_on::{OnGpu, Runs, RunsOn, runs_on};
pub use starts::{Run, Starts, Way};
pub use table::{Column, readiness};
