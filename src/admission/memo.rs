//! Slow work that is done once for each key, in the background, and remembered. Callers wait only as long as they can.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use moka::policy::EvictionPolicy;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};
use tracing::Level;

use super::log;
use super::turns::{GRACE, Task, load_by_host};
use crate::base::explained::Explained;
use crate::base::text::shortened;

const ENTRY_OVERHEAD: usize = 1024;
const CAUSE_LENGTH: usize = 2000;
/// Tasks that hold more than the first number of bytes share the second. One of them is always taken.
const LIGHT_TASK: usize = 128 << 10;
const HEAVY_TASKS: usize = 24 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Miss {
    #[error("{0}")]
    Failed(Arc<str>),
    #[error("there is no answer yet")]
    Pending,
    #[error("imglint's queue is full")]
    Full,
}

/// A caller waits until its deadline, but not for work that has already run for longer than `wait`.
#[derive(Clone, Copy)]
pub struct Patience {
    pub deadline: Instant,
    pub wait: Duration,
}

impl Patience {
    /// For background work, which its own timeouts end.
    pub fn endless() -> Self {
        let wait = Duration::from_secs(7 * 86_400);
        Self { deadline: Instant::now() + wait, wait }
    }
}

type Answer<V> = Result<V, Miss>;

#[derive(Clone)]
struct Flight<V> {
    started: Instant,
    answer: watch::Receiver<Option<Answer<V>>>,
    task: Arc<Task>,
    abort: AbortHandle,
}

#[derive(Clone)]
pub struct Memo<K, V> {
    answers: moka::sync::Cache<K, (Instant, Answer<V>)>,
    flights: Arc<Mutex<HashMap<K, Flight<V>>>>,
    limits: Limits,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub lifetime: Duration,
    pub failure_lifetime: Duration,
    pub flights: usize,
    /// The bytes that its answers may hold.
    pub memory: u64,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Clone + Send + Sync + 'static> Memo<K, V> {
    pub fn new(limits: Limits, size: fn(&V) -> usize) -> Self {
        let weigher = move |_: &K, (_, answer): &(Instant, Answer<V>)| {
            let bytes = ENTRY_OVERHEAD + answer.as_ref().map_or(CAUSE_LENGTH, size);
            // An answer that is too heavy to keep would be worked out again for ever.
            (bytes as u64).min(limits.memory) as u32
        };
        let answers = moka::sync::Cache::builder().max_capacity(limits.memory).weigher(weigher);
        let answers = answers.eviction_policy(EvictionPolicy::lru()).build();
        Self { answers, flights: Arc::default(), limits }
    }

