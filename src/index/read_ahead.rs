//! Runs a reader on its own thread, so that fetching, inflating and scanning overlap.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;

/// Small enough to stay in the core's cache. With twice as much, the kernel's copy took twice as long.
const CHUNK: usize = 256 << 10;
/// Enough for the next thread to work on while this one waits for a core.
const CHUNKS: usize = 12;

pub struct ReadAhead {
    filled: Receiver<io::Result<(Vec<u8>, usize)>>,
    spent: Sender<Vec<u8>>,
    chunk: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl ReadAhead {
    /// The thread ends at the end of the input, on an error, or when this is dropped.
    pub fn new<'scope>(scope: &'scope Scope<'scope, '_>, mut reader: impl Read + Send + 'scope) -> Self {
        let (fill, filled) = mpsc::channel();
        let (spent, empty) = mpsc::channel::<Vec<u8>>();
        scope.spawn(move || {
            for mut chunk in std::iter::repeat_n(Vec::new(), CHUNKS).chain(empty) {
                chunk.resize(CHUNK, 0);
                let result = fill_from(&mut reader, &mut chunk);
                let last = !matches!(result, Ok(CHUNK));
                if fill.send(result.map(|length| (chunk, length))).is_err() || last {
                    break;
                }
            }
        });
        Self { filled, spent, chunk: Vec::new(), unread: 0..0 }
    }
}

fn fill_from(reader: &mut impl Read, chunk: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < chunk.len() {
        match reader.read(&mut chunk[length..]) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(length)
}

impl BufRead for ReadAhead {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty()
            && let Ok(next) = self.filled.recv()
        {
            let (chunk, length) = next?;
            // The thread may have ended already.
            let _ = self.spent.send(std::mem::replace(&mut self.chunk, chunk));
            self.unread = 0..length;
        }
        Ok(&self.chunk[self.unread.clone()])
    }

    fn consume(&mut self, count: usize) {
        self.unread.start += count;
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
