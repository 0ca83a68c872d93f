//! A check's answer, and how answers combine.

use crate::policy::observation::Observation;

#[expect(clippy::large_enum_variant, reason = "a verdict lives only until its rule has read it")]
pub enum Verdict {
    /// With what makes it hold, which `not` reports.
    Pass(Vec<Observation>),
    Fail(Vec<Observation>),
    NotApplicable,
    Unknown(Observation),
}

impl Verdict {
    pub fn holds(holds: bool, observation: Observation) -> Self {
        if holds { Self::Pass(vec![observation]) } else { Self::Fail(vec![observation]) }
    }

    /// `None` is a check that does not apply.
    pub fn faults(faults: Option<impl IntoIterator<Item = Observation>>) -> Self {
        match faults.map(Vec::from_iter) {
            None => Self::NotApplicable,
            Some(faults) if faults.is_empty() => Self::Pass(faults),
            Some(faults) => Self::Fail(faults),
        }
    }

    pub fn word(&self) -> &'static str {
        match self {
            Self::Pass(_) => "passes",
            Self::Fail(_) => "fails",
            Self::NotApplicable => "does not apply",
            Self::Unknown(_) => "cannot be decided",
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Pass(observations) if observations.is_empty() => Self::Fail(vec![Observation::default()]),
            Self::Pass(observations) => Self::Fail(observations),
            Self::Fail(observations) => Self::Pass(observations),
            other => other,
        }
    }

    pub fn all(verdicts: impl Iterator<Item = Self>) -> Self {
        let mut passed = None::<Vec<Observation>>;
        let mut failed = Vec::new();
        let mut unknown = None;
        for verdict in verdicts {
            match verdict {
                Self::Pass(observations) => passed.get_or_insert_default().extend(observations),
                Self::Fail(observations) => failed.extend(observations),
                Self::Unknown(observation) => unknown = unknown.or(Some(observation)),
                Self::NotApplicable => {}
            }
        }
        match (unknown, passed) {
            _ if !failed.is_empty() => Self::Fail(joined(failed)),
            (Some(observation), _) => Self::Unknown(observation),
            (None, Some(observations)) => Self::Pass(joined(observations)),
            (None, None) => Self::NotApplicable,
        }
    }
}

/// Plain facts become the evidence of one finding.
fn joined(observations: Vec<Observation>) -> Vec<Observation> {
    let (facts, mut worded): (Vec<_>, Vec<_>) =
        observations.into_iter().partition(|observation| observation.message.is_none());
    worded.extend(facts.into_iter().reduce(|mut first, mut next| {
        next.evidence.retain(|line| !first.evidence.contains(line));
        first.path = first.path.or(next.path);
        first.hint = first.hint.with(next.hint);
        first.lines(next.evidence)
    }));
    worded
}
