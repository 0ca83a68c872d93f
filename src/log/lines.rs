//! Finding NCCL's lines in a stream, whatever a launcher has put around them.

use std::io::{self, Read};
use std::sync::LazyLock;

use memchr::memmem::Finder;
use memchr::{memchr, memchr2, memrchr2};

const CHUNK: usize = 256 << 10;
/// NCCL's own buffer holds no more.
const LONGEST: usize = 1024;
const ESCAPE: u8 = 0x1b;
/// Text that was copied from a web console has these for spaces.
const NO_BREAK_SPACE: [u8; 2] = [0xc2, 0xa0];

/// RCCL writes its own name only beside its version.
static MARK: LazyLock<Finder> = LazyLock::new(|| Finder::new("CCL "));

pub struct Line<'a> {
    /// The end of what stands before the level.
    before: &'a [u8],
    /// Up to the end of the line, which may hold another rank's too.
    pub rest: &'a [u8],
    pub is_warning: bool,
}

/// Calls `each` for every line of NCCL's.
pub fn scan(mut reader: impl Read, mut each: impl FnMut(Line) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(2 * CHUNK);
    let mut plain = Vec::new();
    loop {
        let is_last = reader.by_ref().take(CHUNK as u64).read_to_end(&mut buffer)? == 0;
        // A progress bar may go on for megabytes without a newline.
        let line_end = memrchr2(b'\n', b'\r', &buffer).map(|at| at + 1).filter(|end| buffer.len() - end < CHUNK);
        let end =
            line_end.filter(|_| !is_last).unwrap_or(if is_last || buffer.len() > CHUNK { buffer.len() } else { 0 });
        let mut text = &buffer[..end];
        if memchr2(ESCAPE, NO_BREAK_SPACE[0], text).is_some() {
            make_plain(text, &mut plain);
            text = &plain;
        }
        MARK.find_iter(text).filter_map(|at| Line::at(text, at)).try_for_each(&mut each)?;
        buffer.drain(..end);
        if is_last {
            return Ok(());
        }
    }
}

/// Drops colours, and makes spaces plain. It jumps from one to the next, since a terminal's full state machine would
/// take most of the time.
fn make_plain(mut text: &[u8], plain: &mut Vec<u8>) {
    plain.clear();
    while let Some(at) = memchr2(ESCAPE, NO_BREAK_SPACE[0], text) {
        plain.extend(&text[..at]);
        if text[at] != ESCAPE {
            let (byte, length) = if text[at..].starts_with(&NO_BREAK_SPACE) { (b' ', 2) } else { (text[at], 1) };
            plain.push(byte);
            text = &text[at + length..];
            continue;
        }
        text = &text[at + 1..];
        let numbers = text.iter().skip(1).take_while(|byte| matches!(byte, b'0'..=b'?')).count();
        text = if text.starts_with(b"[") { text.get(numbers + 2..).unwrap_or_default() } else { text };
    }
    plain.extend(text);
}

impl<'a> Line<'a> {
    fn at(text: &'a [u8], mark: usize) -> Option<Self> {
        let start = mark.checked_sub(1).filter(|at| matches!(text[*at], b'N' | b'R'))?;
        let before = &text[start.saturating_sub(LONGEST)..start];
        let after = &text[mark + 4..text.len().min(mark + LONGEST)];
        let (rest, is_warning) = match after.get(..5)? {
            b"INFO " => (&after[5..], false),
            b"WARN " => (&after[5..], true),
            // In older releases, one rank writes this alone, with no name before it.
            b"versi" if !before.ends_with(b" INFO ") && is_banner(after) => {
                return Some(Self { before: b"", rest: &text[start..mark + 4 + after.len()], is_warning: false });
            }
            _ => return None,
        };
        Some(Self { before, rest, is_warning })
    }

    /// Up to the newline.
    pub fn whole(&self) -> &'a [u8] {
        &self.rest[..memchr2(b'\n', b'\r', self.rest).unwrap_or(self.rest.len())]
    }

    /// Without what Ray, a JSON log or another rank has put after it.
    pub fn message(&self) -> String {
        let whole = self.whole();
        let others = MARK
            .find_iter(whole)
            .filter_map(|at| Line::at(whole, at))
            .filter(|it| it.is_warning || !it.before.is_empty());
        let next = others
            .filter_map(|other| other.writer())
            .next()
            .map(|it| it.process.as_ptr().addr() - whole.as_ptr().addr());
        let text = String::from_utf8_lossy(&whole[..next.unwrap_or(whole.len())]);
        let ends = ["\\n", "\\u001b", " [repeated ", "\",\"", "\"}"].iter().filter_map(|end| text.find(end));
        text[..ends.min().unwrap_or(text.len())].trim_end_matches([' ', '|', '\t']).to_owned()
    }

    /// From `node:pid:thread [gpu] `, which a warning follows with its place in the source.
    pub fn writer(&self) -> Option<Writer<'a>> {
        let digits = |text: &[u8]| text.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let mut text = self.before;
        if self.is_warning {
            text = &text
                [..text.windows(2).rposition(|it| it == b"] ").filter(|at| memchr(b'\n', &text[*at..]).is_none())? + 2];
        }
        let text = text.strip_suffix(b"] ")?;
        let (text, gpu) = text.split_at(text.len() - digits(text));
        let text = text.strip_suffix(b" [").or_else(|| text.strip_suffix(b" [-"))?;
        let process = text[..text.len() - digits(text)].strip_suffix(b":")?;
        let node = process[..process.len() - digits(process)].strip_suffix(b":")?;
        let name = node.iter().rev().take(255).take_while(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte));
        let mut start = node.len() - name.count();
        // CloudWatch puts its time, which ends like -07:00, right before the name.
        if let [b'+' | b'-', b'0'..=b'1', _, b':', b'0' | b'3', b'0', _, ..] = node[start.saturating_sub(4)..] {
            start += 2;
        }
        let gpu = gpu.iter().fold(0u32, |number, digit| number.wrapping_mul(10).wrapping_add(u32::from(digit - b'0')));
        (start < node.len()).then_some(Writer { process: &process[start..], node_length: node.len() - start, gpu })
    }

    /// Whether another line of NCCL's runs into this one, so that the node's name may start with the end of that.
    pub fn follows_another(&self) -> bool {
        let start = memrchr2(b'\n', b'\r', self.before).map_or(0, |at| at + 1);
        MARK.find(&self.before[start..]).is_some()
    }
}

/// `version 2.18.1+cuda12.1`, and not a framework's own remark on the version.
fn is_banner(text: &[u8]) -> bool {
    let word = text.strip_prefix(b"version ").map(|it| it.strip_prefix(b": ").unwrap_or(it)).unwrap_or_default();
    let number = word.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'.').count();
    number > 4 && matches!(word.get(number), Some(b'+' | b'-'))
}

pub struct Writer<'a> {
    /// `node:pid`
    pub process: &'a [u8],
    pub node_length: usize,
    pub gpu: u32,
}
