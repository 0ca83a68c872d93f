//! A whole blob: over one connection while that keeps the reader busy, and otherwise as several ranges at once.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::lanes::Lane;
use super::resuming::{Download, Resuming};

/// What is fetched ahead, and held in memory, at a time.
const PIECE: u64 = 3 << 20;
/// A stretch is read straight from one connection. The first shows whether that is fast enough, and each is longer than
/// the last. They end where they were asked to, so that changing course drops no byte that is on its way.
const FIRST_STRETCH: u64 = 8 << 20;
const LONGEST_STRETCH: u64 = 512 << 20;
/// The share of a stretch's time spent waiting, above which the network is the limit.
const STARVED: f32 = 0.75;

enum Part {
    Stretch { reader: Box<Resuming>, since: Instant, waited: Duration },
    Piece(Cursor<Lane>),
}

pub struct Ranged {
    download: Arc<Download>,
    part: Part,
    /// The pieces that follow `part`, in order.
    ahead: VecDeque<JoinHandle<Option<Lane>>>,
    position: u64,
    /// The end of all that was asked for.
    asked: u64,
    starved: bool,
}

impl Ranged {
    pub fn new(download: Arc<Download>) -> Self {
        let size = download.blob.size;
        let splits = download.repository.settings.lanes.several && size > FIRST_STRETCH + 2 * PIECE;
        let asked = if splits { FIRST_STRETCH } else { size };
        let part = Self::stretch(&download, 0, asked);
        Self { download, part, ahead: VecDeque::new(), position: 0, asked, starved: false }
    }

    fn stretch(download: &Arc<Download>, start: u64, end: u64) -> Part {
        let reader = Box::new(Resuming::new(download, start..end, true));
        Part::Stretch { reader, since: Instant::now(), waited: Duration::ZERO }
    }

    fn fetch_ahead(&mut self) {
        while self.starved
            && self.asked < self.download.blob.size
            && let Some(mut lane) = self.download.repository.settings.lanes.take()
        {
            let length = PIECE.min(self.download.blob.size - self.asked);
            let mut reader = Resuming::new(&self.download, self.asked..self.asked + length, false);
            self.asked += length;
            self.ahead.push_back(thread::spawn(move || {
                lane.bytes.resize(length as usize, 0);
                reader.read_exact(&mut lane.bytes).ok().map(|()| lane)
            }));
        }
    }

    fn next_part(&mut self) {
        let size = self.download.blob.size;
        let here = self.position;
        if let Part::Stretch { since, waited, .. } = &self.part {
            self.starved |= *waited > since.elapsed().mul_f32(STARVED);
        }
        // This frees the lane of a piece that is used up.
        self.part = Self::stretch(&self.download, here, here);
        self.fetch_ahead();
        self.asked = match self.ahead.pop_front().map(|piece| piece.join().ok().flatten()) {
            Some(Some(piece)) => return self.part = Part::Piece(Cursor::new(piece)),
            // The registry may mind several connections. One will get through, or say what is wrong.
            Some(None) => size,
            // Other downloads hold the lanes. It asks for them again soon.
            None if self.starved => size.min(here + 4 * FIRST_STRETCH),
            None => size.min(here + LONGEST_STRETCH.min(3 * here)),
        };
        self.ahead.clear();
        self.part = Self::stretch(&self.download, here, self.asked);
    }
}

impl Read for Ranged {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.position < self.download.blob.size && !buffer.is_empty() {
            let count = match &mut self.part {
                Part::Piece(piece) => piece.read(buffer)?,
                Part::Stretch { reader, waited, .. } => {
                    let start = Instant::now();
                    reader.read(buffer).inspect(|_| *waited += start.elapsed())?
                }
            };
            if count > 0 {
                self.position += count as u64;
                return Ok(count);
            }
            self.next_part();
        }
        Ok(0)
    }
}
