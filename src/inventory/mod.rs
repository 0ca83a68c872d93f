//! What is installed in an image, whether or not anything loads it.

mod component;
mod component_file;
mod contents;
mod package;
mod python_data;
mod python_env;
mod python_layout;

pub use component::Component;
pub use component_file::ComponentFile;
pub use contents::Inventory;
pub use package::Package;
pub use python_data::{DATA, Preload};
pub use python_env::PythonEnv;
