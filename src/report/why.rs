//! `imglint why`: for each stack, the file that a library's name gives, and why the others lost.

use anyhow::Result;
use serde::Serialize;

use super::search::{SearchReport, answer};
use crate::assess::Assessment;
use crate::base::doubt::Answer;
use crate::base::path;
use crate::base::text::nearest;
use crate::loader::Load;

#[derive(Serialize)]
pub struct Why {
    pub reference: String,
    pub platform: String,
    pub target: String,
    pub library: String,
    /// A name in the image that may have been meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest: Option<String>,
    pub stacks: Vec<SearchReport>,
}

impl Why {
    pub fn new(reference: &str, assessment: &Assessment, library: &str) -> Result<Self> {
        let run = assessment.reported();
        let mounted = &run.mounted;
        let report = |(name, load): (String, Answer<Load>)| SearchReport {
            unknown: load.doubts.clone(),
            ..answer(mounted, &name, load.guess())
        };
        let stacks: Vec<SearchReport> = run.searches_for(library)?.into_iter().map(report).collect();
        let is_absent = stacks.iter().all(|answer| answer.path.is_none() && answer.lost.is_empty());
        let names = || mounted.inventory.paths_starting("").map(|file| path::file_name(file));
        let nearest = is_absent.then(|| {
            nearest(library, names().filter(|name| name.contains(library)))
                .or_else(|| nearest(library, names()).filter(|(_, edits)| *edits <= 3))
        });
        Ok(Self {
            reference: reference.to_owned(),
            platform: mounted.view.config.platform.to_string(),
            target: mounted.scenario.place.label(),
            library: library.to_owned(),
            nearest: nearest.flatten().map(|(name, _)| name.to_owned()),
            stacks,
        })
    }
}
