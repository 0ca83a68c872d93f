//! Linting a patched image under every cache and start, and comparing that with how it was.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::Step;
use super::dependents::{self, Moved};
use crate::assess::{Assessment, Way, assess_mounted};
use crate::base::path;
use crate::inventory::{Component, Inventory};
use crate::launch::Route;
use crate::loader::{Environment, LIBRARY_PATH, Object, Process};
use crate::mount::{Invoked, MountedImage, Scenario};
use crate::nccl::Nccl;
use crate::policy::{Finding, Fix, Policy, Severity};
use crate::target::{CacheState, Place};

/// What a finding is about, whatever its wording.
pub type Cause = (String, String);

pub fn cause(finding: &Finding) -> Cause {
    (finding.rule.group().to_owned(), finding.key.clone())
}

/// For each place, a judgement under each cache. The place's own cache comes first.
pub struct Snapshot {
    pub invoked: Invoked,
    pub places: Vec<Vec<Assessment>>,
}

/// Which states of `ld.so.cache` a proof covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caches {
    /// That of the place's runtime.
    Own,
    All,
}

pub enum Objection {
    NewFinding(Box<Finding>),
    Dependent(Moved),
    /// A library's name, and what it resolves to before and after.
    Moves(String, String, Option<String>),
    StackVanishes(String),
}

impl Snapshot {
    /// `inventories` are those of each place, if the files have not changed since they were taken.
    pub fn take(
        policy: &Policy,
        invoked: Invoked,
        places: &[Place],
        caches: Caches,
        inventories: Option<Vec<Rc<Inventory>>>,
    ) -> Self {
        let judge = |(at, place): (usize, &Place)| {
            let under = |cache, inventory| {
                let scenario = Scenario { cache, ..invoked.at(place) };
                assess_mounted(policy, MountedImage::new(&invoked.view, scenario, inventory), 0)
            };
            let own = under(place.runtime.cache, inventories.as_ref().map(|known| Rc::clone(&known[at])));
            let others = [CacheState::Shipped, CacheState::Rebuilt, CacheState::DriverFirst]
                .into_iter()
                .filter(|cache| caches == Caches::All && *cache != place.runtime.cache);
            let others: Vec<_> = others.map(|cache| under(cache, Some(Rc::clone(&own.mounted.inventory)))).collect();
            [own].into_iter().chain(others).collect()
        };
        Self { places: places.iter().enumerate().map(judge).collect(), invoked }
    }

    /// The judgement that a lint would give, for each place.
    pub fn own(&self) -> impl Iterator<Item = &Assessment> {
        self.places.iter().map(|caches| &caches[0])
    }

    pub fn inventories(&self) -> Vec<Rc<Inventory>> {
        self.own().map(|assessment| Rc::clone(&assessment.mounted.inventory)).collect()
    }

    /// Each judgement in which the cause still shows. A finding that is only possible counts: a guess may go either
    /// way.
    pub fn showing(&self, wanted: &Cause) -> impl Iterator<Item = (&Assessment, &Finding)> {
        let wanted = wanted.clone();
        let all = self.places.iter().flatten().flat_map(|assessment| {
            assessment.findings.iter().chain(&assessment.absorbed).map(move |finding| (assessment, finding))
        });
        all.filter(move |(_, finding)| {
            cause(finding) == wanted && (finding.severity > Severity::Note || finding.unknown)
        })
    }

    /// Whether some stack that ran before now gets another NCCL.
    pub fn changes_nccl(&self, before: &Self) -> bool {
        let library = |nccl: &Nccl| nccl.library.as_ref().map(|library| library.installed.path.clone());
        stack_pairs(before, self)
            .any(|(_, old, new)| library(old).is_some() && new.is_some_and(|new| library(new) != library(old)))
    }

