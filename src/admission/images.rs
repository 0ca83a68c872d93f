//! From a container to its verdict: the tag's digest, the image's layers, the judgement. Each step is remembered.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::memo::{Limits, Memo, Miss, Patience};
use super::options::ServeOptions;
use super::submitted::Candidate;
use super::turns::{Bulky, Task, Turns};
use super::{Gate, memory};
use crate::assess::Scheduled;
use crate::image::{Digest, Location, Reference};
use crate::input::{Access, Input, InputImage, NeedsLayers};
use crate::lint::{Mender, lint_container};
use crate::registry::{Credentials, Repository, Settings};
use crate::report::ImageReport;
use crate::workload::Setting;

/// A verdict changes only when a waiver expires.
const HOUR: Duration = Duration::from_secs(3600);
/// A damaged 20 GB image must not be downloaded again for each pod.
const READ_PAUSE: Duration = Duration::from_secs(30);
const VERDICT_MEMORY: u64 = 24 << 20;
const JUDGES: usize = 2;
/// For each registry.
const LOOKUPS: usize = 32;
/// An image whose manifests and config are larger is opened in a reader's turn, and not held while it waits for one.
const LOOKUP_BYTES: u64 = 256 << 10;

type Login = Option<Arc<Credentials>>;
/// The logins are part of the key, so that a pod learns nothing of an image that it could not pull.
type Resolutions = Memo<Digest, (Digest, Login)>;

pub struct Images {
    pub tags: Resolutions,
    digests: Resolutions,
    reads: Memo<Digest, ()>,
    pub verdicts: Memo<Digest, Arc<Judgement>>,
    /// By registry, so that one that hangs takes no turn from another.
    lookups: HashMap<String, Arc<Turns>>,
    /// Reading has its own turns, so that a cold image never holds up the judging of a known one.
    readers: Arc<Turns>,
    judges: Arc<Turns>,
}

pub struct Judgement {
    pub reports: Vec<ImageReport>,
    /// Those that mend it safely. They are worked out only if the server mutates.
    pub settings: Vec<Setting>,
}

impl Judgement {
    pub fn is_certain(&self) -> bool {
        !self.reports.iter().any(ImageReport::has_unknowns)
    }
}

pub enum Verdict {
    Judged(Arc<Judgement>),
    Pending(String),
    Unknown(String),
}

impl Images {
    pub fn new(options: &ServeOptions) -> Self {
        let brief = options.limits();
        let lasting = Limits { lifetime: HOUR, ..brief };
        let login_size = |(_, login): &(Digest, Login)| login.as_ref().map_or(0, |login| login.size());
        let report_size = |it: &Arc<Judgement>| {
            let of_settings: usize = it.settings.iter().map(|setting| setting.value.len()).sum();
            2 * serde_json::to_vec(&it.reports).map_or(0, |json| json.len()) + of_settings
        };
        let lookups = |host: &String| (host.clone(), Turns::new(LOOKUPS, Some(LOOKUP_BYTES)));
        Self {
            tags: Memo::new(brief, login_size),
            digests: Memo::new(lasting, login_size),
            reads: Memo::new(Limits { lifetime: Duration::ZERO, failure_lifetime: READ_PAUSE, ..brief }, |()| 0),
            verdicts: Memo::new(Limits { memory: VERDICT_MEMORY, ..lasting }, report_size),
            lookups: options.registries.iter().map(lookups).collect(),
            readers: Turns::new(options.readers.into(), None),
            judges: Turns::new(JUDGES, None),
        }
    }

    pub fn dispatch(&self) {
        self.lookups.values().chain([&self.readers, &self.judges]).for_each(Turns::dispatch);
    }
}

impl Gate {
    pub(super) async fn verdict(
        self: &Arc<Self>,
        candidate: &Candidate,
        namespace: &str,
        patience: Patience,
    ) -> Verdict {
        let scheduled = &candidate.scheduled;
        // Only ever a reference. A pod must not name this machine's files.
        let Ok(reference) = scheduled.container.image.parse::<Reference>() else {
            return Verdict::Unknown("that is no image reference".into());
        };
        let Some(host) = self.options.listed(&reference.host) else {
            return Verdict::Unknown(format!(
                "{} is not among the registries that imglint may contact",
                reference.host
            ));
        };
        let logins = self.logins(&candidate.pull_secrets, namespace, &reference, patience).await;
        let resolutions = if reference.digest.is_some() { &self.images.digests } else { &self.images.tags };
        let resolve = || {
            let task = Task::new(host, &reference, logins.found.iter().map(|login| login.size()).sum());
            (Arc::clone(&task), Arc::clone(self).resolve(task, reference.clone(), logins.found.clone()))
        };
        let (digest, login) = match resolutions
            .get(Digest::of_value(&(&reference, &logins.found)), patience, resolve)
            .await
        {
            Ok(resolved) => resolved,
            Err(Miss::Pending) => {
                return Verdict::Unknown(format!("{} cannot be reached, or has not answered in time", reference.host));
            }
            Err(miss) => return Verdict::Unknown([vec![miss.to_string()], logins.troubles].concat().join("; ")),
        };
        let places: Vec<_> = scheduled.destinations.iter().map(|it| &it.node.names).collect();
        let key = Digest::of_value(&(&digest, scheduled.container.essence(), places, &scheduled.platform));
        let judge = || {
            let task = Task::new(host, &reference, candidate.weight);
            let settings = self.settings_for(&task, login);
            let pinned = Reference { digest: Some(digest), ..reference };
            let job = Job {
                gate: Arc::clone(self),
                task: Arc::clone(&task),
                scheduled: Arc::clone(scheduled),
                pinned,
                settings,
            };
            (task, Arc::new(job).run())
        };
        match self.images.verdicts.get(key, patience, judge).await {
            Ok(reports) => Verdict::Judged(reports),
            Err(Miss::Failed(cause)) => Verdict::Unknown(cause.to_string()),
            Err(Miss::Pending) => Verdict::Pending("it is being read, so try again shortly".into()),
            Err(full) => Verdict::Pending(full.to_string()),
        }
    }

