//! One cell of the readiness table: how a stack would do on a fabric.

use serde::{Deserialize, Serialize};

use super::net::{NET_NAME, Outcome, Plugin};
use super::settings::NcclSettings;
use super::state::Nccl;
use super::verbs::verbs_fault;
use crate::target::Fabric;
use crate::transport::{LIBFABRIC, allows, has_provider};

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Readiness {
    Fails,
    TcpFallback,
    WrongPlugin,
    /// A transport reaches the fabric, but only from the host's memory.
    HostMemory,
    Unknown,
    Ready,
    #[serde(rename(serialize = "ready"))]
    ReadyWithPlugin,
    #[serde(rename(serialize = "ready"))]
    ReadyWithHostPlugin,
}

impl Readiness {
    /// Unknown if a doubt stands behind it.
    pub fn of(nccl: &Nccl, fabric: &Fabric) -> Self {
        let (cell, doubts) = nccl.process.guess().loader.files.doubts.during(|| Self::guess(nccl, fabric));
        if doubts.is_empty() { cell } else { Self::Unknown }
    }

    fn guess(nccl: &Nccl, fabric: &Fabric) -> Self {
        if !nccl.root.is_ok() {
            return Self::Fails;
        }
        let selected = nccl.net.selected();
        let asked = nccl.settings.get(NET_NAME).map(str::to_lowercase);
        let tcp = if asked.as_ref().is_some_and(|name| name != "socket") && (selected.is_none() || !fabric.built_in) {
            Self::Fails
        } else {
            Self::TcpFallback
        };
        match selected.map(|plugin| (plugin, plugin.serves(fabric))) {
            _ if nccl.net.outcome() == Outcome::Fails && asked.as_deref() != Some("ib") => Self::Fails,
            Some((_, None)) => Self::Unknown,
            Some((_, Some(false))) if fabric.built_in => Self::WrongPlugin,
            Some((_, Some(false))) => tcp,
            Some((plugin, _))
                if lacks_libfabric_provider(plugin, &nccl.settings, fabric) || verbs_fault(nccl, fabric).is_some() =>
            {
                Self::TcpFallback
            }
            Some((plugin, _)) if plugin.installed.as_ref().is_some_and(|installed| installed.is_from_host()) => {
                Self::ReadyWithHostPlugin
            }
            Some(_) => Self::ReadyWithPlugin,
            None if !fabric.built_in
                || asked.as_deref() == Some("socket")
                || nccl.settings.is_on("NCCL_IB_DISABLE")
                || verbs_fault(nccl, fabric).is_some() =>
            {
                tcp
            }
            None => Self::Ready,
        }
    }

    pub fn is_ready(self) -> bool {
        self >= Self::Ready
    }

    pub fn words(self) -> &'static str {
        [
            "fails",
            "TCP fallback",
            "wrong plugin",
            "host memory only",
            "unknown",
            "ready",
            "ready, with plugin",
            "ready, plugin from the node",
        ][self as usize]
    }
}

pub fn lacks_libfabric_provider(plugin: &Plugin, settings: &NcclSettings, fabric: &Fabric) -> bool {
    let both = fabric.libfabric_provider.as_ref().zip(plugin.dependency(LIBFABRIC));
    both.is_some_and(|(name, libfabric)| {
        !has_provider(&plugin.load.process, &libfabric, settings, name) || !allows(settings, name)
    })
}
