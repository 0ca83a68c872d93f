//! From what the user names to a view of its files, whatever its form.

mod forms;
mod in_place;
mod layers;
mod listed;
mod merged;
mod partial;
mod reader;
mod root;
mod squashed;

pub use forms::{Input, InputImage};
pub use layers::{Access, LayerReader, NeedsLayers};
#[cfg(any(test, fuzzing))]
pub use merged::Merged;
pub use reader::Reader;
