//! What was judged and what was not, so that silence can be weighed.

use super::page::{BOLD, PLAIN, Page, style_of};
use crate::base::doubt::Unjudged;
use crate::base::text::{in_words, printable};
use crate::policy::Severity;
use crate::report::{ImageReport, Judged};

const SHOWN_IN_TEXT: usize = 10;

impl ImageReport {
    /// `judged under a direct start and a login shell, in system and /opt/venv`
    pub(super) fn coverage(&self) -> Vec<String> {
        let Judged { starts, environments } = &self.judged;
        if starts.is_empty() {
            return Vec::new();
        }
        let has_nccl = |name: &&String| self.stacks.iter().any(|stack| stack.name == **name);
        let without: Vec<&String> = environments.iter().filter(|name| !has_nccl(name)).collect();
        let mut line = format!(
            "judged under {}, in {}",
            in_words(starts.iter().map(|route| route.words()), 4),
            in_words(environments, 3)
        );
        if !without.is_empty() && !self.stacks.is_empty() {
            line += &format!("; no NCCL in {}", in_words(without, 2));
        }
        let lacks_fabric =
            !self.stacks.is_empty() && self.target_reason.is_none() && !self.fabrics.iter().any(|it| it.judged);
        let fabric =
            lacks_fabric.then(|| "no fabric was named, so no finding is about one; name it with --target".to_owned());
        [line].into_iter().chain(fabric).collect()
    }
}

impl Unjudged {
    /// The reason, and what would settle it.
    pub(super) fn reasons(&self) -> Vec<String> {
        let help = self.doubt.help.iter().map(|help| format!("to settle it, {help}"));
        [self.doubt.why.clone()].into_iter().chain(help).map(|line| printable(&line)).collect()
    }

    /// `heading` is `not judged` or `skipped`.
    pub(super) fn lines(&self, heading: &str) -> Vec<String> {
        [vec![printable(&format!("{heading}: {}", self.what))], self.reasons()].concat()
    }
}

pub(super) fn print<'a>(page: &mut Page, heading: &str, entries: impl IntoIterator<Item = &'a Unjudged>) {
    let mut entries = entries.into_iter();
    for entry in entries.by_ref().take(SHOWN_IN_TEXT) {
        page.gap();
        page.spans(&[(style_of(Severity::Note), heading), (BOLD, &format!(": {}", entry.what))]);
        entry.reasons().iter().for_each(|line| page.line(&format!("  {line}")));
    }
    match entries.count() {
        0 => {}
        more => page.spans(&[(PLAIN, &format!("and {more} more, which --format json lists"))]),
    }
}
