//! An image at a place: with what the host mounts, its driver, and the cache that a process finds there.

use std::rc::Rc;
use std::sync::Arc;

use super::host_files::{with_host_files, with_rebuilt_cache};
use super::invocation::{Invocation, Mount};
use super::scenario::Scenario;
use super::view::ImageView;
use crate::base::doubt::Doubt;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::inventory::Inventory;
use crate::loader::{CacheDoubt, Loader};
use crate::rootfs::{Files, User};
use crate::target::{CacheState, PLATFORMS, Starter};

#[derive(Clone)]
pub struct MountedImage {
    /// Without what is mounted.
    pub view: ImageView,
    pub scenario: Scenario,
    pub loader: Rc<Loader>,
    pub inventory: Rc<Inventory>,
    /// What could not be set up. It bears on every stack.
    pub doubts: Vec<Doubt>,
    /// Start-up scripts have changed its files, so it cannot be made again with another cache.
    pub is_scripted: bool,
}

impl MountedImage {
    /// `inventory` may be one that was taken of the same files before.
    pub fn new(view: &ImageView, scenario: Scenario, inventory: Option<Rc<Inventory>>) -> Self {
        let Scenario { place, invocation, cache } = &scenario;
        let (mut files, doubts) = view.files.doubts.during(|| {
            let mut files = view.files.with_tree(Arc::new(with_host_files(view, place)));
            for (at, mount) in &invocation.mounts {
                files = mount.onto(&files, at);
            }
            files
        });
        // Neither of the others heeds USER, and enroot's files all belong to whoever unpacked them.
        let starter = place.runtime.starter;
        if starter == Starter::Enroot || starter == Starter::Apptainer && invocation.user.is_none() {
            files.user =
                files.doubts.during(|| User::resolve("0", &files.with_user(User::root()))).0.unwrap_or_else(User::root);
        }
        let inventory = inventory.unwrap_or_else(|| Rc::new(Inventory::take(&files)));
        let mut cache_doubts = Vec::new();
        if *cache != CacheState::Shipped {
            (files, cache_doubts) = with_rebuilt_cache(view, files, *cache);
        }
        let loader = loader_of(view, invocation, files, &inventory, cache_doubts);
        Self { view: view.clone(), scenario, loader, inventory, doubts, is_scripted: false }
    }

    pub fn with_cache(&self, cache: CacheState) -> Self {
        Self::new(&self.view, Scenario { cache, ..self.scenario.clone() }, Some(Rc::clone(&self.inventory)))
    }

    pub fn with_user(&self, user: User) -> Self {
        self.showing(self.files().with_user(user), Rc::clone(&self.inventory), &[])
    }

    /// As the start-up scripts leave it.
    pub fn after(&self, changes: &Changes) -> Self {
        let moves_libraries =
            changes.bearing.iter().any(|change| change.contains(".so") && !change.starts_with("/etc/"));
        let inventory =
            if moves_libraries { Rc::new(Inventory::take(&changes.files)) } else { Rc::clone(&self.inventory) };
        let mounted = self.showing(changes.files.clone(), inventory, &changes.cache_doubts);
        Self { is_scripted: !changes.bearing.is_empty(), ..mounted }
    }

    fn showing(&self, files: Files, inventory: Rc<Inventory>, cache_doubts: &[CacheDoubt]) -> Self {
        let view = ImageView { files: files.with_tree(Arc::clone(&self.view.files.tree)), ..self.view.clone() };
        let loader = loader_of(
            &view,
            &self.scenario.invocation,
            files,
            &inventory,
            [&self.loader.cache_doubts, cache_doubts].concat(),
        );
        Self { view, scenario: self.scenario.clone(), loader, inventory, doubts: self.doubts.clone(), ..*self }
    }

    pub fn files(&self) -> &Files {
        &self.loader.files
    }

    /// Whether the running container may have something at this path that the image does not show.
    pub fn is_host_path(&self, path: &str) -> bool {
        let host = &PLATFORMS.host;
        let of_cluster = host.on_clusters.iter().filter(|_| self.scenario.place.runtime.starter != Starter::Oci);
        let mut mounts = host.kernel.iter().chain(&host.always).chain(of_cluster).chain(&self.scenario.place.mounts);
        let name = path::file_name(path);
        let is_drivers =
            name.contains(".so") && Glob::any(&PLATFORMS.driver.names, name) && path.starts_with("/usr/lib");
        (is_drivers || mounts.any(|mount| path::is_within(path, mount))) && !self.is_given(path)
    }

    /// Whether what the image has at this path is hidden, too.
    pub fn is_kernels(&self, path: &str) -> bool {
        PLATFORMS.host.kernel.iter().any(|mount| path::is_within(path, mount)) && !self.is_given(path)
    }

    fn is_given(&self, path: &str) -> bool {
        self.scenario
            .invocation
            .mounts
            .iter()
            .any(|(at, mount)| matches!(mount, Mount::Local(_) | Mount::File(_)) && path::is_within(path, at))
    }
}

fn loader_of(
    view: &ImageView,
    invocation: &Invocation,
    files: Files,
    inventory: &Inventory,
    cache_doubts: Vec<CacheDoubt>,
) -> Rc<Loader> {
    let mut loader = Loader::new(files, view.machine, Rc::clone(&view.bindings));
    loader.cache_doubts.extend(cache_doubts);

    let is_whole = inventory.is_whole
        && invocation.running.is_none()
        && !invocation.mounts.iter().any(|(_, it)| matches!(it, Mount::Unknown(_)));
    loader.copies = is_whole.then(|| Rc::clone(&inventory.libraries));
    Rc::new(loader)
}

/// What the scripts leave otherwise than they found it, beside the variables.
#[derive(Clone)]
pub struct Changes {
    /// As the job's user sees them, in its working folder.
    pub files: Files,
    /// In words, each change that the loader or NCCL may notice.
    pub bearing: Vec<String>,
    pub cache_doubts: Vec<CacheDoubt>,
}
