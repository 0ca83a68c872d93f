//! SARIF 2.1.0, for code scanning.

use std::collections::HashMap;

use indexmap::IndexSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::section::Section;
use crate::base::text::printable;
use crate::image::Digest;
use crate::policy::Policy;
use crate::report::{Finding, Report};

const SCHEMA_URL: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Waived and baselined findings are left out, since GitHub would open an alert for each, suppressed or not.
pub fn sarif(report: &Report, policy: &Policy) -> Value {
    let mut ids = IndexSet::new();
    let mut seen = HashMap::<String, usize>::new();
    let mut results = Vec::new();
    for section in report.sections() {
        for finding in section.findings {
            let hash = Digest::of(format!("{}\0{}", section.identity, finding.fingerprint).as_bytes());
            let occurrence = seen.entry(hash.to_string()).and_modify(|count| *count += 1).or_insert(1);
            let fingerprint = format!("{}:{occurrence}", &hash.hex()[..32]);
            results.push(json!({
                "ruleId": finding.rule,
                "ruleIndex": ids.insert_full(&finding.rule).0,
                "level": finding.severity,
                "message": message(&format!("{}\nfor {}", finding.lines().join("\n"), section.title())),
                "locations": [location(&section, finding)],
                // GitHub reads only the second, and would otherwise hash the line, which many findings share.
                "partialFingerprints": { "imglint/v1": fingerprint, "primaryLocationLineHash": fingerprint },
                "properties": { "unknown": finding.unknown, "stacks": finding.stacks },
            }));
        }
    }
    let rule = |id: &&String| match policy.rule(id) {
        Ok(rule) => json!({
            "id": id,
            "shortDescription": { "text": rule.summary },
            "fullDescription": { "text": if rule.why.is_empty() { &rule.summary } else { &rule.why } },
            "help": { "text": format!("{} Run `imglint explain {id}` for more.", rule.remedy).trim_start() },
            "defaultConfiguration": { "level": rule.severity },
        }),
        Err(_) => json!({ "id": id }),
    };
    let failures = report.errors.iter().map(|error| json!({ "level": "error", "message": message(&error.one_line()) }));
    let notice = |level: &str, lines: Vec<String>| json!({ "level": level, "message": message(&lines.join("\n")) });
    let mut notices: Vec<Value> =
        report.skipped.iter().map(|entry| notice("warning", entry.lines("skipped"))).collect();
    for section in report.sections() {
        let titled = |lines: Vec<String>| [lines, vec![format!("for {}", section.title())]].concat();
        notices.extend(section.unjudged().iter().map(|entry| notice("warning", titled(entry.lines("not judged")))));
        notices
            .extend(Some(section.scope()).filter(|lines| !lines.is_empty()).map(|lines| notice("note", titled(lines))));
    }
    json!({
        "$schema": SCHEMA_URL,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "imglint",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": ids.iter().map(rule).collect::<Value>(),
            } },
            "invocations": [{
                "executionSuccessful": report.errors.is_empty(),
                "toolExecutionNotifications": failures.chain(notices).collect::<Value>(),
            }],
            "results": results,
        }],
    })
}

/// Even in plain text, SARIF reads `[text](url)` as a link and `{0}` as a placeholder.
fn message(text: &str) -> Value {
    let escaped = text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({ "text": escaped.replace('{', "{{").replace('}', "}}") })
}

/// Code scanning wants a file. Without a line of the user's, the image's name stands in for one.
fn location(section: &Section, finding: &Finding) -> Value {
    let stand_in = || section.identity.split(' ').next().unwrap_or_default().replace(':', "/").replace("//", "/");
    let (file, line) = match &finding.location {
        Some(at) => (at.file.trim_start_matches("./").to_owned(), at.line),
        None => (stand_in().trim_start_matches('/').to_owned(), 1),
    };
    let uri =
        format!("{}{}", if file.starts_with('/') { "file://" } else { "" }, utf8_percent_encode(&file, NOT_IN_A_PATH));
    let name = printable(finding.path.as_ref().unwrap_or(&section.name));
    json!({
        "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": line } },
        "logicalLocations": [{ "name": name, "fullyQualifiedName": section.title(), "kind": "resource" }],
    })
}
