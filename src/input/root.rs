//! A whole file system: enroot's and Apptainer's images, an unpacked root, or what a process sees.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::squashed::Squashed;
use crate::base::explained::helped;
use crate::base::path;
use crate::host::{Node, Probe};
use crate::image::{Config, Digest, Platform, PlatformChoice};
use crate::launch::{APPTAINER_ENV, ENROOT_START, read_apptainer, read_enroot};
use crate::loader::Environment;
use crate::mount::{Command, ImageView, Invocation, Invoked, MountedImage, Origin, Running, Scenario, reach};
use crate::rootfs::{Files, Folder, Tree, Unread};
use crate::source::{LiveProcess, Root};
use crate::target::{CacheState, Machine, PLATFORMS, Place, Targets};

const PROGRAMS: [&str; 4] = ["/bin/sh", "/usr/bin/env", "/usr/bin/python3", "/bin/busybox"];
const APPTAINER: &str = "apptainer";

pub struct RootImage {
    pub path: PathBuf,
    root: Root,
    /// Read from where the runtime keeps it.
    pub config: Config,
    pub digest: Digest,
    /// The runtime that an image file or a folder was made for.
    pub runtime: Option<&'static str>,
    /// Where its own scripts and config files are read.
    bare_place: Place,
}

impl RootImage {
    pub fn describe(path: &Path, root: Root, wanted: &PlatformChoice, targets: &Targets) -> Result<Self> {
        let files = Files::new(tree(&root).0);
        let machine = machine(&root, &files).or_else(|error| undamaged(&root).and(Err(error)))?;
        let mut config = Config::bare(Platform::new("linux", &machine.architecture, None));
        if let PlatformChoice::One(wanted) = wanted
            && !config.platform.satisfies(wanted)
        {
            bail!(helped(format!("it has no image for the platform {wanted}"), format!("it is {}", config.platform)));
        }
        let runtime = runtime_in(&root, &files);
        let bare_place = targets.place(&[runtime.filter(|it| *it == APPTAINER).unwrap_or("plain").to_owned()])?;
        match (&root, runtime) {
            (Root::Live(process), _) => {
                config.env = process.env.clone();
                config.working_dir = process.working_folder.clone();
                config.user = format!("{}:{}", process.uid, process.groups.first().unwrap_or(&0));
            }
            (_, Some(APPTAINER)) => _ = read_apptainer(&bare(&files, &config, &bare_place)?, &mut config),
            _ => read_enroot(&files, &mut config),
        }
        let digest = root.squashfs().map_or_else(|| Digest::of_value(&config.env), |image| image.digest.clone());
        undamaged(&root)?;
        Ok(Self { path: path.to_owned(), root, config, digest, runtime, bare_place })
    }

    pub fn examine<T>(&self, invocation: &Invocation, work: &dyn Fn(&Invoked) -> Result<T>) -> Result<T> {
        let (tree, folder) = tree(&self.root);
        let files = Files::new(tree);
        let bare = || bare(&files, &self.config, &self.bare_place);
        let mut invocation = invocation.clone();
        let mut origin =
            Origin::Root { digest: self.root.squashfs().map(|it| it.digest.clone()), runtime: self.runtime };
        if self.runtime == Some(APPTAINER) {
            let mut unsure = read_apptainer(&bare()?, &mut self.config.clone());
            invocation.env.iter().for_each(|(name, _)| unsure.iter_mut().for_each(|it| it.settle(name)));
            invocation.unsure.extend(unsure);
        }
        if let (Root::Live(process), Some(folder)) = (&self.root, &folder) {
            let env: Environment = process.env.iter().chain(&invocation.env).cloned().collect();
            let mounted = bare()?;
            folder.reach.get_or_init(|| files.doubts.during(|| reach(&mounted, &env, &process.mapped)).0);
            let node = Node::read(&Probe::of_folder(&process.root));
            origin = Origin::Running {
                fabric_target: node.fabric_target().map(str::to_owned),
                driver_version: node.driver.as_ref().ok().map(|driver| driver.version.clone()),
            };
            invocation = as_running(invocation, process);
        }
        let view = ImageView::new(files, self.config.clone(), origin)?;
        let result = work(&Invoked::new(view, Rc::new(invocation))?);
        undamaged(&self.root)?;
        match folder.and_then(|folder| folder.gaps().pop()) {
            Some(Unread(gap)) => bail!(helped(
                format!("not all of it can be read: {gap}"),
                "a library may hide there; run as its owner, or lint the image"
            )),
            None => result,
        }
    }
}

