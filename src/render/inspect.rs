//! `imglint inspect`, for people.

use std::collections::{BTreeMap, BTreeSet};

use super::coverage::print;
use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page};
use super::text::header;
use crate::base::path;
use crate::base::text::{counted, listed, shortened};
use crate::report::{Inspection, Part};

impl Inspection {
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
                    (PLAIN, &format!(": {}", stack.outcome.word())),
                ]);
                let files =
                    [("NCCL", &stack.nccl), ("plugin", &stack.plugin)].into_iter().filter_map(|(what, file)| {
                        Some(vec![(DIM, what.to_owned()), (PLAIN, file.as_ref()?.path.clone())])
                    });
                page.table("  ", &files.collect::<Vec<_>>());
            }
            for environment in &inspection.image.environments {
                page.gap();
                let python = environment.python.as_deref().unwrap_or("of an unknown version");
                let summary = format!(": Python {python}, {}", counted(environment.packages.len(), "package"));
                page.spans(&[(BOLD, &format!("environment {}", environment.name)), (PLAIN, &summary)]);
                let row = |(name, version): (&String, &String)| {
                    let fault = environment.unloadable.contains(name).then(|| (BAD, "does not load".to_owned()));
                    [(PLAIN, name.clone()), (PLAIN, version.clone())].into_iter().chain(fault).collect()
                };
                page.table("  ", &environment.packages.iter().map(row).collect::<Vec<_>>());
            }
            page.gap();
            inspection.image.runs_on_table().into_iter().for_each(|table| table.print(&mut page));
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
