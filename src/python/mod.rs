//! What the packages of a Python environment do to each other.

mod wheels;

pub use wheels::{Collision, Replaced, collisions, replaced_libraries};
