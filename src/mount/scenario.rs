//! How and where an image is started.

use std::rc::Rc;

use anyhow::Result;

use super::invocation::Invocation;
use super::view::ImageView;
use crate::base::explained::helped;
use crate::base::path;
use crate::rootfs::User;
use crate::target::{CacheState, Place};

/// An image, and what its user adds when starting it. A patch changes a copy of either.
#[derive(Clone)]
pub struct Invoked {
    pub view: ImageView,
    pub invocation: Rc<Invocation>,
}

/// All that decides what a process gets, beside the image. A what-if is a changed copy.
#[derive(Clone)]
pub struct Scenario {
    pub place: Place,
    pub invocation: Rc<Invocation>,
    pub cache: CacheState,
}

impl Invoked {
    /// The files are then seen as the invocation's user sees them, in its working folder.
    pub fn new(mut view: ImageView, invocation: Rc<Invocation>) -> Result<Self> {
        let ImageView { files, config, .. } = &mut view;
        files.user = match &invocation.user {
            Some(user) => User::resolve(user, files).ok_or_else(|| {
                helped(format!("it has no user or group {user:?}"), "give --user as numbers, such as 1000:1000")
            })?,
            // The runtime will refuse such a name unless the launch gives another.
            None => User::resolve(&config.user, files).unwrap_or_else(User::stranger),
        };
        files.user.groups.extend(&invocation.groups);
        files.working_folder = path::clean(invocation.working_folder.as_ref().unwrap_or(&config.working_dir));
        Ok(Self { view, invocation })
    }

    pub fn at(&self, place: &Place) -> Scenario {
        Scenario::new(place, &self.invocation)
    }
}

impl Scenario {
    /// With the cache that the place's runtime leaves.
    pub fn new(place: &Place, invocation: &Rc<Invocation>) -> Self {
        Self { place: place.clone(), invocation: Rc::clone(invocation), cache: place.runtime.cache }
    }
}
