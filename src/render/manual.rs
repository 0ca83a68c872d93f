//! The rule book for readers. All of it comes from the rule files.

use std::fmt::Write;

use super::page::{BOLD, DIM, PLAIN, Page, style_of};
use crate::policy::{Policy, Rule};

const WIDTH: usize = 100;

pub fn rule_list(policy: &Policy) -> String {
    let mut page = Page::default();
    let row = |rule: &Rule| {
        let severity = if policy.disabled.iter().any(|id| id == rule.id()) {
            (DIM, "off")
        } else {
            (style_of(rule.severity), rule.severity.word())
        };
        vec![(BOLD, rule.id().to_owned()), (severity.0, severity.1.to_owned()), (PLAIN, rule.summary.clone())]
    };
    page.table("", &policy.rules.iter().map(|rule| row(rule)).collect::<Vec<_>>());
    page.finish()
}

pub fn target_list(policy: &Policy) -> String {
    let mut page = Page::default();
    page.table(
        "",
        &policy
            .targets
            .all()
            .iter()
            .map(|target| vec![(BOLD, target.name.get_ref().clone()), (PLAIN, target.summary.clone())])
            .collect::<Vec<_>>(),
    );
    page.finish()
}

fn remedy(rule: &Rule) -> String {
    let safety = if rule.fix_is_unsafe { " Any automatic fix needs --unsafe." } else { "" };
    format!("{}{safety}", rule.remedy)
}

pub fn explanation(rule: &Rule) -> String {
    let mut page = Page::default();
    page.heading("", rule.severity, rule.severity.word(), rule.id(), &rule.summary);
    let fix = rule.fix.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
    for (title, text) in [
        ("Why", rule.why.clone()),
        ("Remedy", remedy(rule)),
        ("Fix", fix),
        ("Sources", rule.sources.join("\n")),
        ("Defined at", rule.place.clone().unwrap_or_default()),
    ] {
        if !text.trim().is_empty() {
            page.gap();
            page.spans(&[(BOLD, title)]);
            textwrap::wrap(
                text.trim(),
                textwrap::Options::new(WIDTH)
                    .initial_indent("  ")
                    .subsequent_indent("  ")
                    .break_words(false)
                    .word_splitter(textwrap::WordSplitter::NoHyphenation),
            )
            .iter()
            .for_each(|line| page.line(line));
        }
    }
    page.finish()
}

pub fn rule_manual(policy: &Policy) -> String {
    // Names such as OFI_NCCL_* and $NAME must not turn into emphasis or formulas.
    let escaped = |text: &str| text.replace('*', "\\*").replace('$', "\\$").replace('|', "\\|").replace('<', "&lt;");
    let mut text = "# Rules\n\n<!-- Generated from rules/ by `imglint rules --format markdown`. -->\n\n".to_owned();
    text += "| Rule | Severity | Reports |\n|---|---|---|\n";
    for rule in &policy.rules {
        let _ =
            writeln!(text, "| [`{0}`](#{0}) | {1} | {2} |", rule.id(), rule.severity.word(), escaped(&rule.summary));
    }
    for rule in &policy.rules {
        let _ = write!(
            text,
            "\n## {}\n\n{}. {}\n\n**Remedy.** {}\n",
            rule.id(),
            escaped(&rule.summary),
            escaped(&rule.why),
            escaped(&remedy(rule))
        );
        let _ = writeln!(text, "\nSources: {}", rule.sources.join("; "));
    }
    text
}
