//! The libraries that move data between nodes, and how each finds its modules.

mod libfabric;
mod ucc;
pub mod verbs;

pub use libfabric::{LIBFABRIC, PROVIDER_LIST, allows, has_provider};
pub use ucc::{MPI_PREFIX, Ucc, list_allows, tune_wants};
