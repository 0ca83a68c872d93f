//! Packages that compile kernels while the job runs, and whether they have what they need for that.

mod cache;
mod compilers;
mod cuda;
mod data;
mod host_tools;
mod tool;
mod triton;

pub use cache::cache_fault;
pub use compilers::{Installed, Use};
pub use tool::{Missing, Setting, Workshop};
