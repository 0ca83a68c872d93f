//! `imglint diff`: what changed between two images in what loads, in settings and in findings.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::finding::Finding;
use super::inspect::Inspection;
use super::stack::Library;
use crate::assess::{OnGpu, Runs};
use crate::base::doubt::Unjudged;

#[derive(Serialize)]
pub struct Difference {
    pub before: String,
    pub after: String,
    pub platform: String,
    pub target: String,
    pub loads: Vec<Changed>,
    /// With the environment as their stack.
    pub packages: Vec<Changed>,
    /// With the environment as their stack, and the GPU as their name.
    pub runs_on: Vec<Changed>,
    pub settings: Vec<Changed>,
    pub new_findings: Vec<Finding>,
    pub gone_findings: Vec<Finding>,
    /// In either image, where a difference may hide.
    pub unjudged: Vec<Unjudged>,
    #[serde(skip)]
    pub has_new_doubts: bool,
    #[serde(skip)]
    pub remarks: Vec<String>,
}

#[derive(Serialize)]
pub struct Changed {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

fn changes(stack: Option<&str>, before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<Changed> {
    let names: BTreeSet<&String> =
        before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name)).collect();
    names
        .into_iter()
        .map(|name| Changed {
            stack: stack.map(str::to_owned),
            name: name.clone(),
            before: before.get(name).cloned(),
            after: after.get(name).cloned(),
        })
        .collect()
}

/// A wheel's file keeps its path from one release to the next, so versions are part of what is compared.
fn loads(inspection: &Inspection, name: &str) -> [BTreeMap<String, String>; 2] {
    let Some(stack) = inspection.image.stacks.iter().find(|stack| stack.name == name) else {
        return Default::default();
    };
    let describe = |library: &Option<Library>| {
        library.as_ref().map(|it| {
            [it.component.as_deref(), it.version.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(" ")
        })
    };
    let answers = [
        ("outcome", Some(stack.outcome.word().to_owned())),
        ("NCCL", describe(&stack.nccl)),
        ("plugin", describe(&stack.plugin)),
    ];
    let versioned = |file: &String| {
        inspection
            .components
            .iter()
            .find(|part| part.path == *file)
            .and_then(|part| part.version.as_ref())
            .map_or_else(|| file.clone(), |version| format!("{file} ({version})"))
    };
    let files =
        inspection.libraries.get(name).into_iter().flatten().map(|(name, file)| (name.clone(), versioned(file)));
    [answers.into_iter().filter_map(|(what, answer)| Some((what.to_owned(), answer?))).collect(), files.collect()]
}

/// A package whose import broke or was mended counts as changed, whatever its version.
fn package_changes(before: &Inspection, after: &Inspection) -> Vec<Changed> {
    let states = |inspection: &Inspection, name: &str| {
        let mut states = BTreeMap::new();
        for environment in inspection.image.environments.iter().filter(|it| it.name == name) {
            states.clone_from(&environment.packages);
            environment
                .unloadable
                .iter()
                .for_each(|it| states.entry(it.clone()).or_default().push_str(" (does not load)"));
        }
        states
    };
    let names: BTreeSet<&String> =
        [before, after].iter().flat_map(|it| &it.image.environments).map(|it| &it.name).collect();
    names.into_iter().flat_map(|name| changes(Some(name), &states(before, name), &states(after, name))).collect()
}

fn gpu_changes(before: &Inspection, after: &Inspection) -> Vec<Changed> {
    let state = |cell: &OnGpu| {
        let driver =
            cell.oldest_driver.as_ref().filter(|_| cell.runs > Runs::No).map(|it| format!("driver {}", it.version));
        let limit = cell.package.clone().or(driver).map(|limit| format!(" ({limit})")).unwrap_or_default();
        (cell.gpu.clone(), format!("{}{limit}", cell.runs.word()))
    };
    let states = |inspection: &Inspection, name: &str| {
        inspection.image.runs_on.iter().filter(|it| it.environment == name).flat_map(|it| &it.gpus).map(state).collect()
    };
    let names: BTreeSet<&String> =
        [before, after].iter().flat_map(|it| &it.image.runs_on).map(|it| &it.environment).collect();
    names.into_iter().flat_map(|name| changes(Some(name), &states(before, name), &states(after, name))).collect()
}

fn unjudged(inspection: &Inspection) -> impl Iterator<Item = Unjudged> {
    let image = &inspection.image;
    image.unjudged.iter().map(|entry| entry.doubt.clone().about(format!("in {}, {}", image.reference, entry.what)))
}

impl Difference {
    pub fn between(before: &Inspection, after: &Inspection) -> Self {
        let stacks: BTreeSet<&String> = before.libraries.keys().chain(after.libraries.keys()).collect();
        let of_stack = |name: &String| {
            let [old, old_files] = loads(before, name);
            let [new, new_files] = loads(after, name);
            // For a stack that came or went, its answers say it all.
            let files =
                if old.is_empty() || new.is_empty() { Vec::new() } else { changes(Some(name), &old_files, &new_files) };
            changes(Some(name), &old, &new).into_iter().chain(files)
        };
        let settings = |it: &Inspection| {
            let user = (!it.user.is_empty()).then(|| ("USER (of the image)".to_owned(), it.user.clone()));
            it.env
                .clone()
                .into_iter()
                .chain(it.settings.iter().map(|(name, setting)| (name.clone(), setting.value.clone())))
                .chain(user)
                .collect()
        };
        let only_in = |one: &Inspection, other: &Inspection| {
            let is_in_other = |finding: &Finding| {
                other
                    .image
                    .findings
                    .iter()
                    .any(|it| it.fingerprint == finding.fingerprint && it.severity == finding.severity)
            };
            one.image.findings.iter().filter(|finding| !is_in_other(finding)).cloned().collect()
        };
        let target = if before.image.target == after.image.target {
            after.image.target.clone()
        } else {
            format!("{} → {}", before.image.target, after.image.target)
        };
        Self {
            before: before.image.reference.clone(),
            after: after.image.reference.clone(),
            platform: after.image.platform.clone(),
            target,
            loads: stacks.into_iter().flat_map(of_stack).collect(),
            packages: package_changes(before, after),
            runs_on: gpu_changes(before, after),
            settings: changes(None, &settings(before), &settings(after)),
            new_findings: only_in(after, before),
            gone_findings: only_in(before, after),
            unjudged: [before, after].into_iter().flat_map(unjudged).collect(),
            has_new_doubts: after
                .image
                .unjudged
                .iter()
                .any(|new| before.image.unjudged.iter().all(|old| old.doubt != new.doubt)),
            remarks: after.image.remarks(),
        }
    }
}
