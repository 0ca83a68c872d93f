//! Whether the libibverbs or the libfabric that a module got can drive a fabric.

use super::gap::{Gap, Lost, Need, from_environment, verbs_providers};
use super::libfabric::{LIBFABRIC, PROVIDER_LIST, allows, has_provider};
use super::verbs::{self, Provider};
use crate::base::path;
use crate::inventory::ComponentFile;
use crate::loader::{Mode, Process};
use crate::stack::Stack;
use crate::target::Fabric;

/// The library with this stem among what `user` needs. A wheel's copy has a hash after it.
pub fn linked(process: &Process, user: usize, stem: &str) -> Option<usize> {
    process.closure([user]).into_iter().find(|at| is_named(&process.objects[*at].path, stem))
}

pub fn is_named(file: &str, stem: &str) -> bool {
    path::file_name(file).strip_prefix(stem).is_some_and(|rest| rest.starts_with(['.', '-']))
}

/// `module` links libibverbs, or opens it by name.
pub fn verbs_gap(stack: &Stack, process: &Process, module: usize, fabric: &Fabric) -> Option<Gap> {
    let (process, library) = match linked(process, module, "libibverbs") {
        Some(library) => (process.clone(), library),
        None => match process.open(verbs::LIBRARY, module, Mode::Lazy) {
            load if load.is_ok() => (load.process, load.object?),
            load => return Some(Gap::unloaded(Lost::Fabric, verbs::LIBRARY, load)),
        },
    };
    let own = &process.objects[library];
    let gap = |name: &String| {
        let absent = || Gap::new(Lost::Fabric, format!("{} has no {name} provider", path::file_name(&own.path)));
        // The system's providers register with the system's libibverbs, so a renamed copy has only those that link it.
        if own.elf.soname.as_deref() != Some(verbs::LIBRARY) {
            let stem = format!("lib{name}");
            let mut providers = process.objects.iter().filter(|it| is_named(&it.path, &stem));
            return (!providers.any(|it| it.needs.iter().any(|(_, at)| *at == Some(library)))).then(absent);
        }
        match verbs::provider(&process, library, name, stack) {
            Provider::Loads(_) => None,
            Provider::NotNamed { folder } => Some(absent().line(format!("no file in {folder} names it"))),
            Provider::Fails(load) => Some(Gap { load: Some(load), ..absent() }),
        }
    };
    super::gap::unless_one_works(verbs_providers(fabric).iter().map(gap))
}

/// `module` links libfabric.
pub fn libfabric_gap(stack: &Stack, process: &Process, module: usize, need: Need) -> Option<Gap> {
    let provider = need.fabric?.libfabric_provider.as_ref()?;
    let library = ComponentFile::of(stack.files(), &process.objects[linked(process, module, LIBFABRIC)?])?;
    let gap = if !has_provider(process, &library, stack, provider) {
        Gap::new(Lost::Fabric, format!("{library} has no {provider} provider"))
    } else if !allows(stack, provider) {
        let gap = Gap::new(Lost::Fabric, format!("{PROVIDER_LIST} leaves out {provider}"));
        gap.under(from_environment(stack, PROVIDER_LIST)).mended_by(PROVIDER_LIST, provider)
    } else if need.gpu == Some("cuda") && library.shows_features() && !library.has_feature("cuda") {
        Gap::new(Lost::GpuMemoryInLibfabric, format!("{library} was built without CUDA support"))
    } else {
        return None;
    };
    Some(gap.line(format!("it gets {}", stack.files().with_origin(&library.path))))
}
