//! What a fix does and leaves.

use super::coverage::print;
use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page};
use crate::base::text::{counted, listed};
use crate::patch::{NotFixed, Plan, ReadinessChange};
use crate::policy::Severity;

pub fn plan_summary(title: &str, plan: &Plan) -> String {
    let mut page = Page::default();
    page.spans(&[(BOLD, title)]);
    for steps in plan.steps.chunk_by(|a, b| (&a.rule, &a.message) == (&b.rule, &b.message)) {
        page.gap();
        page.spans(&[(GOOD.bold(), &format!("fixed[{}]", steps[0].rule)), (BOLD, &format!(": {}", steps[0].message))]);
        steps.iter().flat_map(|step| &step.fix.actions).for_each(|action| page.line(&format!("  {action}")));
    }
    plan.supplied
        .iter()
        .for_each(|file| page.line(&format!("  add the libraries of {} in {}", file.file.display(), file.folder)));
    plan.install.iter().for_each(|install| {
        page.line(&format!("  install {}: this step is unproved, so lint the result", install.requirement))
    });
    page.gap();
    // Stacks that change alike share a row.
    let mut rows: Vec<(Vec<&str>, [String; 3], bool)> = Vec::new();
    let fabrics = plan.readiness.iter().map(|it: &ReadinessChange| {
        (&it.stack, [it.fabric.clone(), it.before.words().into(), it.after.words().into()], it.is_worse())
    });
    for (stack, cells, is_worse) in plan
        .loads
        .iter()
        .map(|(stack, before, after)| (stack, ["loads".into(), before.clone(), after.clone()], false))
        .chain(fabrics)
    {
        match rows.iter_mut().find(|(_, known, _)| *known == cells) {
            Some((stacks, ..)) => stacks.push(stack),
            None => rows.push((vec![stack], cells, is_worse)),
        }
    }
    if !rows.is_empty() {
        let row = |(stacks, [what, before, after], is_worse): (Vec<&str>, [String; 3], bool)| {
            vec![
                (PLAIN, listed(stacks, 1)),
                (PLAIN, what),
                (PLAIN, before),
                if is_worse { (BAD, format!("{after} (worse)")) } else { (GOOD, after) },
            ]
        };
        page.table(
            "",
            &[["stack", "", "before", "after"].map(|title| (BOLD, title.to_owned())).to_vec()]
                .into_iter()
                .chain(rows.into_iter().map(row))
                .collect::<Vec<_>>(),
        );
    }
    if plan.readiness.iter().any(ReadinessChange::is_worse) {
        let advice = "To keep such a fabric, name it with another --target, or set the variables in the job.";
        page.spans(&[(DIM, advice)]);
    }
    plan.mounts.iter().for_each(|mount| page.line(&format!("The proof rests on the node mounting {mount}.")));
    for (finding, refusal) in &plan.remaining {
        page.gap();
        page.heading("remains: ", finding.severity, finding.severity.word(), finding.rule.id(), &finding.message);
        page.line(&format!("  {refusal}"));
        if !finding.remedy.is_empty() && *refusal != NotFixed::NeedsUnsafe {
            page.spans(&[(GOOD, "  help: "), (PLAIN, &finding.remedy)]);
        }
    }
    print(&mut page, "not judged", &plan.unjudged);
    page.gap();
    let errors = plan.remaining.iter().filter(|(finding, _)| finding.severity == Severity::Error).count();
    let size = match (plan.variables.len(), plan.files.len()) {
        _ if plan.is_empty() => "nothing to change".to_owned(),
        (variables, 0) => counted(variables, "variable"),
        (variables, files) => format!("{} and {}", counted(variables, "variable"), counted(files, "path")),
    };
    let proved = if plan.is_empty() || plan.install.is_some() {
        ""
    } else if plan.unjudged.is_empty() {
        ", proved under each cache and start"
    } else {
        ", proved as far as it was judged"
    };
    page.spans(&[(
        BOLD,
        &format!(
            "{size}{proved}; {} and {} left",
            counted(errors, "error"),
            counted(plan.remaining.len() - errors, "warning")
        ),
    )]);
    page.finish()
}
