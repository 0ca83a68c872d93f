//! Checks that start the same stack in another way: another cache, another user, or over ssh.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::verdict::Verdict;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::text::listed;
use crate::launch::{Launch, VARIABLES};
use crate::loader::{CACHE_FILE, Environment, Fault, Load, Process, Via};
use crate::mount::MountedImage;
use crate::nccl::{Observed, Stack};
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::{Evidence, installed_in};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::rootfs::{Miss, User};
use crate::target::{CacheState, PLATFORMS, Starter};

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Starting {
    /// The stacks load the same under the shipped `ld.so.cache` and a rebuilt one.
    CacheIsFresh,
    /// They load the same when ldconfig takes the driver's folder first.
    CacheOrderIsImmaterial,
    /// The user can read all that the stack loads. If that is root, so can others.
    Readable,
    /// An ssh session gets the image's settings too.
    SettingsSurviveSsh,
    /// Everything that decides the stack is in the image.
    Decidable,
    /// The process of `--pid` has mapped the NCCL and the net plugin that were predicted.
    AsPredicted,
}

impl Starting {
    pub fn verdict(self, context: &Context) -> Verdict {
        match self {
            Self::AsPredicted => Verdict::faults(Some(differs_from_process(context))),
            Self::CacheIsFresh | Self::CacheOrderIsImmaterial if context.mounted.is_scripted => Verdict::NotApplicable,
            Self::CacheIsFresh => Verdict::faults(Some(stale_cache(context))),
            Self::CacheOrderIsImmaterial => {
                Verdict::faults((context.mounted.scenario.cache == CacheState::Rebuilt).then(|| order_matters(context)))
            }
            Self::Readable => Verdict::faults(context.stack().map(|stack| unreadable(context, stack))),
            Self::SettingsSurviveSsh => {
                Verdict::faults(context.files().exists("/usr/sbin/sshd").then(|| lost_over_ssh(context)))
            }
            Self::Decidable if context.stacks.is_empty() && context.doubts.is_empty() => {
                let libraries = context.mounted.inventory.installed.iter();
                match libraries.filter(|it| it.component.collectives.is_some()).min_by_key(|it| it.path.len()) {
                    Some(nccl) => {
                        let message =
                            "the image has NCCL, and neither a plain program nor a Python environment finds it";
                        Verdict::Unknown(Observation::new("", message).lines([installed_in(context.mounted, nccl)]))
                    }
                    None => Verdict::Pass(Vec::new()),
                }
            }
            Self::Decidable => {
                let of_stack =
                    context.stack().into_iter().flat_map(|stack| stack.nccl.doubts.iter().chain(&stack.outcome.doubts));
                let doubts: Vec<_> = of_stack.chain(context.doubts).cloned().collect();
                if doubts.is_empty() {
                    Verdict::Pass(Vec::new())
                } else {
                    Verdict::Unknown(Observation { doubts, ..Observation::default() })
                }
            }
        }
    }
}

/// The first library that a stack gets another file for, because the two caches differ on it: its name, the file here
/// and the file there. The driver has checks of its own.
fn difference(context: &Context, other: &MountedImage) -> Option<(String, Option<String>, Option<String>)> {
    if context.mounted.loader.cache.entries == other.loader.cache.entries && other.loader.cache_doubts.is_empty() {
        return None;
    }
    let here = context.stacks;
    let there = &other.stacks(context.env())[..];
    let found = |mounted: &MountedImage, name: &str| {
        Process::start(&mounted.loader, None, &Environment::default()).process.locate(name)
    };
    let loaded = |stacks: &[Stack], stack: &str, name: &str| {
        Some(
            stacks
                .iter()
                .find(|it| it.name == stack)?
                .searched()
                .find(|object| object.request.name == name)?
                .path
                .clone(),
        )
    };
    let objects =
        here.iter().chain(there).flat_map(|stack| stack.searched().map(move |object| (&stack.name, &object.request)));
    let mut by_cache = objects.filter(|(_, request)| {
        request.decisive().is_some_and(|step| step.via == Via::Cache)
            && !Glob::any(&PLATFORMS.driver.names, &request.name)
    });
    by_cache.find_map(|(stack, request)| {
        let name = &request.name;
        let was = loaded(here, stack, name);
        let is = loaded(there, stack, name);
        (was != is && found(context.mounted, name) != found(other, name)).then(|| (name.clone(), was, is))
    })
}

