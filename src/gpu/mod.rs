//! The GPU code of an image, the host's driver, and what the one asks of the other.

mod data;
mod driver;
mod fit;
mod kernels;
mod requirement;
mod support;

pub use data::DATA;
pub use driver::{DRIVER, DriverCopy, Shortfall, baked_in_copies, open_driver};
pub use fit::general;
pub use kernels::{Kernels, Role};
pub use requirement::{DISABLE_REQUIRE, Met, REQUIRE_PREFIX, cuda_of, is_met};
pub use support::{Branch, Lack, Limit, cuda_needs, limits};