    /// Why `steps` may not be applied to `before`.
    pub fn objection(&self, before: &Self, steps: &[Step], changed_files: &[String]) -> Option<Objection> {
        let mending: BTreeSet<&Cause> = steps.iter().map(|step| &step.cause).collect();
        let fixes: Vec<&Fix> = steps.iter().map(|step| &step.fix).collect();
        let pairs = || before.places.iter().flatten().zip(self.places.iter().flatten());
        let new_finding = || {
            pairs()
                .find_map(|(old, new)| new_finding(old, new, &mending))
                .map(|finding| Objection::NewFinding(Box::new(finding.clone())))
        };
        let is_meant = |mounted: &MountedImage, name: &str, files: [Option<&String>; 2]| {
            let component =
                |file: &String| mounted.files().elf(file).and_then(|(real, elf)| Component::of(&real, &elf));
            let components: Vec<_> =
                files.into_iter().flatten().filter_map(component).chain(Component::by_file_name(name)).collect();
            mending.iter().any(|(_, key)| name == key)
                || fixes.iter().any(|fix| {
                    fix.moves.iter().any(|moved| moved == name || components.iter().any(|it| it.name == *moved))
                        || fix.is_literal && !components.is_empty()
                })
        };
        let in_stacks = || {
            stack_pairs(before, self).find_map(|(mounted, old, new)| {
                let Some(new) = new else { return Some(Objection::StackVanishes(old.stack.name.clone())) };
                let resolved: BTreeMap<_, _> =
                    new.searched().map(|object| (&object.request.name, &object.path)).collect();
                let differs = |object: &&Object| {
                    resolved.get(&object.request.name).is_some_and(|&now| {
                        *now != object.path && !is_meant(mounted, &object.request.name, [Some(&object.path), Some(now)])
                    })
                };
                let object = old.searched().find(differs)?;
                Some(Objection::Moves(
                    object.request.name.clone(),
                    object.path.clone(),
                    resolved.get(&object.request.name).map(|&now| now.clone()),
                ))
            })
        };
        // Other programs in the image share the search path and the cache.
        let elsewhere = || {
            pairs().find_map(|(old, new)| {
                let then = plain_program(old);
                let now = plain_program(new);
                let names = touched_names(old, new, changed_files);
                let by_search = names.iter().cloned().find_map(|name| {
                    let was = then.locate(&name)?;
                    let is = now.locate(&name);
                    // Regenerating a stale cache is meant to give the conf files their way.
                    let as_rebuilt = || {
                        before.places.iter().flatten().any(|it| {
                            it.mounted.scenario.cache == CacheState::Rebuilt
                                && is.is_some()
                                && plain_program(it).locate(&name) == is
                        })
                    };
                    let is_fine = is.as_ref() == Some(&was)
                        || is_meant(&old.mounted, &name, [Some(&was), is.as_ref()])
                        || fixes.iter().any(|fix| fix.is_literal) && as_rebuilt();
                    (!is_fine).then_some(Objection::Moves(name, was, is))
                });
                let is_harmed =
                    |it: &Moved| it.breaks || !is_meant(&old.mounted, &it.name, [Some(&it.was), it.is.as_ref()]);
                by_search.or_else(|| {
                    dependents::moved(&old.mounted, &then, &now, &names)
                        .into_iter()
                        .find(is_harmed)
                        .map(Objection::Dependent)
                })
            })
        };
        new_finding().or_else(in_stacks).or_else(elsewhere)
    }
}

/// Each stack before, with the same stack after under the same cache and start.
fn stack_pairs<'s>(
    before: &'s Snapshot,
    after: &'s Snapshot,
) -> impl Iterator<Item = (&'s MountedImage, &'s Nccl, Option<&'s Nccl>)> {
    before.places.iter().flatten().zip(after.places.iter().flatten()).flat_map(|(old, new)| {
        let ways = new.starts.routes.iter().flat_map(|taken| taken.ways.iter().map(move |way| (taken.route, way)));
        let pair = |(route, way): (Route, &Way)| {
            let alike = old.starts.routes.iter().find(|it| it.route == route).map_or(&[][..], |it| &it.ways);
            (alike.iter().find(|it| it.guesses == way.guesses).or(alike.first()).map_or(0, |it| it.run), way.run)
        };
        ways.map(pair).collect::<BTreeSet<_>>().into_iter().flat_map(move |(was, is)| {
            let was = &old.starts.runs[was];
            let is = &new.starts.runs[is];
            was.nccl_stacks().map(move |nccl| (&*is.mounted, nccl, is.nccl_in(&nccl.stack.name)))
        })
    })
}

