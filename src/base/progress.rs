//! How far each blob has been read: bars on a terminal, plain lines elsewhere.

use std::io::{self, IsTerminal, Read};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing::info;

use super::text::byte_size;

const LINE_INTERVAL: Duration = Duration::from_secs(15);
const WORTH_A_LINE: u64 = 10_000_000;

/// Only the command line sets it, so the library shows nothing.
static STYLE: OnceLock<Style> = OnceLock::new();

enum Style {
    Lines,
    Bars(MultiProgress),
}

pub fn show_on_stderr() {
    let is_watched = io::stderr().is_terminal() && std::env::var_os("CI").is_none();
    STYLE.get_or_init(|| if is_watched { Style::Bars(MultiProgress::new()) } else { Style::Lines });
}

fn shows_lines() -> bool {
    matches!(STYLE.get(), Some(Style::Lines))
}

/// Takes the bars away while `print` writes to stderr.
pub fn suspended<T>(print: impl FnOnce() -> T) -> T {
    match STYLE.get() {
        Some(Style::Bars(bars)) => bars.suspend(print),
        _ => print(),
    }
}

/// Wraps the reader of one blob.
pub fn watch<R>(reader: R, label: &str, size: u64) -> Watched<R> {
    let bar = match STYLE.get() {
        Some(Style::Bars(bars)) => {
            let template = "  {msg} {bar:30} {decimal_bytes:>10} of {decimal_total_bytes:<10} {decimal_bytes_per_sec}";
            let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            bars.add(ProgressBar::new(size).with_style(style).with_message(label.to_owned()))
        }
        _ => ProgressBar::hidden(),
    };
    Watched {
        reader,
        bar,
        label: label.to_owned(),
        size,
        last_line: Instant::now(),
        says_when_done: size >= WORTH_A_LINE,
    }
}

pub struct Watched<R> {
    reader: R,
    bar: ProgressBar,
    label: String,
    size: u64,
    last_line: Instant,
    says_when_done: bool,
}

impl<R> Watched<R> {
    /// Without the line at its end.
    pub fn quietly(mut self) -> Self {
        self.says_when_done = false;
        self
    }
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.bar.inc(count as u64);
        if shows_lines() && self.last_line.elapsed() > LINE_INTERVAL {
            self.last_line = Instant::now();
            info!("  {}: {} of {}", self.label, byte_size(self.bar.position()), byte_size(self.size));
        }
        Ok(count)
    }
}

impl<R> Drop for Watched<R> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        if self.says_when_done && shows_lines() && self.bar.position() == self.size {
            info!("  {}: {} read", self.label, byte_size(self.size));
        }
    }
}
