//! A started process of each environment.

mod framework;
mod process;

pub use framework::{import_torch, open_with_wheels, python_path};
pub use process::{SYSTEM, Stack};