/// A plugin that opens and is then refused has not run, and nor has what it needs.
fn in_use(nccl: &Nccl) -> impl Iterator<Item = &Rc<Object>> {
    nccl.net
        .selected()
        .map_or(&*nccl.process, |plugin| &plugin.load.process)
        .objects
        .iter()
        .filter(|_| nccl.root.is_ok())
}

/// A finding about a component that did not load before was only waiting for it, and does not count.
fn new_finding<'j>(old: &Assessment, new: &'j Assessment, mending: &BTreeSet<&Cause>) -> Option<&'j Finding> {
    let loaded_before = |file: &str| {
        old.starts.runs.iter().flat_map(|run| run.nccl_stacks()).flat_map(in_use).any(|object| object.path == file)
    };
    let was_waiting = |finding: &Finding| {
        let about_new = finding.path.as_ref().is_some_and(|file| {
            new.mounted.inventory.installed.iter().any(|it| it.path == *file) && !loaded_before(file)
        });
        about_new && finding.rule.group() == finding.rule.id()
    };
    let was_there = |finding: &Finding| {
        let alike = || {
            old.findings
                .iter()
                .chain(&old.absorbed)
                .filter(|it| cause(it) == cause(finding) && it.severity >= finding.severity)
        };
        let existed = |stack: &&String| old.starts.runs.iter().any(|run| run.nccl_in(stack).is_some());
        alike().next().is_some()
            && finding
                .stacks
                .iter()
                .filter(existed)
                .all(|stack| alike().any(|it| it.stacks.contains(stack) || it.stacks.is_empty()))
    };
    // What is being mended may show in a new way on the way there, but not at a place that was free of it.
    let is_in_hand = |finding: &Finding| {
        mending.contains(&cause(finding)) && old.findings.iter().any(|it| cause(it) == cause(finding))
    };
    new.findings.iter().find(|finding| {
        finding.severity > Severity::Note && !was_there(finding) && !was_waiting(finding) && !is_in_hand(finding)
    })
}

fn library_path(assessment: &Assessment) -> &str {
    assessment.starts.direct.env.get(LIBRARY_PATH).map_or("", String::as_str)
}

fn plain_program(assessment: &Assessment) -> Process {
    Process::start(
        &assessment.mounted.loader,
        None,
        &Environment::from_iter([(LIBRARY_PATH.to_owned(), library_path(assessment).to_owned())]),
    )
    .process
}

/// The library names whose search a patch can have changed.
fn touched_names(old: &Assessment, new: &Assessment, changed_files: &[String]) -> BTreeSet<String> {
    let mut names: BTreeSet<String> = changed_files.iter().map(|file| path::file_name(file).to_owned()).collect();
    // Folders that both lists start with, or end with, keep their places among the others.
    let [mut was, mut is] = [old, new].map(|it| library_path(it).split(':').collect::<VecDeque<_>>());
    while was.front().is_some() && was.front() == is.front() {
        _ = (was.pop_front(), is.pop_front());
    }
    while was.back().is_some() && was.back() == is.back() {
        _ = (was.pop_back(), is.pop_back());
    }
    for (assessment, folders) in [(old, was), (new, is)] {
        names.extend(folders.into_iter().flat_map(|folder| assessment.mounted.files().list(folder)));
    }
    let before = &old.mounted.loader.cache.entries;
    let after = &new.mounted.loader.cache.entries;
    if before != after {
        let [before, after] = [before, after].map(|entries| {
            let mut by_key = BTreeMap::<&str, Vec<&str>>::new();
            entries.iter().for_each(|entry| by_key.entry(&entry.key).or_default().push(&entry.path));
            by_key
        });
        names.extend(
            before.iter().filter(|(key, paths)| after.get(*key) != Some(paths)).map(|(key, _)| (*key).to_owned()),
        );
        names.extend(after.keys().filter(|key| !before.contains_key(*key)).map(|key| (*key).to_owned()));
    }
    names.retain(|name| name.contains(".so"));
    names
}
