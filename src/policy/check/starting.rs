//! Checks that start the same stack in another way: another cache, another user, or over ssh.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::scope::Scope;
use super::verdict::Verdict;
use crate::base::path;
use crate::base::text::listed;
use crate::launch::is_mpi;
use crate::loader::CACHE_FILE;
use crate::nccl::{CacheDifference, Denial, Nccl, Observed, Surprise, cache_difference};
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::{Evidence, installed_in};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::target::{CacheState, Starter};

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
    pub fn scope(self) -> Scope {
        match self {
            Self::Readable | Self::Decidable => Scope::NcclStack,
            Self::CacheIsFresh | Self::CacheOrderIsImmaterial | Self::SettingsSurviveSsh | Self::AsPredicted => {
                Scope::Image
            }
        }
    }

    pub fn verdict(self, context: &Context) -> Verdict {
        match self {
            Self::AsPredicted => Verdict::faults(Some(differs_from_process(context))),
            Self::CacheIsFresh | Self::CacheOrderIsImmaterial if context.mounted.is_scripted => Verdict::NotApplicable,
            Self::CacheIsFresh => Verdict::faults(Some(stale_cache(context))),
            Self::CacheOrderIsImmaterial => {
                Verdict::faults((context.mounted.scenario.cache == CacheState::Rebuilt).then(|| order_matters(context)))
            }
            Self::Readable => Verdict::faults(context.nccl().map(|nccl| unreadable(context, nccl))),
            Self::SettingsSurviveSsh => {
                Verdict::faults(context.files().exists("/usr/sbin/sshd").then(|| lost_over_ssh(context)))
            }
            Self::Decidable if context.nccl_stacks().next().is_none() && context.doubts.is_empty() => {
                let libraries = context.mounted.inventory.installed.iter();
                match libraries.filter(|it| it.component.collectives.is_some()).min_by_key(|it| it.path.len()) {
                    Some(library) => {
                        let message =
                            "the image has NCCL, and neither a plain program nor a Python environment finds it";
                        Verdict::Unknown(Observation::new("", message).lines([installed_in(context.mounted, library)]))
                    }
                    None => Verdict::Pass(Vec::new()),
                }
            }
            Self::Decidable => {
                let of_stack =
                    context.nccl().into_iter().flat_map(|nccl| nccl.library.doubts.iter().chain(&nccl.outcome.doubts));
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

fn difference(context: &Context, other: CacheState) -> Option<CacheDifference> {
    let here: Vec<&Nccl> = context.nccl_stacks().collect();
    cache_difference(&here, context.mounted, context.with_cache(other), context.env())
}

fn stale_cache(context: &Context) -> Option<Observation> {
    let is_shipped = context.mounted.scenario.cache == CacheState::Shipped;
    let runtime = &context.mounted.scenario.place.runtime.name;
    let other = if is_shipped { CacheState::Rebuilt } else { CacheState::Shipped };
    let CacheDifference { name, here, there } = difference(context, other)?;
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
    let CacheDifference { name, here, there } = difference(context, CacheState::DriverFirst)?;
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
    let observed = Observed::of(context.mounted, context.nccl_stacks(), &running.mapped);
    let Surprise { what, predicted, found } = observed.surprise(&running.mapped)?;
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

fn unreadable(context: &Context, nccl: &Nccl) -> Option<Observation> {
    let uid = context.files().user.uid;
    let Denial { file, closed, is_harmless } = match uid {
        // What enroot unpacks belongs to whoever unpacks it.
        0 => nccl.denied_to_others().filter(|_| context.mounted.scenario.place.runtime.starter != Starter::Enroot)?,
        _ => nccl.denied_to_user(|| context.mounted_as_root())?,
    };
    let owner = context.files().tree.stat(&closed)?.owner;
    let (message, milder) = match uid {
        0 => (format!("only root can load this stack: {closed} is closed to others"), Severity::Note),
        _ => (format!("user {uid} cannot read {closed}, which the stack needs"), Severity::Warning),
    };
    let observation = Observation::new(&closed, message)
        .at(&closed)
        .line(format!("it has mode {:04o} and owner {}:{}; the loader opens {file}", owner.mode, owner.uid, owner.gid));
    Some(observation.at_most(milder, is_harmless))
}

fn lost_over_ssh(context: &Context) -> Option<Observation> {
    let invocation = &context.mounted.scenario.invocation;
    // A pod's ranks are judged themselves, with what its launcher passes on.
    let words = invocation.command.iter().flat_map(|command| command.words(&context.mounted.view.config));
    let is_launcher = invocation.is_pod && words.into_iter().any(|word| word.split_whitespace().any(is_mpi));
    let nccl = context.nccl_stacks().next().filter(|_| invocation.ranks.is_none() && !is_launcher)?;
    let sessions = context.described.over_ssh(context.mounted);
    let lost: Vec<Vec<&String>> = sessions.iter().map(|session| nccl.lost_in(context.described, session)).collect();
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
