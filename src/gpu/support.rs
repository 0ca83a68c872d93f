//! How well each package of a stack runs on one GPU.

use std::cmp::Reverse;

use super::data::DATA;
use super::driver::ptx_compiler;
use super::fit::{Fit, is_for_other_gpus};
use super::kernels::{KernelFile, KernelPackage, Kernels, Role};
use crate::base::version::Version;
use crate::elf::Isa;
use crate::stack::Stack;
use crate::target::{Capability, Gpu};

/// What keeps a package from running its own machine code.
#[derive(Clone, PartialEq, Eq)]
pub enum Lack {
    OtherVendor,
    Code,
    /// This variable rules out the code that it has.
    Forbidden(&'static str),
    /// This driver cannot compile its PTX.
    Driver(Isa, Version),
    /// It runs, once the driver has compiled its PTX.
    MachineCode(Isa),
}

pub struct Limit<'a> {
    pub package: &'a KernelPackage,
    /// The worst.
    pub file: &'a KernelFile,
    pub lack: Lack,
    /// Otherwise the package has a file that does better, and may do without this one.
    pub is_whole: bool,
}

/// The first branch of the driver that compiles a version of PTX.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Branch {
    pub number: u64,
    /// The PTX is newer than the data, so the branch is some later one.
    pub is_later: bool,
}

impl Branch {
    pub fn for_ptx(Isa(major, minor): Isa) -> Self {
        let known = &DATA.ptx.first_driver;
        let listed = known.iter().find(|it| (it.0, it.1) >= (major, minor));
        Self { number: listed.or(known.last()).map_or(0, |it| it.2), is_later: listed.is_none() }
    }

    pub fn words(self) -> String {
        if self.is_later { format!("later than {}", self.number) } else { format!("{} or later", self.number) }
    }
}

impl Limit<'_> {
    /// Whether the environment's work cannot go on, as opposed to a part that may never be used.
    pub fn is_fatal(&self) -> bool {
        !matches!(self.lack, Lack::MachineCode(_)) && self.is_whole && self.package.role() >= Role::Loaded
    }
}

/// One for each package that has a lack. Nothing is known of a GPU without a capability.
pub fn limits<'a>(stack: &Stack, kernels: &'a Kernels, gpu: &Gpu) -> Vec<Limit<'a>> {
    let doubts = &stack.files().doubts;
    if kernels.used().next().is_none() {
        return Vec::new();
    }
    let Some(capability) = &gpu.capability else {
        doubts.raise(format!("the target gives its GPU {} no `capability`", gpu.name));
        return Vec::new();
    };
    let first_set = |names: &'static [String]| {
        let is_set = |name: &&String| capability.is_nvidias() && stack.env.read(name, doubts) == Some("1");
        names.iter().find(is_set).map(String::as_str)
    };
    let forcing = first_set(&DATA.ptx.forced_by);
    let lack = |file: &KernelFile, fit: Fit| match (fit, forcing) {
        (Fit::Native, _) => None,
        (Fit::OtherVendor, _) => Some(Lack::OtherVendor),
        (Fit::Nothing, Some(name)) if Fit::of(&file.code, capability, true) == Fit::Native => {
            Some(Lack::Forbidden(name))
        }
        (Fit::Nothing, _) => Some(Lack::Code),
        (Fit::Ptx(Reverse(isa)), _) => Some(first_set(&DATA.ptx.forbidden_by).map_or_else(
            || too_old_for(stack, gpu, isa).map_or(Lack::MachineCode(isa), |driver| Lack::Driver(isa, driver)),
            Lack::Forbidden,
        )),
    };
    let limit = |package: &'a KernelPackage| {
        let (file, fit, is_whole) = weakest(package, capability, forcing.is_none())?;
        Some(Limit { package, file, lack: lack(file, fit)?, is_whole })
    };
    let is_used = |package: &&KernelPackage| package.speciality().is_none_or(|gpus| capability.is_among(gpus));
    kernels.used().filter(is_used).filter_map(limit).collect()
}

/// The file that limits a package, and whether it stands for the whole.
fn weakest<'a>(package: &'a KernelPackage, gpu: &Capability, takes_sass: bool) -> Option<(&'a KernelFile, Fit, bool)> {
    let best_build = |builds: Vec<&'a KernelFile>| {
        let fits = builds.into_iter().map(|file| (file, Fit::of(&file.code, gpu, takes_sass)));
        fits.max_by_key(|(file, fit)| (*fit, file.role))
    };
    let parts: Vec<_> = package.variants().into_iter().filter_map(best_build).collect();
    let best = parts.iter().map(|(_, fit)| *fit).max()?;
    let counts = |(file, fit): &(&KernelFile, Fit)| match fit {
        _ if *fit == best || file.role == Role::Main => true,
        _ if file.role < Role::Loaded || package.is_vendors() => false,
        Fit::Nothing => !is_for_other_gpus(&file.code, gpu),
        Fit::OtherVendor => false,
        Fit::Ptx(_) | Fit::Native => true,
    };
    let is_whole = |file: &KernelFile, fit: Fit| file.role == Role::Main || fit == best;
    let order =
        |(file, fit): &(&KernelFile, Fit)| (!(is_whole(file, *fit) && *fit <= Fit::Nothing), *fit, Reverse(file.role));
    parts.into_iter().filter(counts).min_by_key(order).map(|(file, fit)| (file, fit, is_whole(file, fit)))
}

fn too_old_for(stack: &Stack, gpu: &Gpu, isa: Isa) -> Option<Version> {
    let driver = ptx_compiler(stack, gpu)?;
    let needed = Branch::for_ptx(isa);
    if needed.is_later && driver.major() > needed.number {
        stack.files().doubt(format!("imglint does not know whether driver {driver} compiles PTX {isa}"));
    }
    (driver.major() < needed.number + u64::from(needed.is_later)).then_some(driver)
}

/// The latest CUDA release that a package cannot do without, by its major version. Frameworks come first.
pub fn cuda_needs(kernels: &Kernels) -> impl Iterator<Item = (u64, &KernelPackage)> {
    kernels.used().filter(|package| package.role() >= Role::Loaded && package.speciality().is_none()).filter_map(
        |package| {
            let oldest = |builds: Vec<&KernelFile>| builds.iter().map(|file| file.cuda).min().flatten();
            Some((package.variants().into_iter().filter_map(oldest).max()?, package))
        },
    )
}
