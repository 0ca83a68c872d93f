//! Putting a check to an image, a pod, a node or a log.

use super::Check;
use super::context::Context;
use super::host::HostContext;
use super::log::LogContext;
use super::pod::PodContext;
use super::scope::{Scope, Subject};
use super::setting::TargetIs;
use super::verdict::Verdict;
use crate::base::doubt::{Answer, Doubts};

/// A check's subject and scope, together with what answers it. So no check can have one without the other.
pub(super) enum Question<'c> {
    Image(Scope, Box<dyn Fn(&Context) -> Verdict + 'c>),
    Pod(Box<dyn Fn(&PodContext) -> Verdict + 'c>),
    Host(Box<dyn Fn(&HostContext) -> Verdict + 'c>),
    Log(Box<dyn Fn(&LogContext) -> Verdict + 'c>),
    /// Images and pods both have one.
    Target(&'c TargetIs),
    All(&'c [Check]),
    Any(&'c [Check]),
    Not(&'c Check),
}

impl<'c> Question<'c> {
    pub fn of(scope: Scope, answer: impl Fn(&Context) -> Verdict + 'c) -> Self {
        Self::Image(scope, Box::new(answer))
    }

    pub fn of_pod(answer: impl Fn(&PodContext) -> Verdict + 'c) -> Self {
        Self::Pod(Box::new(answer))
    }

    pub fn of_host(answer: impl Fn(&HostContext) -> Verdict + 'c) -> Self {
        Self::Host(Box::new(answer))
    }
}

/// What a check is put to.
#[derive(Clone, Copy)]
pub enum Case<'a> {
    Image(&'a Context<'a>),
    Pod(&'a PodContext<'a>),
    Host(&'a HostContext<'a>),
    Log(&'a LogContext<'a>),
}

impl Case<'_> {
    pub fn subject(self) -> Subject {
        match self {
            Self::Image(_) => Subject::Image,
            Self::Pod(_) => Subject::Pod,
            Self::Host(_) => Subject::Host,
            Self::Log(_) => Subject::Log,
        }
    }

    /// Only work on an image raises any.
    pub fn doubts(self) -> Doubts {
        if let Self::Image(context) = self { context.files().doubts.clone() } else { Doubts::default() }
    }

    /// One check that fails for sure decides it, whatever is in doubt about the others.
    fn all_of(self, checks: &[Check], turned: fn(Verdict) -> Verdict) -> Verdict {
        let doubts = self.doubts();
        let mut answers: Vec<_> = checks.iter().map(|check| doubts.answer(|| turned(check.verdict(self)))).collect();
        if answers.iter().any(|answer| matches!(answer.guess(), Verdict::Fail(_)) && answer.doubts.is_empty()) {
            answers.retain(|answer| answer.doubts.is_empty());
        }
        Verdict::all(answers.into_iter().map(Answer::into_value))
    }
}

impl Check {
    pub fn verdict(&self, judged: Case) -> Verdict {
        match (self.question(), judged) {
            (Question::Image(_, answer), Case::Image(context)) => answer(context),
            (Question::Pod(answer), Case::Pod(pod)) => answer(pod),
            (Question::Host(answer), Case::Host(host)) => answer(host),
            (Question::Log(answer), Case::Log(log)) => answer(log),
            (Question::Target(check), Case::Image(Context { mounted, .. })) => {
                check.verdict(&mounted.scenario.place, Some(&mounted.view.machine.architecture))
            }
            (Question::Target(check), Case::Pod(pod)) => {
                check.verdict(&pod.destination.node, pod.image.map(|(architecture, _)| architecture))
            }
            (Question::All(checks), _) => judged.all_of(checks, |verdict| verdict),
            (Question::Any(checks), _) => judged.all_of(checks, Verdict::negated).negated(),
            (Question::Not(check), _) => check.verdict(judged).negated(),
            // A rule file with a check for another subject is refused when it is read.
            (
                Question::Image(..) | Question::Pod(_) | Question::Host(_) | Question::Log(_) | Question::Target(_),
                _,
            ) => Verdict::NotApplicable,
        }
    }

    pub fn scope(&self) -> Scope {
        match self.question() {
            Question::Image(scope, _) => scope,
            _ => self.children().iter().map(Self::scope).max().unwrap_or(Scope::Image),
        }
    }

    pub(super) fn subjects(&self) -> &'static [Subject] {
        match self.question() {
            Question::Image(..) => &[Subject::Image],
            Question::Pod(_) => &[Subject::Pod],
            Question::Host(_) => &[Subject::Host],
            Question::Log(_) => &[Subject::Log],
            Question::Target(_) => &[Subject::Image, Subject::Pod],
            Question::All(_) | Question::Any(_) | Question::Not(_) => {
                &[Subject::Image, Subject::Pod, Subject::Host, Subject::Log]
            }
        }
    }

    pub(super) fn children(&self) -> &[Self] {
        match self.question() {
            Question::All(checks) | Question::Any(checks) => checks,
            Question::Not(check) => std::slice::from_ref(check),
            Question::Image(..) | Question::Pod(_) | Question::Host(_) | Question::Log(_) | Question::Target(_) => &[],
        }
    }
}
