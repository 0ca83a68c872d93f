//! Combining targets into one place.

use anyhow::{Result, bail, ensure};

use super::{Fabric, Gpu, Hardware, HostLibrary, Runtime, Target};
use crate::base::explained::helped;
use crate::base::text::unknown_name;
use crate::base::version::Version;

const DEFAULT_RUNTIME: &str = "nvidia";

#[derive(Clone, Debug)]
pub struct Place {
    /// The targets as they were named.
    pub names: Vec<String>,
    pub fabric: Option<Fabric>,
    pub gpu: Option<Gpu>,
    pub architecture: Option<String>,
    pub instance: Option<Hardware>,
    pub runtime: Runtime,
    pub runtime_is_named: bool,
    pub driver_version: Option<Version>,
    pub mounts: Vec<String>,
    pub libraries: Vec<HostLibrary>,
}

impl Place {
    pub fn label(&self) -> String {
        if self.names.is_empty() { self.runtime.name.clone() } else { self.names.join(",") }
    }
}

/// Every known target. A later one replaces an earlier one of its name.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    known: Vec<Target>,
    /// It replaces that of any place.
    pub driver_version: Option<Version>,
}

impl Targets {
    /// A GPU with no capability has that of the known one of its name.
    pub fn add(&mut self, mut target: Target) {
        if let Some(gpu) = target.gpu.as_mut().filter(|gpu| gpu.capability.is_none()) {
            let mut known = self.known.iter().filter_map(|known| known.gpu.as_ref());
            gpu.capability = known.find(|known| known.name == gpu.name).and_then(|known| known.capability.clone());
        }
        self.known.retain(|known| known.name.get_ref() != target.name.get_ref());
        self.known.push(target);
    }

    pub fn all(&self) -> &[Target] {
        &self.known
    }

    pub fn get(&self, name: &str) -> Result<&Target, String> {
        let found = self.known.iter().find(|target| target.name.get_ref().eq_ignore_ascii_case(name));
        found
            .ok_or_else(|| unknown_name("target", name, self.known.iter().map(|target| target.name.get_ref().as_str())))
    }

    /// A fact that is named beats one that is implied. Two at the same remove must agree.
    pub fn place(&self, names: &[String]) -> Result<Place> {
        let get =
            |name: &str| self.get(name).map_err(|unknown| helped(unknown, "`imglint rules --targets` lists them"));
        let mut chosen: Vec<(usize, &Target)> = names.iter().map(|name| Ok((0, get(name)?))).collect::<Result<_>>()?;
        let mut next = 0;
        while let Some(&(remove, target)) = chosen.get(next) {
            next += 1;
            for implied in &target.implies {
                let implied = get(implied.get_ref())?;
                if chosen.iter().all(|(_, known)| !std::ptr::eq(*known, implied)) {
                    chosen.push((remove + 1, implied));
                }
            }
        }
        let runtime_is_named = chosen.iter().any(|(_, target)| target.runtime.is_some());
        chosen.push((usize::MAX, get(DEFAULT_RUNTIME)?));
        let Some(runtime) =
            fact(&chosen, "runtime", |target| target.runtime.as_ref().map(|it| (it.name.as_str(), it)))?
        else {
            bail!("no target names a runtime")
        };
        Ok(Place {
            names: names.to_vec(),
            fabric: fact(&chosen, "fabric", |target| target.fabric.as_ref().map(|it| (it.name.as_str(), it)))?,
            gpu: fact(&chosen, "GPU", |target| target.gpu.as_ref().map(|it| (it.name.as_str(), it)))?,
            architecture: fact(&chosen, "CPU", |target| {
                target.architecture.as_ref().map(|it| (it.get_ref().as_str(), it.get_ref()))
            })?,
            instance: fact(&chosen, "instance type", |target| {
                target.instance.as_ref().map(|it| (it.name.as_str(), it))
            })?,
            driver_version: self.driver_version.clone().or(fact(&chosen, "driver version", |target| {
                target.driver_version.as_ref().map(|it| (it.as_str(), it))
            })?),
            runtime,
            runtime_is_named,
            mounts: chosen.iter().flat_map(|(_, target)| target.mounts.clone()).collect(),
            libraries: chosen.iter().flat_map(|(_, target)| target.library.clone()).collect(),
        })
    }
}

fn fact<'a, T: Clone + 'a>(
    chosen: &[(usize, &'a Target)],
    what: &str,
    get: impl Fn(&'a Target) -> Option<(&'a str, &'a T)>,
) -> Result<Option<T>> {
    let mut stated = chosen.iter().filter_map(|&(remove, target)| Some((remove, get(target)?)));
    let Some((nearest, (name, value))) = stated.next() else { return Ok(None) };
    for (remove, (other, _)) in stated {
        ensure!(
            remove != nearest || other == name,
            helped(
                format!("one place cannot have both {name} and {other} as its {what}"),
                "repeat --target to judge several places"
            )
        );
    }
    Ok(Some(value.clone()))
}
