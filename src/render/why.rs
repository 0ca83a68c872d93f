//! `imglint why`, for people.

use super::page::{BAD, BOLD, DIM, GOOD, PLAIN, Page};
use crate::report::{Dependency, Place, SearchReport, Why};

fn show(page: &mut Page, answer: &SearchReport, library: &str) {
    page.gap();
    let verdict = match (&answer.path, answer.faults.is_empty()) {
        (Some(file), loads) => {
            (if loads { GOOD } else { BAD }, format!("is {file}{}", if loads { "" } else { ", which does not load" }))
        }
        (None, _) => (BAD, "does not load".to_owned()),
    };
    page.spans(&[(BOLD, &format!("{}: {library} ", answer.name)), (verdict.0, &verdict.1)]);
    let about = [&answer.component, &answer.origin].into_iter().flatten().cloned().collect::<Vec<_>>();
    about.iter().take(1).for_each(|_| page.line(&format!("  {}", about.join(", "))));
    answer.faults.iter().filter(|_| answer.path.is_some()).for_each(|fault| page.line(&format!("  {fault}")));
    answer.unknown.iter().for_each(|doubt| page.line(&format!("  not known: {}", doubt.why)));
    if !answer.tried.is_empty() {
        page.line(&format!("  asked for by {}; tried:", answer.requester));
    }
    let row = |place: &Place| {
        vec![
            (DIM, place.via.clone()),
            (if place.result == "found" { GOOD } else { PLAIN }, place.result.clone()),
            (PLAIN, place.path.clone()),
        ]
    };
    page.table("    ", &answer.tried.iter().map(row).collect::<Vec<_>>());
    if !answer.lost.is_empty() {
        page.line("  other copies:");
        page.table(
            "    ",
            &answer
                .lost
                .iter()
                .map(|loser| vec![(PLAIN, loser.path.clone()), (DIM, loser.reason.clone())])
                .collect::<Vec<_>>(),
        );
    }
    if !answer.dependencies.is_empty() {
        page.line("  needs:");
        let row = |it: &Dependency| {
            let file = it.path.clone().map_or((BAD, "not found".to_owned()), |file| (PLAIN, file));
            vec![
                (PLAIN, format!("{}{}", "  ".repeat(it.depth), it.name)),
                file,
                (DIM, it.via.clone().unwrap_or_default()),
            ]
        };
        page.table("    ", &answer.dependencies.iter().map(row).collect::<Vec<_>>());
    }
}

impl Why {
    pub fn text(answers: &[Self]) -> String {
        let mut page = Page::default();
        for why in answers {
            page.gap();
            page.spans(&[(BOLD, &why.reference), (PLAIN, &format!("  {}  target {}", why.platform, why.target))]);
            why.stacks.iter().for_each(|answer| show(&mut page, answer, &why.library));
            if let Some(nearest) = &why.nearest {
                page.gap();
                page.line(&format!("The image has no file of that name. The nearest is {nearest}."));
            }
        }
        page.finish()
    }
}
