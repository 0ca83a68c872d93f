//! Whether a Python environment's interpreter starts, its compiled modules load, and its packages fit together.

mod data;
mod entries;
mod frameworks;
mod imports;
mod interpreter;
mod libraries;
mod order;
mod packages;
mod requirements;
mod shadowing;
mod sources;
mod wheels;

pub use data::Supplier;
pub use entries::{variant_of, visible_libraries};
pub use frameworks::{frameworks, is_meant_for_gpus};
pub use imports::{Cause, Harm, Imports, Module};
pub use interpreter::{InterpreterFault, interpreter_fault};
pub use libraries::Library;
pub use order::OrderConflict;
pub use packages::{PackageRange, Packages, normalised};
pub use requirements::{Requirements, Unmet};
pub use shadowing::Shadowed;
pub use wheels::{BrokenPart, Collision, Replaced, broken_parts, collisions, replaced_libraries};
