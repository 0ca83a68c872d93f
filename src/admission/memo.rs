//! Slow work that is done once for each key, in the background, and remembered. Callers wait only as long as they can.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use moka::policy::EvictionPolicy;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// The bytes that one memo may hold.
const MEMORY: u64 = 32 << 20;
const ENTRY_OVERHEAD: usize = 1024;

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
type Flight<V> = (Instant, watch::Receiver<Option<Answer<V>>>);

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
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Clone + Send + Sync + 'static> Memo<K, V> {
    pub fn new(limits: Limits, size: fn(&V) -> usize) -> Self {
        let weigher = move |_: &K, (_, answer): &(Instant, Answer<V>)| {
            (ENTRY_OVERHEAD + answer.as_ref().map_or(0, size)).try_into().unwrap_or(u32::MAX)
        };
        let answers =
            moka::sync::Cache::builder().max_capacity(MEMORY).weigher(weigher).eviction_policy(EvictionPolicy::lru());
        Self { answers: answers.build(), flights: Arc::default(), limits }
    }

    pub async fn get<F: Future<Output = Result<V>> + Send + 'static>(
        &self,
        key: K,
        patience: Patience,
        work: impl FnOnce() -> F,
    ) -> Answer<V> {
        if let Some((age, answer)) = self.known(&key) {
            // Renewed ahead of time, an answer that is in steady use never makes anyone wait.
            if answer.is_ok() && age > self.limits.lifetime / 2 {
                drop(self.start(key, work));
            }
            return answer;
        }
        let (started, mut flight) = self.start(key, work)?;
        match timeout_at(patience.deadline.min(started + patience.wait), flight.wait_for(Option::is_some)).await {
            Ok(Ok(answer)) => answer.clone().unwrap_or(Err(Miss::Pending)),
            _ => Err(Miss::Pending),
        }
    }

    /// Starts the work unless it is running or has succeeded, and does not wait.
    pub fn ensure<F: Future<Output = Result<V>> + Send + 'static>(
        &self,
        key: K,
        work: impl FnOnce() -> F,
    ) -> Result<(), Miss> {
        if matches!(self.known(&key), Some((_, Ok(_)))) { Ok(()) } else { self.start(key, work).map(drop) }
    }

    pub fn forget_all(&self) {
        self.answers.invalidate_all();
    }

    pub fn waiting(&self) -> usize {
        self.flights().len()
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
        work: impl FnOnce() -> F,
    ) -> Result<Flight<V>, Miss> {
        let mut flights = self.flights();
        if let Some(flight) = flights.get(&key) {
            return Ok(flight.clone());
        } else if flights.len() >= self.limits.flights {
            return Err(Miss::Full);
        }
        let ((sender, receiver), memo, task) = (watch::channel(None), self.clone(), tokio::spawn(work()));
        let flight = (Instant::now(), receiver);
        flights.insert(key.clone(), flight.clone());
        tokio::spawn(async move {
            let result = task.await.unwrap_or_else(|panic| Err(panic.into()));
            let answer = result.map_err(|error| Miss::Failed(format!("{error:#}").replace("\n  ", "; ").into()));
            memo.answers.insert(key.clone(), (Instant::now(), answer.clone()));
            memo.flights().remove(&key);
            sender.send_replace(Some(answer));
        });
        Ok(flight)
    }
}

/// Runs code that may block, such as all that talks to a registry.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
