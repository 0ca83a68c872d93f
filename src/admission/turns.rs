//! Who may do slow work now. Work that the network starves gives its turn to work that waits, and starts again later.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tokio::sync::oneshot;
use tracing::Level;

use super::{log, memory};
use crate::registry::{Pace, STRIDE};

/// How long a task may wait for its next stride while others wait for its turn.
pub const GRACE: Duration = Duration::from_secs(2);
/// A task that has given way allows others this many times as long. So slow tasks cannot undo each other for ever.
const GRACE_GROWTH: u32 = 4;

/// One piece of background work.
pub struct Task {
    /// The registry that it depends on.
    pub host: String,
    /// What it is about, for the log.
    pub name: String,
    /// The bytes that it holds while it waits.
    pub weight: usize,
    pub pace: Pace,
    asked: Mutex<Instant>,
    has_turn: AtomicBool,
}

impl Task {
    pub fn new(host: &str, name: impl ToString, weight: usize) -> Arc<Self> {
        Arc::new(Self {
            host: host.to_owned(),
            name: name.to_string(),
            weight,
            pace: Pace::default(),
            asked: Instant::now().into(),
            has_turn: false.into(),
        })
    }

    /// When someone last wanted its result.
    pub fn asked(&self) -> MutexGuard<'_, Instant> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_getting_on(&self) -> bool {
        self.has_turn.load(Ordering::Relaxed) && self.pace.starved() < GRACE
    }
}

/// The work received more than its allowance.
#[derive(Debug, thiserror::Error)]
#[error("its documents are too large to be held while it waits")]
pub struct Bulky;

pub struct Turns {
    count: usize,
    /// The bytes that work may receive in a turn. Work without such a bound is held back when memory is short.
    allowance: Option<u64>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// Oldest first.
    holders: Vec<Arc<Task>>,
    waiters: Vec<Waiter>,
}

struct Waiter {
    task: Arc<Task>,
    times_yielded: u32,
    grant: oneshot::Sender<Turn>,
}

struct Turn {
    turns: Arc<Turns>,
    task: Arc<Task>,
}

/// Stops the work when nobody is left to take its result.
struct Abandon<'a>(Option<&'a Pace>);

impl Turns {
    pub fn new(count: usize, allowance: Option<u64>) -> Arc<Self> {
        Arc::new(Self { count, allowance, queue: Mutex::default() })
    }

    /// Runs blocking work when its turn comes, and again if it had to give way.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        task: &Arc<Task>,
        work: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let work = Arc::new(work);
        let mut times_yielded = 0;
        loop {
            let (grant, granted) = oneshot::channel();
            self.queue().waiters.push(Waiter { task: Arc::clone(task), times_yielded, grant });
            self.dispatch();
            let turn = granted.await?;
            let work = Arc::clone(&work);
            let mut abandon = Abandon(Some(&task.pace));
            let result = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                work()
            });
            let result = result.await?;
            abandon.0 = None;
            if task.pace.is_over_allowance() && result.is_err() {
                return Err(Bulky.into());
            } else if result.is_ok() || !task.pace.is_stopped() {
                return result;
            }
            times_yielded += 1;
        }
    }

    /// Hands out free turns, and takes back those that are needed. Time alone can make that due, so a timer calls it too.
    pub fn dispatch(self: &Arc<Self>) {
        let mut queue = self.queue();
        queue.waiters.retain(|waiter| !waiter.grant.is_closed());
        if queue.waiters.is_empty() && queue.holders.len() < 2 {
            return;
        }
        queue.sort_waiters();
        let is_memory_short = self.allowance.is_none() && memory::is_short();
        let count = if is_memory_short { 1 } else { self.count };
        let free = count.saturating_sub(queue.holders.len()).min(queue.waiters.len());
        let granted: Vec<Waiter> = queue.waiters.drain(..free).collect();
        for Waiter { task, .. } in &granted {
            task.pace.restart(self.allowance);
            task.has_turn.store(true, Ordering::Relaxed);
            queue.holders.push(Arc::clone(task));
        }
        let mut staying: Vec<&Arc<Task>> = queue.holders.iter().filter(|task| !task.pace.is_stopped()).collect();
        for waiter in queue.waiters.iter().skip(queue.holders.len() - staying.len()) {
            let grace = GRACE * GRACE_GROWTH.pow(waiter.times_yielded.min(8));
            let starved = staying.iter().map(|task| task.pace.starved()).enumerate();
            let Some((at, time)) = starved.max_by_key(|(_, time)| *time).filter(|(_, time)| *time >= grace) else {
                break;
            };
            self.take_back(staying.remove(at), &format!("less than {} MiB came in {} s", STRIDE >> 20, time.as_secs()));
        }
        if let [_, .., youngest] = staying[..]
            && is_memory_short
            && memory::is_nearly_spent()
        {
            self.take_back(youngest, "memory is short");
        }
        // A turn that is not taken up comes back at once, and needs the lock for that.
        drop(queue);
        for Waiter { task, grant, .. } in granted {
            let _ = grant.send(Turn { turns: Arc::clone(self), task });
        }
    }

    fn take_back(&self, task: &Task, why: &str) {
        task.pace.stop();
        log::record(Level::WARN, "postponed", json!({ "image": task.name, "why": why }));
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queue {
    /// Those that never gave way, then those of the least busy registry, then those that were asked for last.
    fn sort_waiters(&mut self) {
        let load = load_by_host(self.holders.iter().chain(self.waiters.iter().map(|waiter| &waiter.task)));
        self.waiters.sort_by_cached_key(|it| (it.times_yielded, load[&it.task.host], Reverse(*it.task.asked())));
    }
}

pub fn load_by_host<'a>(tasks: impl Iterator<Item = &'a Arc<Task>>) -> HashMap<String, usize> {
    let mut load = HashMap::new();
    tasks.for_each(|task| *load.entry(task.host.clone()).or_default() += 1);
    load
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.task.has_turn.store(false, Ordering::Relaxed);
        self.turns.queue().holders.retain(|holder| !Arc::ptr_eq(holder, &self.task));
        self.turns.dispatch();
    }
}

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Pace::stop);
    }
}
