//! One file of a component, and what its strings say of it.

use std::fmt;
use std::sync::Arc;

use super::component::{Component, Opens};
use crate::base::version::{Range, Version};
use crate::elf::{Elf, MORE_MARKERS};
use crate::loader::Object;
use crate::rootfs::Files;

/// One file of a component.
#[derive(Clone, Debug)]
pub struct ComponentFile {
    pub component: &'static Component,
    pub version: Option<Version>,
    /// With symlinks resolved.
    pub path: String,
    pub elf: Arc<Elf>,
}

impl ComponentFile {
    pub fn at(files: &Files, real_path: &str, elf: &Arc<Elf>) -> Option<Self> {
        let component = Component::of(real_path, elf)?;
        if elf.markers.iter().any(|marker| marker == MORE_MARKERS) {
            files.doubt(format!("{real_path} has more marker strings than imglint keeps"));
        }
        Some(Self {
            component,
            version: component.version_of(files, real_path, elf),
            path: real_path.to_owned(),
            elf: Arc::clone(elf),
        })
    }

    pub fn of(files: &Files, object: &Object) -> Option<Self> {
        Self::at(files, &object.path, &object.elf)
    }

    pub fn among<'a>(files: &Files, objects: impl Iterator<Item = &'a Object>, component: &str) -> Vec<Self> {
        objects
            .filter(|object| Component::of(&object.path, &object.elf).is_some_and(|it| it.name == component))
            .filter_map(|object| Self::of(files, object))
            .collect()
    }

    pub fn is_from_host(&self) -> bool {
        self.elf.from_host.is_some()
    }

    /// False when the version is not known.
    pub fn is(&self, range: &Range) -> bool {
        self.version.as_ref().is_some_and(|version| range.contains(version))
    }

    pub fn shows_features(&self) -> bool {
        !self.component.unmarked.as_ref().is_some_and(|range| self.is(range))
    }

    pub fn has_feature(&self, feature: &str) -> bool {
        self.is_from_host()
            || self
                .component
                .features
                .get(feature)
                .into_iter()
                .flatten()
                .any(|sign| self.elf.needed.contains(sign) || self.elf.has_marker(sign))
    }

    /// A library that it opens at run time, which `DT_NEEDED` does not show.
    pub fn opens(&self) -> Option<&'static str> {
        let applies = |opens: &&Opens| {
            opens.marker.as_ref().is_some_and(|marker| self.elf.has_marker(marker))
                || opens.releases.as_ref().is_some_and(|range| self.is(range))
        };
        self.component.opens.iter().find(applies).map(|opens| opens.library.as_str())
    }
}

impl fmt::Display for ComponentFile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.component.title())?;
        self.version.as_ref().map_or(Ok(()), |version| write!(out, " {version}"))
    }
}
