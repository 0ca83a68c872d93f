//! What a job's `NCCL_DEBUG=INFO` output says of each of its ranks.

mod data;
mod lines;
mod ranks;
mod reader;

pub use data::{Aspect, ClueKind, DATA};
pub use ranks::{Group, Log, Rank};
pub use reader::read;
