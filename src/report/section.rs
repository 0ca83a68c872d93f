//! What all formats show alike: a report as titled sections, a finding as plain lines, and the readiness table.

use super::baseline::repository;
use super::host::HostReport;
use super::model::{Finding, ImageReport, Report, Stack};
use super::page::{BAD, BOLD, GOOD, PLAIN, Page};
use super::pod::PodReport;
use crate::base::doubt::Unjudged;
use crate::base::text::{counted, listed, printable};
use crate::policy::{Readiness, Severity};

pub const NO_STACK: &str =
    "No NCCL: neither a plain program nor a Python environment finds one in this image, so no fabric was judged.";

/// One thing that was judged, at one place.
pub struct Section<'a> {
    pub name: String,
    /// Its platform and target.
    pub about: String,
    /// It stays the same from one build to the next.
    pub identity: String,
    pub findings: &'a [Finding],
    pub waived: &'a [Finding],
    pub baselined: &'a [Finding],
    pub unjudged: &'a [Unjudged],
    pub image: Option<&'a ImageReport>,
    pub host: Option<&'a HostReport>,
    /// Part of it could not be judged, so that no findings does not mean clean.
    pub is_partial: bool,
}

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
        let styled = |(mood, text): (Mood, String)| ([PLAIN, GOOD, BAD][mood as usize], text);
        let mut rows = vec![self.titles.into_iter().map(|title| (BOLD, title)).collect()];
        rows.extend(self.rows.into_iter().map(|row| row.into_iter().map(styled).collect()));
        page.table("", &rows);
    }
}

impl Report {
    pub(crate) fn sections(&self) -> Vec<Section<'_>> {
        let pods = self.pods.iter().map(PodReport::section);
        let hosts = self.hosts.iter().map(HostReport::section);
        self.images.iter().map(ImageReport::section).chain(pods).chain(hosts).collect()
    }
}

impl Section<'_> {
    pub fn title(&self) -> String {
        printable(&format!("{} ({})", self.name, self.about))
    }

    /// Without what an unknown finding tells of already.
    pub fn unjudged(&self) -> Vec<&Unjudged> {
        self.unjudged.iter().filter(|entry| entry.finding.is_none()).collect()
    }

    /// `2 errors`, `1 waived`
    pub fn tally(&self) -> Vec<String> {
        let count = |word: &str| self.findings.iter().filter(|finding| finding.word() == word).count();
        let mut parts: Vec<String> = ["error", "warning", "note", "unknown"]
            .into_iter()
            .filter(|word| count(word) > 0)
            .map(|word| counted(count(word), word))
            .collect();
        if self.is_partial {
            parts.insert(0, "image not judged".into());
        } else if parts.is_empty() {
            parts.push("no findings".into());
        }
        let aside = [
            (self.unjudged().len(), "not judged"),
            (self.waived.len(), "waived"),
            (self.baselined.len(), "in the baseline"),
        ];
        parts.extend(aside.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")));
        parts
    }

    pub fn table(&self) -> Option<Table> {
        self.image.map_or_else(|| self.host?.table(), ImageReport::table)
    }

    /// What a reader must know to weigh the findings.
    pub fn remarks(&self) -> Vec<String> {
        self.image.map(ImageReport::remarks).unwrap_or_default()
    }

    /// The same as printable lines, for a format that has no readiness table to show that there is no NCCL.
    pub fn scope(&self) -> Vec<String> {
        let no_stack = self.image.filter(|image| image.stacks.is_empty()).map(|_| NO_STACK.to_owned());
        self.remarks().into_iter().chain(no_stack).map(|line| printable(&line)).collect()
    }
}

impl ImageReport {
    pub(super) fn section(&self) -> Section<'_> {
        let about = format!("{}, target {}", self.platform, self.target);
        Section {
            name: self.reference.clone(),
            identity: format!("{} {about}", repository(&self.reference)),
            about,
            findings: &self.findings,
            waived: &self.waived,
            baselined: &self.baselined,
            unjudged: &self.unjudged,
            image: Some(self),
            host: None,
            is_partial: false,
        }
    }

    pub(crate) fn remarks(&self) -> Vec<String> {
        let trusted = self.published_index.iter().map(|it| {
            format!(
                "{} not read: the index that was published in {} is taken on trust",
                counted(it.layers, "layer"),
                it.registry
            )
        });
        self.target_reason
            .iter()
            .cloned()
            .chain(self.coverage())
            .chain(trusted)
            .chain(self.lacks_env.then(|| "a folder keeps no ENV; give the image's with --env or --env-file".into()))
            .collect()
    }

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
        let titles = ["stack".to_owned(), library.to_uppercase()];
        let row = |group: &Vec<&Stack>| {
            let names = [listed(group.iter().map(|stack| &stack.name), 1), group[0].nccl_version().to_owned()];
            let cells = self.fabrics.iter().map(|fabric| {
                let cell = group[0].readiness.get(&fabric.target).copied().unwrap_or(Readiness::Unknown);
                let mood = match cell {
                    _ if cell.is_ready() => Mood::Good,
                    _ if fabric.judged => Mood::Bad,
                    _ => Mood::Plain,
                };
                (mood, cell.words().to_owned())
            });
            names.map(|name| (Mood::Plain, name)).into_iter().chain(cells).collect()
        };
        (!groups.is_empty()).then(|| Table {
            titles: titles.into_iter().chain(self.fabrics.iter().map(|fabric| fabric.title.clone())).collect(),
            rows: groups.iter().map(row).collect(),
        })
    }
}

impl Finding {
    /// The fix, or else what to do by hand: a label, and lines.
    pub(crate) fn cure(&self) -> Option<(String, Vec<String>)> {
        let Some(fix) = &self.fix else {
            let has_help = !self.remedy.is_empty() && self.severity > Severity::Note;
            return has_help.then(|| ("help: ".to_owned(), vec![self.remedy.clone()]));
        };
        let mark = if fix.is_unsafe { " (--unsafe)" } else { "" };
        Some(match fix.described {
            true => (format!("to mend it{mark}: "), vec![fix.actions.join("; ")]),
            false => (format!("fix{mark}: "), fix.actions.clone()),
        })
    }

    /// Each on a line of its own, so that they can be pasted.
    pub(crate) fn cure_lines(&self) -> Vec<String> {
        let (label, lines) = self.cure().unwrap_or_default();
        let starts = [label.clone()].into_iter().chain(std::iter::repeat(" ".repeat(label.len())));
        starts.zip(lines).map(|(start, line)| printable(&(start + &line))).collect()
    }

    /// The message, the evidence and the cure, as printable lines.
    pub(crate) fn lines(&self) -> Vec<String> {
        let stacks = (!self.stacks.is_empty()).then(|| format!("in {}", listed(&self.stacks, 3)));
        let evidence = self.evidence.iter().map(|line| match &line.label {
            Some(label) => format!("  {label}: {}", line.text),
            None => line.text.clone(),
        });
        let lines = [self.message.clone()].into_iter().chain(stacks).chain(evidence);
        lines.map(|line| printable(&line)).chain(self.cure_lines()).collect()
    }
}
