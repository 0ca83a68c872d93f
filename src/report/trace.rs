//! The searches and layers behind an image's stacks, for the HTML page.

use super::search::{SearchReport, answer};
use crate::assess::Assessment;
use crate::base::text::byte_size;
use crate::image::Layer;
use crate::nccl::{Nccl, load_in};

#[derive(Clone, Debug, Default)]
pub struct Traces {
    /// Each with the name that was asked for.
    pub searches: Vec<(String, SearchReport)>,
    /// Lowest first.
    pub layers: Vec<LayerRow>,
}

#[derive(Clone, Debug)]
pub struct LayerRow {
    pub digest: String,
    pub size: String,
    pub step: String,
    pub components: Vec<String>,
}

impl Traces {
    pub fn of(assessment: &Assessment) -> Self {
        let mounted = &assessment.reported().mounted;
        let view = &assessment.mounted.view;
        let searches = |nccl: &Nccl| {
            let name = nccl.library.as_ref().and_then(|library| library.installed.component.library.as_ref());
            let library = name.map_or_else(|| nccl.root.guess().clone(), |name| load_in(nccl, name));
            let loads =
                [&library].into_iter().chain(&nccl.net.failures).chain(nccl.net.opened.iter().map(|it| &it.load));
            loads.map(|load| (load.request.name.clone(), answer(mounted, &nccl.stack.name, load))).collect::<Vec<_>>()
        };
        let row = |layer: &Layer| LayerRow {
            digest: layer.blob.digest.short().to_owned(),
            size: byte_size(layer.blob.size),
            step: layer.step.clone().unwrap_or_default(),
            components: Vec::new(),
        };
        let mut layers: Vec<LayerRow> = view.origin.layers().iter().map(row).collect();
        for installed in mounted.inventory.installed.iter().filter(|installed| !installed.is_from_host()) {
            let name = installed.to_string();
            if let Some(row) = view.files.tree.layer(&installed.path).and_then(|at| layers.get_mut(at))
                && !row.components.contains(&name)
            {
                row.components.push(name);
            }
        }
        Self { searches: assessment.reported().nccl_stacks().flat_map(searches).collect(), layers }
    }
}