    pub(super) fn settings_for(&self, task: &Task, credentials: Login) -> Settings {
        Settings { credentials, pace: task.pace.clone(), ..self.linter.reader.settings.clone() }
    }

    /// As the kubelet does: each of the pod's logins in turn, and then our own.
    async fn resolve(
        self: Arc<Self>,
        task: Arc<Task>,
        reference: Reference,
        logins: Vec<Arc<Credentials>>,
    ) -> Result<(Digest, Login)> {
        let settings = self.settings_for(&task, None);
        let work = move || {
            let attempt = |credentials: Login| {
                let settings = Settings { credentials, ..settings.clone() };
                Ok((Repository::for_pull(&reference, &settings)?.resolve(reference.selector())?, settings.credentials))
            };
            let mut first_failure = None;
            for login in &logins {
                match attempt(Some(Arc::clone(login))) {
                    Ok(resolved) => return Ok(resolved),
                    Err(error) => _ = first_failure.get_or_insert(error),
                }
            }
            attempt(None).map_err(|error| first_failure.unwrap_or(error))
        };
        match self.images.lookups[&task.host].run(&task, work.clone()).await {
            Err(error) if error.is::<Bulky>() => self.images.readers.run(&task, work).await,
            result => result,
        }
    }

    /// Runs work that may read layers, when its turn comes.
    pub(super) async fn reading<T: Send + 'static>(
        self: Arc<Self>,
        task: Arc<Task>,
        work: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let gate = Arc::clone(&self);
        let read = move || {
            gate.metrics.reads.inc();
            let result = work();
            gate.linter.reader.layers.indexer.cache.trim(u64::from(gate.options.cache_size) * 1_000_000);
            memory::give_back_freed();
            result
        };
        self.images.readers.run(&task, read).await
    }
}

/// The work for one verdict.
struct Job {
    gate: Arc<Gate>,
    task: Arc<Task>,
    scheduled: Arc<Scheduled>,
    pinned: Reference,
    settings: Settings,
}

impl Job {
    async fn run(self: Arc<Self>) -> Result<Arc<Judgement>> {
        let images = &self.gate.images;
        let job = Arc::clone(&self);
        let input = match images.lookups[&self.task.host].run(&self.task, move || job.open()).await {
            Err(error) if error.is::<Bulky>() => return self.read(None).await,
            opened => Arc::new(opened?),
        };
        if let Some(reports) = self.without_reading(&input).await? {
            return Ok(reports);
        }
        // The containers that share an image share one read. The same image elsewhere does not, since either may hang.
        let digests: Vec<_> = input.images().into_iter().map(InputImage::digest).collect();
        let key = Digest::of_value(&(&self.pinned.host, &self.pinned.repository, digests));
        let read = || {
            let read = Arc::clone(&self).read(Some(Arc::clone(&input)));
            (Arc::clone(&self.task), async { read.await.map(drop) })
        };
        images.reads.get(key, Patience::endless(), read).await?;
        match self.without_reading(&input).await? {
            Some(reports) => Ok(reports),
            // This pod's own settings lead to a file that no index has kept.
            None => self.read(Some(input)).await,
        }
    }

    fn open(&self) -> Result<Input> {
        self.gate.linter.open_with(Location::Registry(self.pinned.clone()), &self.scheduled.platform, &self.settings)
    }

    fn judge(&self, input: &Input, access: Access) -> Result<Arc<Judgement>> {
        let linter = &self.gate.linter;
        let reports = lint_container(linter, &self.scheduled, input, access)?;
        let reports = reports.into_iter().map(ImageReport::without_traces).collect();
        let mut judgement = Judgement { reports, settings: Vec::new() };
        if self.gate.options.mutate && judgement.is_certain() {
            let mender = Mender { linter, input, access, allow_unsafe: false };
            judgement.settings = mender.settings(&self.scheduled, &judgement.reports)?;
        }
        Ok(Arc::new(judgement))
    }

    async fn without_reading(self: &Arc<Self>, input: &Arc<Input>) -> Result<Option<Arc<Judgement>>> {
        let job = Arc::clone(self);
        let input = Arc::clone(input);
        let judge = move || {
            let result = job.judge(&input, Access::IndexesOnly);
            if memory::is_short() {
                memory::give_back_freed();
            }
            result
        };
        match self.gate.images.judges.run(&self.task, judge).await {
            Err(error) if error.is::<NeedsLayers>() => Ok(None),
            result => result.map(Some),
        }
    }

    async fn read(self: Arc<Self>, input: Option<Arc<Input>>) -> Result<Arc<Judgement>> {
        let job = Arc::clone(&self);
        let work = move || match &input {
            Some(input) => job.judge(input, Access::Layers),
            None => job.judge(&job.open()?, Access::Layers),
        };
        Arc::clone(&self.gate).reading(Arc::clone(&self.task), work).await
    }
}
