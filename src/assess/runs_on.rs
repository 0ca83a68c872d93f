//! The "runs on" table: each environment on each GPU.

use serde::{Deserialize, Serialize};

use crate::gpu::{Branch, Lack, Limit, Role, Shortfall, cuda_needs, limits};
use crate::jit::{Use, Workshop};
use crate::policy::{Facts, limit_in_words, too_old_compiler};
use crate::target::{Gpu, PLATFORMS, Place, Targets};

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Runs {
    No,
    /// A part that may never be used does not.
    Partly,
    Unknown,
    /// Once the driver has compiled its PTX.
    Jit,
    Yes,
}

/// One environment that has GPU code or compiles some.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunsOn {
    pub environment: String,
    pub gpus: Vec<OnGpu>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OnGpu {
    pub gpu: String,
    pub runs: Runs,
    /// The one that keeps it from `yes`. `None` for the image as a whole.
    pub package: Option<String>,
    pub why: Option<String>,
    /// The CPU that such a machine has, if the image is for another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs_architecture: Option<String>,
    pub oldest_driver: Option<OldestDriver>,
}

/// Without CUDA's compat package.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OldestDriver {
    /// A whole version, or a branch.
    pub version: String,
    /// Even that one is too old, and the first that will do is not known.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_be_later: bool,
    pub package: String,
}

impl Runs {
    pub fn word(self) -> &'static str {
        ["no", "partly", "unknown", "by PTX", "yes"][self as usize]
    }
}

impl OldestDriver {
    /// `driver 525.60.13 or later, for torch 2.7.1`
    pub fn words(&self) -> String {
        let Self { version, package, .. } = self;
        match self.must_be_later {
            true => format!("a driver later than {version}, for {package}"),
            false => format!("driver {version} or later, for {package}"),
        }
    }
}

/// The GPU that the place names is judged with the place's CPU, and each other with its usual one.
pub fn runs_on(targets: &Targets, judged: &Place, all_facts: &[Facts]) -> Vec<RunsOn> {
    let shown = targets.all().iter().filter(|target| target.gpu.as_ref().is_some_and(|gpu| gpu.always_shown));
    let mut places: Vec<Place> = shown.filter_map(|it| targets.place(&[it.name.get_ref().clone()]).ok()).collect();
    if let Some(gpu) = &judged.gpu {
        match places.iter_mut().find(|place| place.gpu.as_ref().is_some_and(|other| other.name == gpu.name)) {
            Some(same) => *same = judged.clone(),
            None => places.push(judged.clone()),
        }
    }
    let row = |facts: &Facts| {
        let (has_work, _) = facts.stack.files().doubts.during(|| {
            let kernels = facts.kernels();
            let compiles = facts.compilers().iter().any(|it| it.has_cuda_compiler());
            kernels.used().next().is_some() || !kernels.unread.is_empty() || compiles
        });
        let gpus = places.iter().filter_map(|place| Some(cell(facts, place, place.gpu.as_ref()?)));
        has_work.then(|| RunsOn { environment: facts.stack.name.clone(), gpus: gpus.collect() })
    };
    all_facts.iter().filter_map(row).collect()
}

/// How it runs, the package that decides it, and why.
type Reason = (Runs, Option<String>, String);

fn cell(facts: &Facts, place: &Place, gpu: &Gpu) -> OnGpu {
    let own = &facts.stack.mounted.view.machine.architecture;
    let needs_architecture = place.architecture.clone().filter(|wanted| wanted != own);
    let ((mut reasons, oldest_driver), doubts) = facts.stack.files().doubts.during(|| match needs_architecture {
        Some(_) => (vec![(Runs::No, None, format!("the image is for {own}"))], None),
        None => reasons(facts, gpu),
    });
    reasons.extend(doubts.into_iter().map(|doubt| (Runs::Unknown, None, doubt.why)));
    let (runs, package, why) = match reasons.into_iter().min_by_key(|(runs, ..)| *runs) {
        Some((runs, package, why)) => (runs, package, Some(why)),
        None => (Runs::Yes, None, None),
    };
    let oldest_driver = oldest_driver.filter(|_| gpu.capability.as_ref().is_some_and(|it| it.is_nvidias()));
    OnGpu { gpu: gpu.name.clone(), runs, package, why, needs_architecture, oldest_driver }
}

fn reasons(facts: &Facts, gpu: &Gpu) -> (Vec<Reason>, Option<OldestDriver>) {
    let kernels = facts.kernels();
    facts.stack.files().doubts.raise_all(&kernels.unread);
    let limits = limits(&facts.stack, kernels, gpu);
    let is_all_of_it = limits.len() == kernels.used().count();
    let of_limit = |limit: &Limit| {
        let runs = match limit.lack {
            Lack::MachineCode(_) if limit.file.role == Role::Main || is_all_of_it => Runs::Jit,
            Lack::MachineCode(_) => return None,
            _ if limit.is_fatal() || is_all_of_it && limit.is_whole => Runs::No,
            Lack::OtherVendor => return None,
            _ => Runs::Partly,
        };
        Some((runs, Some(limit.package.name.clone()), limit_in_words(limit, "it")))
    };
    let mut reasons: Vec<Reason> = limits.iter().filter_map(of_limit).collect();
    let shop = Workshop::of(&facts.stack, facts.packages());
    let serving = facts.compilers().iter().filter(|it| gpu.capability.as_ref().is_some_and(|gpu| it.serves(gpu)));
    for installed in serving.filter(|it| it.usage >= Use::Possible) {
        let runs = if installed.usage == Use::Possible { Runs::Partly } else { Runs::No };
        let message = shop.and_then(|shop| too_old_compiler(shop, installed, gpu, "it")?.message);
        reasons.extend(message.map(|why| (runs, Some(installed.name().to_lowercase()), why)));
    }
    let (oldest, unmet) = oldest_driver(facts, &limits, gpu).unzip();
    reasons.extend(unmet.flatten());
    (reasons, oldest)
}

/// With a reason if the place's driver cannot run the CUDA release at all.
fn oldest_driver(facts: &Facts, limits: &[Limit], gpu: &Gpu) -> Option<(OldestDriver, Option<Reason>)> {
    let latest = cuda_needs(facts.kernels()).min_by_key(|(cuda, _)| std::cmp::Reverse(*cuda));
    let for_cuda = latest.and_then(|(cuda, package)| {
        let version = PLATFORMS.driver.oldest_for_cuda.get(&cuda.to_string())?;
        Some((Branch { number: version.major(), is_later: false }, version.to_string(), package))
    });
    let for_ptx = limits.iter().filter_map(|limit| match limit.lack {
        Lack::MachineCode(isa) | Lack::Driver(isa, _) if limit.package.role() >= Role::Loaded => {
            let branch = Branch::for_ptx(isa);
            Some((branch, branch.number.to_string(), limit.package))
        }
        _ => None,
    });
    let (branch, version, package) = for_ptx.chain(for_cuda).max_by_key(|(branch, ..)| *branch)?;
    let unmet =
        latest.filter(|_| gpu.capability.as_ref().is_some_and(|it| it.is_nvidias())).and_then(|(cuda, package)| {
            Shortfall::of(&facts.stack.mounted, cuda, || facts.stack.start.process.clone())?;
            let runs = if package.role() == Role::Main { Runs::No } else { Runs::Partly };
            Some((
                runs,
                Some(package.name.clone()),
                format!("{} is built for CUDA {cuda}, which the driver cannot run", package.label),
            ))
        });
    Some((OldestDriver { version, must_be_later: branch.is_later, package: package.label.clone() }, unmet))
}
