//! `imglint inspect`: what an image holds, where each part came from, and which are live.

use std::collections::BTreeMap;

use serde::Serialize;

use super::image::ImageReport;
use crate::assess::Assessment;
use crate::base::path;
use crate::inventory::Component;
use crate::launch::is_relevant;
use crate::nccl::Nccl;

#[derive(Serialize)]
pub struct Inspection {
    #[serde(flatten)]
    pub image: ImageReport,
    pub user: String,
    /// The image's own.
    pub env: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub components: Vec<Part>,
    /// By file: the architectures of its GPU code.
    pub gpu_code: BTreeMap<String, Vec<String>>,
    /// By stack, then by the name that was asked for: the file that loads.
    pub libraries: BTreeMap<String, BTreeMap<String, String>>,
    /// The variables that bear on the stacks, from the launch and NCCL's config files.
    pub settings: BTreeMap<String, Sourced>,
}

#[derive(Serialize)]
pub struct Part {
    pub name: String,
    pub version: Option<String>,
    pub path: String,
    pub origin: Option<String>,
    /// The stacks that load it. For a Python package, the environments that have it.
    pub live_in: Vec<String>,
}

#[derive(Serialize, PartialEq, Eq)]
pub struct Sourced {
    pub value: String,
    pub source: String,
}

impl Inspection {
    pub fn new(image: ImageReport, assessment: &Assessment) -> Self {
        let mounted = &assessment.reported().mounted;
        let run = assessment.reported();
        let config = &mounted.view.config;
        let part = |name: &str, version: Option<String>, path: &str, live_in| Part {
            name: name.to_owned(),
            version,
            path: path.to_owned(),
            origin: mounted.files().tree.origin(path),
            live_in,
        };
        let live_in = |file: &str| {
            run.nccl_stacks()
                .filter(|nccl| nccl.objects().any(|object| object.path == file))
                .map(|nccl| nccl.stack.name.clone())
                .collect()
        };
        let mut components = Vec::new();
        for component in Component::all() {
            let files = mounted
                .inventory
                .of(&component.name)
                .filter(|installed| !installed.is_from_host() || !Vec::is_empty(&live_in(&installed.path)));
            let before = components.len();
            components.extend(files.map(|installed| {
                part(
                    &component.name,
                    installed.version.as_ref().map(ToString::to_string),
                    &installed.path,
                    live_in(&installed.path),
                )
            }));
            if components.len() == before {
                let packages =
                    mounted.inventory.pythons.iter().filter_map(|python| Some((python, python.package(component)?)));
                components.extend(packages.map(|(python, package)| {
                    part(
                        &component.name,
                        package.version.as_ref().map(ToString::to_string),
                        &package.info,
                        vec![python.name.clone()],
                    )
                }));
            }
        }
        let from_launch = run
            .launch
            .relevant()
            .map(|(name, value)| (name.clone(), Sourced { value: value.clone(), source: run.launch.source(name) }));
        let in_files =
            run.nccl_stacks().flat_map(|nccl| nccl.settings.values.iter()).filter(|(name, _)| is_relevant(name));
        let in_files = in_files.filter_map(|(name, setting)| {
            Some((name.clone(), Sourced { value: setting.value.clone(), source: setting.line.as_ref()?.place() }))
        });
        let loaded = |nccl: &Nccl| {
            nccl.searched()
                .map(|object| (path::file_name(&object.request.name).to_owned(), object.path.clone()))
                .collect()
        };
        let with_code = run.facts.iter().flat_map(|facts| &facts.kernels().packages).flat_map(|package| &package.files);
        let gpu_code = with_code
            .map(|file| (file.path.clone(), file.code.all().iter().map(ToString::to_string).collect()))
            .collect();
        Self {
            image,
            user: config.user.clone(),
            env: config.env.iter().cloned().collect(),
            labels: config.labels.clone(),
            components,
            gpu_code,
            libraries: run.nccl_stacks().map(|nccl| (nccl.stack.name.clone(), loaded(nccl))).collect(),
            settings: from_launch.chain(in_files).collect(),
        }
    }
}
