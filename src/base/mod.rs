//! Small pieces that every stage shares.

pub mod child;
pub mod compression;
pub mod doubt;
pub mod explained;
pub mod parallel;
pub mod path;
pub mod pattern;
pub mod progress;
pub mod text;
pub mod toml_file;
pub mod version;
