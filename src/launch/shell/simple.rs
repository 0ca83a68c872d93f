//! Simple commands: assignments, and finding out what a command's name stands for.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::assignment::{Given, Setting};
use super::escapes::single_quoted;
use super::job::is_users_command;
use super::state::{Flow, Function, State, States, Status};
use super::step::Step;
use super::streams::Saved;
use super::syntax::{Argument, Assigned, Assignment, Part, Redirect, Word, literal};
use super::text::{flat, is_known, is_spread, unknown};
use super::variables::{Attribute, Value, Variable};
use super::{Shell, braces, builtins};

#[derive(Default)]
struct Prepared {
    words: Vec<String>,
    /// Those that follow `export` and the like.
    settings: Vec<Setting>,
    streams: Saved,
    has_scope: bool,
    /// Set if there is nothing left to run.
    status: Option<Status>,
}

impl Shell<'_> {
    pub(super) fn simple(
        &mut self,
        state: State,
        assignments: &[Assignment],
        arguments: &[Argument],
        redirects: &[Redirect],
    ) -> States {
        let first_pipe = state.next_pipe();
        let line = self.context.line;
        let mut done = Vec::new();
        for (state, prepared) in self.forking(state, |step| step.prepare(assignments, arguments, redirects)) {
            self.context.line = line;
            let alias = arguments.first().and_then(|first| self.alias(&state, first));
            let ways = match (prepared.status, alias) {
                _ if !state.is_running() => vec![state],
                (Some(status), _) => vec![state.with_status(status)],
                (None, Some(text)) => self.through_alias(state, &text, &prepared.words),
                (None, None) => self.call(state, &prepared.words, &prepared.settings, true),
            };
            // `exec` with no command is there to keep its redirections.
            let saved = if prepared.words == ["exec"] { Saved::new() } else { prepared.streams };
            for mut way in ways {
                way.restore_streams(&saved, first_pipe);
                if prepared.has_scope {
                    way.leave_scope();
                }
                done.push(way);
            }
        }
        self.context.line = line;
        done
    }

    /// An alias counts from the line after its own on.
    fn alias(&self, state: &State, first: &Argument) -> Option<String> {
        let Argument::Word(word) = first else { return None };
        let (text, defined) = state.process.aliases.get(literal(word)?)?;
        let is_expanded = !state.is_bash() || state.has_option("expand_aliases") || state.has_option("posix");
        (is_expanded && *defined < self.context.line_count).then(|| text.clone())
    }

    fn through_alias(&mut self, mut state: State, text: &str, words: &[String]) -> States {
        let alias = state.process_mut().aliases.remove_entry(&words[0]);
        let arguments = words[1..].iter().map(|word| format!(" {}", single_quoted(word)));
        let mut ways = self.run_text(state, &(text.to_owned() + &arguments.collect::<String>()), self.context.line);
        ways.iter_mut().for_each(|way| way.process_mut().aliases.extend(alias.clone()));
        ways
    }

    pub(super) fn call(
        &mut self,
        state: State,
        words: &[String],
        settings: &[Setting],
        takes_function: bool,
    ) -> States {
        let Some((name, arguments)) = words.split_first() else { return vec![state.with_status(Status::OK)] };
        if let Some(function) = state.process.functions.get(name).filter(|_| takes_function).cloned() {
            return self.function(state, name, &function, arguments);
        } else if builtins::exists(name, state.process.dialect) {
            return self.builtin(state, name, arguments, settings);
        } else if !is_known(name) && !name.contains('/') && !is_users_command(words) {
            // It may be `export` or `eval`, or nothing at all, so that the next word is the command.
            let mut ways = self.step(state, |step| step.taint("runs a command that is not in the image"));
            if is_spread(name) && !arguments.is_empty() {
                ways = self.each(ways, |shell, way| {
                    shell.deeper(way, |shell, way| shell.call(way, arguments, settings, true))
                });
            }
            return ways.into_iter().flat_map(|way| self.spawn(way, &words[..1])).collect();
        }
        self.spawn(state, words)
    }

    fn function(&mut self, mut state: State, name: &str, function: &Function, arguments: &[String]) -> States {
        let outer_arguments = std::mem::replace(&mut state.process_mut().arguments, arguments.to_vec());
        state.enter_scope(true);
        let outer = self.context.clone();
        self.context.enter(name, Rc::clone(&function.file));
        self.context.line_count = function.line_count;
        self.context.loops = 0;
        let ways = self.command(state, &function.body);
        self.context = outer;
        let back = |mut way: State| {
            way.leave_scope();
            way.process_mut().arguments.clone_from(&outer_arguments);
            way.resumed_after(Flow::Return)
        };
        ways.into_iter().map(back).collect()
    }
}

