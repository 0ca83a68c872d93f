//! The model's entry points. Each takes a launch before any script, and gives one for each way that the scripts can go.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Shell;
use super::disk::Disk;
use super::endings::Ending;
use super::job::{Job, Rank};
use super::limits::too_many_ways;
use super::mpi::Passing;
use super::state::{Flow, Process, State, States, Status, Trail, World};
use super::syntax::Dialect;
use super::text::{USERS_COMMAND, flat, outside};
use super::variables::{Variable, Variables};
use crate::base::doubt::Doubt;
use crate::base::path;
use crate::launch::programs::{PROGRAMS, is_among};
use crate::launch::set_by::SetBy;
use crate::launch::start::Launch;
use crate::loader::{LIBRARY_PATH, has_relative_folder};
use crate::mount::{Changes, Command};

const LAUNCHERS_COMMAND: &str = "the launcher's command";

impl Shell<'_> {
    fn first_state(&self, launch: &Launch) -> State {
        let files = self.mounted.files();
        State {
            variables: Variables::of(&launch.env, |name| launch.sources.get(name).cloned()),
            process: Rc::new(Process::new(&files.working_folder, files.user.clone())),
            world: Rc::new(World {
                disk: Disk::new(files),
                pipes: Default::default(),
                jobs: Vec::new(),
                unjudged: BTreeSet::new(),
            }),
            flow: Flow::Running,
            status: Status::OK,
            trail: Trail::default(),
        }
    }

    fn launches(&mut self, like: &Launch, states: States) -> Vec<Launch> {
        let endings = self.endings(states);
        let launch = |Ending { job, trail, unjudged }: Ending| {
            let (env, sources) = job.variables.environment(&too_many_ways());
            let files = self.mounted.files();
            let bearing = job.disk.bearing_changes();
            let has_moved = job.folder != files.working_folder
                && env.get(LIBRARY_PATH).is_some_and(|list| has_relative_folder(list));
            let changes = (!bearing.is_empty() || job.user != files.user || has_moved).then(|| {
                let mut changed = job.disk.files.with_user(job.user.clone());
                changed.working_folder = outside(&job.folder);
                Changes { files: changed, bearing, cache_doubts: job.disk.cache_doubts.clone() }
            });
            let given = sources
                .iter()
                .filter(|(name, source)| self.is_users_own(like, name, source))
                .map(|(name, _)| name.clone())
                .collect();
            let guesses = trail.guesses.iter().cloned().collect();
            Launch {
                route: like.route,
                env,
                sources,
                given,
                guesses,
                unjudged: unjudged.into_iter().collect(),
                changes,
            }
        };
        endings.into_iter().map(launch).collect()
    }

    /// Whether a variable was set by whoever starts the container: in a flag, in a pod's command or in a mounted script.
    fn is_users_own(&self, before: &Launch, name: &str, source: &SetBy) -> bool {
        let invocation = &self.mounted.scenario.invocation;

        let is_in_command =
            invocation.ranks.is_some() || invocation.command.as_ref().is_some_and(|it| *it != Command::default());
        before.given.contains(name) && before.sources.get(name) == Some(source)
            || is_in_command && source.file().is_none()
            || source.file().is_some_and(|file| invocation.mounts.iter().any(|(at, _)| path::is_within(file, at)))
    }

    /// `given` is the end of `words` that the user may replace, such as the image's CMD.
    pub fn start(mut self, launch: &Launch, words: &[String], given: &[String]) -> Vec<Launch> {
        let state = self.first_state(launch);
        self.given = given.to_vec();
        let names_program =
            self.forking(state.clone(), |step| step.command_among(&given[..given.len().min(1)]).is_some());
        self.takes_command = names_program.iter().all(|(_, names)| *names) && !given.concat().contains(USERS_COMMAND);
        let states = self.exec(state, words, false);
        self.launches(launch, states)
    }

    /// As Apptainer sources its environment files, in a shell that is much like bash.
    pub fn source_all(mut self, launch: &Launch, files: &[String]) -> Vec<Launch> {
        let mut state = self.first_state(launch);
        state.process_mut().dialect = Dialect::Bash;
        let states = files.iter().fold(vec![state], |states, file| self.source_if_there(states, file));
        let states = self.each(states, |shell, state| shell.job_of_rank(state, &[], Rank::Given));
        self.launches(launch, states)
    }

    /// The state in which sshd starts each session, once `server` has run. That may have written files for them.
    fn at_sshd(&mut self, launch: &Launch, server: &[String]) -> States {
        let state = self.first_state(launch);
        let mut serving = Shell { stops_at_sshd: true, ..Shell::new(self.mounted) };
        let ended = serving.exec(state.clone(), server, false);
        let with_files = |ending: Ending| {
            let mut session = State { trail: ending.trail, ..state.clone() };
            session.world_mut().disk = ending.job.disk;
            session.world_mut().unjudged = ending.unjudged;
            session
        };
        let sessions = serving.endings(ended).into_iter().map(with_files).collect();
        self.gave_up = serving.gave_up;
        sessions
    }

    /// As `ssh node command` starts it.
    fn in_session(&mut self, state: State) -> States {
        self.context.file = "an ssh session".into();
        self.exec_prepared(state, |step| Ok(vec![step.open_ssh_session(), "-c".to_owned(), USERS_COMMAND.into()]))
    }

    pub fn over_ssh(mut self, launch: &Launch, server: &[String]) -> Vec<Launch> {
        let sessions = self.at_sshd(launch, server);
        let states = self.each(sessions, |shell, state| shell.in_session(state));
        self.launches(launch, states)
    }

    /// Each way in which a launcher's command comes to its mpirun.
    pub fn up_to_mpirun(mut self, launch: &Launch, command: &[String]) -> Vec<Ending> {
        self.stops_at_mpi = true;
        self.context.file = LAUNCHERS_COMMAND.into();
        let state = self.first_state(launch);
        let ended = self.exec(state, command, false);
        self.endings(ended)
    }

    /// The ranks on a worker whose own command is `server`. Without ssh they start with the worker's variables, as
    /// under `kubectl exec`.
    pub fn ranks(
        mut self,
        worker: &Launch,
        server: Option<&Vec<String>>,
        mpiruns: Vec<Ending>,
        is_hydra: bool,
    ) -> Vec<Launch> {
        let sessions = match server {
            Some(server) => self.at_sshd(worker, server),
            None => vec![self.first_state(worker)],
        };
        let mut states = Vec::new();
        for Ending { job, trail, unjudged } in mpiruns {
            for mut session in sessions.clone() {
                trail.guesses.iter().for_each(|guess| session.trail.guessed(guess.clone(), false));
                session.trail.branches_taken += trail.branches_taken;
                session.world_mut().unjudged.extend(unjudged.iter().cloned());
                // The MPI daemon starts in the session, and the ranks get its variables with mpirun's on top.
                let daemons = match server {
                    Some(_) => self.in_session(session),
                    None => self.job_of_rank(session, &[], Rank::Given),
                };
                states.extend(daemons.into_iter().flat_map(|daemon| self.rank_under(daemon, &job, is_hydra)));
            }
        }
        self.launches(worker, states)
    }

    fn rank_under(&mut self, mut state: State, mpirun: &Job, is_hydra: bool) -> States {
        let Some(daemon) = state.world_mut().jobs.pop() else { return vec![state] };
        state = State { variables: daemon.variables, flow: Flow::Running, status: Status::OK, ..state };
        state.world_mut().jobs.clear();
        state.process_mut().folder.clone_from(&mpirun.folder);
        self.context.is_launched = true;
        let Some((program, arguments)) = mpirun.words.split_first().filter(|(first, _)| is_among(&PROGRAMS.mpi, first))
        else {
            let own = mpirun.variables.slot(LIBRARY_PATH)[0].doubt.as_deref().cloned();
            state.variables.taint(
                own.unwrap_or_else(|| {
                    Doubt::new("its ranks get their variables from an mpirun that imglint cannot see")
                }),
            );
            return self.job_of_rank(state, &[], Rank::Given);
        };
        let is_hydra = is_hydra || path::file_name(program).contains("hydra");
        self.exec_prepared(state, |step| {
            let start = step.command_among(arguments).unwrap_or(arguments.len());
            let mut passing = Passing::of(&arguments[..start]);
            passing.add_list(mpirun.variables.guess("OMPI_MCA_mca_base_env_list").unwrap_or_default());
            let is_forwarded = |name: &str| if is_hydra { !passing.only_named } else { name.starts_with("OMPI_") };
            step.state.variables.take_from(&mpirun.variables, is_forwarded, is_hydra && !passing.only_named);
            if passing.is_open {
                step.taint("gives mpirun options that are not in the image");
            }
            for (name, value) in &passing.named {
                match value {
                    Some(value) => step.state.variables.put(name, Variable::exported(flat(value), Some(SetBy::Mpirun))),
                    None if let Some(prefix) = name.strip_suffix('*') => {
                        step.state.variables.take_from(&mpirun.variables, |it| it.starts_with(prefix), false)
                    }
                    None if *mpirun.variables.slot(name) == [Variable::default()] => {}
                    None => step.state.variables.put_slot(name, mpirun.variables.slot(name)),
                }
            }
            Ok(if start < arguments.len() { arguments[start..].to_vec() } else { vec![USERS_COMMAND.into()] })
        })
    }
}
