//! The host's GPU driver, and what an image asks of it.

mod driver;
mod requirement;

pub use driver::{DRIVER, DriverCopy, Shortfall, baked_in_copies, open_driver};
pub use requirement::{DISABLE_REQUIRE, Met, REQUIRE_PREFIX, cuda_of, is_met};
