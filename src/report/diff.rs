//! `imglint diff`: what changed between two images in what loads, in settings and in findings.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::coverage::print;
use super::inspect::Inspection;
use super::model::{Finding, Library};
use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page};
use crate::base::doubt::Unjudged;

#[derive(Serialize)]
pub struct Difference {
    before: String,
    after: String,
    platform: String,
    target: String,
    loads: Vec<Changed>,
    settings: Vec<Changed>,
    pub new_findings: Vec<Finding>,
    gone_findings: Vec<Finding>,
    /// In either image, where a difference may hide.
    unjudged: Vec<Unjudged>,
    #[serde(skip)]
    pub has_new_doubts: bool,
    #[serde(skip)]
    remarks: Vec<String>,
}

#[derive(Serialize)]
struct Changed {
    #[serde(skip_serializing_if = "Option::is_none")]
    stack: Option<String>,
    name: String,
    before: Option<String>,
    after: Option<String>,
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
        ("outcome", Some(format!("{:?}", stack.outcome).to_lowercase())),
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

    pub fn text(differences: &[Self]) -> String {
        let mut page = Page::default();
        for it in differences {
            page.gap();
            page.spans(&[
                (BOLD, &format!("{} → {}", it.before, it.after)),
                (PLAIN, &format!("  {}  target {}", it.platform, it.target)),
            ]);
            it.remarks.iter().for_each(|remark| page.spans(&[(DIM, remark)]));
            for changes in it.loads.chunk_by(|a, b| a.stack == b.stack).chain(it.settings.chunk_by(|_, _| true)) {
                page.gap();
                page.spans(&[(
                    BOLD,
                    &changes[0].stack.as_ref().map_or_else(|| "settings".to_owned(), |stack| format!("stack {stack}")),
                )]);
                let row = |change: &Changed| match (&change.before, &change.after) {
                    (Some(before), Some(after)) => {
                        vec![(DIM, "~".into()), (PLAIN, change.name.clone()), (PLAIN, format!("{before} → {after}"))]
                    }
                    (Some(before), None) => {
                        vec![(BAD, "-".into()), (PLAIN, change.name.clone()), (PLAIN, before.clone())]
                    }
                    (None, after) => vec![
                        (GOOD, "+".into()),
                        (PLAIN, change.name.clone()),
                        (PLAIN, after.clone().unwrap_or_default()),
                    ],
                };
                page.table("  ", &changes.iter().map(row).collect::<Vec<_>>());
            }
            page.gap();
            if !it.new_findings.is_empty() || !it.gone_findings.is_empty() {
                page.spans(&[(BOLD, "findings")]);
            } else if it.loads.is_empty() && it.settings.is_empty() {
                page.line("No difference in what loads, in settings or in findings.");
            }
            for (mark, finding) in it
                .gone_findings
                .iter()
                .map(|finding| ("  gone  ", finding))
                .chain(it.new_findings.iter().map(|finding| ("  new   ", finding)))
            {
                page.heading(mark, finding.severity, finding.word(), &finding.rule, &finding.message);
            }
            print(&mut page, "not judged", &it.unjudged);
        }
        page.finish()
    }
}
