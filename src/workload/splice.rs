//! Making a change in the text of a manifest, so that its order, comments and style stay as they are.

use std::ops::Range;

use serde_json::Value;
use serde_saphyr::Spanned;

use super::change::{Edit, entry};
use super::yaml::Yaml;

const LINE_ENDS: [char; 2] = ['\r', '\n'];

/// Bytes of the text, and what takes their place.
pub type Splice = (Range<usize>, String);

/// `None` for a form of YAML that it cannot edit. The caller reads the result back.
pub fn splice(text: &str, container: &Spanned<Yaml>, edit: &Edit) -> Option<Splice> {
    let list = container.value.get("env");
    let line_end = ["\r\n", "\n", "\r"].into_iter().find(|end| text.contains(end)).unwrap_or("\n");
    let at = |at: usize, new: String| (at..at, new.replace('\n', line_end));
    match edit {
        Edit::Replace(place, value) => {
            let old = range(list?.value.get(&place.to_string())?.value.get("value")?)?;
            let kept = text.get(old.clone())?.trim_end().len();
            Some((old.start..old.start + kept, quoted(value)))
        }
        Edit::Append(all) => {
            let start = range(list?)?.start;
            if text.get(start..)?.starts_with('[') {
                let comma = if list?.value.get("0").is_some() { ", " } else { "" };
                return Some(at(start + 1, in_flow(all) + comma));
            }
            let first = range(list?.value.get("0")?)?.start;
            let dash = text[..first].rfind('-')?;
            let is_more = |line: &str, indent| {
                indent > column(text, dash) || indent == column(text, dash) && line.starts_with("- ")
            };
            Some(at(end_of_block(text, dash, is_more), in_block(all, column(text, dash))))
        }
        Edit::Create(all) => {
            let start = range(container)?.start;
            let is_flow = text.get(start..)?.starts_with('{');
            if let Some(null) = list {
                let old = range(null)
                    .filter(|it| is_flow || ["null", "~"].contains(&text.get(it.clone()).unwrap_or_default()));
                let after_colon = || Some(start + text[start..].find("env:")? + "env:".len());
                let new = format!("[{}]", in_flow(all));
                return old.map(|old| (old, new.clone())).or_else(|| Some(at(after_colon()?, format!(" {new}"))));
            } else if is_flow {
                return Some(at(start + 1, format!("\"env\": [{}], ", in_flow(all))));
            }
            let keys = column(text, start);
            let end = end_of_block(text, start, |_, indent| indent >= keys);
            Some(at(end, format!("\n{}env:{}", " ".repeat(keys), in_block(all, keys + 2))))
        }
    }
}

fn range(node: &Spanned<Yaml>) -> Option<Range<usize>> {
    let span = node.defined.span();
    let start = usize::try_from(span.byte_offset()?).ok()?;
    Some(start..start + usize::try_from(span.byte_len()?).ok()?)
}

fn column(text: &str, at: usize) -> usize {
    text[..at].chars().rev().take_while(|it| !LINE_ENDS.contains(it)).count()
}

/// The end of its last line. `is_more` is given each later line without its indent, and that indent.
fn end_of_block(text: &str, start: usize, is_more: impl Fn(&str, usize) -> bool) -> usize {
    let mut end = start;
    let mut at = start;
    for (number, line) in text[start..].split_inclusive(LINE_ENDS).enumerate() {
        let content = line.trim_start_matches(' ');
        let belongs = number == 0 || is_more(content, line.len() - content.len());
        if !belongs && !content.trim().is_empty() && !content.starts_with('#') {
            break;
        } else if belongs && !content.trim().is_empty() {
            end = at + line.trim_end_matches(LINE_ENDS).len();
        }
        at += line.len();
    }
    end
}

/// A JSON string is a YAML string.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

fn in_flow(all: &[(String, String)]) -> String {
    all.iter().map(|it| entry(it).to_string()).collect::<Vec<_>>().join(", ")
}

fn in_block(all: &[(String, String)], dash: usize) -> String {
    let indent = " ".repeat(dash);
    let lines = |(name, value): &(String, String)| {
        let is_plain = name.contains('_')
            && name.starts_with(char::is_alphabetic)
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        format!(
            "\n{indent}- name: {}\n{indent}  value: {}",
            if is_plain { name.clone() } else { quoted(name) },
            quoted(value)
        )
    };
    all.iter().map(lines).collect()
}
