//! Judging a whole file system: enroot's and Apptainer's images, an unpacked root, or what a process sees.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::squashed::Squashed;
use crate::base::explained::helped;
use crate::base::path;
use crate::host::{Node, Probe};
use crate::image::{Config, Digest, Image, Platform, PlatformChoice};
use crate::inventory::Inventory;
use crate::launch::{APPTAINER_ENV, ENROOT_START, read_apptainer, read_enroot};
use crate::lint::Linter;
use crate::loader::Environment;
use crate::mount::{Command, Ground, Implied, Invocation, MountedImage, Running, Subject, files_for, reach};
use crate::rootfs::{Files, Folder, Tree, Unread};
use crate::source::{LiveProcess, Root};
use crate::target::{CacheState, Machine, PLATFORMS};

const PROGRAMS: [&str; 4] = ["/bin/sh", "/usr/bin/env", "/usr/bin/python3", "/bin/busybox"];

/// The runtime that an image file or a folder was made for.
pub fn runtime_of(root: &Root) -> Option<&'static str> {
    runtime_in(root, &Files::new(tree(root).0))
}

fn runtime_in(root: &Root, files: &Files) -> Option<&'static str> {
    match root {
        Root::Live(_) => None,
        Root::Sif(_) => Some("apptainer"),
        _ if files.exists(ENROOT_START) && files.exists("/etc/environment") => Some("enroot"),
        _ if files.is_folder(APPTAINER_ENV) => Some("apptainer"),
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

impl Linter {
    /// An image with no layers, whose config is read from where the runtime keeps it.
    pub fn describe(&self, root: &Root, wanted: &PlatformChoice) -> Result<Image> {
        let files = Files::new(tree(root).0);
        let machine = machine(root, &files).or_else(|error| undamaged(root).and(Err(error)))?;
        let mut config = Config::bare(Platform::new("linux", &machine.architecture, None));
        if let PlatformChoice::One(wanted) = wanted
            && !config.platform.satisfies(wanted)
        {
            bail!(helped(format!("it has no image for the platform {wanted}"), format!("it is {}", config.platform)));
        }
        match (root, runtime_in(root, &files)) {
            (Root::Live(process), _) => {
                (config.env, config.working_dir) = (process.env.clone(), process.working_folder.clone());
                config.user = format!("{}:{}", process.uid, process.groups.first().unwrap_or(&0));
            }
            (_, Some("apptainer")) => _ = read_apptainer(&self.bare_site(&files, machine, "apptainer")?, &mut config),
            _ => read_enroot(&files, &mut config),
        }
        let digest = root.squashfs().map_or_else(|| Digest::of_value(&config.env), |image| image.digest.clone());
        undamaged(root)?;
        Ok(Image {
            digest,
            platform: config.platform.clone(),
            raw_manifest: None,
            raw_config: Vec::new(),
            config,
            layers: Vec::new(),
        })
    }

    /// Enough to read config files and follow scripts, without walking anything.
    fn bare_site(&self, files: &Files, machine: &'static Machine, runtime: &str) -> Result<MountedImage> {
        let ground = Ground { files: files.clone(), machine, invocation: Rc::default(), bindings: Rc::default() };
        let place = self.rules.policy.targets.place(&[runtime.to_owned()])?;
        Ok(MountedImage::new(&ground, &place, CacheState::Shipped, Some(Rc::new(Inventory::default()))))
    }

    pub(super) fn examine_root<T>(
        &self,
        root: &Root,
        image: &Image,
        invocation: &Invocation,
        work: impl Fn(&Subject) -> Result<T>,
    ) -> Result<T> {
        let (tree, folder) = tree(root);
        let mut invocation = invocation.clone();
        let machine = Machine::of(&image.platform).context("its platform cannot be judged")?;
        let files = Files::new(tree);
        let runtime = runtime_in(root, &files);
        let mut implied = Implied {
            runtime,
            node: None,
            is_folder: folder.is_some(),
            lacks_env: runtime.is_none() && matches!(root, Root::Folder(_)),
        };
        if runtime == Some("apptainer") {
            let mut unsure = read_apptainer(&self.bare_site(&files, machine, "apptainer")?, &mut image.config.clone());
            invocation.env.iter().for_each(|(name, _)| unsure.iter_mut().for_each(|it| it.settle(name)));
            invocation.unsure.extend(unsure);
        }
        if let (Root::Live(process), Some(folder)) = (root, &folder) {
            let env: Environment = process.env.iter().chain(&invocation.env).cloned().collect();
            let mounted = self.bare_site(&files, machine, "plain")?;
            folder.reach.get_or_init(|| files.doubts.during(|| reach(&mounted, &env, &process.mapped)).0);
            implied.node = Some(Rc::new(Node::read(&Probe::of_folder(&process.root))));
            invocation = as_running(invocation, process);
        }
        let ground = Ground {
            files: files_for(files, image, &invocation)?,
            machine,
            invocation: Rc::new(invocation),
            bindings: Rc::default(),
        };
        let result = work(&Subject {
            image,
            ground,
            env: image.config.env.clone(),
            hidden_symlinks: &[],
            trusted: None,
            implied,
        });
        undamaged(root)?;
        match folder.and_then(|folder| folder.gaps().pop()) {
            Some(Unread(gap)) => bail!(helped(
                format!("not all of it can be read: {gap}"),
                "a library may hide there; run as its owner, or lint the image"
            )),
            None => result,
        }
    }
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
