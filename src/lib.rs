//! Tells whether a GPU container image imports, runs on a GPU and uses the fabric, without running it.
//!
//! ```
//! let cache = tempfile::tempdir()?;
//! let linter = imglint::Linter::new(&imglint::Options::new().target("aws-efa").cache_dir(cache.path()))?;
//! let report = linter.lint("testdata/efa-fault.tar")?;
//! assert_eq!(report.images[0].findings[0].rule, "nccl-plugin-unreachable");
//! assert!(linter.dockerfile_patch("testdata/efa-fault.tar")?.contains("ENV LD_LIBRARY_PATH="));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

// In the order in which they may use each other: each only those above it.
mod base;

mod image;

mod elf;

mod excerpt;

mod target;

mod rootfs;

mod loader;

mod inventory;

mod mount;

mod launch;

mod stack;

mod python;

mod gpu;

mod jit;

mod transport;

mod nccl;

mod workload;

mod host;

mod log;

mod policy;

mod assess;

mod report;

mod registry;

mod source;

mod index;

mod input;

mod patch;

mod lint;

mod render;

mod fleet;

mod admission;

mod api;

mod cli;

/// Exists only in a build for `cargo fuzz`.
#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub use api::{Error, Linter, Options};
pub use policy::{Evidence, Severity};
pub use report::{Finding, ImageReport, Library, Outcome, Report, Stack};

/// Runs the `imglint` command on this process's arguments.
pub fn run_cli() -> std::process::ExitCode {
    cli::run()
}
