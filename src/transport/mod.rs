//! The libraries that move data between nodes, and how each finds its modules.

mod libfabric;
mod mpi;
mod ucc;
pub mod verbs;

pub use libfabric::{LIBFABRIC, PROVIDER_LIST, allows, failed_runtime, has_provider};
pub use mpi::{ENABLE_UCC, mpi_uses_ucc, uses_mpi};
pub use ucc::{Exclusion, Ucc, Wish};
