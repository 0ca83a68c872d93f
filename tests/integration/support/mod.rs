//! Fixtures built from readable code, and ways to run the real binary and real tools.

pub mod cluster;
pub mod elf;
pub mod gate;
pub mod gpu;
pub mod image;
pub mod mock_registry;
pub mod node;
pub mod parts;
pub mod run;
pub mod tools;
pub mod transport;

pub use elf::Lib;
pub use gpu::*;
pub use image::{Image, Layout};
pub use parts::*;
pub use run::{Run, Sandbox};
pub use transport::*;
