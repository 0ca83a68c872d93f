//! How well the network feeds one job, and a way to stop that job wherever it waits.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// Receiving this much shows that a job is getting on.
pub const STRIDE: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("it was stopped")]
pub struct Stopped;

/// All the threads of a job share one.
#[derive(Clone, Default)]
pub struct Pace {
    state: Arc<Mutex<State>>,
    is_stopped: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    waiters: usize,
    /// Set while any thread waits.
    waiting_since: Option<Instant>,
    /// Since the last stride.
    waited: Duration,
    received: u64,
    allowance: Option<u64>,
}

pub struct Waiting<'a>(&'a Pace);

impl Pace {
    /// Begins a new try. It is stopped once it has received more than its `allowance` of bytes.
    pub fn restart(&self, allowance: Option<u64>) {
        let mut state = self.state();
        let waiting_since = state.waiting_since.map(|_| Instant::now());
        *state = State { waiters: state.waiters, waiting_since, allowance, ..State::default() };
        self.is_stopped.send_replace(false);
    }

    pub fn stop(&self) {
        self.is_stopped.send_replace(true);
    }

    pub fn is_stopped(&self) -> bool {
        *self.is_stopped.borrow()
    }

    pub fn is_over_allowance(&self) -> bool {
        let state = self.state();
        state.allowance.is_some_and(|allowance| state.received > allowance)
    }

    /// How long it has waited for its next stride. Time spent computing does not count.
    pub fn starved(&self) -> Duration {
        let state = self.state();
        state.waited + state.waiting_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// The job counts as waiting until the result is dropped.
    pub fn waiting(&self) -> Waiting<'_> {
        let mut state = self.state();
        state.waiters += 1;
        state.waiting_since.get_or_insert_with(Instant::now);
        Waiting(self)
    }

    pub fn count(&self, bytes: u64) {
        let mut state = self.state();
        if (state.received + bytes) / STRIDE > state.received / STRIDE {
            state.waited = Duration::ZERO;
            state.waiting_since = state.waiting_since.map(|_| Instant::now());
        }
        state.received += bytes;
        drop(state);
        if self.is_over_allowance() {
            self.stop();
        }
    }

    pub(super) async fn stopped(&self) {
        let _ = self.is_stopped.subscribe().wait_for(|is_stopped| *is_stopped).await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.waiters -= 1;
        if state.waiters == 0
            && let Some(since) = state.waiting_since.take()
        {
            state.waited += since.elapsed();
        }
    }
}