fn stale_cache(context: &Context) -> Option<Observation> {
    let is_shipped = context.mounted.scenario.cache == CacheState::Shipped;
    let runtime = &context.mounted.scenario.place.runtime.name;
    let (name, here, there) =
        difference(context, context.with_cache(if is_shipped { CacheState::Rebuilt } else { CacheState::Shipped }))?;
    let (shipped, rebuilt) = if is_shipped { (here, there) } else { (there, here) };
    let listed_now = |file: &String| {
        context
            .mounted
            .loader
            .cache
            .entries
            .iter()
            .any(|entry| entry.key == name && context.files().real_path(&entry.path).as_ref() == Some(file))
    };
    // Where ldconfig runs again, the conf files get their way. That hurts only if the shipped cache had more than they
    // say.
    let is_lost = !is_shipped && shipped.as_ref().is_some_and(|file| !listed_now(file));
    let is_off_target = is_shipped && rebuilt.is_some();
    let message = match (is_lost, is_shipped) {
        (true, _) => format!("{runtime} reruns ldconfig, and {name} loses its entry in ld.so.cache"),
        (false, true) => format!("ld.so.cache is stale for {name}, and {runtime} does not rerun ldconfig"),
        (false, false) => format!("ld.so.cache is stale for {name}, which matters where ldconfig is not rerun"),
    };
    let mut actions = vec![Action::Ldconfig {}];
    if let Some(file) = shipped.as_ref().filter(|_| is_lost) {
        actions.insert(
            0,
            Action::WriteFile {
                path: format!("/etc/ld.so.conf.d/000-{}.conf", name.split('.').next().unwrap_or("imglint")),
                content: format!("{}\n", path::parent(file)),
            },
        );
    }
    let rows = [("as shipped", shipped), ("rebuilt", rebuilt)]
        .map(|(label, file)| Evidence::row(label, file.unwrap_or_else(|| "not loaded".into())));
    Some(
        Observation::new(&name, message)
            .at(CACHE_FILE)
            .lines(rows)
            .at_most(Severity::Note, !is_lost && !is_off_target)
            .hint(FixHint::Ready(vec![Fix::of_rule(actions)])),
    )
}

fn order_matters(context: &Context) -> Option<Observation> {
    let (name, here, there) = difference(context, context.with_cache(CacheState::DriverFirst))?;
    let rows = [("here", here), ("driver first", there)]
        .map(|(label, file)| Evidence::row(label, file.unwrap_or_else(|| "not loaded".into())));
    Some(
        Observation::new(&name, format!("under enroot and NVIDIA's legacy hook, {name} resolves differently"))
            .lines(rows),
    )
}

fn differs_from_process(context: &Context) -> Option<Observation> {
    let running = context.mounted.scenario.invocation.running.as_ref()?;
    let pid = running.pid?;
    let observed = Observed::of(context.mounted, context.stacks, &running.mapped);
    let stack = observed.stack.filter(|stack| stack.outcome.doubts.is_empty())?;
    let mapped = observed.nccl.first()?;
    let nccl = stack.nccl.as_ref().map(|it| &it.installed.path);
    let plugin = stack.net.selected().map(|it| &it.path);
    let (what, predicted, found) = if observed.nccl.iter().all(|it| Some(&it.path) != nccl) {
        ("NCCL", nccl, Some(&mapped.path))
    } else {
        // One that NCCL opens and passes over may stay mapped.
        let is_foreseen = |file: &String| stack.net.opened.iter().any(|opened| opened.path == *file);
        let stranger = observed.plugins.iter().map(|(file, _)| file).find(|file| !is_foreseen(file));
        (stranger.is_some() || plugin.is_some_and(|file| !running.mapped.contains(file))).then_some((
            "net plugin",
            plugin,
            stranger,
        ))?
    };
    let rows = [("predicted", predicted), ("mapped", found)]
        .map(|(label, file)| Evidence::row(label, file.map_or("none", String::as_str)));
    Some(
        Observation::new(
            what,
            format!("process {pid} has mapped {} {what}", if found.is_some() { "another" } else { "no" }),
        )
        .lines(rows),
    )
}

