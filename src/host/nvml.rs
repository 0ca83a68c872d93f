//! What only NVIDIA's management library can tell. These types are part of the capture format.

use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

/// More than any GPU has.
const LINKS: u32 = 36;

#[derive(Clone, Serialize, Deserialize)]
pub struct Nvml {
    /// Why it told nothing, or not all.
    pub failure: Option<String>,
    pub driver: Option<String>,
    pub gpus: Vec<NvmlGpu>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NvmlGpu {
    pub address: String,
    pub model: Option<String>,
    /// Such as `9.0`.
    pub capability: Option<String>,
    pub persistence: Option<bool>,
    pub is_busy: bool,
    /// The PCIe link's generation and width, now and at best.
    pub link: Option<[u32; 4]>,
    /// The address at the far end of each NVLink that is up. It is empty when that is not told.
    pub nvlinks: Vec<String>,
}

impl Nvml {
    pub fn missing(cause: String) -> Self {
        Self { failure: Some(cause), driver: None, gpus: Vec::new() }
    }

    pub fn ask() -> Self {
        let nvml = match nvml_wrapper::Nvml::init() {
            Ok(nvml) => nvml,
            Err(NvmlError::LibloadingError(_)) => return Self::missing("libnvidia-ml.so.1 cannot be loaded".into()),
            Err(error) => return Self::missing(format!("NVML does not start: {error}")),
        };
        let gpu = |index: u32| -> Result<NvmlGpu, NvmlError> {
            let device = nvml.device_by_index(index)?;
            let link = || {
                let now = (device.current_pcie_link_gen().ok()?, device.current_pcie_link_width().ok()?);
                Some([now.0, now.1, device.max_pcie_link_gen().ok()?, device.max_pcie_link_width().ok()?])
            };
            let up = (0..LINKS)
                .map(|number| device.link_wrapper_for(number))
                .filter(|link| link.is_active().unwrap_or(false));
            Ok(NvmlGpu {
                address: address(&device.pci_info()?.bus_id),
                model: device.name().ok(),
                capability: device.cuda_compute_capability().ok().map(|it| format!("{}.{}", it.major, it.minor)),
                persistence: device.is_in_persistent_mode().ok(),
                is_busy: device.utilization_rates().is_ok_and(|rates| rates.gpu >= 50),
                link: link(),
                nvlinks: up
                    .map(|link| link.remote_pci_info().map(|far| address(&far.bus_id)).unwrap_or_default())
                    .collect(),
            })
        };
        let gpus: Vec<_> =
            nvml.device_count().map_or_else(|error| vec![Err(error)], |count| (0..count).map(gpu).collect());
        let failure =
            gpus.iter().find_map(|gpu| gpu.as_ref().err()).map(|error| format!("NVML cannot reach a GPU: {error}"));
        Self { failure, driver: nvml.sys_driver_version().ok(), gpus: gpus.into_iter().flatten().collect() }
    }
}

/// NVML writes eight digits for the domain, in upper case, and sysfs four.
fn address(bus_id: &str) -> String {
    let (domain, rest) = bus_id.split_once(':').unwrap_or_default();
    format!("{:0>4}:{rest}", domain.trim_start_matches('0')).to_lowercase()
}
