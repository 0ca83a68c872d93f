//! `imglint diff`, for people.

use super::coverage::print;
use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page};
use crate::report::{Changed, Difference};

impl Difference {
    pub fn text(differences: &[Self]) -> String {
        let mut page = Page::default();
        for it in differences {
            page.gap();
            page.spans(&[
                (BOLD, &format!("{} → {}", it.before, it.after)),
                (PLAIN, &format!("  {}  target {}", it.platform, it.target)),
            ]);
            it.remarks.iter().for_each(|remark| page.spans(&[(DIM, remark)]));
            let parts = [
                ("stack", &it.loads),
                ("packages in", &it.packages),
                ("GPUs for", &it.runs_on),
                ("settings", &it.settings),
            ];
            let chunks = parts
                .into_iter()
                .flat_map(|(title, all)| all.chunk_by(|a, b| a.stack == b.stack).map(move |it| (title, it)));
            for (title, changes) in chunks {
                page.gap();
                page.spans(&[(
                    BOLD,
                    &changes[0].stack.as_ref().map_or_else(|| title.to_owned(), |stack| format!("{title} {stack}")),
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
            } else if parts.iter().all(|(_, changes)| changes.is_empty()) {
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
