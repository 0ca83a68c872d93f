//! Putting proved steps together as a plan, with what they change and what they leave.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::{Result, anyhow};

use super::apply::{apply, variables_of};
use super::layer::ThinLayer;
use super::planner::{NotFixed, Planner, State};
use super::proof::{Caches, Cause, Snapshot, cause};
use super::supplied::Supplied;
use super::{Install, Plan, ReadinessChange, Step};
use crate::assess::{Assessment, Starts, readiness};
use crate::loader::PRELOAD;
use crate::mount::{Invoked, MountedImage, Scenario};
use crate::nccl::{Nccl, NcclLibrary};
use crate::policy::{Action, Finding, Fix};
use crate::target::{DriverPlacement, Place};

const INSTALL_FOLDER: &str = "/opt/imglint/pinned";

impl Planner<'_> {
    pub(super) fn readiness(&self, before: &Snapshot, after: &Invoked) -> Vec<ReadinessChange> {
        let mut changes: Vec<ReadinessChange> = Vec::new();
        for old in before.own() {
            let scenario = Scenario { invocation: Rc::clone(&after.invocation), ..old.mounted.scenario.clone() };
            let mounted = MountedImage::new(&after.view, scenario, Some(Rc::clone(&old.mounted.inventory)));
            let targets = &self.rules.policy.targets;
            let starts = Starts::shown(&mounted);

            let columns = old.table(targets).iter().zip(readiness(targets, &mounted, &starts));
            for (was, is) in columns {
                for (stack, &before) in old.reported().nccl_stacks().map(|nccl| &nccl.stack).zip(&was.cells) {
                    let after = starts.runs[0]
                        .nccl_stacks()
                        .position(|it| it.stack.name == stack.name)
                        .map_or(before, |at| is.cells[at]);
                    if after != before
                        && !changes.iter().any(|known| known.stack == stack.name && known.fabric == was.title)
                    {
                        changes.push(ReadinessChange {
                            stack: stack.name.clone(),
                            fabric: was.title.clone(),
                            before,
                            after,
                        });
                    }
                }
            }
        }
        changes
    }

    pub(super) fn finish(
        &self,
        base: &Invoked,
        places: &[Place],
        mut supplied: Vec<Supplied>,
        state: &State,
        refusals: &BTreeMap<Cause, NotFixed>,
    ) -> Result<Plan> {
        let loaded: Vec<&str> = state
            .snapshot
            .own()
            .flat_map(|assessment| &assessment.starts.runs)
            .flat_map(|run| run.nccl_stacks())
            .flat_map(Nccl::objects)
            .map(|it| it.path.as_str())
            .collect();
        let offered = supplied.len();
        supplied.retain(|file| {
            file.changes.iter().any(|(path, _)| {
                base.view.files.real_destination(path).is_some_and(|real| loaded.contains(&real.as_str()))
            })
        });
        let patched = apply(base, &supplied, &state.steps, self.is_at_launch(base)).map_err(|why| anyhow!(why))?;
        // An unused file must not shape the verdict: without it, a plugin is missing and not just unreachable.
        let fresh = (supplied.len() != offered)
            .then(|| Snapshot::take(&self.rules.policy, patched.invoked.clone(), places, Caches::All, None));
        let after = fresh.as_ref().unwrap_or(&state.snapshot);
        let before = Snapshot::take(&self.rules.policy, base.clone(), places, Caches::Own, None);
        let mut remaining: Vec<(Finding, NotFixed)> = Vec::new();
        for finding in self.open_findings(after) {
            if !remaining.iter().any(|(known, _)| known.message == finding.message) {
                remaining.push((finding.clone(), refusals.get(&cause(&finding)).cloned().unwrap_or(NotFixed::NoFix)));
            }
        }
        let old = variables_of(base, self.is_at_launch(base));
        let mut new = variables_of(&patched.invoked, self.is_at_launch(base));
        let mut steps = state.steps.clone();
        let install = self.install(after, &mut remaining, &mut steps);
        steps[state.steps.len()..].iter().for_each(|step| new = step.fix.applied_to(&new));
        let mut variables: Vec<(String, Option<String>)> = Vec::new();
        for name in steps.iter().flat_map(|step| &step.fix.actions).filter_map(Action::variable) {
            if old.get(name) != new.get(name) && variables.iter().all(|(known, _)| known != name) {
                variables.push((name.to_owned(), new.get(name).cloned()));
            }
        }
        let files = patched.overlay.changes().clone();
        let host_folders = |place: &Place| {
            let driver =
                if let DriverPlacement::Mounted(folder) = &place.runtime.driver { Some(folder.clone()) } else { None };
            place
                .mounts
                .iter()
                .cloned()
                .chain(driver.filter(|folder| !place.mounts.iter().any(|mount| folder.starts_with(mount))))
                .collect::<Vec<_>>()
        };
        let is_named = |mount: &String| {
            steps.iter().flat_map(|step| &step.fix.actions).any(|action| action.names_path_within(mount))
        };
        Ok(Plan {
            layer: (!files.is_empty() && !self.for_dockerfile)
                .then(|| ThinLayer::build(&*base.view.files.tree, &files))
                .transpose()?,
            readiness: self.readiness(&before, &after.invoked),
            loads: changed_loads(&before, after),
            mounts: places
                .iter()
                .flat_map(host_folders)
                .filter(is_named)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            unjudged: after.own().flat_map(Assessment::all_unjudged).collect::<BTreeSet<_>>().into_iter().collect(),
            edits: patched.edits,
            ldconfig: patched.ldconfig,
            steps,
            variables,
            files,
            supplied,
            install,
            remaining,
        })
    }

    /// With no copy of the pinned NCCL at hand, a Dockerfile can still fetch one.
    fn install(
        &self,
        after: &Snapshot,
        remaining: &mut Vec<(Finding, NotFixed)>,
        steps: &mut Vec<Step>,
    ) -> Option<Install> {
        let assessment = after.own().next()?;
        let nccl = &assessment.reported().nccl_stacks().find_map(|it| it.library.as_ref())?.installed;
        let pin = self.rules.policy.pins.iter().find(|pin| pin.component == nccl.component.name)?;
        let is_broken_pin = |(finding, refusal): &(Finding, NotFixed)| {
            finding.rule.id() == "version-pin" && finding.key == pin.component && *refusal == NotFixed::NoFix
        };
        let first = remaining.iter().position(is_broken_pin).filter(|_| {
            self.for_dockerfile && !assessment.mounted.inventory.of(&pin.component).any(|copy| copy.is(&pin.range))
        })?;
        let framework = assessment.reported().nccl_stacks().find_map(Nccl::framework_cuda);
        let package = nccl
            .component
            .collectives
            .as_ref()?
            .pip
            .as_ref()?
            .replace("{cuda}", &framework.or_else(|| NcclLibrary::cuda(&nccl.elf))?.major().to_string());
        if !self.allow_unsafe {
            remaining
                .iter_mut()
                .filter(|left| is_broken_pin(left))
                .for_each(|(_, refusal)| *refusal = NotFixed::NeedsUnsafe);
            return None;
        }
        let library = format!("{INSTALL_FOLDER}/nvidia/nccl/lib/{}", nccl.component.library.as_ref()?);
        let finding = &remaining[first].0;
        steps.push(Step::new(finding, Fix::new([Action::prepend(PRELOAD, std::slice::from_ref(&library))])));
        remaining.retain(|left| !is_broken_pin(left));
        Some(Install {
            requirement: format!("{package}{}", pin.range.for_pip()),
            folder: INSTALL_FOLDER.into(),
            library,
        })
    }
}

fn changed_loads(before: &Snapshot, after: &Snapshot) -> Vec<(String, String, String)> {
    let describe = |nccl: &Nccl| match (&*nccl.library, nccl.net.selected()) {
        (Some(library), Some(plugin)) => format!("{} with {}", library.installed, plugin.title()),
        (Some(library), None) if nccl.root.is_ok() => format!("{} with no plugin", library.installed),
        _ => "does not load".to_owned(),
    };
    let stacks = before.own().zip(after.own()).flat_map(|(old, new)| {
        old.reported().nccl_stacks().filter_map(|nccl| Some((nccl, new.reported().nccl_in(&nccl.stack.name)?)))
    });
    let changes: BTreeSet<_> = stacks
        .map(|(old, new)| (old.stack.name.clone(), describe(old), describe(new)))
        .filter(|(_, was, is)| was != is)
        .collect();
    changes.into_iter().collect()
}
