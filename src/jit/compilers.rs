//! The compilers that an environment has, and what each lacks.

use super::data::{Compiler, DATA, Need};
use super::tool::{CudaTool, Missing, Setting, Workshop};
use super::{cuda, host_tools, triton};
use crate::base::path;
use crate::base::version::{Range, Version};
use crate::target::Capability;

/// How likely a compiler is to be called. Least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// This package brought it along, and goes on without it.
    OptionalFor(&'static str),
    Possible,
    /// This package cannot work without it.
    NeededBy(&'static str),
}

pub struct Installed {
    pub(super) compiler: &'static Compiler,
    /// The file that shows it.
    pub file: String,
    pub usage: Use,
}

pub struct TooOld {
    pub path: String,
    pub release: Version,
    /// The releases that would do.
    pub needed: &'static Range,
    pub mended_by: Option<Setting>,
}

impl Installed {
    pub fn all(shop: Workshop) -> Vec<Self> {
        let first = |names: &'static [String]| names.iter().find(|name| shop.packages.version_of(name).is_some());
        let installed = |compiler: &'static Compiler| {
            let file = compiler.shown_by.iter().find_map(|pattern| shop.matching(pattern).pop())?;
            let usage = match (first(&compiler.used_by), first(&compiler.optional_for)) {
                (Some(package), _) => Use::NeededBy(package),
                (None, Some(package)) => Use::OptionalFor(package),
                (None, None) => Use::Possible,
            };
            (!compiler.only_if_wanted || first(&compiler.wanted_by).is_some()).then_some(Self { compiler, file, usage })
        };
        DATA.compiler.iter().filter_map(installed).collect()
    }

    pub fn name(&self) -> &'static str {
        &self.compiler.name
    }

    pub fn has_cuda_compiler(&self) -> bool {
        self.compiler.needs.iter().any(|need| need.is_cuda_compiler())
    }

    pub fn serves(&self, gpu: &Capability) -> bool {
        self.compiler.capabilities.as_ref().is_none_or(|globs| gpu.is_among(globs))
    }

    fn needs(&self, shop: Workshop, is_for_nvidia: bool) -> impl Iterator<Item = Need> {
        let is_prebuilt = shop.first_installed(&self.compiler.prebuilt_by).is_some();
        let is_for_host =
            |need: &Need| matches!(need, Need::CCompiler | Need::CxxCompiler | Need::PythonHeaders | Need::Ninja);
        self.compiler.needs.iter().copied().filter(move |need| !is_prebuilt && (is_for_nvidia || is_for_host(need)))
    }

    /// `Some` for a need that one of CUDA's compilers meets.
    fn find(&self, shop: Workshop, need: Need, gpu: Option<&Capability>) -> Result<Option<CudaTool>, Missing> {
        match need {
            Need::CCompiler => host_tools::c_compiler(shop).map(|()| None),
            Need::CxxCompiler => host_tools::cxx_compiler(shop).map(|()| None),
            Need::PythonHeaders => host_tools::python_headers(shop).map(|()| None),
            Need::Ninja => host_tools::ninja(shop).map(|()| None),
            Need::DriverForTriton => triton::driver(shop).map(|()| None),
            Need::Libdevice => cuda::libdevice(shop).map(|()| None),
            Need::PtxasForTriton => triton::ptxas(shop, gpu),
            Need::Nvcc => cuda::nvcc(shop, self.compiler).map(Some),
            Need::Nvrtc => cuda::nvrtc(shop).map(Some),
            Need::AssemblerForXla => cuda::assembler_for_xla(shop).map(Some),
        }
    }

    pub fn missing(&self, shop: Workshop, gpu: Option<&Capability>, is_for_nvidia: bool) -> Vec<Missing> {
        self.needs(shop, is_for_nvidia).filter_map(|need| self.find(shop, need, gpu).err()).collect()
    }

    pub fn too_old(&self, shop: Workshop, gpu: &Capability) -> Option<TooOld> {
        let known = DATA.known_by.get(&gpu.to_string());
        let mut needs = self.needs(shop, gpu.is_nvidias()).filter(|need| need.is_cuda_compiler());
        let CudaTool { path, variable } = needs.find_map(|need| self.find(shop, need, Some(gpu)).ok()?)?;
        let Some((known, release)) = known.zip(cuda::release(shop, &path)) else {
            shop.files().doubt(format!("imglint cannot tell whether {path} knows the capability {gpu}"));
            return None;
        };
        let needed = [known].into_iter().chain(&self.compiler.nvcc_versions).find(|range| !range.contains(&release))?;
        let mut others =
            cuda::homes(shop).into_iter().filter_map(|home| shop.stack.which(&path::join(&home, "bin/ptxas")));
        let mended_by = variable.and_then(|name| {
            Some((
                name.to_owned(),
                others.find(|other| cuda::release(shop, other).is_some_and(|it| needed.contains(&it)))?,
            ))
        });
        Some(TooOld { path, release, needed, mended_by })
    }
}
