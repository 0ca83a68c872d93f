//! What the host and the runtime put into a container.

use std::sync::Arc;

use super::invocation::mount_point;
use super::view::ImageView;
use crate::base::path;
use crate::elf::{Binary, Elf};
use crate::loader::{CONF_FILE, CacheDoubt, ldconfig};
use crate::rootfs::{Change, FileBody, Files, Overlay, Ownership, User};
use crate::target::{CacheState, DriverPlacement, PLATFORMS, Place};

const FROM_HOST: &str = "from the host";

pub fn with_rebuilt_cache(view: &ImageView, mut files: Files, cache: CacheState) -> (Files, Vec<CacheDoubt>) {
    let mut rebuilt = Overlay::new(Arc::clone(&files.tree), "made by ldconfig at start");
    let lacks_conf =
        || !files.exists(CONF_FILE) && files.is_folder("/etc/ld.so.conf.d") && files.exists(&view.machine.glibc_loader);
    // NVIDIA's toolkit needs that folder read, so it writes the file that a distroless image lacks.
    if cache == CacheState::Rebuilt && files.doubts.during(lacks_conf).0 {
        let body = FileBody::plain(b"include /etc/ld.so.conf.d/*.conf\n".to_vec());
        rebuilt.set(CONF_FILE, Change::File { body, owner: Ownership::root(0o644) });
        files = files.with_tree(Arc::new(rebuilt.clone()));
    }
    let first = Vec::from_iter((cache == CacheState::DriverFirst).then(|| system_folder(view)));
    let doubts = ldconfig(&files, view.machine, &first, &mut rebuilt);
    (files.with_tree(Arc::new(rebuilt)), doubts)
}

/// Where NVIDIA's toolkit puts the driver.
fn system_folder(view: &ImageView) -> String {
    let multiarch = format!("/usr/lib/{}", view.machine.triplet);
    if view.files.exists("/etc/debian_version") || view.files.is_folder(&multiarch) {
        multiarch
    } else {
        "/usr/lib64".to_owned()
    }
}

pub fn with_host_files(view: &ImageView, place: &Place) -> Overlay {
    let mut overlay = Overlay::new(Arc::clone(&view.files.tree), FROM_HOST);
    for mount in place.mounts.iter().filter_map(|mount| mount_point(&view.files, mount)) {
        overlay.set(&mount, Change::Folder);
    }
    let mounted = view.files.with_tree(Arc::new(overlay.clone())).with_user(User::root());
    let mut add = |folder: &str, name: &str, elf: Elf| {
        if let Some(destination) = mounted.real_destination(&path::join(folder, name)) {
            let body = FileBody { bytes: Arc::default(), binary: Binary::Elf(Arc::new(elf)) };
            overlay.set(&destination, Change::File { body, owner: Ownership::root(0o755) });
        }
    };
    let driver_folder = match &place.runtime.driver {
        DriverPlacement::SystemFolder => Some(system_folder(view)),
        DriverPlacement::Mounted(folder) | DriverPlacement::OnPath(folder) => Some(folder.clone()),
        DriverPlacement::Unplaced => None,
    };
    let machine = view.machine;
    for (folder, name) in
        driver_folder.iter().flat_map(|folder| PLATFORMS.driver.injected.iter().map(move |name| (folder, name)))
    {
        add(folder, name, Elf::stand_in(machine.elf_machine, name, &PLATFORMS.driver.symbols, None));
    }
    for library in &place.libraries {
        for (folder, name) in
            library.folders(machine).flat_map(|folder| library.names.iter().map(move |name| (folder.clone(), name)))
        {
            let stand_in = Elf::stand_in(machine.elf_machine, name, &library.symbols, library.component.clone());
            add(&folder, name, Elf { needed: library.needs.clone(), ..stand_in });
        }
    }
    overlay
}
