//! A shell's start: which shell it is, its options, and the files that it reads first.

use std::rc::Rc;

use crate::base::path;
use crate::launch::shell::builtins::option_named;
use crate::launch::shell::job::is_users_command;
use crate::launch::shell::search::Program;
use crate::launch::shell::state::{Process, State, States, Status, Stream};
use crate::launch::shell::step::Step;
use crate::launch::shell::syntax::{Dialect, Parser};
use crate::launch::shell::text::{flat, is_known, is_spread, unknown};
use crate::launch::shell::variables::{Value, Variable};
use crate::launch::shell::{Context, Shell};
use crate::loader::DEFAULT_PATH;

/// bash exports this symbol, for its loadable builtins.
const BASH_SYMBOL: &str = "shell_version_string";

#[derive(Default)]
struct Start {
    options: Vec<(&'static str, bool)>,
    has_command: bool,
    reads_input: bool,
    is_login: bool,
    skips_profile: bool,
    skips_rc: bool,
    rc_file: Option<String>,
    operands: Vec<String>,
}

impl Start {
    fn of(arguments: &[String], is_login: bool) -> Self {
        let mut start = Self { is_login, ..Self::default() };
        let mut words = arguments.iter().peekable();
        while let Some(word) = words.next_if(|word| word.starts_with(['-', '+'])) {
            match word.as_str() {
                "--" | "-" => break,
                "--login" => start.is_login = true,
                "--noprofile" => start.skips_profile = true,
                "--norc" => start.skips_rc = true,
                "--rcfile" | "--init-file" => start.rc_file = words.next().cloned(),
                _ if word.starts_with("--") => {
                    start.options.extend(option_named(&word[2..]).map(|option| (option, true)))
                }
                _ => {
                    for letter in word.chars().skip(1) {
                        start.has_command |= letter == 'c';
                        start.reads_input |= letter == 's';
                        start.is_login |= letter == 'l';
                        let name = if "oO".contains(letter) { words.next().cloned() } else { Some(letter.to_string()) };
                        start.options.extend(
                            name.and_then(|name| option_named(&name)).map(|option| (option, word.starts_with('-'))),
                        );
                    }
                }
            }
        }
        start.operands = words.cloned().collect();
        start
    }

    fn is_interactive(&self) -> bool {
        self.options.contains(&("interactive", true))
    }
}

/// `None` for a shell whose language is another, as zsh's is.
fn dialect_of(state: &State, program: &Program, name: &str) -> Option<Dialect> {
    let files = &state.world.disk.files;
    let real = if let Program::At(file) = program {
        files.doubts.during(|| files.real_path(&state.absolute(file))).0
    } else {
        None
    };
    let by_content = || {
        let (_, elf) = files.doubts.during(|| files.elf(real.as_ref()?)).0?;
        (!elf.exports(BASH_SYMBOL) && !elf.imports.is_empty()).then_some(Dialect::Dash)
    };
    match (name, real.as_deref().map_or(name, path::file_name)) {
        (_, "dash") => Some(Dialect::Dash),
        (_, "busybox" | "ash") => Some(Dialect::Ash),
        ("bash", _) => Some(Dialect::Bash),
        ("sh", "bash") => Some(Dialect::BashAsSh),
        ("sh", "sh") => by_content().or(Some(Dialect::BashAsSh)),
        _ => None,
    }
}

impl Shell<'_> {
    pub(super) fn new_shell(&mut self, state: State, program: &Program, words: &[String], is_login: bool) -> States {
        let name = path::file_name(&words[0]);
        let start = Start::of(&words[1..], is_login);
        let has_input = state.stream(0) != Stream::Outside;
        if start.operands.is_empty() && !has_input || !start.has_command && is_users_command(&start.operands) {
            // Whoever uses that shell starts the job.
            return self.job(state, words);
        }
        let Some(dialect) = dialect_of(&state, program, name) else {
            let tainted =
                self.step(state, |step| step.taint(&format!("runs {name}, whose language imglint does not follow")));
            return self.each(tainted, |shell, state| shell.job(state, words));
        };
        let outer = self.context.clone();
        self.context = Context { is_tested: false, loops: 0, can_return: false, calls: Rc::default(), ..outer.clone() };
        let states = self.step(state, |step| step.begin(dialect, &words[0], &start));
        let mut states = self.each(states, |shell, state| shell.read_start_up_files(state, &start));
        // Options such as -e do not hold for the start-up files.
        for state in &mut states {
            start.options.iter().for_each(|(option, is_on)| state.set_option(option, *is_on));
        }
        let states = self.each(states, |shell, state| shell.run_operands(state, &start));
        self.context = outer;
        states
    }

