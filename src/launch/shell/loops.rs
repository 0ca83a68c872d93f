//! Loops. One whose end cannot be known is followed until further turns bring nothing new.

use super::Shell;
use super::merge::merged;
use super::state::{Flow, State, States, Status};
use super::step::Step;
use super::syntax::{List, Part, Word};
use super::text::{is_spread, unknown};

/// A loop that could have ended on so many turns may go on for any number.
const UNDECIDED_TURNS: usize = 6;
const TURN_LIMIT: usize = 1000;

/// The states that go round again, and those that have left the loop.
type Turn = (States, States);

impl Step<'_, '_> {
    pub fn holds_number(&mut self, word: &Word) -> Status {
        let text = self.text(&vec![Part::DoubleQuoted(word.clone())]);
        match self.try_number(&text) {
            Some(number) => number.map_or(Status::Unknown, |number| (number != 0).into()),
            None => Status::Code(1),
        }
    }
}

impl Shell<'_> {
    pub(super) fn while_loop(&mut self, state: State, goes_on_when: bool, condition: &List, body: &List) -> States {
        self.repeat(vec![state], |shell, states, is_first| {
            let last = states.iter().map(|state| state.status).reduce(|a, b| if a == b { a } else { Status::Unknown });
            let (tested, mut left) = shell.tested(|shell| shell.turn(states, condition));
            let (succeeded, failed) = shell.split(tested);
            let (entering, skipping) = if goes_on_when { (succeeded, failed) } else { (failed, succeeded) };
            let status = last.filter(|_| !is_first).unwrap_or(Status::OK);
            left.extend(skipping.into_iter().map(|state| state.with_status(status)));
            let (going_on, broken) = shell.turn(entering, body);
            (going_on, [left, broken].concat())
        })
    }

    pub(super) fn counted_loop(&mut self, state: State, [start, condition, next]: [&Word; 3], body: &List) -> States {
        let is_blank = |word: &Word| word.iter().all(|part| matches!(part, Part::Bare(text) if text.trim().is_empty()));
        let calculate = |shell: &mut Self, states: States, word: &Word| {
            shell.each(states, |shell, state| {
                shell.step(state, |step| if is_blank(word) { Status::OK } else { step.holds_number(word) })
            })
        };
        let started = calculate(self, vec![state], start);
        self.repeat(started, |shell, states, _| {
            let tested = calculate(shell, states, condition);
            let (entering, skipping) = shell.split(tested);
            let skipping = shell.each(skipping, |_, state| vec![state.with_status(Status::OK)]);
            let (going_on, broken) = shell.turn(entering, body);
            (calculate(shell, going_on, next), [skipping, broken].concat())
        })
    }

    pub(super) fn for_loop(&mut self, state: State, name: &str, words: Option<&[Word]>, body: &List) -> States {
        let expand = |step: &mut Step| match words {
            Some(words) => words.iter().flat_map(|word| step.fields(word)).collect(),
            None => step.state.process.arguments.clone(),
        };
        let with_value = |shell: &mut Self, states: States, value: &str| {
            let states = shell.each(states, |shell, state| {
                shell.step(state, |step| if step.set(name, value) { step.state.status } else { step.abandon() })
            });
            shell.turn(states, body)
        };
        let mut done = Vec::new();
        for (state, values) in self.forking(state, expand) {
            let mut states =
                vec![if values.is_empty() && state.is_running() { state.with_status(Status::OK) } else { state }];
            for value in values {
                let left;
                (states, left) = match is_spread(&value) {
                    true => self.any_number_of_turns(states, |shell, states| with_value(shell, states, &unknown())),
                    false => with_value(self, states, &value),
                };
                done = merged([done, left].concat());
            }
            done.extend(states);
        }
        merged(done)
    }

    fn any_number_of_turns(&mut self, states: States, mut turn: impl FnMut(&mut Self, States) -> Turn) -> Turn {
        let mut broken = Vec::new();
        let ended = self.repeat(states, |shell, mut states, is_first| {
            let mut stopping = states.clone();
            for (ways, holds) in [(&mut stopping, false), (&mut states, true)].into_iter().filter(|_| is_first) {
                ways.iter_mut().for_each(|way| way.trail.guessed(shell.guess(holds, None), holds));
            }
            let (going_on, left) = turn(shell, states);
            broken = merged([std::mem::take(&mut broken), left].concat());
            (going_on, stopping)
        });
        (ended, broken)
    }

    fn turn(&mut self, states: States, list: &List) -> Turn {
        self.context.loops += 1;
        let ran = self.list(states, list);
        self.context.loops -= 1;
        let (going_on, left): (States, States) =
            ran.into_iter().partition(|it| matches!(it.flow, Flow::Running | Flow::Continue(1)));
        let outside = |state: State| match state.flow {
            Flow::Break(1) => state.with_flow(Flow::Running),
            Flow::Break(loops) => state.with_flow(Flow::Break(loops - 1)),
            Flow::Continue(loops) => state.with_flow(Flow::Continue(loops - 1)),
            _ => state,
        };
        (
            going_on.into_iter().map(|state| state.with_flow(Flow::Running)).collect(),
            left.into_iter().map(outside).collect(),
        )
    }

    /// `turn` is told whether it is the first.
    fn repeat(&mut self, states: States, mut turn: impl FnMut(&mut Self, States, bool) -> Turn) -> States {
        let (mut states, mut done): (States, States) = states.into_iter().partition(State::is_running);
        let mut undecided = 0;
        // Once it is set, it stands for all states that have come to the loop's head since.
        let mut widest: Option<State> = None;
        for number in 0.. {
            let before = states.clone();
            let (mut next, left) = turn(self, states, number == 0);
            undecided += usize::from(!left.is_empty());
            done = merged([done, left].concat());
            // The node may have changed by the next turn.
            next.iter_mut().for_each(|state| state.trail.facts = Default::default());
            next.retain(|state| !before.contains(state));
            if undecided > UNDECIDED_TURNS || number > TURN_LIMIT {
                let wider = widest.iter().chain(&next).cloned().reduce(|a, b| a.joined(&b, true));
                next = Vec::from_iter(wider.clone().filter(|_| wider != widest));
                widest = wider;
            }
            if next.is_empty() {
                return if done.is_empty() {
                    before.into_iter().map(|state| state.with_flow(Flow::Halted)).collect()
                } else {
                    done
                };
            }
            states = merged(next);
        }
        done
    }
}
