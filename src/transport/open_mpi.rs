//! Which components Open MPI has, and which of them reach a fabric (`opal/mca/base/mca_base_component_find.c`).

use super::devices::{libfabric_gap, linked, verbs_gap};
use super::gap::{Gap, Lost, Model, Need, from_environment, unless_one_works, verbs_providers};
use super::mca::{Mca, PREFIX_VARIABLE};
use super::ucx::Ucx;
use crate::base::path;
use crate::loader::{Fault, Load, Mode, Process};
use crate::stack::Stack;

/// Those that move messages. Open MPI stops if a list names a component that it does not find.
const FRAMEWORKS: [&str; 3] = ["pml", "mtl", "btl"];
const CUDA_SUPPORT: &str = "opal_cuda_support";

pub struct OpenMpi {
    process: Process,
    /// The places of libmpi and libopen-pal.
    libraries: [usize; 2],
    mca: Mca,
}

impl OpenMpi {
    pub fn of(stack: &Stack, process: &Process, library: usize) -> Option<Self> {
        let base = linked(process, library, "libopen-pal")?;
        let mca = Mca::of(stack, &process.objects[base].path)?;
        // Components take their symbols from it.
        let process = process.open(&process.objects[library].opened, 0, Mode::Global).process;
        Some(Self { process, libraries: [library, base], mca })
    }

    /// From release 5 on, most are linked into its libraries.
    fn open(&self, stack: &Stack, framework: &str, name: &str) -> Result<(Process, usize), Box<Load>> {
        let has = |at: &usize, name: &str| {
            self.process.objects[*at].elf.exports(&format!("mca_{framework}_{name}_component"))
        };
        // Release 5 still knows its shared memory by the old name.
        if let Some(library) = self.libraries.iter().find(|at| has(at, name) || name == "vader" && has(at, "sm")) {
            return Ok((self.process.clone(), *library));
        }
        let load = self.process.open(&self.mca.file_of(stack, framework, name), self.libraries[1], Mode::Lazy);
        match load.object.filter(|_| load.faults.iter().all(|fault| self.is_met_by_others(stack, fault))) {
            Some(component) => Ok((load.process, component)),
            None => Err(Box::new(load)),
        }
    }

    /// Components are opened globally, so one may use a common library that only another links.
    fn is_met_by_others(&self, stack: &Stack, fault: &Fault) -> bool {
        let Fault::Symbols { names, .. } = fault else { return false };
        let folder = path::parent(&self.process.objects[self.libraries[1]].path);
        let common = stack.files().glob(&format!("{folder}/libmca_common_*.so*"));
        let common: Vec<_> = common.iter().filter_map(|file| stack.files().elf(file)).collect();
        names.iter().all(|name| common.iter().any(|(_, elf)| elf.exports(name)))
    }

    fn unloaded(&self, stack: &Stack, lost: Lost, framework: &str, load: Load) -> Gap {
        let what = format!("its component {}", path::file_name(&load.request.name));
        Gap::unloaded(lost, &what, load).under(self.mca.parameter(stack, framework))
    }

    fn start_gap(&self, stack: &Stack) -> Option<Gap> {
        let moved = || {
            let load = self.open(stack, "pml", "ob1").err().filter(|load| load.object.is_none())?;
            let home = path::parent(path::parent(&self.process.objects[self.libraries[1]].path));
            let gap = Gap::new(Lost::Everything, format!("it looks for its components below {}", self.mca.prefix));
            let gap = Gap { load: Some(load), ..gap }.under(from_environment(stack, PREFIX_VARIABLE));
            Some(gap.mended_by(PREFIX_VARIABLE, home))
        };
        let asked = |framework: &&str| {
            let load =
                self.mca.asked_for(stack, framework).iter().find_map(|it| self.open(stack, framework, it).err())?;
            Some(self.unloaded(stack, Lost::Everything, framework, *load))
        };
        let without_cuda = || {
            let setting = self.mca.parameter(stack, CUDA_SUPPORT).filter(|_| self.mca.is_on(stack, CUDA_SUPPORT))?;
            let name = setting.0.clone();
            let gap = Gap::new(Lost::Everything, format!("{CUDA_SUPPORT} is on, and it was built without CUDA"));
            (!self.has_cuda(stack)).then(|| gap.under(Some(setting)).overruled_by(&[(&name, "0")]))
        };
        // The others are opened only below the messaging layer that uses them.
        let in_use = ["", "cm", "ob1"].map(|pml| pml.is_empty() || self.mca.allows(stack, "pml", pml));
        let mut frameworks = FRAMEWORKS.iter().zip(in_use).filter(|(_, is_used)| *is_used);
        moved().or_else(|| frameworks.find_map(|(framework, _)| asked(framework))).or_else(without_cuda)
    }

    fn has_cuda(&self, stack: &Stack) -> bool {
        self.process.objects[self.libraries[1]].elf.exports("opal_cuda_memcpy")
            || self.open(stack, "accelerator", "cuda").err().is_none_or(|load| load.object.is_some())
    }

    /// One way to the fabric. `None` if the settings or the build leave it out.
    fn way(&self, stack: &Stack, pml: &str, (framework, name): (&str, &str), need: Need) -> Option<Option<Gap>> {
        if !self.mca.allows(stack, "pml", pml) || !self.mca.allows(stack, framework, name) {
            return None;
        }
        let gap = match self.open(stack, framework, name) {
            Err(load) if load.object.is_none() => return None,
            Err(load) => Some(self.unloaded(stack, Lost::Fabric, framework, *load)),
            Ok((process, component)) => match name {
                "ucx" => Ucx::of(stack, &process, component)?.gaps(stack, need).into_iter().next(),
                "ofi" => libfabric_gap(stack, &process, component, need),
                _ => verbs_gap(stack, &process, component, need.fabric?),
            },
        };
        Some(gap.map(|gap| Gap { is_incidental: gap.is_incidental || !self.asks_for(stack, framework, name), ..gap }))
    }

    fn asks_for(&self, stack: &Stack, framework: &str, name: &str) -> bool {
        self.mca.asked_for(stack, framework).iter().any(|it| it == name)
    }
}

impl Model for OpenMpi {
    fn process(&self) -> &Process {
        &self.process
    }

    /// Most jobs only start under MPI, and move their data with NCCL. So the fabric counts where a setting asks for it.
    fn gaps(&self, stack: &Stack, need: Need) -> Vec<Gap> {
        if let Some(gap) = self.start_gap(stack) {
            return vec![gap];
        }
        let need = Need { gpu: need.gpu.filter(|_| self.mca.is_on(stack, CUDA_SUPPORT)), ..need };
        let by_libfabric = need.fabric.is_some_and(|it| it.libfabric_provider.is_some());
        let by_verbs = !by_libfabric && need.fabric.is_some_and(|it| !verbs_providers(it).is_empty());
        let ways = [
            (by_verbs || self.asks_for(stack, "pml", "ucx"), "ucx", ("pml", "ucx")),
            (by_libfabric, "cm", ("mtl", "ofi")),
            (by_libfabric, "ob1", ("btl", "ofi")),
            (by_verbs && self.asks_for(stack, "btl", "openib"), "ob1", ("btl", "openib")),
        ];
        let tried = ways.into_iter().filter(|way| way.0).filter_map(|(_, pml, it)| self.way(stack, pml, it, need));
        let none =
            need.fabric.map(|_| Gap::new(Lost::Fabric, "it has no component for it, or its settings leave that out"));
        Vec::from_iter(unless_one_works(tried.chain(none.map(|gap| Some(Gap { is_incidental: true, ..gap })))))
    }
}
