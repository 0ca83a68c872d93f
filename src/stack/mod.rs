//! A started process of each environment.

mod framework;
mod process;

pub use framework::{import_torch, open_with_wheels};
pub use process::{SYSTEM, Stack};
