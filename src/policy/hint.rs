//! What a check knows of the way to mend a fault.

use super::action::Fix;
use crate::target::Pin;

/// What would mend a fault. Working the fixes out costs simulations, so it is done only for findings that are shown.
#[derive(Clone, Debug, Default)]
pub enum FixHint {
    #[default]
    None,
    Ready(Vec<Fix>),
    /// Have NCCL open the fabric's plugin.
    Plugin,
    /// Have this name or path load, with all that it needs.
    Open(String),
    /// Have one of these files win its SONAME.
    Prefer(Vec<String>),
    /// Have a copy within this range win.
    Version(Pin),
    /// Give a versioned library this unversioned name too.
    BareName {
        name: String,
    },
}

impl FixHint {
    /// For two faults of one finding, both of which must go.
    pub fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Ready(mut fixes), Self::Ready(more)) => {
                fixes
                    .iter_mut()
                    .for_each(|fix| fix.actions.extend(more.first().into_iter().flat_map(|next| next.actions.clone())));
                Self::Ready(fixes)
            }
            (Self::None, hint) | (hint, _) => hint,
        }
    }
}
