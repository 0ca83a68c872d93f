//! From a container to its verdict: the tag's digest, the image's layers, the judgement. Each step is remembered.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Semaphore;

use super::memo::{Limits, Memo, Miss, Patience, blocking};
use super::{Gate, ServeOptions};
use crate::base::parallel;
use crate::image::{Digest, Location, Reference};
use crate::lint::{NeedsLayers, Scheduled};
use crate::registry::{Credentials, Repository, Settings};
use crate::report::ImageReport;
use crate::source::Source;

/// A verdict changes only when a waiver expires.
const HOUR: Duration = Duration::from_secs(3600);
/// A damaged 20 GB image must not be downloaded again for each pod.
const READ_PAUSE: Duration = Duration::from_secs(30);

type Reports = Arc<Vec<ImageReport>>;
/// The credentials are part of the key, so that a pod learns nothing of an image that it could not pull.
type Resolutions = Memo<(Reference, Vec<Arc<Credentials>>), (Digest, Option<Arc<Credentials>>)>;

pub struct Images {
    pub tags: Resolutions,
    digests: Resolutions,
    reads: Memo<Digest, ()>,
    pub verdicts: Memo<Digest, Reports>,
    /// Reading has its own permits, so that a cold image never holds up the judging of a known one.
    readers: Semaphore,
    judges: Semaphore,
}

pub enum Verdict {
    Judged(Reports),
    Pending(String),
    Unknown(String),
}

impl Images {
    pub fn new(options: &ServeOptions) -> Self {
        let (brief, lasting) = (options.limits(), Limits { lifetime: HOUR, ..options.limits() });
        Self {
            tags: Memo::new(brief, |_| 0),
            digests: Memo::new(lasting, |_| 0),
            reads: Memo::new(Limits { lifetime: Duration::ZERO, failure_lifetime: READ_PAUSE, ..brief }, |()| 0),
            verdicts: Memo::new(lasting, |reports| 2 * serde_json::to_vec(reports).map_or(0, |json| json.len())),
            readers: Semaphore::new(options.readers.into()),
            judges: Semaphore::new(parallel::cores()),
        }
    }
}

impl Gate {
    pub(super) async fn verdict(
        self: &Arc<Self>,
        scheduled: &Scheduled,
        namespace: &str,
        patience: Patience,
    ) -> Verdict {
        let container = &scheduled.container;
        // Only ever a reference. A pod must not name this machine's files.
        let reference = match container.image.parse::<Reference>() {
            Ok(reference) if self.options.listed(&reference.host).is_some() => reference,
            Ok(reference) => {
                return Verdict::Unknown(format!(
                    "{} is not among the registries that imglint may contact",
                    reference.host
                ));
            }
            Err(_) => return Verdict::Unknown("that is no image reference".into()),
        };
        let (logins, unread) = self.pull_secrets(&container.pull_secrets, namespace, &reference, patience).await;
        let resolutions = if reference.digest.is_some() { &self.images.digests } else { &self.images.tags };
        let resolve = || {
            let (gate, reference, logins) = (Arc::clone(self), reference.clone(), logins.clone());
            blocking(move || gate.resolve(&reference, logins))
        };
        let (digest, login) = match resolutions.get((reference.clone(), logins.clone()), patience, resolve).await {
            Ok(resolved) => resolved,
            Err(Miss::Pending) => {
                return Verdict::Unknown(format!("{} cannot be reached, or has not answered in time", reference.host));
            }
            Err(miss) => return Verdict::Unknown(format!("{miss}{unread}")),
        };
        let places: Vec<_> = scheduled.places.iter().map(|place| &place.names).collect();
        let key = Digest::of_value(&(&digest, container.essence(), places, &scheduled.platform));
        let pinned = Reference { digest: Some(digest), ..reference };
        let judge = || Arc::clone(self).judge(Arc::new(scheduled.clone()), pinned, login);
        match self.images.verdicts.get(key, patience, judge).await {
            Ok(reports) => Verdict::Judged(reports),
            Err(Miss::Failed(cause)) => Verdict::Unknown(cause.to_string()),
            Err(Miss::Pending) => Verdict::Pending("it is being read, so try again shortly".into()),
            Err(full) => Verdict::Pending(full.to_string()),
        }
    }

    /// As the kubelet does: each of the pod's logins in turn, and then our own.
    fn resolve(
        &self,
        reference: &Reference,
        logins: Vec<Arc<Credentials>>,
    ) -> Result<(Digest, Option<Arc<Credentials>>)> {
        let attempt = |credentials: Option<Arc<Credentials>>| {
            let settings = Settings { credentials, ..self.linter.settings.clone() };
            Ok((Repository::for_pull(reference, &settings)?.resolve(reference.selector())?, settings.credentials))
        };
        let mut first_failure = None;
        for login in logins {
            match attempt(Some(login)) {
                Ok(resolved) => return Ok(resolved),
                Err(error) => _ = first_failure.get_or_insert(error),
            }
        }
        attempt(None).map_err(|error| first_failure.unwrap_or(error))
    }

    async fn judge(
        self: Arc<Self>,
        scheduled: Arc<Scheduled>,
        pinned: Reference,
        credentials: Option<Arc<Credentials>>,
    ) -> Result<Reports> {
        let (gate, platform) = (Arc::clone(&self), scheduled.platform.clone());
        let settings = Settings { credentials, ..self.linter.settings.clone() };
        let source =
            Arc::new(blocking(move || gate.linter.open_with(Location::Registry(pinned), &platform, &settings)).await?);
        let work = |may_read: bool| {
            let (gate, scheduled, source) = (Arc::clone(&self), Arc::clone(&scheduled), Arc::clone(&source));
            move || ImageReport::of_container(&gate.linter, &scheduled, &source, may_read)
        };
        let without_reading = async || {
            let _permit = self.images.judges.acquire().await?;
            blocking(work(false))
                .await
                .map(Some)
                .or_else(|error| if error.is::<NeedsLayers>() { Ok(None) } else { Err(error) })
        };
        let mut reports = without_reading().await?;
        if reports.is_none() {
            self.images
                .reads
                .get(image_key(&source), Patience::endless(), || Arc::clone(&self).reading(discarding(work(true))))
                .await?;
            reports = without_reading().await?;
        }
        // This pod's own settings lead to a file that no index has kept.
        let reports = match reports {
            Some(reports) => reports,
            None => Arc::clone(&self).reading(work(true)).await?,
        };
        Ok(Arc::new(reports.into_iter().map(ImageReport::without_traces).collect()))
    }

    /// Runs work that may read layers, when its turn comes.
    pub(super) async fn reading<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (_permit, gate) = (self.images.readers.acquire().await?, Arc::clone(&self));
        self.metrics.reads.inc();
        blocking(move || {
            let result = work();
            gate.linter.indexer.cache.trim(u64::from(gate.options.cache_size) * 1_000_000);
            result
        })
        .await
    }
}

fn image_key(source: &Source) -> Digest {
    Digest::of_value(&source.images.iter().map(|image| &image.digest).collect::<Vec<_>>())
}

fn discarding<T>(work: impl FnOnce() -> Result<T>) -> impl FnOnce() -> Result<()> {
    || work().map(drop)
}
