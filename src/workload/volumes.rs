//! What a container finds at its volume mounts.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::spec::{ContainerSpec, Named, PodSpec, Volume, VolumeMount};
use super::store::{StoreKind, Stores};
use super::{Budget, Malformed, Spot};
use crate::base::path;
use crate::mount::Mount;

const MOUNT_LIMIT: usize = 256;
const VOLUME_LIMIT: usize = 1024;
/// For the files of one mounted ConfigMap.
const FILE_LIMIT: usize = 256;

fn volume<'a>(pod: &'a PodSpec, mount: &VolumeMount) -> Option<&'a Volume> {
    pod.volumes.iter().find(|volume| volume.name.0 == mount.name.0)
}

/// The node's path for each path at which it mounts one.
pub fn host_mounts(pod: &PodSpec, spec: &ContainerSpec) -> BTreeMap<String, String> {
    let paths = |mount: &VolumeMount| {
        let folder = &volume(pod, mount)?.host_path.as_ref()?.path.0;
        Some((path::clean(&mount.mount_path), path::clean(&format!("{folder}/{}", mount.sub_path))))
    };
    spec.volume_mounts.iter().filter_map(paths).collect()
}

/// Before any of the pod's mounts are looked at.
pub fn check_limits(pod: &PodSpec, spec: &ContainerSpec, at: &Spot) -> Result<(), Malformed> {
    match () {
        () if spec.volume_mounts.len() > MOUNT_LIMIT => {
            Err(at.below("volumeMounts").refuse(format!("there are more than the limit of {MOUNT_LIMIT}")))
        }
        () if pod.volumes.len() > VOLUME_LIMIT => {
            Err(at.refuse(format!("its pod has more than the limit of {VOLUME_LIMIT} volumes")))
        }
        () => Ok(()),
    }
}

/// Volumes go by their kind and not their name, which differs from pod to pod.
pub fn mounts(
    pod: &PodSpec,
    spec: &ContainerSpec,
    at: &Spot,
    stores: &Stores,
    budget: &mut Budget,
) -> Result<Vec<(String, Mount)>, Malformed> {
    let mut mounts = Vec::new();
    let mut in_order = Vec::from_iter(&spec.volume_mounts);
    in_order.sort_by_key(|mount| path::clean(&mount.mount_path));
    for mount in in_order {
        let target = path::clean(&mount.mount_path);
        let volume = volume(pod, mount);
        let writes_it = |other: &ContainerSpec| {
            !std::ptr::eq(other, spec)
                && other.volume_mounts.iter().any(|it| it.name.0 == mount.name.0 && !it.read_only)
        };
        let known = match volume.map(|volume| (volume.kind(), &volume.config_map)) {
            Some(("emptyDir", _)) if !pod.init_containers.iter().any(writes_it) => {
                Ok(vec![(target.clone(), Mount::EmptyFolder)])
            }
            Some((_, Some(named))) if mount.sub_path_expr.is_empty() => files(named, &mount.sub_path, &target, stores),
            _ => Err(None),
        };
        let unknown = |reason: Option<String>| {
            let reason = reason.unwrap_or_else(|| match volume.map(Volume::kind) {
                Some("emptyDir") => format!("an init container fills the volume at {target}"),
                Some(kind) => format!("a {kind} volume is mounted at {target}"),
                None => format!("a volume is mounted at {target}"),
            });
            vec![(target.clone(), Mount::Unknown(reason))]
        };
        for (path, mount) in known.unwrap_or_else(unknown) {
            budget.spend(path.len() + if let Mount::File(bytes) = &mount { bytes.len() } else { 0 }, at)?;
            mounts.push((path, mount));
        }
    }
    Ok(mounts)
}

/// The error is why its files are unknown, if there is more to say than that the ConfigMap cannot be seen.
fn files(named: &Named, sub_path: &str, target: &str, stores: &Stores) -> Result<Vec<(String, Mount)>, Option<String>> {
    let store = stores.get(&(StoreKind::ConfigMap, named.name.0.clone())).ok_or(None)?.as_deref();
    let keys = store.iter().flat_map(|store| store.values.keys().chain(store.binary.keys())).map(|key| (key, key));
    let chosen: Vec<(&String, &String)> = if named.items.is_empty() {
        keys.collect()
    } else {
        named.items.iter().map(|item| (&item.key.0, &item.path)).collect()
    };
    if store.is_none() && !named.optional {
        return Err(None);
    }
    if chosen.len() > FILE_LIMIT {
        return Err(Some(format!("the ConfigMap at {target} has more than the limit of {FILE_LIMIT} files")));
    }
    let shown = path::clean(sub_path);
    let file = |(key, name): (&String, &String)| {
        let bytes = store?.values.get(key).and_then(Option::as_ref).or(store?.binary.get(key))?;
        let name = Some(path::clean(name)).filter(|name| path::is_within(name, &shown))?;
        Some((path::clean(&format!("{target}/{}", &name[shown.len()..])), Mount::File(Arc::clone(bytes))))
    };
    Ok([(target.to_owned(), Mount::EmptyFolder)].into_iter().chain(chosen.into_iter().filter_map(file)).collect())
}
