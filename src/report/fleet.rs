//! What a scan adds to a report: which images load which NCCL, and which fall back to TCP.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::model::{Outcome, Report, Unread};
use super::page::{BAD, BOLD, GOOD, PLAIN, Page, style_of};
use super::section::{Mood, Table};
use crate::base::text::{counted, in_words, listed};
use crate::base::version::Version;
use crate::policy::{Readiness, Severity};

type Images = BTreeSet<String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fleet {
    /// The same for all shards of one scan: a hash of what was asked for, the rules and imglint's version.
    pub scan: String,
    /// Its number and the number of shards, when it is only a part.
    pub shard: Option<(u32, u32)>,
    /// Signatures, charts and other artifacts.
    pub skipped: Images,
    pub images: usize,
    /// By version. `none` is for images with no stack.
    pub nccl: BTreeMap<String, Images>,
    /// On the fabric that each was judged for.
    pub tcp_fallback: Images,
    pub fails: Images,
    pub unknown: Images,
}

impl Report {
    /// Puts the entries in order, so that the report does not depend on who judged what, and sums them up.
    pub(crate) fn summed_up(mut self, scan: String, shard: Option<(u32, u32)>, skipped: Images) -> Self {
        self.images.sort_by(|a, b| a.reference.cmp(&b.reference));
        self.errors.sort_by(|a: &Unread, b| a.reference.cmp(&b.reference));
        self.errors.dedup_by(|a, b| a.reference == b.reference);
        let mut fleet = Fleet { scan, shard, skipped, ..Fleet::default() };
        fleet.images = self.images.chunk_by(|a, b| a.reference == b.reference).count();
        for image in &self.images {
            let versions =
                image.stacks.iter().map(|stack| stack.nccl_version()).chain(image.stacks.is_empty().then_some("none"));
            versions.for_each(|version| {
                _ = fleet.nccl.entry(version.to_owned()).or_default().insert(image.reference.clone())
            });
            let judged = image.fabrics.iter().find(|fabric| fabric.judged);
            fleet.unknown.extend((!image.unjudged.is_empty()).then(|| image.reference.clone()));
            for stack in &image.stacks {
                let list = match (stack.outcome, judged.and_then(|fabric| stack.readiness.get(&fabric.target))) {
                    (Outcome::Fails, _) | (_, Some(Readiness::Fails)) => &mut fleet.fails,
                    (Outcome::Unknown, _) | (_, Some(Readiness::Unknown)) => &mut fleet.unknown,
                    (_, Some(Readiness::TcpFallback)) => &mut fleet.tcp_fallback,
                    _ => continue,
                };
                list.insert(image.reference.clone());
            }
        }
        Self { fleet: Some(fleet), ..self }
    }

    pub(super) fn fleet_table(&self) -> Option<Table> {
        let fleet = self.fleet.as_ref()?;
        let mut versions: Vec<(&String, &Images)> = fleet.nccl.iter().collect();
        versions.sort_by_key(|(version, _)| std::cmp::Reverse(Version::parse(version)));
        let row = |mood, what: String, images: &Images| {
            vec![(mood, what), (mood, images.len().to_string()), (Mood::Plain, listed(images, 3))]
        };
        let loading = versions.into_iter().map(|(version, images)| row(Mood::Plain, format!("NCCL {version}"), images));
        let unread: Images = self.errors.iter().map(|error| error.reference.clone()).collect();
        let others = [
            (Mood::Bad, "cannot start NCCL", &fleet.fails),
            (Mood::Plain, "unknown", &fleet.unknown),
            (Mood::Bad, "not judged", &unread),
            (Mood::Plain, "not an image", &fleet.skipped),
        ];
        let others = others
            .into_iter()
            .filter(|(.., images)| !images.is_empty())
            .map(|(mood, what, images)| row(mood, what.into(), images));
        let tcp = row(
            if fleet.tcp_fallback.is_empty() { Mood::Good } else { Mood::Bad },
            "TCP fallback".into(),
            &fleet.tcp_fallback,
        );
        let title = fleet.shard.map_or_else(|| "fleet".to_owned(), |(number, count)| format!("shard {number}/{count}"));
        Some(Table {
            titles: vec![title, counted(fleet.images, "image"), String::new()],
            rows: loading.chain([tcp]).chain(others).collect(),
        })
    }
}

/// A line for each image, since there may be thousands.
pub fn text(report: &Report, page: &mut Page) {
    let mut rows =
        vec![["image", "target", "NCCL", "on its fabric", "findings"].map(|title| (BOLD, title.to_owned())).to_vec()];
    for image in &report.images {
        let judged = image.fabrics.iter().find(|fabric| fabric.judged);
        let worst = image.stacks.iter().filter_map(|stack| stack.readiness.get(&judged?.target)).min();
        let faults = image.findings.iter().filter(|finding| finding.severity > Severity::Note || finding.unknown);
        let gaps = image.section().unjudged().len();
        let platform = if image.platform == "linux/amd64" { String::new() } else { format!(" ({})", image.platform) };
        rows.push(vec![
            (
                PLAIN,
                format!("{}{platform}{}", image.reference, if image.published_index.is_some() { " *" } else { "" }),
            ),
            (PLAIN, image.target.clone()),
            (PLAIN, listed(image.stacks.iter().map(|stack| stack.nccl_version()).collect::<BTreeSet<_>>(), 3)),
            worst.map_or((PLAIN, String::new()), |cell| {
                (if cell.is_ready() { GOOD } else { BAD }, cell.words().to_owned())
            }),
            (
                image.findings.first().map_or(PLAIN, |finding| style_of(finding.severity)),
                listed(
                    faults
                        .map(|finding| format!("{}[{}]", finding.word(), finding.rule))
                        .chain((gaps > 0).then(|| format!("{gaps} not judged")))
                        .collect::<indexmap::IndexSet<_>>(),
                    3,
                ),
            ),
        ]);
    }
    page.table("", &rows);
    if report.images.iter().any(|image| image.published_index.is_some()) {
        page.line("* judged by a published index, which is taken on trust");
    }
    let starts: BTreeSet<_> = report.images.iter().flat_map(|image| &image.judged.starts).collect();
    if !starts.is_empty() {
        let starts = in_words(starts.iter().map(|route| route.words()), 8);
        page.line(&format!("judged under {starts}, in each environment; --format json says what was not, and why"));
    }
    page.gap();
    report.fleet_table().into_iter().for_each(|table| table.print(page));
}
