//! Simple commands: assignments, the builtins that change variables, and a few programs whose output can be worked out.

use brush_parser::ast::{
    Assignment, AssignmentName, AssignmentValue, CommandPrefixOrSuffixItem as Item, SimpleCommand,
};

use super::Shell;
use super::state::{Flow, State, States};
use crate::base::path;
use crate::base::text::UNKNOWN;

const DECLARING: [&str; 5] = ["export", "declare", "typeset", "local", "readonly"];

impl Shell<'_> {
    pub(super) fn simple(&mut self, mut state: State, command: &SimpleCommand) -> States {
        let mut words =
            command.word_or_name.as_ref().map(|name| self.fields(&mut state, &name.value)).unwrap_or_default();
        let declares = words.first().is_some_and(|name| DECLARING.contains(&name.as_str()));
        let mut declared = Vec::new();
        for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
            match item {
                Item::AssignmentWord(assignment, _) if declares => {
                    declared.push(self.assignment(&mut state, assignment))
                }
                Item::Word(word) | Item::AssignmentWord(_, word) => words.extend(self.fields(&mut state, &word.value)),
                Item::IoRedirect(_) | Item::ProcessSubstitution(..) => {}
            }
        }
        // Assignments before a command are its own, and outlast it only when it takes the shell's place.
        let lasts = words.first().is_none_or(|name| name == "exec" || name.contains(UNKNOWN));
        if lasts {
            self.assign_prefix(&mut state, command, !words.is_empty());
        } else if self.starts_program(&state, &words) {
            let mut child = state.clone();
            self.assign_prefix(&mut child, command, true);
            self.follow_child(&state, child, &words);
        }
        match words.split_first() {
            Some((name, _)) if name.contains(UNKNOWN) && self.jobs.is_some() => {
                self.opaque(state, "runs a command that is not known")
            }
            None => state.with_status(Some(true)),
            Some((name, arguments)) if declares => self.declare(state, name, arguments, declared),
            Some((name, arguments)) => self.call(state, name, arguments),
        }
    }

    fn assign_prefix(&mut self, state: &mut State, command: &SimpleCommand, exported: bool) {
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            if let Item::AssignmentWord(assignment, _) = item {
                let (name, items) = self.assignment(state, assignment);
                state.set(&name, items, self.place());
                if exported {
                    state.export(&name, true);
                }
            }
        }
    }

    fn assignment(&mut self, state: &mut State, assignment: &Assignment) -> (String, Vec<String>) {
        let name = match &assignment.name {
            AssignmentName::VariableName(name) => name,
            AssignmentName::ArrayElementName(name, _) => return (name.clone(), vec![UNKNOWN.into()]),
        };
        let before = state
            .variables
            .get(name)
            .filter(|_| assignment.append)
            .map(|variable| variable.items.clone())
            .unwrap_or_default();
        let items = match &assignment.value {
            AssignmentValue::Scalar(word) => vec![before.concat() + &self.text(state, &word.value)],
            AssignmentValue::Array(words) => {
                before.into_iter().chain(words.iter().flat_map(|(_, word)| self.fields(state, &word.value))).collect()
            }
        };
        (name.clone(), items)
    }

    fn declare(
        &mut self,
        mut state: State,
        builtin: &str,
        words: &[String],
        assigned: Vec<(String, Vec<String>)>,
    ) -> States {
        let (flags, operands): (Vec<_>, Vec<_>) = words.iter().partition(|word| word.starts_with('-'));
        let has = |flag: char| flags.iter().any(|flags| flags.contains(flag));
        let spelled = operands.into_iter().map(|word| {
            word.split_once('=')
                .map_or((word.clone(), None), |(name, value)| (name.to_owned(), Some(vec![value.to_owned()])))
        });
        for (name, items) in
            assigned.into_iter().map(|(name, items)| (name, Some(items))).chain(spelled).filter(|_| !has('f'))
        {
            if name.contains(UNKNOWN) {
                return self.opaque(state, "exports names that are not in the image");
            } else if builtin == "local" {
                state.hidden.push((name.clone(), state.variables.get(&name).cloned()));
                state.restore(&name, None);
            }
            if let Some(items) = items {
                state.set(&name, items, self.place());
            }
            if builtin == "export" && has('n') {
                state.export(&name, false);
            } else if builtin == "export" || has('x') {
                state.export(&name, true);
            }
        }
        state.with_status(Some(true))
    }

    fn call(&mut self, mut state: State, name: &str, arguments: &[String]) -> States {
        if let Some(function) = state.functions.get(name).cloned() {
            return self.function(state, &function.0, &function.1, arguments);
        }
        let code = |state: &State| {
            arguments.first().map_or(state.status, |code| code.parse::<i32>().ok().map(|code| code == 0))
        };
        match (name, arguments) {
            ("source" | ".", [file, ..]) => return self.source(state, file),
            ("eval", _) if arguments.iter().any(|word| word.contains(UNKNOWN)) => {
                return self.opaque(state, "evaluates text that is not in the image");
            }
            ("eval", _) => return self.run_text(state, &arguments.join(" "), false),
            ("exec", [_, ..]) => return self.exec(state, arguments),
            ("test", _) | ("[", [.., _]) => {
                let status = self.test(&state, &arguments[..arguments.len() - usize::from(name == "[")]);
                return state.with_status(status);
            }
            ("return", _) => return vec![State { status: code(&state), ..state.with_flow(Flow::Returned) }],
            // A script that has run its job and ends well started it with the variables that it has now.
            ("exit", _) => {
                return vec![state.clone().with_flow(if code(&state) == Some(false) {
                    Flow::Exited
                } else {
                    Flow::Replaced
                })];
            }
            ("break", _) => state.flow = Flow::Break,
            ("continue", _) => state.flow = Flow::Continue,
            ("false", _) => return state.with_status(Some(false)),
            ("true" | ":" | "exec" | "shopt" | "umask" | "ulimit" | "trap" | "alias", _) => {}
            ("unset", _) if !arguments.iter().any(|flag| flag == "-f") => {
                arguments.iter().for_each(|name| state.restore(name, None))
            }
            ("shift", []) if state.arguments.len() > 1 && !state.arguments[1].contains(UNKNOWN) => {
                _ = state.arguments.remove(1)
            }
            ("set", _) => set_options(&mut state, arguments),
            ("cd", [.., folder]) => state.set("PWD", vec![path::clean(&state.absolute(folder))], self.place()),
            ("read", _) => {
                arguments
                    .iter()
                    .filter(|word| !word.starts_with('-'))
                    .for_each(|name| state.set(name, vec![UNKNOWN.into()], self.place()));
                return state.with_status(None);
            }
            ("ldconfig" | "/sbin/ldconfig", []) | ("ln" | "module" | "conda", _) => {
                return self.opaque(state, &format!("runs {name}"));
            }
            _ => {
                let output = self.output_of(&state, path::file_name(name), arguments);
                if state.output.len() < super::state::VALUE_LIMIT {
                    state.output.push_str(output.as_deref().unwrap_or(&UNKNOWN.to_string()));
                }
                return state.with_status(output.map(|_| true));
            }
        }
        state.with_status(Some(true))
    }

    fn function(
        &mut self,
        mut state: State,
        file: &str,
        body: &brush_parser::ast::CompoundCommand,
        arguments: &[String],
    ) -> States {
        let (own, hidden) = ([&state.arguments[..1], arguments].concat(), std::mem::take(&mut state.hidden));
        let (outer_arguments, outer_place) = (
            std::mem::replace(&mut state.arguments, own),
            (std::mem::replace(&mut self.file, file.to_owned()), self.line),
        );
        let mut states = self.compound(state, body);
        (self.file, self.line) = outer_place;
        for state in &mut states {
            for (name, variable) in std::mem::replace(&mut state.hidden, hidden.clone()).into_iter().rev() {
                state.restore(&name, variable);
            }
            state.arguments.clone_from(&outer_arguments);
        }
        states.into_iter().map(|state| state.resume_after(Flow::Returned)).collect()
    }

    fn output_of(&self, state: &State, program: &str, arguments: &[String]) -> Option<String> {
        let operands: Vec<&str> = arguments.iter().map(String::as_str).filter(|word| !word.starts_with('-')).collect();
        let has = |flag: &str| arguments.iter().any(|word| word == flag);
        let (files, machine) = (self.site.files(), self.site.ground.machine);
        let line = match (program, &operands[..]) {
            ("echo", _) => operands.join(" "),
            _ if operands.iter().any(|word| word.contains(UNKNOWN)) => return None,
            ("pwd", []) => state.get("PWD")?.to_owned(),
            ("dirname", [file]) => path::parent(file.trim_end_matches('/')).to_owned(),
            ("basename", [file]) => path::file_name(file.trim_end_matches('/')).to_owned(),
            ("realpath" | "readlink", [file]) if program == "realpath" || has("-f") || has("-e") => {
                files.real_path(&state.absolute(file))?
            }
            ("uname" | "arch", []) if program == "arch" || has("-m") || has("-p") => {
                machine.triplet.split('-').next()?.to_owned()
            }
            ("uname", []) if arguments.is_empty() || has("-s") => "Linux".to_owned(),
            ("id", []) if has("-u") => files.user.uid.to_string(),
            _ => return None,
        };
        Some(line + "\n")
    }
}

fn set_options(state: &mut State, arguments: &[String]) {
    for (at, word) in arguments.iter().enumerate() {
        let names_all = word.ends_with('o') && arguments.get(at + 1).is_some_and(|option| option == "allexport");
        if word == "--" {
            state.arguments.splice(1.., arguments[at + 1..].iter().cloned());
            return;
        } else if word.starts_with(['-', '+']) && (word.contains('a') || names_all) {
            state.exports_all = word.starts_with('-');
        }
    }
}
