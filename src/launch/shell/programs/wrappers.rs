//! Programs that run the command which their arguments give.

use crate::base::path;
use crate::elf::is_shell;
use crate::launch::programs::{PROGRAMS, is_among};
use crate::launch::shell::job::{Rank, is_users_command};
use crate::launch::shell::options::parse;
use crate::launch::shell::search::Program;
use crate::launch::shell::state::{Flow, State, States, Status};
use crate::launch::shell::step::Step;
use crate::launch::shell::text::{SPREAD, flat, is_known, is_spread};
use crate::launch::shell::variables::{Variable, Variables};
use crate::launch::shell::{Shell, mpi, utilities};

const SEARCH_LIMIT: usize = 200;

impl Step<'_, '_> {
    /// Where a command starts among a wrapper's arguments. Options differ too much to be parsed, so it is the first word
    /// that names a program.
    pub fn command_among(&mut self, words: &[String]) -> Option<usize> {
        if let Some(end) =
            words.iter().position(|word| word == "--").filter(|end| self.command_among(&words[..*end]).is_none())
        {
            return Some(end + 1).filter(|start| *start < words.len());
        }
        (0..words.len().min(SEARCH_LIMIT)).find(|at| {
            let word = &words[*at];
            let is_named = |name: &str| {
                is_shell(name) || is_among(&PROGRAMS.interpreters, name) || is_among(&PROGRAMS.launchers, name)
            };
            let is_value = *at > 0 && words[at - 1].starts_with('-') && !word.contains('/') && utilities::exists(word);
            is_users_command(&words[*at..])
                || !word.starts_with('-')
                    && !word.contains('=')
                    && !is_value
                    && (is_named(path::file_name(word))
                        || word.ends_with(".sh")
                        || matches!(self.find_program(word), Program::At(_)))
        })
    }

    /// Takes the leading `NAME=value` words, and returns the rest.
    pub fn take_settings<'w>(&mut self, mut words: &'w [String]) -> &'w [String] {
        while let Some((word, rest)) = words.split_first() {
            match word.split_once('=') {
                Some((name, value)) if is_known(name) => self.export(name, value),
                // Such as `env $(cat FILE) command`.
                _ if !is_known(word)
                    && !rest.is_empty()
                    && !is_users_command(words)
                    && (is_spread(word) || word.contains('=')) =>
                {
                    _ = self.taint("sets variables that are not in the image")
                }
                _ => break,
            }
            words = rest;
        }
        words
    }
}

