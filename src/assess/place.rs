//! The place that an image is judged for, with what the image and its form imply.

use crate::mount::{MountedImage, Origin, Scenario};
use crate::nccl::is_net_plugin;
use crate::target::{Place, Targets};

/// The place with what the image's form implies, and why it has a fabric that nobody named.
pub fn implied_by_form(targets: &Targets, origin: &Origin, named: &Place) -> (Place, Option<String>) {
    let fabric = match origin {
        Origin::Running { fabric_target, .. } if named.fabric.is_none() => fabric_target.as_deref(),
        _ => None,
    };
    let runtime = origin.runtime().filter(|_| !named.runtime_is_named);
    let own = named.names.iter().map(String::as_str);
    let names: Vec<String> = fabric.into_iter().chain(own).chain(runtime).map(str::to_owned).collect();
    let reason =
        fabric.map(|fabric| format!("judged for {fabric}, since no fabric was named and this node has such a NIC"));
    let place = targets.place(&names).ok().filter(|_| names != named.names);
    (as_found(targets, origin, place.unwrap_or_else(|| named.clone())), reason)
}

/// The place with the fabric whose plugin the image has, and that reason.
pub fn implied_by_plugin(targets: &Targets, mounted: &MountedImage) -> Option<(Place, String)> {
    let Scenario { place, invocation, .. } = &mounted.scenario;
    if place.fabric.is_some() || invocation.is_pod {
        return None;
    }
    let mut plugins = mounted.inventory.installed.iter().filter(|file| is_net_plugin(file));
    let (plugin, target) = plugins.find_map(|it| Some((it, it.component.plugin.as_ref()?.implies_target.as_ref()?)))?;
    let implied = targets.place(&[std::slice::from_ref(target), &place.names].concat()).ok()?;
    let reason = format!("judged for {target}, since no fabric was named and the image has {plugin}");
    Some((as_found(targets, &mounted.view.origin, implied), reason))
}

/// On a running system the runtime and the node have done their part, so none of it is supposed.
fn as_found(targets: &Targets, origin: &Origin, place: Place) -> Place {
    let Origin::Running { driver_version, .. } = origin else { return place };
    let Ok(running) = targets.place(&["running".into()]) else { return place };
    let driver_version = place.driver_version.or_else(|| driver_version.clone());
    Place { runtime: running.runtime, mounts: Vec::new(), libraries: Vec::new(), driver_version, ..place }
}
