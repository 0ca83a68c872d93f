//! The report for people: the answer first, then the evidence, then the cure.

use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page};
use super::{Finding, ImageReport, Report, Stack};
use crate::base::text::{counted, listed};
use crate::policy::{Readiness, Severity};

/// `options` are the flags of this run, quoted, which the `fix` command that it suggests needs too.
pub fn text(report: &Report, options: &str) -> String {
    let mut page = Page::default();
    for image in &report.images {
        header(&mut page, image);
        for finding in &image.findings {
            page.gap();
            self::finding(&mut page, finding, image.stacks.len());
        }
        page.gap();
        table(&mut page, image);
        page.gap();
        summary(&mut page, image, options);
    }
    page.finish()
}

pub(super) fn header(page: &mut Page, image: &ImageReport) {
    page.gap();
    let launch = if image.launch == "direct" { "" } else { ", shell start" };
    let rest = format!("  {}  {}…  target {}{launch}", image.platform, &image.digest[..19], image.target);
    page.spans(&[(BOLD, &image.reference), (PLAIN, &rest)]);
    if let Some(reason) = &image.target_reason {
        page.spans(&[(DIM, reason)]);
    }
}

fn finding(page: &mut Page, finding: &Finding, stacks: usize) {
    page.heading("", finding.severity, finding.word(), &finding.rule, &finding.message);
    if stacks > 1 && !finding.stacks.is_empty() && finding.stacks.len() != stacks {
        page.line(&format!("  in {}", listed(&finding.stacks, 3)));
    }
    page.evidence(&finding.evidence);
    if let Some(place) = &finding.defined_at {
        page.spans(&[(DIM, &format!("  rule: {place}"))]);
    }
    match &finding.fix {
        Some(fix) => {
            let label = if fix.is_unsafe { "  fix (--unsafe): " } else { "  fix: " };
            for (at, action) in fix.actions.iter().enumerate() {
                page.spans(&[
                    (GOOD, &if at == 0 { label.to_owned() } else { " ".repeat(label.len()) }),
                    (PLAIN, action),
                ]);
            }
        }
        None if finding.remedy.is_empty() || finding.severity == Severity::Note => {}
        None => page.spans(&[(GOOD, "  help: "), (PLAIN, &finding.remedy)]),
    }
}

/// Stacks that come out alike share a row, so that twenty venvs fit on one screen.
fn table(page: &mut Page, image: &ImageReport) {
    if image.stacks.is_empty() {
        return page.line("No stack: neither a plain program nor a Python environment finds an NCCL in this image.");
    }
    let version = |stack: &Stack| {
        stack.nccl.as_ref().map_or("none", |nccl| nccl.version.as_deref().unwrap_or("unknown")).to_owned()
    };
    let mut groups: Vec<Vec<&Stack>> = Vec::new();
    for stack in &image.stacks {
        match groups.iter_mut().find(|group| {
            image.stacks.len() > 4 && version(group[0]) == version(stack) && group[0].cells == stack.cells
        }) {
            Some(group) => group.push(stack),
            None => groups.push(vec![stack]),
        }
    }
    let library = image
        .stacks
        .iter()
        .find_map(|stack| stack.nccl.as_ref()?.component.as_deref())
        .unwrap_or("nccl")
        .to_uppercase();
    let titles =
        ["stack".to_owned(), library].into_iter().chain(image.columns.iter().map(|(_, title, _)| title.clone()));
    let mut rows = vec![titles.map(|title| (BOLD, title)).collect()];
    for group in groups {
        let cell = |(cell, (_, _, is_judged)): (&Readiness, &(String, String, bool))| {
            (
                if cell.is_ready() {
                    GOOD
                } else if *is_judged {
                    BAD
                } else {
                    PLAIN
                },
                cell.words().to_owned(),
            )
        };
        let names = [listed(group.iter().map(|stack| &stack.name), 1), version(group[0])].map(|text| (PLAIN, text));
        rows.push(names.into_iter().chain(group[0].cells.iter().zip(&image.columns).map(cell)).collect());
    }
    page.table("", &rows);
    let is_unready = |at: usize| {
        image.stacks.iter().any(|stack| {
            !stack.cells[at].is_ready()
                && stack.cells[at] != Readiness::Unknown
                && stack.outcome != super::Outcome::Fails
        })
    };
    let others: Vec<String> = image
        .columns
        .iter()
        .enumerate()
        .filter(|(at, (.., is_judged))| !is_judged && is_unready(*at))
        .map(|(_, (target, ..))| format!("--target {target}"))
        .collect();
    if !others.is_empty() {
        page.spans(&[(DIM, &format!("for a fabric that is not ready: imglint fix {}", others.join(", or ")))]);
    }
}

fn summary(page: &mut Page, image: &ImageReport, options: &str) {
    let count = |word: &str| image.findings.iter().filter(|finding| finding.word() == word).count();
    let mut parts: Vec<String> = ["error", "warning", "note", "unknown"]
        .into_iter()
        .filter(|word| count(word) > 0)
        .map(|word| counted(count(word), word))
        .collect();
    if parts.is_empty() {
        parts.push("no findings".into());
    }
    parts.extend(
        [(image.waived.len(), "waived"), (image.baselined.len(), "in the baseline")]
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}")),
    );
    let fixes: Vec<_> = image.findings.iter().filter_map(|finding| finding.fix.as_ref()).collect();
    let serious = count("error") + count("warning");
    if !fixes.is_empty() {
        let share =
            if fixes.len() == serious && parts.len() == 1 { String::new() } else { format!("{} ", fixes.len()) };
        let flag = if fixes.iter().any(|fix| fix.is_unsafe) { " --unsafe" } else { "" };
        parts.push(format!(
            "{share}fixable: imglint fix {}{options}{flag}",
            shlex::try_quote(&image.reference).unwrap_or_default()
        ));
    }
    page.spans(&[(if serious == 0 { GOOD } else { BOLD }, &parts.join(", "))]);
}
