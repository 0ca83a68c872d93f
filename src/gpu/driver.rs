//! The copies of the GPU driver's library that an image has, and the one that a process gets.

use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::base::version::Version;
use crate::inventory::ComponentFile;
use crate::loader::{Environment, LIBRARY_PATH, Load, Mode, Process, conf_entries};
use crate::mount::MountedImage;
use crate::stack::Stack;
use crate::target::{Gpu, PLATFORMS};

/// The component's name.
pub const DRIVER: &str = "cuda-driver";

/// What a driver library in an image is there for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DriverCopy {
    /// For linking. CUDA cannot start with it.
    Stub,
    /// For hosts whose driver is older than the image's CUDA.
    Compat,
    /// A driver's own library, which must match the host's kernel module.
    Full,
}

impl DriverCopy {
    pub fn of(library: &ComponentFile) -> Self {
        match library.path.split('/').find(|folder| *folder == "stubs" || folder.contains("compat")) {
            Some("stubs") => Self::Stub,
            _ if library.elf.has_marker("stub version of") => Self::Stub,
            Some(_) => Self::Compat,
            None => Self::Full,
        }
    }

    /// Whether this is the image's own, and of this kind.
    pub fn describes(self, library: &ComponentFile) -> bool {
        !library.is_from_host() && Self::of(library) == self
    }
}

/// As the CUDA runtime opens it.
pub fn open_driver(process: &Process) -> Load {
    process.open(&PLATFORMS.driver.injected[0], 0, Mode::Lazy)
}

/// The image's full copies that lie in a folder which the loader searches.
pub fn baked_in_copies<'a>(mounted: &'a MountedImage, env: &Environment) -> Vec<&'a ComponentFile> {
    let files = mounted.files();
    let is_own = |library: &&ComponentFile| {
        !library.is_from_host() && mounted.view.files.exists(&library.path) && DriverCopy::Full.describes(library)
    };
    let mut copies: Vec<_> = mounted.inventory.of(DRIVER).filter(is_own).collect();
    if copies.is_empty() {
        return copies;
    }
    let on_path = env.get(LIBRARY_PATH).into_iter().flat_map(|list| list.split(':')).map(str::to_owned);
    let searched: Vec<String> = on_path
        .chain(conf_entries(files).into_iter().map(|entry| entry.folder))
        .chain(mounted.loader.libc(None).default_folders.clone())
        .filter(|folder| !folder.contains(UNKNOWN))
        .filter_map(|folder| files.doubts.during(|| files.real_path(&folder)).0)
        .collect();
    copies.retain(|library| searched.iter().any(|folder| folder == path::parent(&library.path)));
    if copies.is_empty() {
        env.read(LIBRARY_PATH, &files.doubts);
    }
    copies
}

/// The host's driver is too old for a CUDA release, and nothing makes up for that.
pub struct Shortfall<'a> {
    pub needed: &'static Version,
    /// One that would, if it loaded.
    pub compat: Option<&'a ComponentFile>,
}

impl<'a> Shortfall<'a> {
    pub fn of(mounted: &'a MountedImage, cuda_major: u64, process: impl FnOnce() -> Process) -> Option<Self> {
        let place = &mounted.scenario.place;
        let needed = PLATFORMS.driver.oldest_for_cuda.get(&cuda_major.to_string())?;
        // A branch alone, such as 580, stands for its latest release.
        let reaches = |own: &Version| own >= needed || !own.as_str().contains('.') && own.major() == needed.major();
        place.driver_version.as_ref().filter(|host| !reaches(host))?;
        let takes_compat = !place.gpu.as_ref().is_some_and(|gpu| gpu.refuses_compat);
        let makes_up = |copy: &ComponentFile| {
            takes_compat && DriverCopy::of(copy) == DriverCopy::Compat && copy.version.as_ref().is_some_and(reaches)
        };
        let is_made_up = compat_in_use(mounted, &process()).any(|copy| makes_up(&copy));
        (!is_made_up).then(|| Self { needed, compat: mounted.inventory.of(DRIVER).find(|copy| makes_up(copy)) })
    }
}

/// The forward-compatibility copies that load, or that the runtime would add for an older host.
fn compat_in_use(mounted: &MountedImage, process: &Process) -> impl Iterator<Item = ComponentFile> {
    let files = mounted.files();
    let loaded = open_driver(process).found().and_then(|object| ComponentFile::of(files, object));
    let added = match &files.glob(&PLATFORMS.driver.compat)[..] {
        [only] if mounted.scenario.place.runtime.adds_compat => {
            files.elf(only).and_then(|(real, elf)| ComponentFile::at(files, &real, &elf))
        }
        _ => None,
    };
    loaded.filter(|copy| DriverCopy::Compat.describes(copy)).into_iter().chain(added)
}

/// The version of the driver that compiles PTX. `None` when the place does not give the host's.
pub(super) fn ptx_compiler(stack: &Stack, gpu: &Gpu) -> Option<Version> {
    let host = stack.mounted.scenario.place.driver_version.clone()?;
    let compat = compat_in_use(&stack.mounted, &stack.start.process).filter(|_| !gpu.refuses_compat);
    compat.filter_map(|copy| copy.version).chain([host]).max()
}
