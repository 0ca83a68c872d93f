//! A model of the dynamic loader: which file each request gets, and why the others lost.

mod bindings;
mod cache;
mod environment;
mod glibc;
mod ld_conf;
mod ldconfig;
mod libc;
mod linking;
mod musl;
mod process;
mod search_path;
mod shared;
mod symbols;
mod trace;

pub use bindings::Bindings;
pub use cache::{CACHE_FILE, LdCache};
pub use environment::{Environment, Names, Unsure};
pub use ld_conf::{CONF_FILE, conf_entries};
pub use ldconfig::{CacheDoubt, ldconfig};
#[cfg(any(test, fuzzing))]
pub use libc::Libc;
pub use process::{Load, Mode, Object, Process};
pub use search_path::{DEFAULT_PATH, LIBRARY_PATH, PRELOAD, has_relative_folder};
pub use shared::{Copies, Loader};
pub use trace::{Fault, Search, Step, Tried, Via};