    /// bash's `run_startup_files`, and dash's `main`.
    fn read_start_up_files(&mut self, state: State, start: &Start) -> States {
        let home =
            state.variables.guess("HOME").map(str::to_owned).or(state.process.user.home.clone()).unwrap_or_default();
        let is_bash = state.process.dialect == Dialect::Bash && !start.options.contains(&("posix", true));
        let rc_files =
            ["/etc/bash.bashrc".to_owned(), start.rc_file.clone().unwrap_or_else(|| path::join(&home, ".bashrc"))];
        let is_from_ssh = state.variables.guess("SSH_CLIENT").is_some() && state.variables.guess("SHLVL") == Some("1");
        let reads_rc = is_bash && !start.is_login && (start.is_interactive() || is_from_ssh && start.has_command);
        let mut states = vec![state];
        if reads_rc && !start.skips_rc {
            return rc_files.iter().fold(states, |states, file| self.source_if_there(states, file));
        } else if start.is_login && !start.skips_profile {
            states = self.source_if_there(states, "/etc/profile");
            let names = if is_bash { &[".bash_profile", ".bash_login", ".profile"][..] } else { &[".profile"] };
            states = self.each(states, |shell, state| {
                let ways = shell.forking(state, |step| step.own_profile(names));
                let read = |(way, file): (State, Option<String>)| {
                    file.iter().fold(vec![way], |ways, file| shell.source_if_there(ways, file))
                };
                ways.into_iter().flat_map(read).collect()
            });
        }
        let variable = match (is_bash, start.is_interactive()) {
            (true, false) => "BASH_ENV",
            (false, true) => "ENV",
            _ => return states,
        };
        self.each(states, |shell, state| {
            let ways = shell.forking(state, |step| step.expanded_value(variable));
            let read = |(way, file): (State, String)| {
                if file.is_empty() { vec![way] } else { shell.source_if_there(vec![way], &file) }
            };
            ways.into_iter().flat_map(read).collect()
        })
    }

    fn run_operands(&mut self, state: State, start: &Start) -> States {
        if start.has_command {
            return self.run_text(state, start.operands.first().map_or("", String::as_str), self.context.line);
        }
        let file =
            start.operands.first().filter(|_| !start.reads_input).map_or("/dev/stdin".to_owned(), |file| flat(file));
        let find = |step: &mut Step| match (step.read_script(&file), step.find_program(&file)) {
            (None, Program::At(found)) if step.state.is_bash() => step.read_script(&found),
            (None, Program::Unknown) => Some(Err(format!("{file}, which is not in the image").into())),
            (text, _) => text,
        };
        let mut done = Vec::new();
        for (state, text) in self.forking(state, find) {
            done.extend(match text {
                Some(Ok(text)) => self.run_file(state, &file, &text, false),
                Some(Err(unseen)) => self.unseen_script(state, &start.operands, &unseen),
                None => vec![state.with_status(Status::Code(127))],
            });
        }
        done
    }
}

impl Step<'_, '_> {
    fn begin(&mut self, dialect: Dialect, called: &str, start: &Start) -> Status {
        let has_name = start.has_command || !start.reads_input;
        let mut words = start.operands.iter().skip(start.has_command.into()).cloned().peekable();
        // A spread word may stand for the arguments too.
        let name = words.peek().filter(|_| has_name).map_or(called.to_owned(), |name| flat(name));
        words.next_if(|word| has_name && !is_spread(word));
        let old = Rc::clone(&self.state.process);
        let inherited = old.functions.iter().filter(|(_, function)| function.is_exported && dialect.is_bash());
        self.state.process = Rc::new(Process {
            dialect,
            name,
            arguments: words.collect(),
            functions: Rc::new(inherited.map(|(name, function)| (name.clone(), function.clone())).collect()),
            streams: old.streams.clone(),
            ..Process::new(&old.folder, old.user.clone())
        });
        self.state.set_option("login_shell", start.is_login);
        self.state.set_option("interactive", start.is_interactive());
        self.set_own_variables(dialect, start.is_interactive());
        Status::OK
    }

    fn set_own_variables(&mut self, dialect: Dialect, is_interactive: bool) {
        let level = self.state.variables.guess("SHLVL").and_then(|level| level.parse::<u32>().ok()).unwrap_or(0);
        let is_root = self.state.process.user.uid == 0;
        let variables = &mut self.state.variables;
        variables.put("PWD", Variable::exported(&self.state.process.folder, None));
        variables.put("IFS", Variable::text(" \t\n"));
        variables.put("OPTIND", Variable::text("1"));
        if variables.guess("PATH").is_none() {
            variables.put("PATH", Variable::text(DEFAULT_PATH));
        }
        if dialect.is_bash() {
            variables.put("SHLVL", Variable::exported(level.saturating_add(1).to_string(), None));
            variables.put("PS1", if is_interactive { Variable::text(r"\s-\v\$ ") } else { Variable::default() });
        } else if variables.guess("PS1").is_none() {
            // Unlike bash, dash has a prompt even in a script.
            variables.put("PS1", Variable::text(if is_root { "# " } else { "$ " }));
        }
    }

    fn own_profile(&mut self, names: &[&str]) -> Option<String> {
        let home = self.state.variables.guess("HOME").map(str::to_owned).or(self.state.process.user.home.clone())?;
        names.iter().map(|name| path::join(&home, name)).find(|file| self.test_file("-e", file))
    }

    /// The shell expands the name of such a start-up file.
    fn expanded_value(&mut self, name: &str) -> String {
        // If something unseen has set it, all variables are in doubt already.
        let Value::Text(value) = self.variable(name).value else { return String::new() };
        let word = Parser::new(&value, 1, self.state.process.dialect).whole_text();
        let text = word.map_or_else(|_| unknown(), |word| self.text(&word));
        match (text.strip_prefix("~/"), self.state.variables.guess("HOME")) {
            (Some(rest), Some(home)) if is_known(rest) => path::join(home, rest),
            _ => text,
        }
    }
}
