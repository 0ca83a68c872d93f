//! An image at a place: with what the host mounts, its driver, and the cache that a process finds there.

use std::rc::Rc;
use std::sync::Arc;

use super::invocation::mount_point;
use super::{Inventory, Invocation, Stack};
use crate::base::path;
use crate::index::Ownership;
use crate::index::elf::{Binary, Elf};
use crate::loader::{Bindings, Environment, Loader, ldconfig};
use crate::rootfs::{Change, FileBody, Files, Overlay, User};
use crate::target::{CacheState, DriverPlacement, Machine, PLATFORMS, Place};

const FROM_HOST: &str = "from the host";

/// An image's files, and how the user starts it.
#[derive(Clone)]
pub struct Ground {
    /// As the user sees them, in the working folder.
    pub files: Files,
    pub machine: &'static Machine,
    pub invocation: Rc<Invocation>,
    pub bindings: Rc<Bindings>,
}

pub struct Site {
    pub ground: Ground,
    pub place: Place,
    pub cache: CacheState,
    pub loader: Rc<Loader>,
    pub inventory: Rc<Inventory>,
    /// What could not be read while setting it up. It bears on every stack.
    pub doubts: Vec<String>,
}

impl Site {
    /// `inventory` may be one that was taken of the same files before.
    pub fn new(ground: &Ground, place: &Place, cache: CacheState, inventory: Option<Rc<Inventory>>) -> Self {
        let ((loader, inventory), doubts) = ground.files.doubting(|| {
            let mut files = ground.files.with_tree(Arc::new(with_host_files(ground, place)));
            for (at, mount) in &ground.invocation.mounts {
                files = mount.onto(&files, at);
            }
            let inventory = inventory.unwrap_or_else(|| Rc::new(Inventory::take(&files)));
            if inventory.installed.iter().any(|it| it.component.collectives.is_some() && !it.is_from_host()) {
                ground.invocation.doubts.iter().for_each(|doubt| files.doubt(doubt));
            }
            if cache != CacheState::Shipped {
                let first = Vec::from_iter((cache == CacheState::DriverFirst).then(|| system_folder(ground)));
                let mut rebuilt = Overlay::new(Arc::clone(&files.tree), "made by ldconfig at start");
                ldconfig(&files, ground.machine, &first, &mut rebuilt);
                files = files.with_tree(Arc::new(rebuilt));
            }
            let loader = Loader::new(files, ground.machine, Rc::clone(&ground.bindings));
            loader.libc(None);
            (loader, inventory)
        });
        Self { ground: ground.clone(), place: place.clone(), cache, loader, inventory, doubts }
    }

    pub fn with_cache(&self, cache: CacheState) -> Self {
        Self::new(&self.ground, &self.place, cache, Some(Rc::clone(&self.inventory)))
    }

    pub fn with_user(&self, user: User) -> Self {
        let ground = Ground { files: self.ground.files.with_user(user), ..self.ground.clone() };
        Self::new(&ground, &self.place, self.cache, Some(Rc::clone(&self.inventory)))
    }

    pub fn files(&self) -> &Files {
        &self.loader.files
    }

    /// `system` first, then each Python environment that uses NCCL.
    pub fn stacks(&self, env: &Environment) -> Vec<Stack> {
        [None]
            .into_iter()
            .chain(self.inventory.pythons.iter().map(Some))
            .filter_map(|python| Stack::analyse(self, python, env))
            .collect()
    }

    /// The same kind of process as `like`, here and with this environment.
    pub fn replay(&self, like: &Stack, env: &Environment) -> Option<Stack> {
        Stack::analyse(self, like.python.as_ref(), env)
    }

    /// Whether only the running container can tell what is at this path.
    pub fn is_host_path(&self, path: &str) -> bool {
        let own = ["/proc", "/sys", "/dev", "/run", "/var/run", "/tmp"];
        own.into_iter().chain(self.place.mounts.iter().map(String::as_str)).any(|mount| path::is_within(path, mount))
    }
}

/// Where NVIDIA's toolkit puts the driver.
fn system_folder(ground: &Ground) -> String {
    let multiarch = format!("/usr/lib/{}", ground.machine.triplet);
    if ground.files.exists("/etc/debian_version") || ground.files.is_folder(&multiarch) {
        multiarch
    } else {
        "/usr/lib64".to_owned()
    }
}

fn with_host_files(ground: &Ground, place: &Place) -> Overlay {
    let mut overlay = Overlay::new(Arc::clone(&ground.files.tree), FROM_HOST);
    for mount in place.mounts.iter().filter_map(|mount| mount_point(&ground.files, mount)) {
        overlay.set(&mount, Change::Folder);
    }
    let mounted = ground.files.with_tree(Arc::new(overlay.clone())).with_user(User::root());
    let mut add = |folder: &str, name: &str, elf: Elf| {
        if let Some(destination) = mounted.real_destination(&path::join(folder, name)) {
            let body = FileBody { bytes: Arc::default(), binary: Binary::Elf(Arc::new(elf)) };
            overlay.set(&destination, Change::File { body, owner: Ownership::root(0o755) });
        }
    };
    let driver_folder = match &place.runtime.driver {
        DriverPlacement::SystemFolder => Some(system_folder(ground)),
        DriverPlacement::Mounted(folder) | DriverPlacement::OnPath(folder) => Some(folder.clone()),
        DriverPlacement::Unplaced => None,
    };
    let machine = ground.machine;
    for (folder, name) in
        driver_folder.iter().flat_map(|folder| PLATFORMS.driver.injected.iter().map(move |name| (folder, name)))
    {
        add(folder, name, Elf::stand_in(machine.elf_machine, name, &PLATFORMS.driver.symbols));
    }
    for library in &place.libraries {
        for (folder, name) in
            library.folders(machine).flat_map(|folder| library.names.iter().map(move |name| (folder.clone(), name)))
        {
            let stand_in = Elf::stand_in(machine.elf_machine, name, &library.symbols);
            add(
                &folder,
                name,
                Elf { needed: library.needs.clone(), markers: library.component.iter().cloned().collect(), ..stand_in },
            );
        }
    }
    overlay
}
