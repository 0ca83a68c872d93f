//! What a container finds at its volume mounts.

use std::sync::Arc;

use super::spec::{ContainerSpec, Named, PodSpec, Volume, VolumeMount};
use super::{Budget, Malformed, Spot, StoreKind, Stores};
use crate::base::path;
use crate::stack::Mount;

const MOUNT_LIMIT: usize = 256;

fn volume<'a>(pod: &'a PodSpec, mount: &VolumeMount) -> Option<&'a Volume> {
    pod.volumes.iter().find(|volume| volume.name.0 == mount.name.0)
}

/// The paths at which it mounts folders of the node.
pub fn host_mounts(pod: &PodSpec, spec: &ContainerSpec) -> Vec<String> {
    let is_hosts = |mount: &&VolumeMount| volume(pod, mount).is_some_and(|volume| volume.kind() == "hostPath");
    spec.volume_mounts.iter().take(MOUNT_LIMIT).filter(is_hosts).map(|mount| path::clean(&mount.mount_path)).collect()
}

/// Volumes go by their kind and not their name, which differs from pod to pod.
pub fn mounts(
    pod: &PodSpec,
    spec: &ContainerSpec,
    at: &Spot,
    stores: &Stores,
    budget: &mut Budget,
) -> Result<Vec<(String, Mount)>, Malformed> {
    if spec.volume_mounts.len() > MOUNT_LIMIT {
        return Err(at.below("volumeMounts").refuse(format!("there are more than the limit of {MOUNT_LIMIT}")));
    }
    let (mut mounts, mut in_order) = (Vec::new(), Vec::from_iter(&spec.volume_mounts));
    in_order.sort_by_key(|mount| path::clean(&mount.mount_path));
    for mount in in_order {
        let (target, volume) = (path::clean(&mount.mount_path), volume(pod, mount));
        let writes_it = |other: &ContainerSpec| {
            !std::ptr::eq(other, spec)
                && other.volume_mounts.iter().take(MOUNT_LIMIT).any(|it| it.name.0 == mount.name.0 && !it.read_only)
        };
        let known = match volume.map(|volume| (volume.kind(), &volume.config_map)) {
            Some(("emptyDir", _)) if !pod.init_containers.iter().any(writes_it) => {
                Some(vec![(target.clone(), Mount::EmptyFolder)])
            }
            Some((_, Some(named))) if mount.sub_path_expr.is_empty() => files(named, &mount.sub_path, &target, stores),
            _ => None,
        };
        let unknown = || {
            let reason = match volume.map(Volume::kind) {
                Some("emptyDir") => format!("an init container fills the volume at {target}"),
                Some(kind) => format!("a {kind} volume is mounted at {target}"),
                None => format!("a volume is mounted at {target}"),
            };
            vec![(target.clone(), Mount::Unknown(reason))]
        };
        for (path, mount) in known.unwrap_or_else(unknown) {
            budget.spend(path.len() + if let Mount::File(bytes) = &mount { bytes.len() } else { 0 }, at)?;
            mounts.push((path, mount));
        }
    }
    Ok(mounts)
}

/// `None` when the ConfigMap cannot be seen.
fn files(named: &Named, sub_path: &str, target: &str, stores: &Stores) -> Option<Vec<(String, Mount)>> {
    let store = stores.get(&(StoreKind::ConfigMap, named.name.0.clone()))?.as_deref();
    let keys = store.iter().flat_map(|store| store.values.keys().chain(store.binary.keys())).map(|key| (key, key));
    let chosen: Vec<(&String, &String)> = if named.items.is_empty() {
        keys.collect()
    } else {
        named.items.iter().map(|item| (&item.key.0, &item.path)).collect()
    };
    if store.is_none() && !named.optional || chosen.len() > MOUNT_LIMIT {
        return None;
    }
    let shown = path::clean(sub_path);
    let file = |(key, name): (&String, &String)| {
        let bytes = store?.values.get(key).and_then(Option::as_ref).or(store?.binary.get(key))?;
        let name = Some(path::clean(name)).filter(|name| path::is_within(name, &shown))?;
        Some((path::clean(&format!("{target}/{}", &name[shown.len()..])), Mount::File(Arc::clone(bytes))))
    };
    Some([(target.to_owned(), Mount::EmptyFolder)].into_iter().chain(chosen.into_iter().filter_map(file)).collect())
}
