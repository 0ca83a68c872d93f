//! The variables that mend a container, proved as its pod will start it. `pod --fix` and the gate share this.

use std::collections::BTreeSet;

use anyhow::Result;
use indexmap::IndexMap;

use super::container::lint_container;
use super::linter::Linter;
use crate::assess::Scheduled;
use crate::base::text::UNKNOWN;
use crate::input::{Access, Input};
use crate::mount::Invoked;
use crate::patch::Planner;
use crate::policy::{Action, Severity};
use crate::report::ImageReport;
use crate::workload::Setting;

pub struct Mender<'a> {
    pub linter: &'a Linter,
    pub input: &'a Input,
    pub access: Access,
    pub allow_unsafe: bool,
}

type Settings = IndexMap<String, Setting>;

impl Mender<'_> {
    /// `before` is how it is judged without them. None is given unless all hold together, at each place and platform.
    pub fn settings(&self, scheduled: &Scheduled, before: &[ImageReport]) -> Result<Vec<Setting>> {
        if before.iter().flat_map(|report| &report.findings).all(|finding| finding.severity == Severity::Note) {
            return Ok(Vec::new());
        }
        let mut settings = self.for_own_spec(scheduled);
        let planned = self.for_image(&with(scheduled, &settings))?;
        for (name, setting) in planned {
            let earlier = settings.get(&name).into_iter().flat_map(|it| it.rules.clone());
            let rules = earlier.chain(setting.rules).collect();
            settings.insert(name, Setting { rules, ..setting });
        }
        if settings.is_empty() || settings.values().any(|it| it.value.contains(UNKNOWN)) {
            return Ok(Vec::new());
        }
        let after = lint_container(self.linter, &with(scheduled, &settings), self.input, self.access)?;
        Ok(if self.is_better(before, &after) { settings.into_values().collect() } else { Vec::new() })
    }

    fn for_own_spec(&self, scheduled: &Scheduled) -> Settings {
        let rules = &self.linter.rules;
        let config = self.input.images().first().map(|image| image.config());
        let mut findings: Vec<_> =
            scheduled.destinations.iter().flat_map(|it| scheduled.findings(&rules.policy, it, config)).collect();
        findings.retain(|it| it.severity > Severity::Note && (self.allow_unsafe || !it.rule.fix_is_unsafe));
        rules.waivers.apply(&scheduled.container.image, &mut findings, &mut BTreeSet::new());
        let mut settings = Settings::new();
        for finding in &findings {
            let fix = finding.fixes.iter().find(|fix| self.allow_unsafe || !fix.is_unsafe);
            for action in fix.iter().flat_map(|fix| &fix.actions) {
                if let Action::EnvSet { name, value } = action {
                    let rules = BTreeSet::from([finding.rule.id().to_owned()]);
                    settings.insert(name.clone(), Setting { name: name.clone(), value: value.clone(), rules });
                }
            }
        }
        settings
    }

    /// A pod cannot unset a variable of its image, so such a step is left out.
    fn for_image(&self, scheduled: &Scheduled) -> Result<Settings> {
        let container = &scheduled.container;
        let planner = Planner {
            rules: &self.linter.rules,
            image_name: &container.image,
            supplied: &[],
            allow_unsafe: self.allow_unsafe,
            variables_only: true,
            for_dockerfile: false,
        };
        let places: Vec<_> = scheduled.destinations.iter().map(|it| it.place.clone()).collect();
        let plan = |invoked: &Invoked| {
            let plan = planner.plan_for(invoked, &places)?;
            let setting = |(name, value): &(String, Option<String>)| {
                let rules = plan.rules_that_touch(name).map(str::to_owned).collect();
                Some((name.clone(), Setting { name: name.clone(), value: value.clone()?, rules }))
            };
            Ok(plan.variables.iter().filter_map(setting).collect())
        };
        let first = self.input.images().into_iter().next();
        first.map_or_else(
            || Ok(Settings::new()),
            |it| self.linter.reader.examine(it, &container.invocation, self.access, plan),
        )
    }

    fn is_better(&self, before: &[ImageReport], after: &[ImageReport]) -> bool {
        let faults = |report: &ImageReport| -> BTreeSet<_> {
            let serious = report.findings.iter().filter(|it| it.severity > Severity::Note || it.unknown);
            serious.map(|it| (it.fingerprint.clone(), it.unknown)).collect()
        };
        let keeps_nccl = |old: &ImageReport, new: &ImageReport| {
            let mut running = old.stacks.iter().filter(|stack| stack.nccl.is_some());
            running.all(|stack| new.stacks.iter().any(|it| it.name == stack.name && it.nccl == stack.nccl))
        };
        let is_no_worse = |(old, new): (&ImageReport, &ImageReport)| {
            faults(new).is_subset(&faults(old))
                && new.unjudged.len() <= old.unjudged.len()
                && (self.allow_unsafe || keeps_nccl(old, new))
        };
        before.iter().zip(after).all(is_no_worse)
            && before.iter().zip(after).any(|(old, new)| faults(old) != faults(new))
    }
}

fn with(scheduled: &Scheduled, settings: &Settings) -> Scheduled {
    let mut changed = scheduled.clone();
    let invocation = &mut changed.container.invocation;
    invocation.env.retain(|(name, _)| !settings.contains_key(name));
    for Setting { name, value, .. } in settings.values() {
        invocation.env.push((name.clone(), value.clone()));
        invocation.unsure.iter_mut().for_each(|unsure| unsure.settle(name));
    }
    changed
}
