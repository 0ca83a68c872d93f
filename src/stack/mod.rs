//! A started process of each environment.

mod framework;

pub use framework::{import_torch, open_with_wheels};

pub const SYSTEM: &str = "system";
