//! A server's log: one JSON object to a line, on stderr.

use std::io::Write;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use serde_json::{Value, json};

const BACKLOG: usize = 4096;
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// A thread does the writing, and lines beyond its backlog are dropped. So a stuck reader cannot delay an answer.
#[derive(Clone)]
pub struct Log(SyncSender<Option<String>>);

pub struct Flusher(Log, Receiver<()>);

impl Log {
    pub fn start() -> (Self, Flusher) {
        let ((sender, lines), (done, flushed)) = (mpsc::sync_channel::<Option<String>>(BACKLOG), mpsc::channel());
        std::thread::spawn(move || {
            lines.iter().map_while(|line| line).for_each(|line| drop(std::io::stderr().write_all(line.as_bytes())));
            done.send(())
        });
        (Self(sender.clone()), Flusher(Self(sender), flushed))
    }

    pub fn write(&self, level: &str, event: &str, fields: Value) {
        let mut line = json!({ "time": jiff::Timestamp::now(), "level": level, "event": event });
        if let (Some(line), Value::Object(fields)) = (line.as_object_mut(), fields) {
            line.extend(fields);
        }
        let _ = self.0.try_send(Some(format!("{line}\n")));
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        let _ = self.0.0.try_send(None);
        let _ = self.1.recv_timeout(FLUSH_TIME);
    }
}
