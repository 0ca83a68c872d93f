//! From what the user names to a view of its files, whatever its form.

mod layers;
mod merged;
mod root;
mod squashed;

pub use layers::NeedsLayers;
#[cfg(any(test, fuzzing))]
pub use merged::Merged;
pub use root::runtime_of;
