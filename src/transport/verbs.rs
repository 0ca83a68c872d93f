//! libibverbs, and how it finds a provider for a NIC (rdma-core's `dynamic_driver.c`).

use crate::base::path;
use crate::launch::Settings;
use crate::loader::{Load, Mode, Process};

pub const LIBRARY: &str = "libibverbs.so.1";

/// The place in `process` of the libibverbs that is loaded.
pub fn loaded(process: &Process) -> Option<usize> {
    process.objects.iter().position(|object| object.elf.soname.as_deref() == Some(LIBRARY))
}

pub enum Provider {
    Loads(Box<Process>),
    /// Neither a variable nor a file in this folder names it.
    NotNamed {
        folder: String,
    },
    /// The last `dlopen` that was tried, or the one that got furthest.
    Fails(Box<Load>),
}

pub fn provider(process: &Process, verbs: usize, name: &str, settings: &dyn Settings) -> Provider {
    let files = &process.loader.files;
    let library = &process.objects[verbs];
    // A provider that something links, as libfabric does libefa, registers itself.
    if process.objects.iter().any(|object| object.elf.soname == Some(format!("lib{name}.so.1"))) {
        return Provider::Loads(Box::new(process.clone()));
    }
    let markers = || library.elf.markers.iter().filter(|marker| !marker.contains(' '));
    let folder = markers()
        .filter(|marker| marker.ends_with("/libibverbs.d"))
        .find_map(|marker| Some(&marker[marker.find('/')?..]))
        .unwrap_or("/etc/libibverbs.d");
    let texts: Vec<String> =
        files.list(folder).iter().filter_map(|file| files.text(&path::join(folder, file))).collect();
    let configured = texts.iter().flat_map(|text| text.split('\n')).filter_map(|line| {
        let (directive, rest) = line.trim_start_matches([' ', '\t']).split_once([' ', '\t'])?;
        rest.split([' ', '\t']).find(|word| !word.is_empty()).filter(|_| directive == "driver")
    });
    let listed = settings
        .value("RDMAV_DRIVERS")
        .or(settings.value("IBV_DRIVERS"))
        .into_iter()
        .flat_map(|list| list.split([':', ';']));
    let Some(entry) = listed
        .chain(configured)
        .find(|entry| *entry == name || entry.starts_with('/') && entry.ends_with(&format!("/lib{name}")))
    else {
        return Provider::NotNamed { folder: folder.to_owned() };
    };
    let private = || {
        library
            .elf
            .versions
            .iter()
            .find_map(|version| Some(format!("-rdmav{}.so", version.name.strip_prefix("IBVERBS_PRIVATE_")?)))
    };
    let Some(suffix) = markers().find_map(|marker| Some(marker.split_once("%s")?.1.to_owned())).or_else(private) else {
        files.doubt(format!("{} does not say which providers it loads", library.path));
        return Provider::NotNamed { folder: folder.to_owned() };
    };
    let compiled_in = markers().find_map(|marker| Some(marker[marker.find('/')?..].split_once("/lib%s")?.0.to_owned()));
    let providers = compiled_in.unwrap_or_else(|| path::join(path::parent(&library.path), "libibverbs"));
    let open = |file: String| process.open(&file, verbs, Mode::Local);
    let mut load = open(if entry.starts_with('/') {
        format!("{entry}{suffix}")
    } else {
        format!("{providers}/lib{name}{suffix}")
    });
    if !load.is_ok() && !entry.starts_with('/') {
        load = Some(open(format!("lib{name}{suffix}")))
            .filter(|searched| searched.is_ok() || load.request.decisive().is_none())
            .unwrap_or(load);
    }
    if load.is_ok() { Provider::Loads(Box::new(load.process)) } else { Provider::Fails(Box::new(load)) }
}
