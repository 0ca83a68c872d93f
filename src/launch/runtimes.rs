//! The ways in which each runtime starts a container's job.

use std::rc::Rc;

use super::route::Route;
use super::shell::{Shell, USERS_COMMAND};
use super::start::Launch;
use super::stored_env::ENROOT_START;
use crate::base::doubt::Doubt;
use crate::elf::is_shell;
use crate::loader::{Names, Unsure};
use crate::mount::{Command, MountedImage, Ranks, Scenario};
use crate::target::{CacheState, Starter};

const SSHD: [&str; 2] = ["/usr/sbin/sshd", "-D"];

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}

impl Launch {
    /// Each way that the job may start from this launch, route by route. A direct start comes first.
    pub fn routes(&self, mounted: &MountedImage) -> Vec<Self> {
        let config = &*mounted.view.config;
        let invocation = &mounted.scenario.invocation;
        let by = |route: Route, words: &[String], given: &[String]| {
            Shell::new(mounted).start(&Self { route, ..self.clone() }, words, given)
        };
        let scripted = match (&invocation.ranks, &invocation.command) {
            (Some(ranks), Some(command)) => self.of_ranks(mounted, command, ranks),
            (None, Some(command)) if command.words(config).is_empty() => Vec::new(),
            (None, Some(command)) => by(Route::Command, &command.words(config), command.given(config)),
            _ => {
                // A bare shell is what an image runs when it leaves the command to its user.
                let is_open = config
                    .command
                    .split_first()
                    .is_none_or(|(first, rest)| is_shell(first) && rest.iter().all(|it| it.starts_with('-')));
                let given = if is_open { vec![USERS_COMMAND.to_string()] } else { config.command.clone() };
                let whole = [&config.entrypoint[..], &given].concat();
                if mounted.scenario.place.runtime.starter == Starter::Enroot {
                    return [vec![self.clone()], enroot(mounted, &whole, &given, by)].concat();
                }
                let has_bash = mounted.files().exists("/bin/bash")
                    || mounted.files().exists("/usr/bin/bash")
                    || !mounted.files().exists("/bin/sh");
                let login = logged_in(if has_bash { "bash" } else { "/bin/sh" }, &whole);
                let has_own_start = !is_open || !config.entrypoint.is_empty();
                let own = if has_own_start { by(Route::Entrypoint, &whole, &given) } else { Vec::new() };
                [by(Route::Login, &login, &given), own].concat()
            }
        };
        [vec![self.clone()], scripted].concat()
    }

    /// sshd drops all variables. A session gets what PAM and the shell's own files set.
    pub fn over_ssh(&self, mounted: &MountedImage) -> Vec<Self> {
        let config = &*mounted.view.config;
        let own = mounted.scenario.invocation.command.as_ref().map(|command| command.words(config));
        let server = own.unwrap_or_else(|| [config.entrypoint.clone(), owned(&SSHD)].concat());
        Shell::new(mounted).over_ssh(self, &server)
    }

    fn of_ranks(&self, mounted: &MountedImage, own: &Command, ranks: &Ranks) -> Vec<Self> {
        let config = &*mounted.view.config;
        let worker = Self { route: Route::Ranks, ..self.clone() };
        let Some(launcher) = &ranks.launcher else {
            let doubt = Doubt::new("its ranks get their variables from an mpirun that imglint cannot see");
            let mut unseen = worker;
            unseen.env.unsure.push(Unsure::of_all(doubt.help("judge the whole MPIJob, with its launcher")));
            return vec![unseen];
        };
        let invocation = Rc::new((*launcher.invocation).clone());
        let scenario = Scenario { invocation, cache: CacheState::Shipped, ..mounted.scenario.clone() };
        let there = MountedImage::new(&mounted.view, scenario, Some(Rc::clone(&mounted.inventory)));
        let command = launcher.invocation.command.clone().unwrap_or_default();
        let (mut launch, words) = match &launcher.other_image {
            Some((_, Some(other))) => {
                (Self::over(&there, &other.env), command.words_over(&other.entrypoint, &other.command))
            }
            _ => (Self::direct(&there), command.words(config)),
        };
        if let Some((name, None)) = &launcher.other_image {
            let doubt =
                Doubt::new(format!("the launcher's variables come from {name}, which was not read for this container"));
            let names = Names::Starting { prefix: String::new(), except: launch.given.clone() };
            launch.env.unsure.push(Unsure { doubt, names });
        }
        // The operator gives a worker that has no command this one.
        let server = if *own == Command::default() { owned(&SSHD) } else { own.words(config) };
        let mpiruns = Shell::new(&there).up_to_mpirun(&launch, &words);
        Shell::new(mounted).ranks(&worker, ranks.over_ssh.then_some(&server), mpiruns, ranks.is_hydra)
    }
}

fn logged_in(shell: &str, command: &[String]) -> Vec<String> {
    [&owned(&[shell, "-l", "-c", "exec \"$@\"", shell]), command].concat()
}

/// enroot always starts the user's shell as a login shell (`enroot-switchroot.c`), and gives it `/etc/rc`, which runs the
/// entrypoint. pyxis has that file stop short of it (`pyxis_slurmstepd.c`).
fn enroot(
    mounted: &MountedImage,
    whole: &[String],
    given: &[String],
    by: impl Fn(Route, &[String], &[String]) -> Vec<Launch>,
) -> Vec<Launch> {
    let files = mounted.files();
    let own = Some(files.user.login_shell()).filter(|shell| files.exists(shell)).unwrap_or("/bin/sh");
    let any = [USERS_COMMAND.to_string()];
    let under_pyxis = |route, shell| by(route, &logged_in(shell, &any), &any);
    let started = |route, shell| match whole {
        [_, file, rest @ ..] if file == ENROOT_START => {
            by(route, &[&owned(&[shell, "-l", file]), rest].concat(), given)
        }
        _ => by(route, &logged_in(shell, whole), given),
    };
    let mut launches = [under_pyxis(Route::Pyxis, own), started(Route::EnrootStart, own)].concat();
    if own != "/bin/sh" && files.exists("/bin/sh") {
        launches.extend(
            [under_pyxis(Route::PyxisAsUser, "/bin/sh"), started(Route::EnrootStartAsUser, "/bin/sh")].concat(),
        );
    }
    launches.sort_by_key(|launch| launch.route);
    launches
}
