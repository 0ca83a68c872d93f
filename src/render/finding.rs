//! A finding as plain lines.

use crate::base::text::{listed, printable};
use crate::policy::Severity;
use crate::report::Finding;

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

    /// All of it, as printable lines.
    pub(crate) fn lines(&self) -> Vec<String> {
        [self.told_lines(), self.cure_lines()].concat()
    }

    /// The message and the evidence.
    pub(crate) fn told_lines(&self) -> Vec<String> {
        let stacks = (!self.stacks.is_empty()).then(|| format!("in {}", listed(&self.stacks, 3)));
        let evidence = self.evidence.iter().map(|line| match &line.label {
            Some(label) => format!("  {label}: {}", line.text),
            None => line.text.clone(),
        });
        let lines = [self.message.clone()].into_iter().chain(stacks).chain(evidence);
        lines.map(|line| printable(&line)).collect()
    }
}
