//! What goes to stderr while layers are read: bars on a terminal, plain lines elsewhere.

use std::io::{self, IsTerminal, Read};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde_json::json;

use super::log::Log;
use super::text::{byte_size, printable};

const LINE_INTERVAL: Duration = Duration::from_secs(15);
const WORTH_A_LINE: u64 = 10_000_000;

#[derive(Clone, Default)]
pub enum Progress {
    #[default]
    Silent,
    /// Warnings, and nothing else.
    Quiet,
    Lines,
    Bars(MultiProgress),
    Log(Log),
}

impl Progress {
    pub fn for_stderr() -> Self {
        if io::stderr().is_terminal() && std::env::var_os("CI").is_none() {
            Self::Bars(MultiProgress::new())
        } else {
            Self::Lines
        }
    }

    pub fn say(&self, line: &str) {
        match self {
            Self::Quiet => {}
            Self::Log(log) => log.write("info", "progress", json!({ "message": line.trim() })),
            _ => self.print(line),
        }
    }

    pub fn warn(&self, line: &str) {
        match self {
            Self::Log(log) => log.write("warning", "warning", json!({ "message": line })),
            _ => self.print(&format!("warning: {line}")),
        }
    }

    fn print(&self, line: &str) {
        let print = || anstream::eprintln!("{}", printable(line));
        match self {
            Self::Silent | Self::Log(_) => {}
            Self::Quiet | Self::Lines => print(),
            Self::Bars(bars) => bars.suspend(print),
        }
    }

    /// Wraps the reader of one blob.
    pub fn watch<R>(&self, reader: R, label: &str, size: u64) -> Watched<R> {
        let bar = match self {
            Self::Bars(bars) => {
                let style = ProgressStyle::with_template(
                    "  {msg} {bar:30} {decimal_bytes:>10} of {decimal_total_bytes:<10} {decimal_bytes_per_sec}",
                );
                bars.add(
                    ProgressBar::new(size)
                        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                        .with_message(label.to_owned()),
                )
            }
            _ => ProgressBar::hidden(),
        };
        Watched {
            reader,
            bar,
            progress: self.clone(),
            label: label.to_owned(),
            size,
            last_line: Instant::now(),
            says_when_done: size >= WORTH_A_LINE,
        }
    }
}

pub struct Watched<R> {
    reader: R,
    bar: ProgressBar,
    progress: Progress,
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
        if matches!(self.progress, Progress::Lines) && self.last_line.elapsed() > LINE_INTERVAL {
            self.last_line = Instant::now();
            self.progress.say(&format!(
                "  {}: {} of {}",
                self.label,
                byte_size(self.bar.position()),
                byte_size(self.size)
            ));
        }
        Ok(count)
    }
}

impl<R> Drop for Watched<R> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        if self.says_when_done && matches!(self.progress, Progress::Lines) && self.bar.position() == self.size {
            self.progress.say(&format!("  {}: {} read", self.label, byte_size(self.size)));
        }
    }
}