/// Enough to read config files and follow scripts, without walking anything.
fn bare(files: &Files, config: &Config, place: &Place) -> Result<MountedImage> {
    let view = ImageView::new(files.clone(), config.clone(), Origin::Root { digest: None, runtime: None })?;
    let scenario = Scenario { cache: CacheState::Shipped, ..Scenario::new(place, &Rc::default()) };
    Ok(MountedImage::new(&view, scenario, Some(Rc::default())))
}

fn runtime_in(root: &Root, files: &Files) -> Option<&'static str> {
    match root {
        Root::Live(_) => None,
        Root::Sif(_) => Some(APPTAINER),
        _ if files.exists(ENROOT_START) && files.exists("/etc/environment") => Some("enroot"),
        _ if files.is_folder(APPTAINER_ENV) => Some(APPTAINER),
        Root::Squashfs(_) => Some("enroot"),
        Root::Folder(_) => None,
    }
}

fn tree(root: &Root) -> (Arc<dyn Tree>, Option<Arc<Folder>>) {
    let folder = match root {
        Root::Squashfs(image) | Root::Sif(image) => return (Arc::new(Squashed::new(Arc::clone(image))), None),
        Root::Folder(folder) => Arc::new(Folder::new(folder.clone())),
        Root::Live(process) => Arc::new(Folder::new(process.root.clone())),
    };
    (Arc::clone(&folder) as _, Some(folder))
}

/// By its programs, or else by the first library that it has.
fn machine(root: &Root, files: &Files) -> Result<&'static Machine> {
    let of = |file: &str| files.elf(file).map(|(_, elf)| elf.machine);
    let loaders = PLATFORMS.machine.iter().flat_map(|it| [it.glibc_loader.as_str(), &it.musl_loader]);
    let libraries =
        || if matches!(root, Root::Live(_)) { Vec::new() } else { files.tree.find("/", &|name| name.contains(".so")) };
    let Some(number) =
        PROGRAMS.into_iter().chain(loaders).find_map(of).or_else(|| libraries().iter().find_map(|file| of(file)))
    else {
        let native = Platform::new("linux", std::env::consts::ARCH, None);
        ensure!(matches!(root, Root::Live(_)), "not an image: it holds no 64-bit program or library");
        return Machine::of(&native).context("imglint cannot judge this machine's architecture");
    };
    let known = PLATFORMS.machine.iter().find(|machine| machine.elf_machine == number);
    known.ok_or_else(|| {
        helped(format!("imglint cannot judge its architecture, ELF machine {number}"), "it knows amd64 and arm64")
    })
}

/// Its environment is final, so no script is followed unless the user asks.
fn as_running(invocation: Invocation, process: &LiveProcess) -> Invocation {
    Invocation {
        command: invocation.start.is_none().then(Command::default),
        groups: if invocation.user.is_none() { process.groups.clone() } else { Vec::new() },
        running: Some(Running {
            pid: process.pid,
            mapped: process.mapped.iter().map(|file| path::clean(file)).collect(),
        }),
        ..invocation
    }
}

fn undamaged(root: &Root) -> Result<()> {
    match root.squashfs().and_then(|image| image.failure.get()) {
        Some(failure) => bail!(helped(format!("it is damaged: cannot read {failure}"), "copy or import it again")),
        None => Ok(()),
    }
}
