//! How NVSHMEM chooses and opens its transports (`host/transport/transport.cpp`).

use super::data::DATA;
use super::devices::{libfabric_gap, verbs_gap};
use super::gap::{Gap, Lost, Model, Need, from_environment, unless_one_works, verbs_providers};
use super::ucx::Ucx;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::version::Version;
use crate::launch::Settings;
use crate::loader::{Load, Mode, Process};
use crate::python::Packages;
use crate::rootfs::Files;
use crate::stack::Stack;
use crate::target::Fabric;

const REMOTE: &str = "NVSHMEM_REMOTE_TRANSPORT";
const PROVIDER: &str = "NVSHMEM_LIBFABRIC_PROVIDER";
const IBGDA: &str = "NVSHMEM_IB_ENABLE_IBGDA";
const MODULE: &str = "nvshmem_transport_";
const RELEASE_MARKER: &str = "NVSHMEM v";

pub struct Nvshmem {
    process: Process,
    /// The transports that it opens, each by its name.
    modules: Vec<(String, Load)>,
}

/// A wheel's file name does not have it.
pub fn nvshmem_release(files: &Files, library: &str) -> Option<Version> {
    let (real, elf) = files.elf(library)?;
    let elf = files.searched(&real, &elf, RELEASE_MARKER)?;
    elf.markers.iter().find_map(|marker| Version::parse(marker.strip_prefix(RELEASE_MARKER)?))
}

impl Nvshmem {
    pub fn of(stack: &Stack, packages: &Packages, process: &Process, library: usize) -> Self {
        let remote = stack.value(REMOTE).unwrap_or("ibrc").to_lowercase();
        let wants_ibgda = stack.value(IBGDA).is_some_and(|it| !it.starts_with(['0', 'n', 'N', 'f', 'F']))
            || packages.wheels.keys().any(|name| Glob::any(&DATA.nvshmem.use_ibgda, name));
        let names = (remote != "none").then_some(remote).into_iter().chain(wants_ibgda.then(|| "ibgda".to_owned()));
        let suffix = module_suffix(stack.files(), &process.objects[library].path);
        let mut nvshmem = Self { process: process.clone(), modules: Vec::new() };
        for name in names {
            let load = nvshmem.process.open(&format!("{MODULE}{name}.so.{suffix}"), library, Mode::Local);
            if load.is_ok() {
                nvshmem.process = load.process.clone();
            }
            nvshmem.modules.push((name, load));
        }
        nvshmem
    }
}

fn module_suffix(files: &Files, library: &str) -> String {
    let of_module =
        |name: &String| Some(name.strip_prefix(MODULE)?.split_once(".so.")?.1.split('.').next()?.to_owned());
    let of_release = || {
        let release = nvshmem_release(files, library)?;
        Some(DATA.nvshmem.module_suffixes.iter().find(|it| it.releases.contains(&release))?.suffix.clone())
    };
    files.list(path::parent(library)).iter().filter_map(of_module).max().or_else(of_release).unwrap_or_else(|| {
        files.doubt(format!("imglint does not know which transports {library} opens"));
        String::new()
    })
}

fn module_gap(stack: &Stack, name: &str, load: &Load, need: Need) -> Option<Gap> {
    let Some(module) = load.object.filter(|_| load.is_ok()) else {
        let gap = Gap::unloaded(Lost::Fabric, &format!("its transport {}", load.request.name), load.clone());
        let setting = from_environment(stack, if name == "ibgda" { IBGDA } else { REMOTE });
        // With no fabric in sight, only one that was asked for is missed.
        return Some(Gap { is_incidental: need.fabric.is_none() && setting.is_none(), ..gap.under(setting) });
    };
    let process = &load.process;
    if name == "ucx" {
        return Ucx::of(stack, process, module)?.gaps(stack, need).into_iter().next();
    }
    let fabric = need.fabric?;
    match (name, &fabric.libfabric_provider) {
        ("libfabric", Some(provider)) if stack.value(PROVIDER).unwrap_or("cxi") == provider => {
            libfabric_gap(stack, process, module, need)
        }
        ("libfabric", Some(provider)) => {
            let gap = Gap::new(Lost::Fabric, format!("{PROVIDER} is not {provider}"));
            Some(gap.under(from_environment(stack, PROVIDER)).mended_by(PROVIDER, provider))
        }
        ("libfabric", None) if !verbs_providers(fabric).is_empty() => None,
        (_, None) if !verbs_providers(fabric).is_empty() => verbs_gap(stack, process, module, fabric),
        _ => Some(wrong_transport(stack, &format!("its transport {name} does not drive it"), fabric)),
    }
}

fn wrong_transport(stack: &Stack, cause: &str, fabric: &Fabric) -> Gap {
    let setting = from_environment(stack, REMOTE);
    let is_deliberate = setting.is_some();
    let gap = Gap::new(Lost::Fabric, cause).under(setting);
    match &fabric.libfabric_provider {
        Some(provider) => gap
            .line(format!("{} needs the transport libfabric", fabric.title))
            .with_mend(&[(REMOTE, "libfabric"), (PROVIDER, provider)], is_deliberate),
        None if verbs_providers(fabric).is_empty() => Gap { is_incidental: true, ..gap },
        None => gap.overruled_by(&[(REMOTE, "ibrc")]),
    }
}

impl Model for Nvshmem {
    fn process(&self) -> &Process {
        &self.process
    }

    fn gaps(&self, stack: &Stack, need: Need) -> Vec<Gap> {
        let mut gaps = self.modules.iter().map(|(name, load)| module_gap(stack, name, load, need));
        let switched_off = || Some(wrong_transport(stack, &format!("{REMOTE} switches it off"), need.fabric?));
        Vec::from_iter(match &self.modules[..] {
            [] => switched_off(),
            // Kernels that are written for IBGDA have no other way.
            [.., (name, _)] if name == "ibgda" && need.fabric.is_some_and(|it| it.libfabric_provider.is_none()) => {
                gaps.next_back().flatten()
            }
            _ => unless_one_works(gaps),
        })
    }
}
