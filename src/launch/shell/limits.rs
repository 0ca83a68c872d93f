//! How far the scripts are followed.

use crate::base::doubt::Doubt;

/// Beyond this many, any that are at the same point do.
pub const WAY_LIMIT: usize = 24;

pub fn too_many_ways() -> Doubt {
    Doubt::new("the start-up scripts can go more ways than imglint follows").help(BY_HAND)
}

pub const DEPTH_LIMIT: usize = 150;
pub const STEP_LIMIT: usize = 300_000;
/// In steps.
pub const REGEX_COST: usize = 40;
pub const BY_HAND: &str = "use --launch direct, and give what the scripts set with --env";

/// The model recurses as deep as the scripts nest, on whatever thread it is called.
pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, work)
}
