//! Turning what a check knows into fixes, from what the image really holds.

mod library;
mod plugin;

use super::action::Fix;
use super::check::Context;
use super::hint::FixHint;
use library::{bare_name_fixes, opening_fixes, preferring};

impl FixHint {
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
