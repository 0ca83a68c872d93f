//! Putting the shards' reports together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::base::explained::helped;
use crate::base::text::listed;
use crate::base::toml_file::read_text;
use crate::report::{Fleet, Report, SCHEMA};

/// Fails unless it is given every shard of one scan, once: a fleet with a part missing is not clean.
pub fn merge(files: &[PathBuf]) -> Result<Report> {
    let mut whole = Report::empty();
    let mut skipped = BTreeSet::new();
    let mut seen = BTreeMap::new();
    let mut first: Option<(&Path, String, u32)> = None;
    for file in files {
        let (report, fleet) = read(file)?;
        let (number, count) = fleet.shard.filter(|(_, count)| *count > 0).unwrap_or((0, 1));
        let (earlier, scan, of) = first.get_or_insert_with(|| (file, fleet.scan.clone(), count));
        ensure!(
            (&*scan, *of) == (&fleet.scan, count),
            helped(
                format!("{} and {} are from different scans", earlier.display(), file.display()),
                "every shard needs the same images, options, rules and imglint"
            )
        );
        if let Some(other) = seen.insert(number % count, file) {
            bail!("{} and {} are the same shard", other.display(), file.display());
        }
        whole.images.extend(report.images);
        whole.skipped.extend(report.skipped);
        whole.errors.extend(report.errors);
        skipped.extend(fleet.skipped);
    }
    let (_, scan, count) = first.context("name the shards' JSON reports")?;
    let missing =
        (0..count).filter(|number| !seen.contains_key(number)).take(1000).map(|number| format!("{number}/{count}"));
    ensure!(
        seen.len() == count as usize,
        helped(format!("no report was given for shard {}", listed(missing, 8)), "run it again; it resumes")
    );
    // Each shard tells of the same doubtful lists.
    whole.skipped.sort();
    whole.skipped.dedup();
    Ok(whole.summed_up(scan, None, skipped))
}

fn read(file: &Path) -> Result<(Report, Fleet)> {
    let no_report = |why: String| {
        helped(
            format!("{} is no scan's report: {why}", file.display()),
            "make one with `imglint scan --format json=FILE`",
        )
    };
    let mut report: Report = serde_json::from_str(&read_text(file)?).map_err(|error| no_report(error.to_string()))?;
    ensure!(
        report.schema == SCHEMA,
        "{}: this imglint reads schema {SCHEMA}; a later one may read schema {}",
        file.display(),
        report.schema
    );
    let fleet = report.fleet.take().ok_or_else(|| no_report("it has no fleet summary".into()))?;
    Ok((report, fleet))
}