fn denial(stack: &Stack) -> Option<(String, String)> {
    let failed = |load: &Load| {
        load.faults
            .iter()
            .find_map(|fault| if let Fault::Unloadable(request) = fault { Some(request.clone()) } else { None })
    };
    let requests = stack
        .objects()
        .map(|object| object.request.clone())
        .chain([&*stack.root].into_iter().chain(&stack.net.failures).filter_map(failed));
    requests.into_iter().find_map(|request| request.denied().map(|(file, at)| (file.to_owned(), at.to_owned())))
}

fn unreadable(context: &Context, stack: &Stack) -> Option<Observation> {
    let files = context.files();
    let uid = context.files().user.uid;
    let stranger = files.with_user(User::stranger());
    let only_root = || {
        stack.objects().find_map(|object| {
            if let Err(Miss::Denied(at)) = stranger.open(&object.opened) {
                Some((object.opened.clone(), at))
            } else {
                None
            }
        })
    };
    // What enroot unpacks belongs to whoever unpacks it.
    let is_users_own = context.mounted.scenario.place.runtime.starter == Starter::Enroot;
    let (file, at) = if uid == 0 { only_root().filter(|_| !is_users_own)? } else { denial(stack)? };
    let mut harmless = uid == 0;
    if uid != 0 {
        // A closed folder on a search path does no harm if root finds nothing in it either.
        let as_root = context.mounted_as_root().replay(stack, context.env())?;
        let paths = |stack: &Stack| stack.objects().map(|object| object.path.clone()).collect::<Vec<_>>();
        (paths(&as_root) != paths(stack)).then_some(())?;
        harmless = as_root.outcome.guess() == stack.outcome.guess()
            && as_root.nccl.as_ref().map(|nccl| nccl.installed.version.clone())
                == stack.nccl.as_ref().map(|nccl| nccl.installed.version.clone());
    }
    let owner = files.tree.stat(&at)?.owner;
    let message = if uid == 0 {
        format!("only root can load this stack: {at} is closed to others")
    } else {
        format!("user {uid} cannot read {at}, which the stack needs")
    };
    let observation = Observation::new(&at, message)
        .at(&at)
        .line(format!("it has mode {:04o} and owner {}:{}; the loader opens {file}", owner.mode, owner.uid, owner.gid));
    Some(observation.at_most(if uid == 0 { Severity::Note } else { Severity::Warning }, harmless))
}

fn lost_over_ssh(context: &Context) -> Option<Observation> {
    let stack = context.stacks.first().filter(|_| context.mounted.scenario.invocation.ranks.is_none())?;
    let sessions = context.described.over_ssh(context.mounted);
    let lost: Vec<Vec<&String>> = sessions.iter().map(|session| lost_in(context, stack, session)).collect();
    let (session, names) = sessions.iter().zip(&lost).find(|(_, names)| !names.is_empty())?;
    let doubts = &context.files().doubts;
    if lost.iter().any(Vec::is_empty) {
        doubts.raise("it depends on how the scripts of an ssh session go".to_owned());
    }
    if names.iter().all(|name| !session.env.doubts_about(name).is_empty()) {
        session.env.read(names[0], doubts);
    }
    let observation = Observation::new("ssh", format!("ranks that mpirun starts over ssh lose {}", listed(names, 4)));
    Some(observation.line("the image has sshd, whose sessions do not get ENV"))
}

fn lost_in<'a>(context: &Context<'a>, stack: &Stack, session: &Launch) -> Vec<&'a String> {
    let survives = |name: &str, value: &str| {
        session.env.get(name).is_some_and(|there| there == value)
            || stack.settings.lines.iter().any(|line| line.name == name && line.value == value)
    };
    let loads = |stack: &Stack| {
        let nccl = stack.nccl.guess().as_ref().map(|it| it.installed.path.clone());
        (*stack.outcome.guess(), nccl, stack.net.guess().selected().map(|it| it.path.clone()))
    };
    let needs_path = || {
        let mounted =
            session.changes.as_ref().map_or_else(|| context.mounted.clone(), |changes| context.mounted.after(changes));
        mounted
            .files()
            .doubts
            .during(|| mounted.replay(stack, &session.env))
            .0
            .is_none_or(|there| loads(&there) != loads(stack))
    };
    let is_lost = |(name, value): &(&String, &String)| {
        !survives(name, value) && !Glob::any(&VARIABLES.foreign, name) && (!name.starts_with("LD_") || needs_path())
    };
    context.described.relevant().filter(is_lost).map(|(name, _)| name).collect()
}
