//! `imglint scan` and `merge`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::inputs::Inputs;
use super::options::{FailOptions, PolicyOptions};
use super::output::Outputs;
use super::{Common, Exit};
use crate::base::parallel;
use crate::fleet::{self, Selector, Shard};
use crate::policy::Rules;
use crate::render::Repeated;
use crate::report::Baseline;

#[derive(Args)]
pub struct Scan {
    /// An image; a repository, for all its tags; or a pattern such as 'HOST/team/*:v1.*'
    #[arg(value_name = "WHAT", required_unless_present_any = ["catalog", "from"])]
    selectors: Vec<String>,
    /// Every repository that this registry lists
    #[arg(long, value_name = "HOST")]
    catalog: Vec<String>,
    /// A list of images, or - for stdin
    #[arg(long, value_name = "FILE")]
    from: Vec<PathBuf>,
    /// Judge only this share of the images. I runs from 0 to N-1, or from 1 to N
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// How many images to judge at once [default: the number of cores, from 2 to 8]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    /// Attach each image's report and layer indexes to it
    #[arg(long)]
    publish: bool,
    #[command(flatten)]
    outputs: Outputs,
    /// An earlier JSON report. Only findings that it lacks fail the run
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Scan {
    pub fn run(self) -> Result<Exit> {
        let linter = self.common.linter()?;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        let named = self.selectors.iter().map(|text| text.parse().with_context(|| text.clone()));
        let catalogs =
            self.catalog.iter().map(|host| Selector::catalog(host).with_context(|| format!("--catalog {host}")));
        let mut selectors: BTreeSet<Selector> = named.chain(catalogs).collect::<Result<_>>()?;
        for file in &self.from {
            let listed = Selector::listed_in(file)?;
            ensure!(!listed.is_empty(), "{} names no image", file.display());
            selectors.extend(listed);
        }
        let single = selectors.iter().filter_map(|it| if let Selector::One(name) = it { Some(name) } else { None });
        self.outputs.check(&self.common.inputs().images(single).files(&self.from).files(&self.baseline))?;
        let jobs = self.jobs.map_or_else(|| parallel::cores().clamp(2, 8), usize::from);
        let scan = fleet::Scan { linter: &linter, selectors, shard: self.shard, jobs, publish: self.publish };
        let (mut report, journal) = scan.run()?;
        baseline.iter().for_each(|baseline| baseline.apply(&mut report));
        let exit = self.outputs.deliver(&report, &linter.rules, &Repeated::default())?;
        // After a failure the next run is likely a retry, and need not judge everything again.
        if exit != Exit::Failed {
            journal.discard();
        }
        Ok(exit)
    }
}

#[derive(Args)]
pub struct Merge {
    /// The JSON report of each shard
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    policy: PolicyOptions,
    #[command(flatten)]
    fail: FailOptions,
}

impl Merge {
    pub fn run(self) -> Result<Exit> {
        let rules = Rules::load(&self.policy.failing(&self.fail))?;
        self.outputs.check(&Inputs::of_policy(&self.policy, &[]).files(&self.files))?;
        self.outputs.deliver(&fleet::merge(&self.files)?, &rules, &Repeated::default())
    }
}
