//! A whole run: over images, pods, nodes or a log, from their names to a report.

mod container;
mod hosts;
mod images;
mod linter;
mod logs;
mod pod_fix;
mod pods;
mod publish;
mod settings;

pub use container::{lint_container, lint_without_image};
pub use hosts::lint_hosts;
pub use images::{image_report, lint_images, lint_input};
pub use linter::{Linter, RunOptions};
pub use logs::lint_log;
pub use pod_fix::mend_manifests;
pub use pods::lint_manifests;
pub use settings::Mender;
