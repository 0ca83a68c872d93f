//! The report for people: the answer first, then the evidence, then the cure.

use super::coverage;
use super::fleet::fleet_text;
use super::page::{BOLD, DIM, GOOD, PLAIN, Page};
use super::section::{NO_STACK, Section};
use crate::base::text::listed;
use crate::mount::Start;
use crate::policy::Severity;
use crate::report::{Finding, ImageReport, Report, Stack};

/// The flags of this run, which a command that the report suggests needs too. Each is quoted, and has a blank before it.
#[derive(Default)]
pub struct Repeated {
    pub targets: String,
    pub others: String,
}

/// For a shell, with quotes only where it needs them.
pub fn word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || ",-./:_@=".contains(c));
    if is_plain { text.to_owned() } else { shlex::try_quote(text).unwrap_or_default().into_owned() }
}

pub fn text(report: &Report, options: &Repeated) -> String {
    let mut page = Page::default();
    if report.fleet.is_some() {
        fleet_text(report, &mut page);
        coverage::print(&mut page, "skipped", &report.skipped);
        return page.finish();
    }
    for section in report.logs.iter().map(|log| log.section()) {
        page.spans(&[(BOLD, &section.name), (PLAIN, &format!("  {}", section.about))]);
        body(&mut page, &section);
        summary(&mut page, &section, None);
    }
    for image in &report.images {
        page.gap();
        header(&mut page, image);
        body(&mut page, &image.section());
        other_fabrics(&mut page, image, options);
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
        self::finding(page, finding, section.image.map_or(&[], |image| &image.stacks));
    }
    coverage::print(page, "not judged", section.unjudged());
    page.gap();
    section.runs_on().into_iter().for_each(|table| table.print(page));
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

fn finding(page: &mut Page, finding: &Finding, stacks: &[Stack]) {
    page.heading("", finding.severity, finding.word(), &finding.rule, &finding.message);
    if let Some(at) = &finding.location {
        page.spans(&[(DIM, "  --> "), (PLAIN, &format!("{}:{}", at.file, at.line))]);
    }
    let is_shown = |name: &String| stacks.iter().any(|stack| stack.name == *name);
    let is_in_all = finding.stacks.len() >= stacks.len() && finding.stacks.iter().all(is_shown);
    if !finding.stacks.is_empty() && !is_in_all {
        page.line(&format!("  in {}", listed(&finding.stacks, 3)));
    }
    page.evidence(&finding.evidence);
    if let Some(place) = &finding.defined_at {
        page.spans(&[(DIM, &format!("  rule: {place}"))]);
    }
    let (label, lines) = finding.cure().unwrap_or_default();
    for (at, line) in lines.iter().enumerate() {
        page.spans(&[
            (PLAIN, "  "),
            (GOOD, &if at == 0 { label.clone() } else { " ".repeat(label.len()) }),
            (PLAIN, line),
        ]);
    }
}

fn other_fabrics(page: &mut Page, image: &ImageReport, options: &Repeated) {
    let name = word(&image.reference);
    let (mendable, others): (Vec<_>, Vec<_>) =
        image.fabrics.iter().filter(|it| image.lacks(it)).partition(|it| it.mendable.is_some());
    if !others.is_empty() {
        let flags: Vec<String> = others.iter().map(|fabric| format!("--target {}", word(&fabric.place))).collect();
        page.spans(&[(DIM, &format!("to see why a fabric is not ready, add {}", flags.join(", or ")))]);
    }
    for fabric in mendable {
        let flag = if fabric.mendable == Some(true) { " --unsafe" } else { "" };
        let command = format!("imglint fix {name} --target {}{}{flag}", word(&fabric.place), options.others);
        page.spans(&[(DIM, &format!("to make it ready for {}: {command}", fabric.title))]);
    }
}

/// With `options`, it ends with the `fix` command.
fn summary(page: &mut Page, section: &Section, options: Option<&Repeated>) {
    page.gap();
    let mut parts = section.tally();
    let fixes: Vec<_> = section.findings.iter().filter_map(|finding| finding.fix.as_ref()).collect();
    let serious = section.findings.iter().filter(|finding| finding.severity > Severity::Note).count();
    if let Some(options) = options.filter(|_| !fixes.is_empty()) {
        let share =
            if fixes.len() == serious && parts.len() == 1 { String::new() } else { format!("{} ", fixes.len()) };
        let flag = if fixes.iter().any(|fix| fix.is_unsafe) { " --unsafe" } else { "" };
        parts.push(format!(
            "{share}fixable: imglint fix {}{}{}{flag}",
            word(&section.name),
            options.targets,
            options.others
        ));
    }
    page.spans(&[(
        if serious == 0 && !section.is_partial && section.unjudged.is_empty() { GOOD } else { BOLD },
        &parts.join(", "),
    )]);
}
