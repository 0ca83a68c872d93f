//! The host's GPU driver, and what an image asks of it.

mod requirement;

pub use requirement::{DISABLE_REQUIRE, Met, REQUIRE_PREFIX, cuda_of, is_met};
