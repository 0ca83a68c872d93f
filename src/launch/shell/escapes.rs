//! Backslash escapes, and quoting text so that a shell reads it back.

use crate::base::text::{UNKNOWN, from_name, to_name};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Escapes {
    /// In `$'…'` and in a format of `printf`.
    Quoted,
    /// For bash's `echo -e` and `%b`.
    Echo,
    /// For dash's `echo`, which has no `\x`.
    DashEcho,
}

/// The text that they stand for, and whether a `\c` cut it short.
pub fn read(text: &str, kind: Escapes) -> (String, bool) {
    let mut bytes = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        bytes.extend(to_name(before));
        let Some(letter) = after.chars().next() else {
            rest = "\\";
            break;
        };
        rest = &after[letter.len_utf8()..];
        let mut number = |start: &'_ str, radix: u32, most: usize| {
            let length = start.chars().take(most).take_while(|digit| digit.is_digit(radix)).count();
            rest = &after[after.len() - start.len() + length..];
            u32::from_str_radix(&start[..length], radix).unwrap_or(0) as u8
        };
        let digits = &after[letter.len_utf8()..];
        match (letter, "abefnrtv\\".find(letter)) {
            (_, Some(at)) => bytes.push(b"\x07\x08\x1b\x0c\n\r\t\x0b\\"[at]),
            ('c', _) if kind != Escapes::Quoted => return (from_name(&bytes), true),
            ('\'' | '"' | '?', _) if kind == Escapes::Quoted => bytes.push(letter as u8),
            ('0', _) if kind != Escapes::Quoted => bytes.push(number(digits, 8, 3)),
            ('0'..='7', _) if kind != Escapes::Echo => bytes.push(number(after, 8, 3)),
            ('x', _) if kind != Escapes::DashEcho && digits.starts_with(|c: char| c.is_ascii_hexdigit()) => {
                bytes.push(number(digits, 16, 2))
            }
            // The locale decides these.
            ('u' | 'U' | 'c' | 'E', _) if kind != Escapes::DashEcho => bytes.extend(UNKNOWN.to_string().bytes()),
            _ => bytes.extend(to_name(&format!("\\{letter}"))),
        }
    }
    bytes.extend(to_name(rest));
    (from_name(&bytes), false)
}

pub fn single_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// As `printf %q` writes it, and sudo passes words to a shell.
pub fn backslashed(text: &str) -> String {
    if text.is_empty() || text.contains(char::is_control) {
        return single_quoted(text);
    }
    let is_special = |at: usize, c: char| " !\"$&'()*,;<>?[\\]^`{|}".contains(c) || at == 0 && "#~".contains(c);
    text.char_indices().flat_map(|(at, c)| is_special(at, c).then_some('\\').into_iter().chain([c])).collect()
}
