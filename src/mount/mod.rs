//! An image as a container sees it: with its mounts, the host's driver, and the cache that its runtime leaves.

mod host_files;
mod invocation;
mod mounted;
mod reach;
mod scenario;
mod view;

pub use invocation::{Command, ImageStart, Invocation, Mount, MpiLauncher, Ranks, Running, Start};
pub use mounted::{Changes, MountedImage};
pub use reach::reach;
pub use scenario::{Invoked, Scenario};
pub use view::{ImageView, Origin};
