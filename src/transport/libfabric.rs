//! libfabric's providers, and the variables that choose among them.

use crate::base::path;
use crate::inventory::ComponentFile;
use crate::launch::Settings;
use crate::loader::{Load, Mode, Process};

pub const LIBFABRIC: &str = "libfabric";
pub const PROVIDER_LIST: &str = "FI_PROVIDER";

/// Built in, or loadable as `lib<name>-fi.so`.
pub fn has_provider(process: &Process, libfabric: &ComponentFile, settings: &dyn Settings, name: &str) -> bool {
    let file = format!("lib{name}-fi.so");
    let mut places = match settings.value("FI_PROVIDER_PATH") {
        Some(list) => list
            .trim_start_matches('@')
            .split(':')
            .map(|entry| entry.strip_prefix('+').map_or_else(|| path::join(entry, &file), str::to_owned))
            .collect(),
        None => vec![file.clone(), format!("{}/libfabric/{file}", path::parent(&libfabric.path))],
    };
    places.retain(|place| place.ends_with(&file));
    libfabric.has_feature(name) || places.iter().any(|place| process.open(place, 0, Mode::Local).is_ok())
}

/// A leading `^` turns the whole list into exclusions.
pub fn allows(settings: &dyn Settings, provider: &str) -> bool {
    let names = |list: &str| list.split([',', ';']).any(|name| name.eq_ignore_ascii_case(provider));
    settings
        .value(PROVIDER_LIST)
        .filter(|list| !list.is_empty())
        .is_none_or(|list| list.strip_prefix('^').map_or_else(|| names(list), |excluded| !names(excluded)))
}

/// The `dlopen` of the CUDA runtime that it makes, if that fails.
pub fn failed_runtime(process: &Process, libfabric: &ComponentFile) -> Option<Load> {
    let name = libfabric.opens()?;
    let caller = process.objects.iter().position(|object| object.path == libfabric.path)?;
    Some(process.open(name, caller, Mode::Local)).filter(|load| !load.is_ok())
}
