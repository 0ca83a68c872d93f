//! How NIXL finds its backends (`core/nixl_plugin_manager.cpp`).

use super::data::DATA;
use super::devices::{libfabric_gap, linked};
use super::gap::{Gap, Lost, Model, Need, from_environment};
use super::ucx::Ucx;
use crate::base::path;
use crate::launch::Settings;
use crate::loader::{Load, Mode, Process};
use crate::stack::Stack;

const FOLDER_VARIABLE: &str = "NIXL_PLUGIN_DIR";

pub struct Nixl {
    process: Process,
    library: usize,
    /// Its default backend, or the load that failed.
    pub ucx: Result<Ucx, Box<Load>>,
}

impl Nixl {
    pub fn of(stack: &Stack, process: &Process, library: usize) -> Self {
        let ucx = Ucx::of(stack, process, library).ok_or(()).or_else(|()| {
            let load = open_backend(stack, process, library, "UCX");
            let ucx = load.object.filter(|_| load.is_ok()).and_then(|plugin| Ucx::of(stack, &load.process, plugin));
            ucx.ok_or_else(|| Box::new(load))
        });
        Self { process: ucx.as_ref().map_or(process, Ucx::process).clone(), library, ucx }
    }

    /// The plugin for libfabric, or NIXL itself if that has it built in.
    pub fn open_libfabric(&self, stack: &Stack) -> Load {
        match linked(&self.process, self.library, "libfabric") {
            Some(_) => self.process.open(&self.process.objects[self.library].opened, 0, Mode::Local),
            None => open_backend(stack, &self.process, self.library, "LIBFABRIC"),
        }
    }

    fn unloaded(&self, stack: &Stack, lost: Lost, load: &Load) -> Gap {
        let name = path::file_name(&load.request.name);
        let gap = Gap::unloaded(lost, &format!("its backend {name}"), load.clone());
        let gap = gap.under(from_environment(stack, FOLDER_VARIABLE));
        // The one nearest to the library is the most likely to be of its build.
        let own = &self.process.objects[self.library].path;
        let mut copies: Vec<_> =
            stack.mounted.inventory.paths_named(name).iter().filter(|_| load.object.is_none()).collect();
        copies.sort_by_key(|copy| (!path::is_within(copy, path::parent(own)), copy.contains("-packages/")));
        copies.into_iter().take(3).fold(gap, |gap, copy| {
            gap.line(format!("the image has {copy}")).mended_by(FOLDER_VARIABLE, path::parent(copy))
        })
    }
}

/// A folder that the variable names takes the place of the one beside the library.
fn open_backend(stack: &Stack, process: &Process, library: usize, name: &str) -> Load {
    let beside = || path::join(path::parent(&process.objects[library].opened), "plugins");
    let folder = stack.value(FOLDER_VARIABLE).map_or_else(beside, str::to_owned);
    process.open(&format!("{}/libplugin_{name}.so", folder.trim_end_matches('/')), library, Mode::Local)
}

/// Rust's bindings open the C library by its bare name.
fn stub_gap(stack: &Stack) -> Option<Gap> {
    let files = stack.files();
    let name = &DATA.nixl.c_library;
    let sites = &stack.python.as_ref()?.sites;
    let patterns = sites.iter().flat_map(|site| DATA.nixl.opened_by.iter().map(move |it| format!("{site}/{it}")));
    patterns.flat_map(|pattern| files.glob(&pattern)).find_map(|module| {
        let (real, elf) = files.elf(&module)?;
        files.searched(&real, &elf, name).filter(|elf| elf.has_marker(name) && !elf.needed.contains(name))?;
        let user = stack.start.process.open(&module, 0, Mode::Lazy);
        let load = Some(user.process.open(name, user.object?, Mode::Local)).filter(|load| !load.is_ok())?;
        let gap = Gap::unloaded(Lost::Everything, name, load);
        Some(gap.line(format!("{module} opens it by name, and runs as a stub without it")))
    })
}

impl Model for Nixl {
    fn process(&self) -> &Process {
        &self.process
    }

    fn gaps(&self, stack: &Stack, need: Need) -> Vec<Gap> {
        let by_ucx = match &self.ucx {
            Ok(ucx) => ucx.gaps(stack, need),
            Err(load) => vec![self.unloaded(stack, Lost::Everything, load)],
        };
        let is_for_libfabric = need.fabric.is_some_and(|fabric| fabric.libfabric_provider.is_some());
        let gaps = match (is_for_libfabric && !by_ucx.is_empty()).then(|| self.open_libfabric(stack)) {
            None => by_ucx,
            Some(load) => Vec::from_iter(match load.object.filter(|_| load.is_ok()) {
                Some(plugin) => libfabric_gap(stack, &load.process, plugin, need),
                None => Some(self.unloaded(stack, Lost::Fabric, &load)),
            }),
        };
        stub_gap(stack).into_iter().chain(gaps).collect()
    }
}
