//! Finding CUDA's compilers, and reading their versions.

use super::data::{Compiler, DATA};
use super::tool::{CudaTool, Missing, Workshop};
use crate::base::path;
use crate::base::version::Version;

const RELEASE_MARKER: &str = "Cuda compilation tools, release ";

/// `None` for a script, such as a wrapper.
pub fn release(shop: Workshop, file: &str) -> Option<Version> {
    let (real, elf) = shop.files().elf(file)?;
    let elf = shop.files().searched(&real, &elf, RELEASE_MARKER)?;
    let stated = |marker: &String| Version::parse(marker.split_once(RELEASE_MARKER)?.1.split(',').next()?);
    elf.markers.iter().find_map(stated)
}

/// Every folder in which the image may have a toolkit.
pub fn homes(shop: Workshop) -> Vec<String> {
    let named = DATA.cuda.home_variables.iter().filter_map(|name| shop.stack.env.get(name)).cloned();
    let known = [&DATA.cuda.usual_home].into_iter().chain(&DATA.cuda.other_homes).flat_map(|it| shop.matching(it));
    named.chain(known).chain([shop.python.prefix.clone()]).collect()
}

pub fn nvcc(shop: Workshop, compiler: &'static Compiler) -> Result<CudaTool, Missing> {
    let set = |name: &'static String| Some((name, shop.variable(name)?));
    let named = compiler.nvcc_variable.as_ref().and_then(set).map(|(name, file)| (name, file.to_owned()));
    let in_home =
        || DATA.cuda.home_variables.iter().find_map(set).map(|(name, home)| (name, format!("{home}/bin/nvcc")));
    let usual = format!("{}/bin/nvcc", DATA.cuda.usual_home);
    let path = match named.or_else(in_home) {
        Some((name, file)) => {
            shop.stack.which(&file).ok_or_else(|| format!("{name} leads to {file}, which is not there"))
        }
        None => (shop.stack.which("nvcc").or_else(|| shop.stack.which(&usual))).ok_or_else(|| {
            format!("{} is not set, and there is no nvcc on PATH or at {usual}", DATA.cuda.home_variables[0])
        }),
    };
    path.map(|path| CudaTool { path, variable: None }).map_err(|search| Missing::new("nvcc", search))
}

/// A wheel's copy, which its package opens by path, or else what the loader finds.
fn library(shop: Workshop, name: &str) -> Option<String> {
    let in_homes = || homes(shop).into_iter().flat_map(|home| ["lib64", "lib"].map(|it| format!("{home}/{it}/{name}")));
    let by_loader = || shop.stack.start.process.locate(name);
    shop.python
        .library(name)
        .map(str::to_owned)
        .or_else(by_loader)
        .or_else(|| in_homes().find(|it| shop.files().exists(it)))
}

/// That of the CUDA release which CuPy's wheel is named for. Where it has no such name, any will do.
pub fn nvrtc(shop: Workshop) -> Result<CudaTool, Missing> {
    let major = shop.packages.wheels.keys().find_map(|name| name.strip_prefix("cupy-cuda")?.strip_suffix('x'));
    let start = format!("libnvrtc.so.{}", major.unwrap_or_default());
    let mut names = shop.stack.mounted.inventory.names().filter(|name| name.starts_with(&start));
    let path = names.find_map(|name| library(shop, name));
    let missing = || Missing::new("NVRTC", format!("it finds no {}", start.trim_end_matches('.')));
    path.map(|path| CudaTool { path, variable: None }).ok_or_else(missing)
}

fn xla_homes(shop: Workshop) -> Vec<String> {
    let flags = shop.variable("XLA_FLAGS").unwrap_or_default().split_whitespace();
    let flagged = flags.filter_map(|flag| flag.strip_prefix("--xla_gpu_cuda_data_dir="));
    flagged.chain(shop.variable("CUDA_ROOT")).map(str::to_owned).chain(homes(shop)).collect()
}

/// XLA takes nvJitLink or ptxas, so the newer one counts.
pub fn assembler_for_xla(shop: Workshop) -> Result<CudaTool, Missing> {
    let linkers = shop.stack.mounted.inventory.names().filter(|name| name.starts_with("libnvJitLink.so."));
    let programs = xla_homes(shop).into_iter().map(|home| path::join(&home, "bin/ptxas")).chain(["ptxas".to_owned()]);
    let found = programs.filter_map(|it| shop.stack.which(&it)).take(1);
    let newest = found.chain(linkers.filter_map(|name| library(shop, name)).take(1)).max_by_key(|it| release(shop, it));
    let missing = || Missing::new("ptxas", "it finds neither ptxas nor nvJitLink in a CUDA toolkit or a wheel");
    newest.map(|path| CudaTool { path, variable: None }).ok_or_else(missing)
}

pub fn libdevice(shop: Workshop) -> Result<(), Missing> {
    let is_there =
        xla_homes(shop).iter().any(|home| shop.files().exists(&format!("{home}/nvvm/libdevice/libdevice.10.bc")));
    let missing = || Missing::new("libdevice", "no CUDA toolkit or wheel has nvvm/libdevice/libdevice.10.bc");
    is_there.then_some(()).ok_or_else(missing)
}