impl Shell<'_> {
    /// Runs the command that `prepare` gives. Without one, the status that it has set stands.
    pub(in crate::launch::shell) fn exec_prepared(
        &mut self,
        state: State,
        prepare: impl FnMut(&mut Step) -> Result<Vec<String>, Status>,
    ) -> States {
        let ways = self.forking(state, prepare);
        let run = |(state, prepared): (State, Result<Vec<String>, Status>)| match prepared {
            Ok(words) => self.exec(state, &words, false),
            Err(status) => vec![state.with_status(status)],
        };
        ways.into_iter().flat_map(run).collect()
    }

    pub(super) fn env(&mut self, state: State, arguments: &[String]) -> States {
        // In a `#!` line all of it is one word.
        let split = arguments
            .first()
            .and_then(|first| shlex::split(first.strip_prefix("-S")?))
            .filter(|words| !words.is_empty());
        let arguments = split.map_or_else(|| arguments.to_vec(), |words| [&words, &arguments[1..]].concat());
        self.exec_prepared(state, |step| {
            let Some(options) = parse("+iu:C:0 ignore-environment=i unset=u chdir=C", &arguments) else {
                step.taint("runs env with an option that imglint does not follow");
                return step.command_among(&arguments).map(|start| arguments[start..].to_vec()).ok_or(Status::Unknown);
            };
            let clears = options.operands.first().is_some_and(|word| word == "-");
            if clears || options.has('i') {
                step.state.variables = Variables::default();
            }
            for name in options.values('u') {
                if is_known(name) {
                    step.state.variables.put(name, Variable::default())
                } else {
                    _ = step.taint("unsets an unknown name")
                }
            }
            if let Some(folder) = options.value('C') {
                step.state.process_mut().folder = path::clean(&step.state.absolute(&flat(folder)));
            }
            match step.take_settings(&options.operands[clears.into()..]) {
                [] => Err(utilities::print_environment(step, if options.has('0') { '\0' } else { '\n' })),
                command => Ok(command.to_vec()),
            }
        })
    }

    pub(super) fn xargs(&mut self, state: State, arguments: &[String]) -> States {
        let commands = |step: &mut Step| {
            let input = step.input();
            let options = parse("+r0n:d:I: no-run-if-empty=r null=0", arguments)?;
            let items: Vec<String> = match options.value('d').or(options.has('0').then_some("\0")) {
                _ if !is_known(&input) => vec![SPREAD.into()],
                Some(delimiter) => input.split_terminator(&delimiter.replace("\\n", "\n")).map(str::to_owned).collect(),
                None if options.has('I') => {
                    input.lines().map(|line| line.trim_start().to_owned()).filter(|it| !it.is_empty()).collect()
                }
                // Its quotes are the shell's, but `#` starts no comment and a backslash in quotes stays.
                None => shlex::split(&input.replace('#', "\u{1}"))
                    .filter(|_| !input.contains('\\'))?
                    .iter()
                    .map(|it| it.replace('\u{1}', "#"))
                    .collect(),
            };
            let command = if options.operands.is_empty() { vec!["echo".to_owned()] } else { options.operands.clone() };
            let at_once = if options.has('I') {
                Some(1)
            } else {
                options.value('n').map_or(Some(usize::MAX), |count| count.parse().ok())
            };
            let with = |items: &[String]| match options.value('I') {
                Some(mark) => command.iter().map(|word| word.replace(mark, &items[0])).collect(),
                None => [&command, items].concat(),
            };
            (at_once == Some(usize::MAX) || is_known(&input)).then_some(())?;
            let bare = (items.is_empty() && !options.has('r') && !options.has('I')).then(|| command.clone());
            Some(items.chunks(at_once.filter(|count| *count > 0)?).map(with).chain(bare).collect::<Vec<Vec<String>>>())
        };
        let mut done = Vec::new();
        for (state, commands) in self.forking(state, commands) {
            let Some(commands) = commands else {
                done.extend(self.step(state, |step| step.ran_unknown("xargs", arguments)));
                continue;
            };
            let run = |states: States, words: &Vec<String>| {
                self.each(states, |shell, state| {
                    let earlier = state.status;
                    let with_worst = |way: State| match (earlier, way.status) {
                        (Status::OK, Status::OK) => way,
                        (Status::OK | Status::Unknown, Status::OK | Status::Unknown) => {
                            way.with_status(Status::Unknown)
                        }
                        _ => way.with_status(Status::Failed),
                    };
                    shell.spawn(state, words).into_iter().map(with_worst).collect()
                })
            };
            done.extend(commands.iter().fold(vec![state.with_status(Status::OK)], run));
        }
        done
    }

    /// One that changes no variable that matters, as `nice` and `tini` do not.
    pub(super) fn wrapper(&mut self, state: State, words: &[String]) -> States {
        let name = path::file_name(&words[0]);
        let mut done = Vec::new();
        for (state, start) in self.forking(state, |step| step.command_among(&words[1..])) {
            match start.filter(|_| !PROGRAMS.installs(name, &words[1..])) {
                // It may stop the command, or keep its failure to itself.
                Some(start) if ["timeout", "flock"].contains(&name) => {
                    let stopped = |way: State| way.with_flow(Flow::Exit).with_status(Status::Unknown);
                    done.extend(self.exec(state, &words[1 + start..], false).into_iter().map(stopped))
                }
                Some(start) => done.extend(self.exec(state, &words[1 + start..], false)),
                None => done.extend(self.unfollowed(state, words)),
            }
        }
        done
    }

    /// It is the job, unless it runs a script that starts one.
    pub(super) fn launcher(&mut self, state: State, words: &[String]) -> States {
        let prepare = |step: &mut Step| {
            let start = step.command_among(&words[1..]).map_or(words.len(), |start| 1 + start);
            if is_among(&PROGRAMS.mpi, &words[0]) && !step.shell.stops_at_mpi {
                mpi::Passing::of(&words[1..start]).set_locally(step);
            }
            start
        };
        let mut done = Vec::new();
        for (state, start) in self.forking(state, prepare) {
            let command = &words[start..];
            let is_interpreter = command.first().is_some_and(|first| is_among(&PROGRAMS.interpreters, first));
            if command.is_empty() || is_interpreter || self.stops_at_mpi && is_among(&PROGRAMS.mpi, &words[0]) {
                done.extend(self.job_of_rank(state, words, Rank::Sure));
                continue;
            }
            let outer = std::mem::replace(&mut self.context.is_launched, true);
            let started = state.clone();
            let earlier = state.world.jobs.clone();
            for way in self.exec(state, command, false) {
                let has_job = way.world.jobs != earlier;
                done.extend(if has_job { vec![way] } else { self.job_of_rank(started.clone(), words, Rank::Sure) });
            }
            self.context.is_launched = outer;
        }
        done
    }
}
