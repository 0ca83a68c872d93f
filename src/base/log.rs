//! A server's log: one JSON object to a line, on stderr.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use serde_json::{Value, json};

const BACKLOG_BYTES: usize = 4 << 20;
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// A thread does the writing, so a stuck reader cannot delay an answer. Lines beyond its backlog are only counted.
#[derive(Clone)]
pub struct Log {
    lines: Sender<Option<String>>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    lost_lines: AtomicUsize,
}

pub struct Flusher(Log, Receiver<()>);

impl Log {
    pub fn start() -> (Self, Flusher) {
        let (sender, lines) = mpsc::channel();
        let (done, flushed) = mpsc::channel();
        let log = Self { lines: sender, backlog: Arc::default() };
        let backlog = Arc::clone(&log.backlog);
        std::thread::spawn(move || {
            for mut text in lines.iter().map_while(|line: Option<String>| line) {
                backlog.bytes.fetch_sub(text.len(), Ordering::Relaxed);
                if let lost @ 1.. = backlog.lost_lines.swap(0, Ordering::Relaxed) {
                    text += &line("warning", "lines-lost", json!({ "count": lost }));
                }
                let _ = std::io::stderr().write_all(text.as_bytes());
            }
            done.send(())
        });
        (log.clone(), Flusher(log, flushed))
    }

    pub fn write(&self, level: &str, event: &str, fields: Value) {
        if self.backlog.bytes.load(Ordering::Relaxed) > BACKLOG_BYTES {
            self.backlog.lost_lines.fetch_add(1, Ordering::Relaxed);
            return;
        }
        let text = line(level, event, fields);
        self.backlog.bytes.fetch_add(text.len(), Ordering::Relaxed);
        let _ = self.lines.send(Some(text));
    }
}

fn line(level: &str, event: &str, fields: Value) -> String {
    let mut line = json!({ "time": jiff::Timestamp::now(), "level": level, "event": event });
    if let (Some(line), Value::Object(fields)) = (line.as_object_mut(), fields) {
        line.extend(fields);
    }
    format!("{line}\n")
}

impl Drop for Flusher {
    fn drop(&mut self) {
        let _ = self.0.lines.send(None);
        let _ = self.1.recv_timeout(FLUSH_TIME);
    }
}
