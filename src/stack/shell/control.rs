//! Lists, conditions and loops.

use std::rc::Rc;

use brush_parser::ast::{
    AndOr, CaseClauseCommand, Command, CompoundCommand, CompoundList, ForClauseCommand, IfClauseCommand, Pipeline,
    SeparatorOperator, SourceLocation,
};

use super::state::{self, Flow, State, States};
use super::{DEPTH_LIMIT, STEP_LIMIT, Shell};
use crate::base::text::UNKNOWN;

/// The states in which the last command succeeded, and the rest.
fn split(states: States, place: &str) -> (States, States) {
    states
        .into_iter()
        .flat_map(|state| state.decided(place))
        .partition(|state| state.flow == Flow::Running && state.status == Some(true))
}

impl Shell<'_> {
    pub(super) fn list(&mut self, mut states: States, list: &CompoundList) -> States {
        for item in &list.0 {
            if !matches!(item.1, SeparatorOperator::Sequence) {
                // A background job changes nothing here.
                for state in states.iter().filter(|state| state.flow == Flow::Running) {
                    self.watch_for_job(state, &item.0.first.seq);
                }
                continue;
            }
            states = self.each(states, |shell, state| shell.pipeline(state, &item.0.first));
            for next in &item.0.additional {
                let (succeeded, failed) = split(states, &self.place());
                let (pipeline, going_on, mut rest) = match next {
                    AndOr::And(pipeline) => (pipeline, succeeded, failed),
                    AndOr::Or(pipeline) => (pipeline, failed, succeeded),
                };
                rest.extend(self.each(going_on, |shell, state| shell.pipeline(state, pipeline)));
                states = state::merged(rest);
            }
        }
        states
    }

    fn pipeline(&mut self, mut state: State, pipeline: &Pipeline) -> States {
        self.line = pipeline.location().map_or(self.line, |span| span.start.line);
        self.steps += 1;
        if self.steps > STEP_LIMIT || self.depth > DEPTH_LIMIT {
            state.opaque.insert("the scripts run or nest past the limit".into());
            return vec![state.with_flow(Flow::Replaced)];
        }
        let [command] = &pipeline.seq[..] else {
            self.watch_for_job(&state, &pipeline.seq);
            state.output.push(UNKNOWN);
            return state.with_status(None);
        };
        self.depth += 1;
        let states = match command {
            Command::Simple(simple) => self.simple(state, simple),
            Command::Compound(compound, _) => self.compound(state, compound),
            Command::ExtendedTest(test, _) => {
                let status = self.extended_test(&mut state, &test.expr, 0);
                state.with_status(status)
            }
            Command::Function(function) => {
                Rc::make_mut(&mut state.functions)
                    .insert(function.fname.value.clone(), Rc::new((self.file.clone(), function.body.0.clone())));
                state.with_status(Some(true))
            }
        };
        self.depth -= 1;
        states
            .into_iter()
            .map(|state| State { status: state.status.map(|status| status != pipeline.bang), ..state })
            .collect()
    }

    /// The job may be the first command of a pipeline, or run in the background.
    fn watch_for_job(&mut self, state: &State, pipeline: &[Command]) {
        if let ([Command::Simple(first), ..], Some(_)) = (pipeline, &self.jobs) {
            (self.depth, self.steps) = (self.depth + 1, self.steps + 1);
            if self.depth <= DEPTH_LIMIT && self.steps <= STEP_LIMIT {
                self.in_subshell(state, |shell, inner| shell.simple(inner, first));
            }
            self.depth -= 1;
        }
    }

    pub(super) fn compound(&mut self, mut state: State, command: &CompoundCommand) -> States {
        match command {
            CompoundCommand::BraceGroup(group) => self.list(vec![state], &group.list),
            CompoundCommand::IfClause(clause) => self.conditional(state, clause),
            CompoundCommand::CaseClause(clause) => self.case(state, clause),
            CompoundCommand::ForClause(clause) => self.for_each(state, clause),
            CompoundCommand::Subshell(subshell) => {
                let (status, output) = self.in_subshell(&state, |shell, inner| shell.list(vec![inner], &subshell.list));
                state.output.push_str(&output);
                state.with_status(status)
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                // How often it turns is not known: not at all, or once for all.
                let (place, tested) = (self.place(), self.list(vec![state], &clause.0));
                let (succeeded, failed) = split(tested, &place);
                let (entering, skipping) = if matches!(command, CompoundCommand::WhileClause(_)) {
                    (succeeded, failed)
                } else {
                    (failed, succeeded)
                };
                let turned = self
                    .list(entering, &clause.1.list)
                    .into_iter()
                    .map(|state| state.resume_after(Flow::Continue).resume_after(Flow::Break));
                state::merged(skipping.into_iter().chain(turned).collect())
            }
            CompoundCommand::Arithmetic(_)
            | CompoundCommand::ArithmeticForClause(_)
            | CompoundCommand::Coprocess(_) => state.with_status(None),
        }
    }

    /// The status and output of `run`, where every way agrees on them.
    pub(super) fn in_subshell(
        &mut self,
        state: &State,
        run: impl FnOnce(&mut Self, State) -> States,
    ) -> (Option<bool>, String) {
        let line = self.line;
        let ways = run(self, State { output: String::new(), ..state.clone() });
        self.line = line;
        let Some(first) = ways.first() else { return (None, UNKNOWN.into()) };
        let status = first.status.filter(|_| ways.iter().all(|way| way.status == first.status));
        (status, if ways.iter().all(|way| way.output == first.output) { first.output.clone() } else { UNKNOWN.into() })
    }

    fn conditional(&mut self, state: State, clause: &IfClauseCommand) -> States {
        let branches = [(Some(&clause.condition), &clause.then)]
            .into_iter()
            .chain(clause.elses.iter().flatten().map(|other| (other.condition.as_ref(), &other.body)));
        let (mut pending, mut done) = (vec![state], Vec::new());
        for (condition, body) in branches {
            let taking;
            (taking, pending) = match condition {
                Some(condition) => split(self.list(pending, condition), &self.place()),
                None => (pending, Vec::new()),
            };
            done.extend(self.list(taking, body));
        }
        state::merged(pending.into_iter().flat_map(|state| state.with_status(Some(true))).chain(done).collect())
    }

    fn case(&mut self, mut state: State, clause: &CaseClauseCommand) -> States {
        let subject = self.text(&mut state, &clause.value.value);
        let (mut pending, mut done) = (vec![state], Vec::new());
        for item in &clause.cases {
            self.line = item.loc.as_ref().map_or(self.line, |span| span.start.line);
            let tested = self.each(pending, |shell, mut state| {
                let status = item
                    .patterns
                    .iter()
                    .map(|pattern| shell.matches(&mut state, &subject, &pattern.value))
                    .fold(Some(false), super::test::either);
                state.with_status(status)
            });
            let taking;
            (taking, pending) = split(tested, &self.place());
            done.extend(item.cmd.iter().fold(taking, |states, body| self.list(states, body)));
        }
        state::merged(pending.into_iter().flat_map(|state| state.with_status(Some(true))).chain(done).collect())
    }

    fn for_each(&mut self, mut state: State, clause: &ForClauseCommand) -> States {
        let values = match &clause.values {
            Some(words) => words.iter().flat_map(|word| self.fields(&mut state, &word.value)).collect(),
            None => state.arguments[1..].to_vec(),
        };
        let (mut states, place) = (vec![state], self.place());
        for value in values {
            states
                .iter_mut()
                .filter(|state| state.flow == Flow::Running)
                .for_each(|state| state.set(&clause.variable_name, vec![value.clone()], place.clone()));
            states = self
                .list(states, &clause.body.list)
                .into_iter()
                .map(|state| state.resume_after(Flow::Continue))
                .collect();
        }
        states.into_iter().map(|state| state.resume_after(Flow::Break)).collect()
    }
}