impl Step<'_, '_> {
    fn prepare(&mut self, assignments: &[Assignment], arguments: &[Argument], redirects: &[Redirect]) -> Prepared {
        let mut prepared = Prepared::default();
        let declares = arguments.iter().any(|argument| matches!(argument, Argument::Assignment(_)));
        for argument in arguments {
            let fields = match argument {
                Argument::Word(word) => self.fields(word),
                Argument::Assignment(assignment) if let Some(word) = self.with_braces(assignment) => self.fields(&word),
                Argument::Assignment(assignment) => {
                    prepared.settings.push(self.setting(assignment));
                    continue;
                }
            };
            // Of two values for one name the later wins, however each is written.
            let (settings, words): (Vec<_>, Vec<_>) = fields.into_iter().partition(|it| declares && it.contains('='));
            prepared.settings.extend(settings.iter().map(|word| Setting::spelled(word)));
            prepared.words.extend(words);
        }
        let name = prepared.words.first();
        let is_strict = !self.state.is_bash() || self.state.has_option("posix");
        let is_special = is_strict && name.is_some_and(|name| builtins::is_special(name));
        if name.is_some() && !self.redirect(redirects, &mut prepared.streams) {
            prepared.status = Some(if is_special { self.die() } else { Status::Failed });
            return prepared;
        }
        // Assignments before a command are that command's alone.
        prepared.has_scope = !assignments.is_empty() && name.is_some_and(|name| !is_special || name == "exec");
        if prepared.has_scope {
            self.state.enter_scope(false);
        }
        for assignment in assignments {
            let setting = self.setting(assignment);
            if prepared.has_scope {
                self.hide(&setting.name, false);
            }
            if !self.assign(&setting) && (name.is_none() || is_strict) {
                self.report_error();
                self.abandon();
            } else if prepared.has_scope {
                self.change(&setting.name, |variable| variable.is_exported = true);
            }
        }
        if name.is_none() {
            let status = self.substituted.unwrap_or(Status::OK);
            prepared.status =
                Some(if self.redirect(redirects, &mut prepared.streams) { status } else { Status::Failed });
        }
        prepared
    }

    /// After `export` and the like, bash expands braces first, and what that makes are plain words.
    fn with_braces(&self, assignment: &Assignment) -> Option<Word> {
        let Assigned::Scalar(value) = &assignment.value else { return None };
        let name = Part::Quoted(format!("{}{}=", assignment.name, if assignment.appends { "+" } else { "" }));
        let has_braces = self.state.is_bash() && braces::expand(value).is_none_or(|words| words.len() > 1);
        has_braces.then(|| [vec![name], value.clone()].concat())
    }

    fn setting(&mut self, assignment: &Assignment) -> Setting {
        let value = match &assignment.value {
            Assigned::Scalar(word) => Given::Scalar(self.assigned_text(word)),
            Assigned::Array(items) => {
                let mut given = Vec::new();
                for (key, word) in items {
                    match key {
                        Some(key) => given.push((Some(self.text(key)), self.text(word))),
                        None => given.extend(self.fields(word).into_iter().map(|field| (None, field))),
                    }
                }
                Given::Array(given)
            }
        };
        let key = assignment.index.as_ref().map(|index| self.text(index));
        Setting { name: assignment.name.clone(), key, appends: assignment.appends, value }
    }

    pub fn change(&mut self, name: &str, change: impl FnOnce(&mut Variable)) {
        let name = self.resolved(name);
        let mut variable = self.variable(&name);
        change(&mut variable);
        self.state.variables.put(&name, variable);
    }

    /// False if the variable is read-only.
    pub fn assign(&mut self, setting: &Setting) -> bool {
        let name = self.resolved(&setting.name);
        let old = self.value(&name);
        let attribute = self.variable(&name).attribute;
        let items = match (&setting.value, &setting.key) {
            (Given::Nothing, _) => return true,
            (Given::Scalar(text), None) if !setting.appends => return self.set(&name, text),
            (Given::Scalar(text), None) => {
                let old = self.text_of(&name);
                let sum = if attribute == Attribute::Integer { format!("{old}+({text})") } else { old + text };
                return self.set(&name, &sum);
            }
            (Given::Scalar(_), Some(_)) if setting.appends => return self.store(&name, Value::Anything),
            (Given::Scalar(text), key) => vec![(key.clone(), text.clone())],
            (Given::Array(items), _) => items.clone(),
        };
        let keeps_old = setting.appends || setting.key.is_some();
        let start = match old {
            Value::Map(_) if !keeps_old => Value::Map(BTreeMap::new()),
            _ if !keeps_old => Value::array([]),
            Value::Unset | Value::Text(_) => Value::array(old.scalar().map(str::to_owned)),
            old => old,
        };
        let value = items.iter().try_fold(start, |value, (key, item)| self.with_item(value, key.as_deref(), item));
        self.store(&name, value.unwrap_or(Value::Anything))
    }

    /// `None` if it cannot be known what the array then holds.
    fn with_item(&mut self, mut array: Value, key: Option<&str>, item: &str) -> Option<Value> {
        let item = if key.is_none() { item.to_owned() } else { flat(item) };
        match &mut array {
            Value::Map(items) => _ = items.insert(key.filter(|key| is_known(key))?.to_owned(), item),
            Value::Array(items) if key.is_none() || !items.values().any(|item| is_spread(item)) => {
                let end = items.last_key_value().map_or(0, |(last, _)| last.saturating_add(1));
                let index = key.map_or(Some(end), |key| self.number(key))?;
                if index < -end {
                    self.report_error();
                    self.abandon();
                }
                items.insert(if index < 0 { end + index } else { index }, item);
            }
            _ => return None,
        }
        Some(array)
    }

    /// For `read` and the like, whose words may be any.
    pub fn set_unknown(&mut self, name: &str) {
        self.set(name, &unknown());
    }
}
