//! A scan's report for people.

use std::collections::BTreeSet;

use super::page::{BAD, BOLD, GOOD, PLAIN, Page, style_of};
use crate::base::text::{in_words, listed};
use crate::policy::Severity;
use crate::report::Report;

/// A line for each image, since there may be thousands.
pub fn fleet_text(report: &Report, page: &mut Page) {
    let mut rows =
        vec![["image", "target", "NCCL", "on its fabric", "findings"].map(|title| (BOLD, title.to_owned())).to_vec()];
    for image in &report.images {
        let judged = image.fabrics.iter().find(|fabric| fabric.judged);
        let worst = image.stacks.iter().filter_map(|stack| stack.readiness.get(&judged?.target)).min();
        let faults = image.findings.iter().filter(|finding| finding.severity > Severity::Note || finding.unknown);
        let gaps = image.section().unjudged().len();
        let platform = if image.platform == "linux/amd64" { String::new() } else { format!(" ({})", image.platform) };
        rows.push(vec![
            (
                PLAIN,
                format!("{}{platform}{}", image.reference, if image.published_index.is_some() { " *" } else { "" }),
            ),
            (PLAIN, image.target.clone()),
            (PLAIN, listed(image.stacks.iter().map(|stack| stack.nccl_version()).collect::<BTreeSet<_>>(), 3)),
            worst.map_or((PLAIN, String::new()), |cell| {
                (if cell.is_ready() { GOOD } else { BAD }, cell.words().to_owned())
            }),
            (
                image.findings.first().map_or(PLAIN, |finding| style_of(finding.severity)),
                listed(
                    faults
                        .map(|finding| format!("{}[{}]", finding.word(), finding.rule))
                        .chain((gaps > 0).then(|| format!("{gaps} not judged")))
                        .collect::<indexmap::IndexSet<_>>(),
                    3,
                ),
            ),
        ]);
    }
    page.table("", &rows);
    if report.images.iter().any(|image| image.published_index.is_some()) {
        page.line("* judged by a published index, which is taken on trust");
    }
    let starts: BTreeSet<_> = report.images.iter().flat_map(|image| &image.judged.starts).collect();
    if !starts.is_empty() {
        let starts = in_words(starts.iter().map(|route| route.words()), 8);
        page.line(&format!("judged under {starts}, in each environment; --format json says what was not, and why"));
    }
    page.gap();
    report.fleet_table().into_iter().for_each(|table| table.print(page));
    if let Some(table) = report.fleet_gpu_table() {
        page.gap();
        table.print(page);
    }
}
