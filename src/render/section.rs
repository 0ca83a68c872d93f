//! What all formats show alike: a report as titled sections.

use super::table::Table;
use crate::base::doubt::Unjudged;
use crate::base::text::{counted, printable};
use crate::report::{Finding, HostReport, ImageReport, LogReport, PodReport, Report, repository};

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
    pub log: Option<&'a LogReport>,
    /// Part of it could not be judged, so that no findings does not mean clean.
    pub is_partial: bool,
}

impl Report {
    pub(crate) fn sections(&self) -> Vec<Section<'_>> {
        let pods = self.pods.iter().map(PodReport::section);
        let hosts = self.hosts.iter().map(HostReport::section);
        let logs = self.logs.iter().map(LogReport::section);
        logs.chain(self.images.iter().map(ImageReport::section)).chain(pods).chain(hosts).collect()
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
        self.image.map_or_else(|| self.log.map_or_else(|| self.host?.table(), LogReport::table), ImageReport::table)
    }

    /// Where a GPU was named, the findings tell of it.
    pub fn runs_on(&self) -> Option<Table> {
        self.image.filter(|image| image.gpu.is_none())?.runs_on_table()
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
            log: None,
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
}

impl PodReport {
    pub(super) fn section(&self) -> Section<'_> {
        let of_image = self.image.section();
        Section {
            name: self.title(),
            about: format!("{}, {}", self.image.reference, of_image.about),
            identity: format!("{} {}", self.title(), of_image.about),
            image: of_image.image.filter(|_| self.error.is_none()),
            is_partial: self.error.is_some(),
            ..of_image
        }
    }
}

impl HostReport {
    pub(super) fn section(&self) -> Section<'_> {
        Section {
            name: self.name.clone(),
            about: self.summary.clone(),
            identity: self.name.clone(),
            findings: &self.findings,
            waived: &self.waived,
            baselined: &self.baselined,
            unjudged: &[],
            image: None,
            host: Some(self),
            log: None,
            is_partial: false,
        }
    }
}

impl LogReport {
    pub(super) fn section(&self) -> Section<'_> {
        Section {
            name: self.name.clone(),
            about: format!("{} on {}", counted(self.ranks, "rank"), counted(self.nodes, "node")),
            identity: self.name.clone(),
            findings: &self.findings,
            waived: &self.waived,
            baselined: &[],
            unjudged: &self.unjudged,
            image: None,
            host: None,
            log: Some(self),
            is_partial: false,
        }
    }
}
