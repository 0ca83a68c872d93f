//! The results' own types. They are the JSON format and the library's API, so fields are only ever added.

mod baseline;
mod diff;
mod dockerfile;
mod environment;
mod finding;
mod fleet;
mod host;
mod image;
mod inspect;
mod log;
mod pod;
mod process;
mod search;
mod stack;
mod trace;
mod transport;
mod whole;
mod why;

pub use baseline::{Baseline, repository};
pub use diff::{Changed, Difference};
pub use dockerfile::Dockerfile;
pub use finding::{Finding, Line};
pub use fleet::{Fleet, Images};
pub use host::{HostReport, with_command};
pub use image::{FabricColumn, ImageReport, Judged};
pub use inspect::{Inspection, Part};
pub use log::LogReport;
pub use pod::PodReport;
pub use process::ProcessReport;
pub use search::{Dependency, Place, SearchReport};
pub use stack::{Library, Outcome, Stack};
pub use whole::{Report, Unread};
pub use why::Why;

/// The version of every JSON output. Fields may be added without raising it.
pub const SCHEMA: u32 = 1;
pub use transport::TransportRow;
