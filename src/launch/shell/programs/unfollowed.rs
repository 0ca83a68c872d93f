//! Programs whose work imglint does not follow. Each is taken to change only what it could be expected to.

use crate::base::doubt::Doubt;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::elf::is_shell;
use crate::launch::programs::{PROGRAMS, is_among};
use crate::launch::shell::Shell;
use crate::launch::shell::job::Rank;
use crate::launch::shell::state::{State, States, Status};
use crate::launch::shell::step::Step;
use crate::launch::shell::text::{is_known, outside, unknown};
use crate::loader::CacheDoubt;

impl Shell<'_> {
    pub(super) fn unfollowed(&mut self, state: State, words: &[String]) -> States {
        let name = path::file_name(&words[0]);
        let arguments = &words[1..];
        if let Some(printer) = PROGRAMS.printer(name, arguments) {
            let settings = printer.sets.iter().map(|name| format!("export {name}='{}';\n", unknown()));
            let functions = printer.defines.iter().map(|name| format!("{name}() {{ eval '{}'; }};\n", unknown()));
            let settings: String = settings.chain(functions).collect();
            return self.step(state, |step| {
                step.print(&settings);
                Status::OK
            });
        } else if PROGRAMS.installs(name, arguments) {
            return self.step(state, |step| step.install(name, arguments));
        } else if is_among(&PROGRAMS.harmless, name) && !(self.stops_at_sshd && name == "sshd") {
            return self.step(state, |step| step.print_unknown());
        }
        if is_among(&PROGRAMS.interpreters, name) {
            return self.job(state, words);
        }
        let mut done = Vec::new();
        for (state, start) in self.forking(state, |step| step.handed_command(arguments)) {
            let Some(start) = start else {
                done.extend(self.job(state, words));
                continue;
            };
            let tainted = self
                .step(state, |step| step.taint(&format!("runs the job through {name}, which imglint does not follow")));
            done.extend(self.each(tainted, |shell, state| shell.exec(state, &arguments[start..], false)));
        }
        done
    }

    pub(super) fn unseen_program(&mut self, state: State, words: &[String]) -> States {
        let file = outside(&state.absolute(&words[0]));
        let help = is_known(&file).then(|| format!("give its content with --mount SOURCE:{file}"));
        self.unseen_script(state, words, &Doubt { why: format!("{file}, which is not in the image"), help })
    }

    /// It may start the job, with any variables.
    pub(super) fn unseen_script(&mut self, state: State, words: &[String], unseen: &Doubt) -> States {
        let tainted = self.step(state, |step| step.taint_by("runs", unseen));
        let rank = if self.context.is_child { Rank::Likely } else { Rank::Sure };
        self.each(tainted, |shell, state| shell.job_of_rank(state, words, rank))
    }
}

impl Step<'_, '_> {
    /// Where the command starts, if the program is given one to run.
    fn handed_command(&mut self, arguments: &[String]) -> Option<usize> {
        let is_first_process = !self.shell.context.is_child;
        (0..arguments.len()).find(|at| {
            let word = &arguments[*at];
            let rest = &arguments[*at..];
            let is_runner =
                is_shell(word) || is_among(&PROGRAMS.interpreters, word) || is_among(&PROGRAMS.launchers, word);
            let follows_option = *at > 0 && arguments[at - 1].starts_with('-') && arguments[at - 1] != "--";
            let has_script =
                rest.get(1).is_some_and(|next| next.ends_with(".py") || next.ends_with(".sh") || next.starts_with('-'));
            self.shell.takes_command && self.shell.is_given(rest)
                || !follows_option
                    && (is_runner && has_script || is_first_process && word.ends_with(".sh") && word.contains('/'))
        })
    }

    pub fn print_unknown(&mut self) -> Status {
        self.print(&unknown());
        if self.state.stream(2) != self.state.stream(1) {
            self.write(self.state.stream(2), &unknown());
        }
        Status::Unknown
    }

    /// It may have written the files that its arguments name.
    pub fn ran_unknown(&mut self, name: &str, arguments: &[String]) -> Status {
        if !self.state.world.disk.has_run_unknown {
            self.disk().has_run_unknown = true;
        }
        for word in arguments {
            let file = word.split_once('=').map_or(word.as_str(), |(_, value)| value);
            if (file.starts_with('/') || file.starts_with("./"))
                && !file.contains(char::is_whitespace)
                && !file.ends_with(".py")
            {
                self.touch_unknown(file, name);
            }
        }
        self.print_unknown()
    }

    fn install(&mut self, name: &str, arguments: &[String]) -> Status {
        let doubt = Doubt::new(format!("{} runs {name}, which installs packages at start", self.shell.place()))
            .help("install them in the image");
        let changes_loading =
            |word: &String| !is_known(word) || Glob::any(&PROGRAMS.installers.bear_on_loading, path::file_name(word));
        if is_among(&PROGRAMS.installers.system, name) && arguments.iter().any(changes_loading) {
            self.disk().cache_doubts.push(CacheDoubt::of_all(doubt.clone()));
        }
        self.state.world_mut().unjudged.insert(doubt.about("packages that are installed at start"));
        self.ran_unknown(name, &[])
    }
}
