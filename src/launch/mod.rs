//! A process's variables: each way that a job can start, and what its scripts do on the way.

mod programs;
mod route;
mod runtimes;
mod set_by;
mod setting;
mod shell;
mod start;
mod stored_env;
mod variables;

pub use programs::is_mpi;
pub use route::Route;
pub use setting::{ConfigLine, Setting, Settings};
pub use start::Launch;
pub use stored_env::{APPTAINER_ENV, ENROOT_START, read_apptainer, read_enroot};
pub use variables::{VARIABLES, is_relevant};
