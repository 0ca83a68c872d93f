//! The tables of a report, before any format.

use indexmap::IndexMap;

use super::page::{BAD, BOLD, GOOD, PLAIN, Page};
use crate::base::text::{counted, listed};
use crate::base::version::Version;
use crate::inventory::Component;
use crate::nccl::Readiness;
use crate::report::{HostReport, ImageReport, Images, Library, LogReport, ProcessReport, Report, Stack, TransportRow};

const VALUES_SHOWN: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mood {
    Plain,
    Good,
    Bad,
}

pub struct Table {
    pub titles: Vec<String>,
    pub rows: Vec<Vec<(Mood, String)>>,
}

impl Table {
    pub fn print(self, page: &mut Page) {
        let styled = |(mood, fleet_text): (Mood, String)| ([PLAIN, GOOD, BAD][mood as usize], fleet_text);
        let mut rows = vec![self.titles.into_iter().map(|title| (BOLD, title)).collect()];
        rows.extend(self.rows.into_iter().map(|row| row.into_iter().map(styled).collect()));
        page.table("", &rows);
    }
}

impl ImageReport {
    /// Stacks that come out alike share a row, so that twenty venvs fit on one screen.
    pub(super) fn table(&self) -> Option<Table> {
        let mut groups: Vec<Vec<&Stack>> = Vec::new();
        for stack in &self.stacks {
            let is_alike =
                |other: &Stack| (other.nccl_version(), &other.readiness) == (stack.nccl_version(), &stack.readiness);
            match groups.iter_mut().find(|group| self.stacks.len() > 4 && is_alike(group[0])) {
                Some(group) => group.push(stack),
                None => groups.push(vec![stack]),
            }
        }
        let library = self.stacks.iter().find_map(|stack| stack.nccl.as_ref()?.component.as_deref()).unwrap_or("nccl");
        let library = library.to_uppercase();
        let (title, before_version) = if self.transports.is_empty() {
            (library, String::new())
        } else {
            ("library".into(), format!("{library} "))
        };
        let titles = ["stack".to_owned(), title];
        let of_nccl = groups.iter().map(|group| {
            let names = group.iter().map(|stack| &stack.name);
            self.row(
                [listed(names, 1), format!("{before_version}{}", group[0].nccl_version())],
                &group[0].readiness,
                true,
            )
        });
        let rows: Vec<_> = of_nccl.chain(self.transport_rows()).collect();
        (!rows.is_empty()).then(|| Table {
            titles: titles.into_iter().chain(self.fabrics.iter().map(|fabric| fabric.title.clone())).collect(),
            rows,
        })
    }

    fn transport_rows(&self) -> impl Iterator<Item = Vec<(Mood, String)>> {
        let mut groups = IndexMap::<_, Vec<&TransportRow>>::new();
        for row in &self.transports {
            let cells: Vec<_> = row.readiness.values().map(|cell| cell.words()).collect();
            groups.entry((&row.component, &row.version, row.used, cells)).or_default().push(row);
        }
        groups.into_values().map(|group| {
            let first = group[0];
            let title = Component::named(&first.component).map_or(first.component.as_str(), |it| it.title());
            let words = [Some(title), first.version.as_deref(), (!first.used).then_some("(idle)")];
            let library = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
            self.row([listed(group.iter().map(|row| &row.stack), 1), library], &first.readiness, first.used)
        })
    }

    fn row(&self, names: [String; 2], readiness: &IndexMap<String, Readiness>, is_used: bool) -> Vec<(Mood, String)> {
        let cells = self.fabrics.iter().map(|fabric| {
            let cell = readiness.get(&fabric.target).copied().unwrap_or(Readiness::Unknown);
            let mood = match cell {
                _ if cell.is_ready() => Mood::Good,
                _ if fabric.judged && is_used => Mood::Bad,
                _ => Mood::Plain,
            };
            (mood, cell.words().to_owned())
        });
        names.map(|name| (Mood::Plain, name)).into_iter().chain(cells).collect()
    }
}

impl HostReport {
    /// GPUs across, and GPUs and NICs down, since a node may have 32 NICs.
    pub(super) fn table(&self) -> Option<Table> {
        let cell = |fleet_text: &String| {
            (
                if fleet_text.starts_with("NV") || ["PIX", "PXB"].contains(&fleet_text.as_str()) {
                    Mood::Good
                } else {
                    Mood::Plain
                },
                fleet_text.clone(),
            )
        };
        let row = |(name, cells): (&String, &IndexMap<String, String>)| {
            [(Mood::Plain, name.clone())].into_iter().chain(cells.values().map(cell)).collect()
        };
        let titles = [String::new()].into_iter().chain(self.matrix.first()?.1.keys().cloned());
        Some(Table { titles: titles.collect(), rows: self.matrix.iter().map(row).collect() })
    }
}

impl LogReport {
    pub(super) fn table(&self) -> Option<Table> {
        let mut rows = Vec::new();
        for (aspect, values) in &self.got {
            for (at, value) in values.iter().enumerate().take(VALUES_SHOWN) {
                let (title, mood) = if at == 0 { (aspect.title(), Mood::Plain) } else { ("", Mood::Bad) };
                rows.push(vec![
                    (Mood::Plain, title.to_owned()),
                    (mood, value.value.clone()),
                    (mood, value.who.clone()),
                ]);
            }
        }
        (!rows.is_empty()).then(|| Table { titles: ["what", "value", "ranks"].map(str::to_owned).into(), rows })
    }
}

impl ProcessReport {
    pub fn table(&self, image: &ImageReport) -> Table {
        let stack = image.stacks.iter().find(|stack| Some(&stack.name) == self.stack.as_ref());
        let words = |libraries: &[Library]| {
            let each = libraries.iter().map(|it| {
                it.version.as_ref().map_or_else(|| it.path.clone(), |version| format!("{version} in {}", it.path))
            });
            Some(each.collect::<Vec<_>>().join(", "))
                .filter(|fleet_text| !fleet_text.is_empty())
                .unwrap_or_else(|| "none".into())
        };
        let row = |what: &str, predicted: &[Library], mapped: &[Library]| {
            let mapped = if predicted == mapped { (Mood::Good, "the same".into()) } else { (Mood::Bad, words(mapped)) };
            vec![(Mood::Plain, what.to_owned()), (Mood::Plain, words(predicted)), mapped]
        };
        Table {
            titles: vec![format!("process {}", self.pid), "predicted".into(), "mapped".into()],
            rows: vec![
                row("NCCL", stack.map_or(&[], |stack| stack.nccl.as_slice()), &self.nccl),
                row("net plugin", stack.map_or(&[], |stack| stack.plugin.as_slice()), &self.plugins),
            ],
        }
    }
}

impl Report {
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
