//! Turning what a check knows into fixes, from what the image really holds.

mod library;
mod plugin;

use super::action::Fix;
use super::context::Context;
use crate::target::Pin;
use library::{bare_name_fixes, opening_fixes, preferring};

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

    /// Best first, and `most` at the most.
    pub fn fixes(&self, context: &Context, most: usize) -> Vec<Fix> {
        let inventory = &context.mounted.inventory;
        let fixes: Box<dyn Iterator<Item = Fix>> = match self {
            Self::None => return Vec::new(),
            Self::Ready(fixes) => Box::new(fixes.iter().cloned()),
            Self::Plugin => Box::new(plugin::plugin_fixes(context, most).into_iter()),
            Self::Open(name) => Box::new(opening_fixes(context, name).into_iter()),
            Self::Prefer(files) => Box::new(files.iter().flat_map(|file| preferring(context, file))),
            Self::Version(pin) => {
                let mut copies: Vec<_> = inventory.of(&pin.component).filter(|copy| copy.is(&pin.range)).collect();
                copies.sort_by(|a, b| b.version.cmp(&a.version));
                Box::new(copies.into_iter().flat_map(|copy| preferring(context, &copy.path)))
            }
            Self::BareName { name } => Box::new(bare_name_fixes(context, name).into_iter()),
        };
        let mut distinct = Vec::new();
        for fix in fixes {
            if !distinct.contains(&fix) {
                distinct.push(fix);
            }
            if distinct.len() == most {
                break;
            }
        }
        distinct
    }
}
