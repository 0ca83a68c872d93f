//! What goes to stderr beside errors: warnings, progress, and with `-v` each step.

use std::{fmt, io};

use clap::{ArgAction, Args};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use crate::base::progress;
use crate::base::text::printable;

#[derive(Args, Clone, Copy)]
pub struct Verbosity {
    /// Print no progress
    #[arg(long, short, global = true)]
    quiet: bool,
    /// Show requests, cache use and each step of the analysis. Twice, also each search and each rule
    #[arg(long, short, global = true, action = ArgAction::Count, conflicts_with = "quiet")]
    verbose: u8,
}

impl Verbosity {
    /// Other crates' events are left out, since they may quote a signed URL or a header.
    pub fn filter(self) -> Targets {
        let level = match self.verbose {
            0 if self.quiet => Level::WARN,
            0 => Level::INFO,
            1 => Level::DEBUG,
            _ => Level::TRACE,
        };
        Targets::new().with_target(env!("CARGO_CRATE_NAME"), level)
    }

    pub fn show_on_stderr(self) {
        if !self.quiet {
            progress::show_on_stderr();
        }
        let lines = tracing_subscriber::fmt::layer().event_format(PlainLine).with_writer(|| BesideBars);
        // A program that embeds the command may have a subscriber of its own.
        let _ = tracing_subscriber::registry().with(lines.with_filter(self.filter())).try_init();
    }
}

struct PlainLine;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, DefaultFields> for PlainLine {
    fn format_event(&self, context: &FmtContext<S, DefaultFields>, mut out: Writer, event: &Event) -> fmt::Result {
        let label = match *event.metadata().level() {
            Level::ERROR | Level::WARN => "warning: ",
            Level::INFO => "",
            Level::DEBUG => "debug: ",
            Level::TRACE => "trace: ",
        };
        let mut text = label.to_owned();
        context.format_fields(Writer::new(&mut text), event)?;
        writeln!(out, "{}", printable(&text))
    }
}

struct BesideBars;

impl io::Write for BesideBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A closed stderr is no reason to fail.
        let _ = progress::suspended(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