    /// When the queue is full, work that is stuck is dropped for it. The next caller starts that again.
    pub async fn get<F: Future<Output = Result<V>> + Send + 'static>(
        &self,
        key: K,
        patience: Patience,
        work: impl FnOnce() -> (Arc<Task>, F),
    ) -> Answer<V> {
        if let Some((age, answer)) = self.known(&key) {
            // Renewed ahead of time, an answer that is in steady use never makes anyone wait.
            if answer.is_ok() && age > self.limits.lifetime / 2 {
                drop(self.start(key, work, Self::make_room));
            }
            return answer;
        }
        let Flight { started, mut answer, task, .. } = self.start(key, work, Self::make_room)?;
        *task.asked() = std::time::Instant::now();
        match timeout_at(patience.deadline.min(started + patience.wait), answer.wait_for(Option::is_some)).await {
            Ok(Ok(answer)) => answer.clone().unwrap_or(Err(Miss::Pending)),
            _ => Err(Miss::Pending),
        }
    }

    /// Starts the work unless it is running or has succeeded, and does not wait. Nobody will ask for it again, so it is
    /// never dropped, and each registry has its own queue.
    pub fn ensure<F: Future<Output = Result<V>> + Send + 'static>(
        &self,
        key: K,
        work: impl FnOnce() -> (Arc<Task>, F),
    ) -> Result<(), Miss> {
        let has_room = |memo: &Self, flights: &mut HashMap<K, Flight<V>>, task: &Task| {
            flights.values().filter(|flight| flight.task.host == task.host).count() < memo.limits.flights
        };
        if matches!(self.known(&key), Some((_, Ok(_)))) { Ok(()) } else { self.start(key, work, has_room).map(drop) }
    }

    pub fn forget_all(&self) {
        self.answers.invalidate_all();
    }

    /// The names of the tasks that are not finished.
    pub fn waiting(&self) -> Vec<String> {
        self.flights().values().map(|flight| flight.task.name.clone()).collect()
    }

    fn known(&self, key: &K) -> Option<(Duration, Answer<V>)> {
        let (time, answer) = self.answers.get(key)?;
        let lifetime = if answer.is_ok() { self.limits.lifetime } else { self.limits.failure_lifetime };
        (time.elapsed() < lifetime).then(|| (time.elapsed(), answer))
    }

    fn flights(&self) -> MutexGuard<'_, HashMap<K, Flight<V>>> {
        self.flights.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start<F: Future<Output = Result<V>> + Send + 'static>(
        &self,
        key: K,
        work: impl FnOnce() -> (Arc<Task>, F),
        has_room: impl FnOnce(&Self, &mut HashMap<K, Flight<V>>, &Task) -> bool,
    ) -> Result<Flight<V>, Miss> {
        let mut flights = self.flights();
        if let Some(flight) = flights.get(&key) {
            return Ok(flight.clone());
        }
        let (task, work) = work();
        if !has_room(self, &mut flights, &task) {
            return Err(Miss::Full);
        }
        let (sender, answer) = watch::channel(None);
        let running = tokio::spawn(work);
        let flight = Flight { started: Instant::now(), answer, task, abort: running.abort_handle() };
        flights.insert(key.clone(), flight.clone());
        let memo = self.clone();
        tokio::spawn(async move {
            let id = running.id();
            let answer = match running.await {
                Err(ended) if ended.is_cancelled() => Err(Miss::Full),
                result => result.unwrap_or_else(|panic| Err(panic.into())).map_err(as_miss),
            };
            if !matches!(answer, Err(Miss::Full)) {
                memo.answers.insert(key.clone(), (Instant::now(), answer.clone()));
                memo.answers.run_pending_tasks();
            }
            memo.flights().retain(|_, flight| flight.abort.id() != id);
            sender.send_replace(Some(answer));
        });
        Ok(flight)
    }

    fn make_room(&self, flights: &mut HashMap<K, Flight<V>>, new: &Task) -> bool {
        loop {
            let heavy: usize = flights.values().map(|it| it.task.weight).filter(|weight| *weight > LIGHT_TASK).sum();
            let is_too_heavy = new.weight > LIGHT_TASK && heavy > 0 && heavy + new.weight > HEAVY_TASKS;
            if flights.len() < self.limits.flights && !is_too_heavy {
                return true;
            }
            let load = load_by_host(flights.values().map(|flight| &flight.task));
            let fair_load = load.get(&new.host).unwrap_or(&0) + 1;
            let may_go = |flight: &Flight<V>| {
                let has_had_its_chance = flight.started.elapsed() >= GRACE || load[&flight.task.host] > fair_load;
                has_had_its_chance && !flight.task.is_getting_on() && (!is_too_heavy || flight.task.weight > LIGHT_TASK)
            };
            let candidates = flights.iter().filter(|(_, flight)| may_go(flight));
            let chosen = candidates.max_by_key(|(_, it)| (load[&it.task.host], Reverse(*it.task.asked())));
            let Some(dropped) = chosen.map(|(key, _)| key.clone()).and_then(|key| flights.remove(&key)) else {
                return false;
            };
            dropped.abort.abort();
            log::record(Level::WARN, "dropped", json!({ "image": dropped.task.name, "why": Miss::Full.to_string() }));
        }
    }
}

fn as_miss(error: anyhow::Error) -> Miss {
    match error.downcast_ref() {
        Some(Miss::Full) => Miss::Full,
        _ => Miss::Failed(shortened(&Explained::of(error.as_ref()).one_line(), CAUSE_LENGTH).into()),
    }
}
