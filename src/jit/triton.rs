//! How Triton finds the driver's library and its assembler (`backends/nvidia/driver.py` and `knobs.py`).

use super::data::DATA;
use super::tool::{CudaTool, Missing, Workshop};
use crate::base::path;
use crate::base::version::Version;
use crate::loader::LIBRARY_PATH;
use crate::target::{Capability, DriverPlacement};

const LDCONFIG: &str = "/sbin/ldconfig";
const FOLDER_VARIABLE: &str = "TRITON_LIBCUDA_PATH";
const SONAME: &str = "libcuda.so.1";

fn version(shop: Workshop) -> Option<Version> {
    shop.version_of(shop.first_installed(&DATA.triton.packages)?)
}

pub fn driver(shop: Workshop) -> Result<(), Missing> {
    let mounted = &shop.stack.mounted;
    let files = shop.files();
    let has = |folder: &str, name: &str| files.exists(&path::join(folder, name));
    let copies = mounted.inventory.paths_named(SONAME);
    let hosts = copies.iter().find(|copy| files.elf(copy).is_some_and(|(_, elf)| elf.from_host.is_some()));
    let missing = |what: &str, search: String| Missing {
        mended_by: hosts.map(|copy| (FOLDER_VARIABLE.to_owned(), path::parent(copy).to_owned())),
        ..Missing::new(what, search)
    };
    let named = shop.variable(FOLDER_VARIABLE);
    if named.is_none() && shop.stack.which(LDCONFIG).is_none() {
        return Err(missing(LDCONFIG, format!("it runs {LDCONFIG} to find the driver, and that is not there")));
    }
    if mounted.scenario.place.runtime.driver == DriverPlacement::Unplaced
        && mounted.scenario.invocation.running.is_none()
    {
        return Ok(());
    }
    let mut folders = Vec::from_iter(named);
    if named.is_none() {
        let cached = mounted.loader.cache.entries.iter().filter(|entry| entry.path.contains(SONAME));
        folders.extend(cached.map(|entry| path::parent(&entry.path)));
        if folders.is_empty() {
            folders.extend(shop.variable(LIBRARY_PATH).into_iter().flat_map(|list| list.split(':')));
        }
        folders.retain(|folder| has(folder, SONAME));
        if folders.is_empty() {
            let search = format!("it finds no {SONAME} in ld.so.cache or on {LIBRARY_PATH}, and looks nowhere else");
            return Err(missing("the driver's library", search));
        }
    }
    let by_soname = version(shop).is_none_or(|version| DATA.triton.links_by_soname.contains(&version));
    let name = if by_soname { SONAME } else { "libcuda.so" };
    let defaults = mounted.loader.libc(None);
    let of_linker = shop.stack.env.get("LIBRARY_PATH").into_iter().flat_map(|list| list.split(':'));
    let mut searched =
        folders.iter().copied().chain(of_linker).chain(defaults.default_folders.iter().map(String::as_str));
    let search = || format!("it links against {name}, which is not in {}", folders.join(" or "));
    searched.any(|folder| has(folder, name)).then_some(()).ok_or_else(|| missing("the driver's library", search()))
}

/// With no GPU named, the one for older GPUs.
pub fn ptxas(shop: Workshop, gpu: Option<&Capability>) -> Result<Option<CudaTool>, Missing> {
    let Some(version) = version(shop) else { return Ok(None) };
    let gpu = gpu.unwrap_or(&Capability::Nvidia(0));
    let Some(choice) = DATA.ptxas.iter().find(|it| it.triton.contains(&version) && gpu.is_among(&it.capabilities))
    else {
        return Ok(None);
    };
    let named = shop.variable(&choice.variable).map(str::to_owned);
    let of_conda = shop.packages.conda.contains_key("triton").then(|| path::join(&shop.python.prefix, "bin/ptxas"));
    let mut places = named.into_iter().chain(shop.matching(&choice.own)).chain(of_conda);
    let search = || format!("{} names none, and there is no {}", choice.variable, choice.own);
    let path = places.find_map(|it| shop.stack.which(&it)).ok_or_else(|| Missing::new("ptxas", search()))?;
    Ok(Some(CudaTool { path, variable: Some(&choice.variable) }))
}
