//! Straight-line work on one state, such as expanding a word. Where it has to choose, it is run again for each choice.

use std::rc::Rc;

use super::Shell;
use super::limits::{WAY_LIMIT, too_many_ways};
use super::state::{Flow, State, States, Status};
use super::syntax::is_name;
use super::text::{flat, is_known, unknown};
use super::variables::{Attribute, Source, Value, Variable};
use crate::base::doubt::Doubt;
use crate::launch::set_by::SetBy;

pub const VALUE_LIMIT: usize = 256 << 10;
const REFERENCE_LIMIT: usize = 8;

pub struct Step<'s, 'a> {
    pub shell: &'s mut Shell<'a>,
    pub state: State,
    /// For each choice so far: the option to take, and how many there are.
    choices: &'s mut Vec<(usize, usize)>,
    made: usize,
    /// Of the last command substitution.
    pub substituted: Option<Status>,
}

impl<'a> Shell<'a> {
    /// One result for each way that `work` can go.
    pub(super) fn forking<T>(&mut self, state: State, mut work: impl FnMut(&mut Step<'_, 'a>) -> T) -> Vec<(State, T)> {
        let mut choices = Vec::new();
        let mut results = Vec::new();
        loop {
            let mut step =
                Step { shell: self, state: state.clone(), choices: &mut choices, made: 0, substituted: None };
            let result = work(&mut step);
            let mut ended = step.state;
            while choices.pop_if(|(taken, count)| *taken + 1 >= *count).is_some() {}
            let next = choices.last_mut().map(|(taken, _)| *taken += 1);
            let gives_up = next.is_some() && (results.len() >= 2 * WAY_LIMIT || !self.spend(1));
            if gives_up {
                self.gave_up = Some(too_many_ways());
                ended.variables.taint(too_many_ways());
            }
            results.push((ended, result));
            if next.is_none() || gives_up {
                return results;
            }
        }
    }

    /// For work whose result is the command's status.
    pub(super) fn step(&mut self, state: State, work: impl FnMut(&mut Step<'_, 'a>) -> Status) -> States {
        let finish =
            |(state, status): (State, Status)| if state.is_running() { state.with_status(status) } else { state };
        self.forking(state, work).into_iter().map(finish).collect()
    }
}

impl Step<'_, '_> {
    pub fn choose(&mut self, count: usize) -> usize {
        if count < 2 {
            return 0;
        } else if self.made == self.choices.len() {
            self.choices.push((0, count));
        }
        self.made += 1;
        self.choices[self.made - 1].0.min(count - 1)
    }

    /// Takes one of the ways that other commands have ended in.
    pub fn go_on_in(&mut self, mut states: States) {
        if !states.is_empty() {
            self.state = states.swap_remove(self.choose(states.len()));
        }
    }

    /// Goes both ways if the answer is not known.
    pub fn decide(&mut self, answer: Option<bool>) -> bool {
        answer.unwrap_or_else(|| self.guess(None))
    }

    fn guess(&mut self, help: Option<String>) -> bool {
        let holds = self.choose(2) == 1;
        self.state.trail.guessed(self.shell.guess(holds, help), holds);
        holds
    }

    /// For a test of a path that only the node can answer.
    pub fn decide_about(&mut self, test: &str, path: &str) -> bool {
        if !is_known(path) {
            return self.guess(None);
        }
        let fact = format!("{test} {path}");
        if let Some(holds) = self.state.trail.facts.get(&fact) {
            return *holds;
        }
        let holds = self.guess(Some(format!("show what the node has there with --mount SOURCE:{path}")));
        Rc::make_mut(&mut self.state.trail.facts).insert(fact, holds);
        holds
    }

    /// Something ran that may have changed any variable.
    pub fn taint(&mut self, what: &str) -> Status {
        self.state.variables.taint(self.shell.doubt(what));
        self.print(&unknown());
        Status::Unknown
    }

    /// An error that ends a shell which is not interactive.
    pub fn die(&mut self) -> Status {
        self.leave(Flow::Exit, Status::Failed)
    }

    /// An error that ends dash, while bash only gives up the line.
    pub fn abandon(&mut self) -> Status {
        self.leave(if self.state.is_bash() { Flow::Abandon } else { Flow::Exit }, Status::Failed)
    }

    /// An error that bash prints and goes on from, unless it has `set -e`.
    pub fn report_error(&mut self) {
        if self.state.has_option("errexit") {
            self.die();
        }
    }

    pub fn leave(&mut self, flow: Flow, status: Status) -> Status {
        if self.state.is_running() {
            self.state.flow = flow;
            self.state.status = status;
            self.state.trail.last_place = Some(self.shell.place());
        }
        status
    }

