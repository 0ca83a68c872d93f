//! The readiness table: each stack on each fabric.

use std::rc::Rc;

use super::{Judgement, Linter, Subject};
use crate::policy::Readiness;
use crate::stack::{Site, Stack};
use crate::target::{Fabric, Target};

pub struct Column {
    /// What `--target` takes for it.
    pub target: String,
    pub title: String,
    /// It is the fabric that the findings are about.
    pub is_judged: bool,
    /// One for each stack.
    pub cells: Vec<Readiness>,
}

impl Linter {
    /// For the stacks that are shown. It is worked out once.
    pub fn table<'j>(&self, subject: &Subject, judgement: &'j Judgement) -> &'j [Column] {
        judgement.table.get_or_init(|| self.readiness(subject, &judgement.site, &judgement.reported().stacks))
    }

    pub fn readiness(&self, subject: &Subject, site: &Site, stacks: &[Stack]) -> Vec<Column> {
        let targets = &self.rules.policy.targets;
        let column = |target: &Target, fabric: &Fabric| {
            let (name, judged) =
                (target.name.get_ref(), site.place.fabric.as_ref().filter(|judged| judged.name == fabric.name));
            // Only a fabric whose host brings something needs the stacks worked out again.
            let own_site = targets
                .place(std::slice::from_ref(name))
                .ok()
                .filter(|place| judged.is_none() && !place.libraries.is_empty());
            let cells = match own_site
                .map(|place| Site::new(&subject.ground, &place, place.runtime.cache, Some(Rc::clone(&site.inventory))))
            {
                Some(there) => {
                    let env = self.described_launch(subject, &there).env;
                    stacks
                        .iter()
                        .map(|stack| {
                            there.replay(stack, &env).map_or(Readiness::Fails, |stack| Readiness::of(&stack, fabric))
                        })
                        .collect()
                }
                None => stacks.iter().map(|stack| Readiness::of(stack, judged.unwrap_or(fabric))).collect(),
            };
            Column { target: name.clone(), title: fabric.title.clone(), is_judged: judged.is_some(), cells }
        };
        let mut shown: Vec<(&Target, &Fabric)> = Vec::new();
        for (target, fabric) in targets.all().iter().filter_map(|target| Some((target, target.fabric.as_ref()?))) {
            let is_judged = site.place.fabric.as_ref().is_some_and(|judged| judged.name == fabric.name);
            if (fabric.always_shown || is_judged) && shown.iter().all(|(_, known)| known.name != fabric.name) {
                shown.push((target, fabric));
            }
        }
        shown.into_iter().map(|(target, fabric)| column(target, fabric)).collect()
    }
}
