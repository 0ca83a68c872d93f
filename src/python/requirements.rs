//! The requirements that an environment's packages state, and that it does not meet.

use std::collections::HashSet;

use pep440_rs::Version;
use pep508_rs::{ExtraName, MarkerEnvironment, Requirement, VersionOrUrl};

use super::data::{DATA, Refuses};
use super::packages::{Packages, allows, normalised};
use super::sources::Reach;
use crate::base::doubt::Doubt;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::text::shortened;
use crate::base::version;
use crate::stack::Stack;

/// The parser's stack grows with a marker's nesting.
const BRACKET_LIMIT: usize = 32;

pub struct Unmet {
    /// The package that states it.
    pub by: String,
    pub name: String,
    /// Such as `>=2,<3`. It may be empty.
    pub range: String,
    pub installed: Option<String>,
    /// Importing `by`, or using it, fails.
    pub breaks: bool,
    pub is_condas: bool,
}

#[derive(Default)]
pub struct Requirements {
    pub unmet: Vec<Unmet>,
    /// Why a requirement could not be judged.
    pub unread: Vec<Doubt>,
}

impl Requirements {
    pub fn of(stack: &Stack, packages: &Packages) -> Self {
        let mut requirements = Self::default();
        if let Some(markers) = markers(stack, packages) {
            requirements.add_wheels(stack, packages, &markers);
        }
        requirements.unmet.extend(out_of_step(packages).chain(unmet_in_conda(packages)));
        requirements
    }

    /// An extra counts only if another package asks for it, since nothing records which ones the user named.
    fn add_wheels(&mut self, stack: &Stack, packages: &Packages, markers: &MarkerEnvironment) {
        let mut pending: Vec<(String, Option<ExtraName>)> =
            packages.wheels.keys().rev().map(|it| (it.clone(), None)).collect();
        let mut seen = HashSet::new();
        while let Some((by, extra)) = pending.pop() {
            let Some(wheel) = packages.wheels.get(&by) else { continue };
            let reach = std::cell::LazyCell::new(|| Reach::of(stack.files(), &wheel.top_packages));
            let is_for_extra =
                |line: &&String| line.split_once(';').is_some_and(|(_, marker)| marker.contains("extra"));
            for line in wheel.requires.iter().filter(|line| is_for_extra(line) == extra.is_some()) {
                let parsed =
                    Some(line).filter(|it| it.matches('(').count() <= BRACKET_LIMIT).and_then(|it| it.parse().ok());
                let Some(requirement): Option<Requirement> = parsed else {
                    let why = format!("{} has a requirement that cannot be read: {}", wheel.info, shortened(line, 100));
                    self.unread.push(Doubt::new(why));
                    continue;
                };
                if !requirement.evaluate_markers(markers, extra.as_slice()) {
                    continue;
                }
                let name = requirement.name.to_string();
                let extras = requirement.extras.iter().map(|extra| (name.clone(), Some(extra.clone())));
                pending.extend(extras.filter(|wanted| seen.insert(wanted.clone())));
                let range = match &requirement.version_or_url {
                    Some(VersionOrUrl::VersionSpecifier(range)) => Some(range),
                    _ => None,
                };
                let installed = packages.version_of(&name);
                let breaks = match (installed.map(str::parse::<Version>), range) {
                    (None, _) => {
                        let module = name.replace('-', "_");
                        if is_importable(stack, packages, &module) {
                            continue;
                        }
                        extra.is_none() && reach.outside.contains(&module)
                    }
                    (Some(Ok(version)), Some(range)) if !allows(range, &version) => match refuses(&by, &name) {
                        Some(Refuses::Outside) => true,
                        Some(Refuses::Older) => range.iter().all(|bound| series(&version) < series(bound.version())),
                        Some(Refuses::Other) | None => false,
                    },
                    _ => continue,
                };
                let range = range.map(|it| it.to_string().replace(' ', "")).unwrap_or_default();
                let installed = installed.map(str::to_owned);
                self.unmet.push(Unmet { by: by.clone(), name, range, installed, breaks, is_condas: false });
            }
        }
    }
}

