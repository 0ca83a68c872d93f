//! A server's log: one JSON object to a line, on stderr.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const BACKLOG_BYTES: usize = 4 << 20;
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// Records one of the events that docs/gate.md lists. `tracing` has no field for lists, so they travel as JSON.
pub fn record(level: Level, event: &str, fields: Value) {
    let fields = fields.to_string();
    match level {
        Level::WARN => tracing::warn!(event, fields = fields.as_bytes()),
        _ => tracing::info!(event, fields = fields.as_bytes()),
    }
}

/// Sends the events that pass `filter` to the log, until the result is dropped.
pub fn start_log(filter: Targets) -> Flusher {
    let (sender, lines) = mpsc::channel();
    let (done, flushed) = mpsc::channel();
    let log = JsonLines { lines: sender.clone(), backlog: Arc::default() };
    let backlog = Arc::clone(&log.backlog);
    std::thread::spawn(move || {
        for mut text in lines.iter().map_while(|line: Option<String>| line) {
            backlog.bytes.fetch_sub(text.len(), Ordering::Relaxed);
            if let lost @ 1.. = backlog.lost_lines.swap(0, Ordering::Relaxed) {
                let mut line = Line::new(Level::WARN);
                line.0.extend([("event".into(), "lines-lost".into()), ("count".into(), lost.into())]);
                text += &line.finish();
            }
            let _ = std::io::stderr().write_all(text.as_bytes());
        }
        done.send(())
    });
    let _ = tracing_subscriber::registry().with(log.with_filter(filter)).try_init();
    Flusher { lines: sender, flushed }
}

/// A thread does the writing, so a stuck reader cannot delay an answer. Lines beyond its backlog are only counted.
/// `tracing-appender` bounds its backlog in lines, which would not bound the server's memory.
struct JsonLines {
    lines: Sender<Option<String>>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    lost_lines: AtomicUsize,
}

impl<S: Subscriber> Layer<S> for JsonLines {
    fn on_event(&self, event: &Event, _: tracing_subscriber::layer::Context<S>) {
        if self.backlog.bytes.load(Ordering::Relaxed) > BACKLOG_BYTES {
            self.backlog.lost_lines.fetch_add(1, Ordering::Relaxed);
            return;
        }
        let mut line = Line::new(*event.metadata().level());
        event.record(&mut line);
        let text = line.finish();
        self.backlog.bytes.fetch_add(text.len(), Ordering::Relaxed);
        let _ = self.lines.send(Some(text));
    }
}

struct Line(Map<String, Value>);

impl Line {
    fn new(level: Level) -> Self {
        let (level, event) = match level {
            Level::ERROR | Level::WARN => ("warning", "warning"),
            Level::INFO => ("info", "progress"),
            _ => ("debug", "step"),
        };
        let fields = [("time", jiff::Timestamp::now().to_string()), ("level", level.into()), ("event", event.into())];
        Self(fields.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect())
    }

    fn finish(self) -> String {
        format!("{}\n", Value::Object(self.0))
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, format!("{value:?}").trim());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_bytes(&mut self, _: &Field, json: &[u8]) {
        self.0.extend(serde_json::from_slice::<Map<_, _>>(json).unwrap_or_default());
    }
}

pub struct Flusher {
    lines: Sender<Option<String>>,
    flushed: Receiver<()>,
}

impl Drop for Flusher {
    fn drop(&mut self) {
        let _ = self.lines.send(None);
        let _ = self.flushed.recv_timeout(FLUSH_TIME);
    }
}
