//! Turning names and numbers into text that is safe to show.

use std::fmt::Write;

/// Stands for a part of a value that cannot be known from the image, such as a command's output.
pub const UNKNOWN: char = '\u{f8ff}';

/// Bytes that are not UTF-8 are mapped into this private-use block, one character each.
const RAW_BYTES: u32 = 0xf700;

/// A file name as a string. Unlike a lossy conversion, it keeps different names different.
pub fn from_name(bytes: &[u8]) -> String {
    let mut name = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        name.push_str(chunk.valid());
        name.extend(chunk.invalid().iter().filter_map(|&byte| char::from_u32(RAW_BYTES + u32::from(byte))));
    }
    name
}

/// The inverse of [`from_name`].
pub fn to_name(name: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(name.len());
    for character in name.chars() {
        match u32::from(character).checked_sub(RAW_BYTES).map(u8::try_from) {
            Some(Ok(byte @ 0x80..)) => bytes.push(byte),
            _ => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}

/// One line with nothing in it that a terminal or a CI log would act on.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character == UNKNOWN {
            shown.push_str("<unknown>");
        } else if character.is_control() || reorders {
            let _ = write!(shown, "{}", character.escape_default());
        } else {
            shown.push(character);
        }
    }
    // GitHub's runner takes `::` at a line's start for a command, and `##[` anywhere.
    let shown = shown.replace("##[", "##\\u{5b}");
    if shown.trim_start().starts_with("::") { shown.replacen(':', "\\u{3a}", 1) } else { shown }
}

pub fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `a, b, c and 4 more`
pub fn listed<T: AsRef<str>>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let first: Vec<String> = items.by_ref().take(most).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// `a, b and c`, for a sentence. Past `most` it is as [`listed`].
pub fn in_words<T: AsRef<str>>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let items: Vec<T> = items.into_iter().collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() && items.len() <= most => {
            format!("{} and {}", listed(rest, most), last.as_ref())
        }
        _ => listed(items, most),
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn byte_size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

/// The known name with the fewest edits from `name`, and their number.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<(&'a str, usize)> {
    let name = shortened(name, 200);
    known
        .into_iter()
        .map(|candidate| (candidate, strsim::osa_distance(&name, candidate)))
        .min_by_key(|&(_, edits)| edits)
}

/// `unknown target "efa"; the nearest is "aws-efa"`
pub fn unknown_name<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let containing = known.iter().copied().filter(|candidate| name.len() > 2 && candidate.contains(name));
    match nearest(name, containing).or_else(|| nearest(name, known.iter().copied())) {
        Some((near, _)) => format!("unknown {what} {name:?}; the nearest is {near:?}"),
        None => format!("unknown {what} {name:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_are_not_utf8_stay_distinct_and_come_back() {
        assert_ne!(from_name(b"a\xff"), from_name(b"a\xfe"));
        assert_eq!(to_name(&from_name(b"caf\xc3\xa9\xff/x")), b"caf\xc3\xa9\xff/x");
    }

    #[test]
    fn escapes_and_line_breaks_are_shown_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), "a\\u{1b}[2J\\nb\\u{202e}é");
        assert_eq!(printable(" ::add-mask::x ##[error]"), " \\u{3a}:add-mask::x ##\\u{5b}error]");
    }
}