    /// The variable itself, even if it is a reference. Of several possible ones, one is chosen.
    pub fn variable(&mut self, name: &str) -> Variable {
        let slot = self.state.variables.slot(name);
        let variable = slot[self.choose(slot.len())].clone();
        if slot.len() > 1 {
            let source = variable.source.0.as_ref().map_or_else(|| "the start".to_owned(), SetBy::to_string);
            self.state.trail.guessed(Doubt::new(format!("{name} is as {source} left it")), false);
            self.state.variables.put(name, variable.clone());
        }
        variable
    }

    /// The name that references lead to.
    pub fn resolved(&mut self, name: &str) -> String {
        let mut name = name.to_owned();
        for _ in 0..REFERENCE_LIMIT {
            let slot = self.state.variables.slot(&name);
            if slot.iter().all(|variable| variable.attribute != Attribute::Reference) {
                break;
            }
            match self.variable(&name) {
                Variable { attribute: Attribute::Reference, value: Value::Text(target), .. } => name = target,
                _ => break,
            }
        }
        name
    }

    pub fn value(&mut self, name: &str) -> Value {
        let name = self.resolved(name);
        if !is_name(&name) {
            return Value::Anything;
        }
        let variable = self.variable(&name);
        self.shell.computed(&name, &variable, &self.state).unwrap_or_else(|| variable.seen())
    }

    /// Empty if it is not set.
    pub fn text_of(&mut self, name: &str) -> String {
        match self.value(name) {
            Value::Anything => unknown(),
            value => flat(value.scalar().unwrap_or_default()),
        }
    }

    /// False if the variable is read-only.
    pub fn store(&mut self, name: &str, value: Value) -> bool {
        let name = self.resolved(name);
        if !self.state.is_running() {
            return true;
        } else if !is_name(&name) {
            self.taint("sets a variable whose name is not in the image");
            return true;
        }
        let value = if value.size() > VALUE_LIMIT { Value::Anything } else { value };
        self.shell.spend(value.size() / 256);
        let mut variable = self.variable(&name);
        if variable.is_readonly {
            return false;
        } else if variable.value != value {
            variable.source = Source(Some(self.shell.this_line()));
        }
        variable.value = value;
        variable.is_exported |= self.state.has_option("allexport");
        variable.is_assigned_since = variable.doubt.is_some();
        self.state.variables.put(&name, variable);
        if name == "OPTIND" {
            self.state.process_mut().option_letter = 0;
        }
        true
    }

    /// As `name=text` does: an array gets it as its first item, and the variable's attribute applies.
    pub fn set(&mut self, name: &str, text: &str) -> bool {
        let name = self.resolved(name);
        let variable = self.variable(&name);
        let text = self.converted(variable.attribute, text);
        let value = match variable.seen() {
            Value::Array(items) => Value::Array(items.into_iter().chain([(0, text)]).collect()),
            Value::Map(items) => Value::Map(items.into_iter().chain([("0".into(), text)]).collect()),
            _ => Value::Text(text),
        };
        self.store(&name, value)
    }

    pub fn converted(&mut self, attribute: Attribute, text: &str) -> String {
        match attribute {
            Attribute::Integer => self.number(text).map_or_else(unknown, |number| number.to_string()),
            Attribute::Lower => flat(text).to_ascii_lowercase(),
            Attribute::Upper => flat(text).to_ascii_uppercase(),
            Attribute::None | Attribute::Reference => flat(text),
        }
    }

    /// As a program such as `env` does, which heeds no attribute.
    pub fn export(&mut self, name: &str, text: &str) {
        let earlier = self.state.variables.slot(name);
        let is_same = earlier.len() == 1 && earlier[0].value.scalar() == Some(text);
        let source = if is_same { earlier[0].source.0.clone() } else { Some(self.shell.this_line()) };
        self.state.variables.put(name, Variable::exported(flat(text), source));
    }

    /// Makes the variable come back as it is now when the innermost scope of that kind ends. False if that was done
    /// already, or there is no such scope.
    pub fn hide(&mut self, name: &str, in_function: bool) -> bool {
        let slot = self.state.variables.slot(name);
        let scopes = &mut self.state.process_mut().scopes;
        let scope = scopes.iter_mut().rfind(|scope| scope.is_function == in_function);
        scope
            .filter(|scope| !scope.hidden.contains_key(name))
            .map(|scope| scope.hidden.insert(name.to_owned(), slot))
            .is_some()
    }
}
