//! The report for people: the answer first, then the evidence, then the cure.

use super::model::FabricColumn;
use super::page::{BOLD, DIM, GOOD, PLAIN, Page};
use super::section::{NO_STACK, Section};
use super::{Finding, ImageReport, Report, coverage};
use crate::base::text::listed;
use crate::policy::{Readiness, Severity};
use crate::stack::Start;

/// `options` are the flags of this run, quoted, which the `fix` command that it suggests needs too.
pub fn text(report: &Report, options: &str) -> String {
    let mut page = Page::default();
    if report.fleet.is_some() {
        super::fleet::text(report, &mut page);
        coverage::print(&mut page, "skipped", &report.skipped);
        return page.finish();
    }
    for image in &report.images {
        page.gap();
        header(&mut page, image);
        body(&mut page, &image.section());
        other_fabrics(&mut page, image);
        if let Some(process) = &image.process {
            page.gap();
            process.table(image).print(&mut page);
        }
        summary(&mut page, &image.section(), Some(options));
    }
    for pod in &report.pods {
        let section = pod.section();
        page.gap();
        page.spans(&[(BOLD, &section.name), (DIM, &format!("  {}:{}", pod.location.file, pod.location.line))]);
        section.image.into_iter().for_each(|image| header(&mut page, image));
        body(&mut page, &section);
        summary(&mut page, &section, None);
    }
    for host in &report.hosts {
        // Of a whole cluster's captures, a matrix for each would bury the findings.
        let section = Section { host: Some(host).filter(|_| report.hosts.len() == 1), ..host.section() };
        page.gap();
        page.spans(&[(BOLD, &section.name), (PLAIN, &format!("  {}", section.about))]);
        body(&mut page, &section);
        summary(&mut page, &section, None);
    }
    coverage::print(&mut page, "skipped", &report.skipped);
    page.finish()
}

fn body(page: &mut Page, section: &Section) {
    for finding in section.findings {
        page.gap();
        self::finding(page, finding, section.image.map_or(0, |image| image.stacks.len()));
    }
    coverage::print(page, "not judged", section.unjudged());
    page.gap();
    match section.table() {
        Some(table) => table.print(page),
        None if section.image.is_some() => page.line(NO_STACK),
        None => {}
    }
}

pub(super) fn header(page: &mut Page, image: &ImageReport) {
    let launch = if image.launch == Start::Direct { "" } else { ", shell start" };
    let digest = image.digest.get(..19).map(|start| format!("  {start}…")).unwrap_or_default();
    let rest = format!("  {}{digest}  target {}{launch}", image.platform, image.target);
    page.spans(&[(BOLD, &image.reference), (PLAIN, &rest)]);
    image.remarks().iter().for_each(|remark| page.spans(&[(DIM, remark)]));
}

fn finding(page: &mut Page, finding: &Finding, stacks: usize) {
    page.heading("", finding.severity, finding.word(), &finding.rule, &finding.message);
    if let Some(at) = &finding.location {
        page.spans(&[(DIM, "  --> "), (PLAIN, &format!("{}:{}", at.file, at.line))]);
    }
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

fn other_fabrics(page: &mut Page, image: &ImageReport) {
    let is_unready = |fabric: &FabricColumn| {
        let stacks = image.stacks.iter().filter(|stack| stack.outcome != super::Outcome::Fails);
        stacks.filter_map(|stack| stack.readiness.get(&fabric.target)).any(|cell| *cell < Readiness::Unknown)
    };
    let others: Vec<String> = image
        .fabrics
        .iter()
        .filter(|fabric| !fabric.judged && is_unready(fabric))
        .map(|fabric| format!("--target {}", fabric.target))
        .collect();
    if !others.is_empty() {
        page.spans(&[(DIM, &format!("for a fabric that is not ready: imglint fix {}", others.join(", or ")))]);
    }
}

/// With `options`, it ends with the `fix` command.
fn summary(page: &mut Page, section: &Section, options: Option<&str>) {
    page.gap();
    let mut parts = section.tally();
    let fixes: Vec<_> = section.findings.iter().filter_map(|finding| finding.fix.as_ref()).collect();
    let serious = section.findings.iter().filter(|finding| finding.severity > Severity::Note).count();
    if let Some(options) = options.filter(|_| !fixes.is_empty()) {
        let share =
            if fixes.len() == serious && parts.len() == 1 { String::new() } else { format!("{} ", fixes.len()) };
        let flag = if fixes.iter().any(|fix| fix.is_unsafe) { " --unsafe" } else { "" };
        parts.push(format!(
            "{share}fixable: imglint fix {}{options}{flag}",
            shlex::try_quote(&section.name).unwrap_or_default()
        ));
    }
    page.spans(&[(
        if serious == 0 && !section.is_partial && section.unjudged.is_empty() { GOOD } else { BOLD },
        &parts.join(", "),
    )]);
}
