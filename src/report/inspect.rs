//! `imglint inspect`: what an image holds, where each part came from, and which are live.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::coverage::print;
use super::model::ImageReport;
use super::page::{BOLD, DIM, GOOD, PLAIN, Page};
use super::text::header;
use crate::base::path;
use crate::base::text::{listed, shortened};
use crate::lint::{Assessment, Linter, Subject};
use crate::stack::{Component, Stack, is_relevant};

#[derive(Serialize)]
pub struct Inspection {
    #[serde(flatten)]
    pub image: ImageReport,
    pub user: String,
    /// The image's own.
    pub env: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub components: Vec<Part>,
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
    pub fn new(linter: &Linter, name: &str, subject: &Subject, assessment: &Assessment) -> Self {
        let mounted = &assessment.reported().mounted;
        let run = assessment.reported();
        let config = &subject.image.config;
        let part = |name: &str, version: Option<String>, path: &str, live_in| Part {
            name: name.to_owned(),
            version,
            path: path.to_owned(),
            origin: mounted.files().tree.origin(path),
            live_in,
        };
        let live_in = |file: &str| {
            run.stacks
                .iter()
                .filter(|stack| stack.objects().any(|object| object.path == file))
                .map(|stack| stack.name.clone())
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
        let from_launch = run.launch.relevant().map(|(name, value)| {
            (name.clone(), Sourced { value: value.clone(), source: run.launch.source(name).to_owned() })
        });
        let in_files =
            run.stacks.iter().flat_map(|stack| stack.settings.values.iter()).filter(|(name, _)| is_relevant(name));
        let in_files = in_files.filter_map(|(name, setting)| {
            Some((name.clone(), Sourced { value: setting.value.clone(), source: setting.line.as_ref()?.place() }))
        });
        let loaded = |stack: &Stack| {
            stack
                .searched()
                .map(|object| (path::file_name(&object.request.name).to_owned(), object.path.clone()))
                .collect()
        };
        Self {
            image: ImageReport::new(linter, name, subject, assessment, &mut BTreeSet::new()),
            user: config.user.clone(),
            env: config.env.iter().cloned().collect(),
            labels: config.labels.clone(),
            components,
            libraries: run.stacks.iter().map(|stack| (stack.name.clone(), loaded(stack))).collect(),
            settings: from_launch.chain(in_files).collect(),
        }
    }

    /// A component's files in one folder share a row.
    pub fn text(inspections: &[Self]) -> String {
        let mut page = Page::default();
        for inspection in inspections {
            page.gap();
            header(&mut page, &inspection.image);
            page.gap();
            let mut rows = vec![
                ["component", "version", "live in", "folder", "from"].map(|title| (BOLD, title.to_owned())).to_vec(),
            ];
            let mut folders = BTreeMap::<_, Vec<&Part>>::new();
            for part in &inspection.components {
                let order = inspection.components.iter().position(|first| first.name == part.name);
                folders.entry((order, path::parent(&part.path), &part.version)).or_default().push(part);
            }
            for ((_, folder, version), parts) in folders {
                let stacks: BTreeSet<&String> = parts.iter().flat_map(|part| &part.live_in).collect();
                let live = if stacks.is_empty() { (DIM, "-".to_owned()) } else { (GOOD, listed(stacks, 2)) };
                let origin = (DIM, parts[0].origin.clone().unwrap_or_default());
                rows.push(vec![
                    (PLAIN, parts[0].name.clone()),
                    (PLAIN, version.clone().unwrap_or_else(|| "?".into())),
                    live,
                    (PLAIN, folder.to_owned()),
                    origin,
                ]);
            }
            if rows.len() > 1 {
                page.table("", &rows)
            } else {
                page.line("No component that imglint knows is in this image.")
            }
            for stack in &inspection.image.stacks {
                page.gap();
                page.spans(&[
                    (BOLD, &format!("stack {}", stack.name)),
                    (PLAIN, &format!(": {}", format!("{:?}", stack.outcome).to_lowercase())),
                ]);
                let files =
                    [("NCCL", &stack.nccl), ("plugin", &stack.plugin)].into_iter().filter_map(|(what, file)| {
                        Some(vec![(DIM, what.to_owned()), (PLAIN, file.as_ref()?.path.clone())])
                    });
                page.table("  ", &files.collect::<Vec<_>>());
            }
            page.gap();
            for (name, setting) in &inspection.settings {
                page.spans(&[
                    (PLAIN, &format!("{name}={}", shortened(&setting.value, 300))),
                    (DIM, &format!("  ({})", setting.source)),
                ]);
            }
            print(&mut page, "not judged", &inspection.image.unjudged);
        }
        page.finish()
    }
}