fn series(version: &Version) -> Vec<u64> {
    version.release().iter().copied().chain([0, 0]).take(2).collect()
}

fn refuses(package: &str, needs: &str) -> Option<Refuses> {
    DATA.in_step.iter().find(|it| it.package.matches(package) && it.needs.matches(needs)).map(|it| it.refuses)
}

/// It may be there without metadata, or from a package of another name, as opencv-python-headless stands for
/// opencv-python.
fn is_importable(stack: &Stack, packages: &Packages, module: &str) -> bool {
    let mut places = packages
        .sites
        .iter()
        .flat_map(|site| ["/__init__.py", ".py"].map(|end| path::join(site, &format!("{module}{end}"))));
    places.any(|file| stack.files().exists(&file))
}

fn out_of_step(packages: &Packages) -> impl Iterator<Item = Unmet> {
    let named = |glob: &'static Glob| packages.wheels.iter().filter(move |(name, _)| glob.matches(name));
    let twins = DATA.in_step.iter().filter(|it| it.refuses == Refuses::Other);
    let pairs =
        twins.flat_map(move |it| named(&it.package).flat_map(move |by| named(&it.needs).map(move |other| (by, other))));
    let release = |version: &str| version.parse::<Version>().ok().map(|it| it.release().to_vec());
    pairs.filter(move |((_, own), (_, other))| release(&own.version) != release(&other.version)).map(
        |((by, own), (name, other))| Unmet {
            by: by.clone(),
            name: name.clone(),
            range: format!("=={}", own.version),
            installed: Some(other.version.clone()),
            breaks: true,
            is_condas: false,
        },
    )
}

/// A line of `depends` is a name, then perhaps versions, then perhaps a glob for the build.
fn unmet_in_conda(packages: &Packages) -> impl Iterator<Item = Unmet> {
    let lines = packages.conda.values().flat_map(|record| record.depends.iter().map(move |line| (record, line)));
    lines.filter_map(|(record, line)| {
        let mut words = line.split_whitespace();
        // Those that start so stand for the machine.
        let name = words.next().filter(|name| !name.starts_with("__"))?;
        let range = words.next().unwrap_or("*");
        let build = words.next().and_then(|glob| Glob::new(glob).ok());
        let installed = packages.conda.get(name);
        let is_met = installed.is_some_and(|it| {
            let within = |range: &str| {
                let both = range
                    .replace(".*", "")
                    .replace('*', "")
                    .parse::<version::Range>()
                    .ok()
                    .zip(version::Version::parse(&it.version));
                both.is_none_or(|(range, version)| range.contains(&version))
            };
            range.split('|').any(within) && build.is_none_or(|glob| glob.matches(&it.build))
        });
        (!is_met && (installed.is_some() || !packages.wheels.contains_key(&normalised(name)))).then(|| Unmet {
            by: record.name.clone(),
            name: name.to_owned(),
            range: line.trim_start()[name.len()..].to_owned(),
            installed: installed.map(|it| it.version.clone()),
            breaks: false,
            is_condas: true,
        })
    })
}

fn markers(stack: &Stack, packages: &Packages) -> Option<MarkerEnvironment> {
    let version = packages.python_version.as_ref()?.trim_end_matches('t');
    // The patch level is not recorded in any one place. Requirements only ever ask for a late enough one.
    let full = format!("{version}.99");
    Some(MarkerEnvironment {
        implementation_name: "cpython".into(),
        implementation_version: full.parse().ok()?,
        os_name: "posix".into(),
        platform_machine: stack.mounted.view.machine.triplet.split('-').next()?.into(),
        platform_python_implementation: "CPython".into(),
        platform_release: String::new(),
        platform_system: "Linux".into(),
        platform_version: String::new(),
        python_full_version: full.parse().ok()?,
        python_version: version.parse().ok()?,
        sys_platform: "linux".into(),
    })
}
