//! The libraries that move data between nodes, and how each finds its modules.

mod data;
mod devices;
mod gap;
mod libfabric;
mod mca;
mod mixed;
mod mpi;
mod nixl;
mod nvshmem;
mod open_mpi;
mod present;
mod ucc;
mod ucx;
pub mod verbs;

pub use gap::{Gap, Lost, Mend, Need};
pub use libfabric::{LIBFABRIC, PROVIDER_LIST, allows, failed_runtime, has_provider};
pub use mixed::{Mixed, builds_in};
pub use mpi::{ENABLE_UCC, mpi_uses_ucc, uses_mpi};
pub use present::{Transport, Transports, Usage};
pub use ucc::{Exclusion, Ucc, Wish};
