//! The GPUs that an image runs on, and the grid of a fleet's images against GPUs and fabrics.

use indexmap::{IndexMap, IndexSet};

use super::table::{Mood, Table};
use crate::assess::{OnGpu, Runs, RunsOn};
use crate::base::text::listed;
use crate::nccl::Readiness;
use crate::report::{ImageReport, Report};

impl Runs {
    pub(super) fn mood(self) -> Mood {
        match self {
            Self::Yes | Self::Jit => Mood::Good,
            Self::No => Mood::Bad,
            Self::Partly | Self::Unknown => Mood::Plain,
        }
    }
}

fn limit(cell: &OnGpu) -> String {
    let driver = cell.oldest_driver.as_ref().filter(|_| cell.runs > Runs::No).map(|driver| driver.words());
    cell.why.iter().cloned().chain(driver).collect::<Vec<_>>().join("; ")
}

impl ImageReport {
    /// GPUs that come out alike share a row, and so do environments.
    pub(super) fn runs_on_table(&self) -> Option<Table> {
        let mut environments = IndexMap::<Vec<_>, Vec<&String>>::new();
        for RunsOn { environment, gpus } in &self.runs_on {
            let mut alike = IndexMap::<_, Vec<&str>>::new();
            gpus.iter().for_each(|cell| alike.entry((cell.runs, limit(cell))).or_default().push(&cell.gpu));
            alike.sort_by_cached_key(|(runs, _), _| std::cmp::Reverse(*runs));
            environments.entry(alike.into_iter().collect()).or_default().push(environment);
        }
        let mut rows = Vec::new();
        for (groups, names) in environments {
            for (at, ((runs, limit), gpus)) in groups.into_iter().enumerate() {
                let name = if at == 0 { listed(&names, 1) } else { String::new() };
                let mood = if runs == Runs::No { Mood::Plain } else { runs.mood() };
                rows.push(vec![
                    (Mood::Plain, name),
                    (mood, runs.word().into()),
                    (Mood::Plain, gpus.join(" ")),
                    (Mood::Plain, limit),
                ]);
            }
        }
        let titles = ["environment", "runs", "on", "limit"].map(str::to_owned).to_vec();
        (!rows.is_empty()).then_some(Table { titles, rows })
    }
}

impl Report {
    /// Where the scan named GPUs, only those, and with every image's name.
    pub(super) fn fleet_gpu_table(&self) -> Option<Table> {
        let named: IndexSet<&String> = self.images.iter().flat_map(|image| &image.gpu).collect();
        let mut rows = Vec::new();
        for (gpu, by_result) in
            self.fleet.as_ref()?.gpus.iter().filter(|(gpu, _)| named.is_empty() || named.contains(gpu))
        {
            for (at, (runs, images)) in by_result.iter().rev().enumerate() {
                let gpu = if at == 0 { gpu.clone() } else { String::new() };
                let names = listed(images, if named.is_empty() { 3 } else { usize::MAX });
                rows.push(vec![
                    (Mood::Plain, gpu),
                    (runs.mood(), runs.word().into()),
                    (Mood::Plain, images.len().to_string()),
                    (Mood::Plain, names),
                ]);
            }
        }
        (!rows.is_empty()).then(|| Table { titles: ["GPU", "runs", "images", ""].map(str::to_owned).to_vec(), rows })
    }
}

pub struct Grid<'a> {
    pub gpus: Vec<&'a str>,
    pub fabrics: Vec<&'a str>,
    /// In the order of the report's sections.
    pub rows: Vec<(&'a ImageReport, Vec<Cell>)>,
}

pub struct Cell {
    /// `good`, `bad`, `warning`, `unknown` or `none`.
    pub class: &'static str,
    pub word: &'static str,
    pub why: String,
}

impl<'a> Grid<'a> {
    pub fn of(report: &'a Report) -> Option<Self> {
        report.fleet.as_ref().filter(|_| !report.images.is_empty())?;
        let cells = report.images.iter().flat_map(|image| &image.runs_on).flat_map(|row| &row.gpus);
        let gpus: IndexSet<&str> = cells.map(|cell| cell.gpu.as_str()).collect();
        let columns = report.images.iter().flat_map(|image| &image.fabrics);
        let fabrics: IndexMap<&str, &str> = columns.map(|it| (it.target.as_str(), it.title.as_str())).collect();
        let row = |image: &'a ImageReport| {
            let of_gpus = gpus.iter().map(|gpu| on_gpu(image, gpu));
            (image, of_gpus.chain(fabrics.keys().map(|target| on_fabric(image, target))).collect())
        };
        let rows = report.images.iter().map(row).collect();
        Some(Self { gpus: gpus.into_iter().collect(), fabrics: fabrics.into_values().collect(), rows })
    }

    pub fn columns(&self) -> Vec<&str> {
        [&self.gpus[..], &self.fabrics].concat()
    }
}

fn on_gpu(image: &ImageReport, gpu: &str) -> Cell {
    let Some(cell) = image.on_gpu(gpu) else { return Cell { class: "none", word: "–", why: "no GPU code".into() } };
    let class = ["bad", "warning", "unknown", "good", "good"][cell.runs as usize];
    Cell { class, word: cell.runs.word(), why: limit(cell) }
}

fn on_fabric(image: &ImageReport, target: &str) -> Cell {
    let Some(worst) = image.stacks.iter().filter_map(|stack| stack.readiness.get(target)).min() else {
        return Cell { class: "none", word: "–", why: "no NCCL, or not judged for it".into() };
    };
    let (class, word) = match worst {
        _ if worst.is_ready() => ("good", "yes"),
        Readiness::Unknown => ("unknown", "unknown"),
        _ => ("bad", "no"),
    };
    Cell { class, word, why: worst.words().to_owned() }
}
