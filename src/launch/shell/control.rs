//! Lists, pipelines, subshells and branches.

use std::rc::Rc;

use super::Shell;
use super::limits::{DEPTH_LIMIT, STEP_LIMIT, with_stack};
use super::merge::merged;
use super::state::{Flow, Function, State, States, Status, Stream};
use super::streams::Saved;
use super::syntax::{Arm, ArmEnd, Command, Item, Kind, List, Pipeline, Redirect, Target, Word};
use super::text::unknown;

impl Shell<'_> {
    /// Runs `step` on each state that is still running.
    pub(super) fn each(&mut self, states: States, mut step: impl FnMut(&mut Self, State) -> States) -> States {
        let mut next = Vec::new();
        for state in states {
            if state.is_running() { next.extend(step(self, state)) } else { next.push(state) }
        }
        self.spend(next.len() * next.len() / 16);
        merged(next)
    }

    /// The states in which the last command succeeded, and the rest.
    pub(super) fn split(&self, states: States) -> (States, States) {
        let decided = states.into_iter().flat_map(|state| self.decided(state));
        decided.partition(|state| state.is_running() && state.status == Status::OK)
    }

    fn decided(&self, state: State) -> States {
        if state.status != Status::Unknown || !state.is_running() {
            return vec![state];
        }
        let way = |holds: bool| {
            let mut way = state.clone().with_status(if holds { Status::OK } else { Status::Failed });
            way.trail.guessed(self.guess(holds, None), holds);
            way
        };
        vec![way(false), way(true)]
    }

    /// A failure in `work` does not end a shell that has `set -e`.
    pub(super) fn tested<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.context.is_tested, true);
        let result = work(self);
        self.context.is_tested = outer;
        result
    }

    pub(super) fn list(&mut self, mut states: States, list: &List) -> States {
        for item in list {
            states = match item.in_background {
                true => self.each(states, |shell, state| shell.in_background(state, item)),
                false => self.item(states, item),
            };
        }
        states
    }

    fn in_background(&mut self, state: State, item: &Item) -> States {
        let ways = self.subshell(state, |shell, inner| shell.item(vec![inner], item));
        ways.into_iter().map(|way| way.with_flow(Flow::Running).with_status(Status::OK)).collect()
    }

    fn item(&mut self, states: States, item: &Item) -> States {
        let run = |shell: &mut Self, states: States, pipeline: &Pipeline, is_last: bool| {
            let all = |shell: &mut Self| shell.each(states, |shell, state| shell.pipeline(state, pipeline));
            if is_last && !pipeline.is_negated { all(shell) } else { shell.tested(all) }
        };
        let mut states = run(self, states, &item.first, item.rest.is_empty());
        for (at, (is_and, pipeline)) in item.rest.iter().enumerate() {
            let (succeeded, failed) = self.split(states);
            let (going_on, mut rest) = if *is_and { (succeeded, failed) } else { (failed, succeeded) };
            rest.extend(run(self, going_on, pipeline, at + 1 == item.rest.len()));
            states = merged(rest);
        }
        states
    }

    fn pipeline(&mut self, state: State, pipeline: &Pipeline) -> States {
        let states = match &pipeline.commands[..] {
            [only] => self.command(state, only),
            several => self.piped(state, several),
        };
        // Other compound commands have seen to `set -e` themselves.
        let can_fail = pipeline.commands.len() > 1
            || matches!(
                pipeline.commands[0].kind,
                Kind::Simple { .. } | Kind::Subshell(_) | Kind::Arithmetic(_) | Kind::Test(_)
            );
        let finish = |state: State| match (state.is_running(), state.status.is_ok()) {
            (true, Some(holds)) if pipeline.is_negated => vec![state.with_status((!holds).into())],
            (true, _) if can_fail && !self.context.is_tested && state.has_option("errexit") => {
                self.exited_on_failure(state)
            }
            _ => vec![state],
        };
        states.into_iter().flat_map(finish).collect()
    }

    fn exited_on_failure(&self, state: State) -> States {
        // If the container's first process fails there is no job, so only its success is of interest.
        if state.status == Status::Unknown && !self.context.is_child {
            return vec![state.with_status(Status::OK)];
        }
        let exited = |mut state: State| {
            if state.status != Status::OK {
                state.flow = Flow::Exit;
                state.trail.last_place = Some(self.place());
            }
            state
        };
        self.decided(state).into_iter().map(exited).collect()
    }

    /// The commands run one after another, each on all that the one before has printed.
    fn piped(&mut self, mut state: State, commands: &[Command]) -> States {
        let runs_last_itself = state.has_option("lastpipe");
        let heeds_all = state.has_option("pipefail");
        let input = state.stream(0);
        let output = state.stream(1);
        let pipes: Vec<usize> = commands[1..].iter().map(|_| state.new_pipe(String::new())).collect();
        let mut states = vec![state.with_status(Status::OK)];
        for (at, command) in commands.iter().enumerate() {
            states = self.each(states, |shell, mut state| {
                let earlier = if at > 0 { state.status } else { Status::OK };
                state.connect(0, Some(at.checked_sub(1).map_or(input.clone(), |before| Stream::Pipe(pipes[before]))));
                state.connect(1, Some(pipes.get(at).map_or(output.clone(), |pipe| Stream::Pipe(*pipe))));
                let ways = match runs_last_itself && at == pipes.len() {
                    true => shell.command(state, command),
                    false => shell.subshell(state, |shell, inner| shell.command(inner, command)),
                };
                let finish = |mut way: State| {
                    if let (Flow::Halted, Some(pipe)) = (way.flow, pipes.get(at)) {
                        // It prints for ever, and its reader may well stop.
                        way.world_mut().pipes.insert(*pipe, unknown());
                        way = way.with_flow(Flow::Running).with_status(Status::Unknown);
                    }
                    match (way.status, earlier) {
                        (Status::OK, _) if heeds_all => way.with_status(earlier),
                        (Status::Unknown, _) if heeds_all && earlier.is_ok() == Some(false) => {
                            way.with_status(Status::Failed)
                        }
                        _ => way,
                    }
                };
                ways.into_iter().map(finish).collect()
            });
        }
        let saved = Saved::from([(0, Some(input)), (1, Some(output))]);
        states.iter_mut().for_each(|state| state.restore_streams(&saved, pipes[0]));
        states
    }

    /// All that comes back from `run` is its status, and what it did to the world.
    pub(super) fn subshell(&mut self, state: State, run: impl FnOnce(&mut Self, State) -> States) -> States {
        let variables = state.variables.clone();
        let process = Rc::clone(&state.process);
        let outer = self.context.clone();
        self.context.is_child = true;
        let ways = run(self, state);
        self.context = outer;
        let back = |way: State| {
            let flow = if way.flow == Flow::Halted { Flow::Halted } else { Flow::Running };
            State { variables: variables.clone(), process: Rc::clone(&process), flow, ..way }
        };
        merged(ways.into_iter().map(back).collect())
    }

    pub(super) fn substitution(&mut self, state: State, list: &List) -> States {
        self.subshell(state, |shell, mut inner| {
            shell.context.is_substituted = true;
            if !inner.is_bash() {
                shell.context.is_tested = false;
            } else if !inner.has_option("inherit_errexit") && !inner.has_option("posix") {
                inner.set_option("errexit", false);
            }
            match only_input(list).filter(|_| inner.is_bash()) {
                Some(redirects) => shell.step(inner, |step| {
                    let is_open = step.redirect(redirects, &mut Saved::new());
                    let text = if is_open { step.input() } else { String::new() };
                    step.print(&text);
                    is_open.into()
                }),
                None => shell.list(vec![if list.is_empty() { inner.with_status(Status::OK) } else { inner }], list),
            }
        })
    }

    pub(super) fn command(&mut self, state: State, command: &Command) -> States {
        self.context.line = command.line;
        self.deeper(state, |shell, state| {
            if let Kind::Simple { assignments, arguments } = &command.kind {
                return shell.simple(state, assignments, arguments, &command.redirects);
            }
            let first_pipe = state.next_pipe();
            let redirected = shell.forking(state, |step| {
                let mut saved = Saved::new();
                (step.redirect(&command.redirects, &mut saved), saved)
            });
            let run = |(state, (is_open, saved)): (State, (bool, Saved))| {
                let mut ways = match is_open {
                    true => shell.each(vec![state], |shell, state| shell.compound(state, &command.kind)),
                    false if !shell.context.is_tested && state.has_option("errexit") => {
                        shell.exited_on_failure(state.with_status(Status::Failed))
                    }
                    false => vec![state.with_status(Status::Failed)],
                };
                ways.iter_mut().for_each(|way| way.restore_streams(&saved, first_pipe));
                ways
            };
            redirected.into_iter().flat_map(run).collect()
        })
    }

    /// Past the limits nothing more is followed.
    pub(super) fn deeper(&mut self, mut state: State, run: impl FnOnce(&mut Self, State) -> States) -> States {
        if self.depth >= DEPTH_LIMIT || !self.spend(1 + state.variables.count() / 128) {
            let doubt =
                self.doubt(&format!("the scripts go past the limit of {STEP_LIMIT} steps, or of {DEPTH_LIMIT} levels"));
            state.variables.taint(doubt.clone());
            self.gave_up.get_or_insert(doubt);
            return vec![state.with_flow(Flow::Halted)];
        }
        self.depth += 1;
        let states = with_stack(|| run(self, state));
        self.depth -= 1;
        states
    }

    fn compound(&mut self, mut state: State, kind: &Kind) -> States {
        match kind {
            Kind::Group(list) => self.list(vec![state], list),
            Kind::Subshell(list) => self.subshell(state, |shell, inner| shell.list(vec![inner], list)),
            Kind::If { branches, otherwise } => self.conditional(state, branches, otherwise),
            Kind::Case { subject, arms } => self.case(state, subject, arms),
            Kind::While { goes_on_when, condition, body } => self.while_loop(state, *goes_on_when, condition, body),
            Kind::For { name, words, body } => self.for_loop(state, name, words.as_deref(), body),
            Kind::Counted { start, condition, step, body } => self.counted_loop(state, [start, condition, step], body),
            Kind::Arithmetic(word) => self.step(state, |step| step.holds_number(word)),
            Kind::Test(condition) => self.step(state, |step| step.condition(condition).into()),
            Kind::Menu | Kind::Simple { .. } => self.step(state, |step| step.taint("asks a person")),
            Kind::Function { name, body, text } => {
                let function = Function {
                    body: Rc::clone(body),
                    text: Rc::clone(text),
                    file: Rc::clone(&self.context.file),
                    line_count: self.context.line_count,
                    is_exported: state.has_option("allexport"),
                };
                Rc::make_mut(&mut state.process_mut().functions).insert(name.clone(), function);
                vec![state.with_status(Status::OK)]
            }
        }
    }

    fn conditional(&mut self, state: State, branches: &[(List, List)], otherwise: &List) -> States {
        let mut pending = vec![state];
        let mut done = Vec::new();
        for (condition, body) in branches {
            let tested = self.tested(|shell| shell.list(pending, condition));
            let taking;
            (taking, pending) = self.split(tested);
            done.extend(self.list(taking, body));
        }
        if otherwise.is_empty() {
            pending = self.each(pending, |_, state| vec![state.with_status(Status::OK)]);
        }
        merged([self.list(pending, otherwise), done].concat())
    }

    fn case(&mut self, state: State, subject: &Word, arms: &[Arm]) -> States {
        let mut done = Vec::new();
        for (state, subject) in self.forking(state, |step| step.text(subject)) {
            let mut pending = vec![state];
            let mut falling = Vec::new();
            for arm in arms {
                self.context.line = arm.line;
                let mut taking = std::mem::take(&mut falling);
                for state in std::mem::take(&mut pending) {
                    let ways = self.forking(state, |step| {
                        arm.patterns.iter().any(|pattern| {
                            let matches = step.matches(&subject, pattern, step.state.pattern_style());
                            step.decide(matches)
                        })
                    });
                    ways.into_iter()
                        .for_each(|(way, matches)| if matches { taking.push(way) } else { pending.push(way) });
                }
                if arm.body.is_empty() {
                    taking = self.each(taking, |_, state| vec![state.with_status(Status::OK)]);
                }
                let ran = self.list(merged(taking), &arm.body);
                match arm.end {
                    ArmEnd::Done => done.extend(ran),
                    ArmEnd::FallThrough => falling = ran,
                    ArmEnd::TestNext => pending.extend(ran),
                }
                pending = merged(pending);
            }
            done.extend(falling);
            done.extend(self.each(pending, |_, state| vec![state.with_status(Status::OK)]));
        }
        merged(done)
    }
}

/// `$(<file)`, with which bash reads a file.
pub(super) fn only_input(list: &List) -> Option<&[Redirect]> {
    let [Item { first: Pipeline { commands, .. }, rest, .. }] = &list[..] else { return None };
    let [Command { kind: Kind::Simple { assignments, arguments }, redirects, .. }] = &commands[..] else { return None };
    let is_alone = rest.is_empty() && assignments.is_empty() && arguments.is_empty();
    (is_alone && matches!(redirects[..], [Redirect { target: Target::Read(_), .. }])).then_some(redirects)
}
