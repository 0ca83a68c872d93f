//! Checks on versions: pins, advisories, hardware floors, and wheels that do not fit together.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::context::Context;
use super::packages::{pinned_package, pins_a_package};
use super::question::Case;
use super::scope::Scope;
use super::verdict::Verdict;
use crate::base::path;
use crate::base::text::listed;
use crate::base::version::{Range, Version};
use crate::inventory::{Component, Package};
use crate::nccl::{Nccl, NcclLibrary};
use crate::policy::evidence::{Evidence, how_found, installed_in};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::python::Collision;
use crate::target::Pin;

/// A component's version as a stack has it, from a file that loads or from a package with no library.
struct Copy {
    version: Option<Version>,
    path: String,
    evidence: Evidence,
}

fn live(context: &Context, component: &Component) -> Vec<Copy> {
    let mut copies: Vec<Copy> = Vec::new();
    for installed in context.live(component) {
        let find = || context.nccl().and_then(|nccl| nccl.objects().find(|object| object.path == installed.path));
        let (object, _) = context.files().doubts.during(find);
        let loaded = object.map(|object| {
            Evidence::line(format!("{installed} is {}", how_found(context.mounted, &object.request, &installed.path)))
        });
        if copies.iter().all(|known| known.version != installed.version) {
            copies.push(Copy {
                evidence: loaded.unwrap_or_else(|| installed_in(context.mounted, &installed)),
                version: installed.version,
                path: installed.path,
            });
        }
    }
    if copies.is_empty() && component.collectives.is_none() {
        let package = context.facts().and_then(|facts| facts.stack.python.as_ref()?.package(component));
        copies.extend(package.map(of_package));
    }
    copies
}

fn of_package(package: &Package) -> Copy {
    Copy {
        version: package.version.clone(),
        path: package.info.clone(),
        evidence: Evidence::line(format!("the package is {}", package.info)),
    }
}

/// Whether or not anything loads them.
fn present(context: &Context, component: &Component) -> Vec<Copy> {
    let inventory = &context.mounted.inventory;
    let files = inventory.of(&component.name).map(|it| Copy {
        version: it.version.clone(),
        path: it.path.clone(),
        evidence: installed_in(context.mounted, it),
    });
    files
        .chain(
            inventory
                .pythons
                .iter()
                .filter_map(|python| python.package(component))
                .filter(|_| component.collectives.is_none())
                .map(of_package),
        )
        .collect()
}

/// A recognised component. With the name alone, the image must have it.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ComponentIs {
    #[schemars(with = "String")]
    pub name: Spanned<String>,
    /// Of the copy that loads. If none loads, of every copy in the image.
    version: Option<Range>,
    /// Whether the stack must have it loaded, or must not.
    loaded: Option<bool>,
}

impl ComponentIs {
    pub fn scope(&self) -> Scope {
        if self.version.is_some() || self.loaded.is_some() { Scope::NcclStack } else { Scope::Image }
    }

    pub fn verdict(&self, context: &Context) -> Verdict {
        let Ok(component) = Component::named(self.name.get_ref()) else { return Verdict::NotApplicable };
        let name = &component.name;
        let is_loaded = || context.nccl().is_some_and(|nccl| !nccl.loaded(name).is_empty());
        let mut copies =
            if self.version.is_some() || self.loaded.is_some() { live(context, component) } else { Vec::new() };
        if self.loaded.is_some() && !is_loaded() {
            return Verdict::holds(
                self.loaded == Some(false),
                Observation::fact(name, format!("{} is not loaded", component.title())),
            );
        } else if copies.is_empty() {
            copies = present(context, component);
        }
        if copies.is_empty() {
            return Verdict::holds(
                false,
                Observation::fact(name, format!("{} is not in the image", component.title())),
            );
        }
        Verdict::all(copies.into_iter().map(|copy| {
            let observation =
                Observation { key: name.clone(), ..Observation::default() }.lines([copy.evidence]).at(&copy.path);
            match (&self.version, copy.version) {
                (Some(_), None) => Verdict::Unknown(observation.line("its version cannot be read")),
                (range, version) => Verdict::holds(
                    self.loaded != Some(false)
                        && range.as_ref().zip(version).is_none_or(|(range, version)| range.contains(&version)),
                    observation,
                ),
            }
        }))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Versions {
    /// The copies that load are within their pins.
    PinsHold,
    /// No advisory applies to them.
    NoAdvisory,
    /// They support the target's GPU.
    SupportGpu,
    /// No two wheels install the same library file.
    WheelsApart,
    /// NCCL is built for its framework's CUDA major version.
    SameCuda,
}

impl Versions {
    pub fn verdict(self, context: &Context) -> Verdict {
        match self {
            Self::PinsHold => Verdict::all(
                context
                    .pins
                    .iter()
                    .map(|pin| if pins_a_package(pin) { pinned_package(context, pin) } else { pinned(context, pin) }),
            ),
            Self::NoAdvisory => Verdict::faults(Some(context.each(Component::all(), |it| advisories(context, it)))),
            Self::SupportGpu => Verdict::faults(
                context
                    .mounted
                    .scenario
                    .place
                    .gpu
                    .as_ref()
                    .map(|gpu| context.each(&gpu.needs, |pin| too_old(context, pin, &gpu.name))),
            ),
            Self::WheelsApart => Verdict::faults(
                context
                    .facts()
                    .filter(|it| it.stack.python.is_some())
                    .map(|it| it.collisions().iter().map(describe_collision)),
            ),
            Self::SameCuda => Verdict::faults(context.nccl().map(|nccl| other_cuda(context, nccl))),
        }
    }
}

fn pinned(context: &Context, pin: &Pin) -> Verdict {
    let Ok(component) = Component::named(&pin.component) else { return Verdict::NotApplicable };
    let title = component.title();
    let mut copies = live(context, component);
    if copies.is_empty() {
        // It is enough that some stack has it.
        if context.each_in(Scope::NcclStack).any(|other| other.nccl().is_some() && !live(&other, component).is_empty())
        {
            return Verdict::NotApplicable;
        }
        copies = present(context, component);
        let fits = |copy: &Copy| copy.version.as_ref().is_some_and(|version| pin.range.contains(version));
        if copies.is_empty() || copies.iter().any(fits) && !copies.iter().all(fits) {
            let state =
                if copies.is_empty() { "the image does not have it" } else { "no stack loads any of its copies" };
            return Verdict::Unknown(Observation::new(
                &pin.component,
                format!("{title} is pinned to {}, and {state}", pin.range),
            ));
        }
    }
    Verdict::all(copies.into_iter().map(|copy| {
        let about =
            |message: String| Observation::new(&pin.component, message).at(&copy.path).lines([copy.evidence.clone()]);
        let Some(version) = &copy.version else {
            return Verdict::Unknown(about(format!(
                "{title} is pinned to {}, and its version cannot be read",
                pin.range
            )));
        };
        let wanted = context
            .mounted
            .inventory
            .of(&pin.component)
            .find(|other| other.is(&pin.range))
            .map(|other| installed_in(context.mounted, other));
        Verdict::holds(
            pin.range.contains(version),
            about(format!("{title} {version} breaks the pin {pin}")).lines(wanted).hint(FixHint::Version(pin.clone())),
        )
    }))
}

fn too_old(context: &Context, pin: &Pin, gpu: &str) -> Option<Observation> {
    let component = Component::named(&pin.component).ok()?;
    let copy = live(context, component)
        .into_iter()
        .find(|copy| copy.version.as_ref().is_some_and(|version| !pin.range.contains(version)))?;
    let message = format!("{} {} is too old for {gpu}, which needs {pin}", component.title(), copy.version?);
    Some(
        Observation::new(&pin.component, message)
            .at(&copy.path)
            .lines([copy.evidence])
            .hint(FixHint::Version(pin.clone())),
    )
}

/// One finding for a component, however many advisories apply. It has no cure: an advisory alone never changes a
/// version.
fn advisories(context: &Context, component: &Component) -> Option<Observation> {
    let mut known =
        context.advisories.iter().filter(|advisory| *advisory.component.get_ref() == component.name).peekable();
    known.peek()?;
    // With no stack to load them, what the image has is all there is to go by.
    let copies = Some(live(context, component))
        .filter(|copies| !copies.is_empty() || context.nccl_stacks().next().is_some())
        .unwrap_or_else(|| present(context, component));
    let copy = copies.into_iter().find(|copy| copy.version.is_some())?;
    let version = copy.version.as_ref()?;
    let is_vendors = component.vendor_suffixes.iter().any(|suffix| version.as_str().contains(suffix));
    let known = known.filter(|advisory| advisory.vendor_builds || !is_vendors);
    let mut applying = Vec::new();
    let mut unsure = Vec::new();
    for advisory in known.filter(|advisory| advisory.versions.contains(version)) {
        let applies =
            || advisory.when.as_ref().is_none_or(|when| matches!(when.verdict(Case::Image(context)), Verdict::Pass(_)));
        match context.files().doubts.during(applies) {
            (true, doubts) if doubts.is_empty() => applying.push(advisory),
            (true, doubts) => unsure.push((advisory, doubts)),
            (false, doubts) => context.aside.raise_all(&doubts),
        }
    }
    // One that may apply does not cast doubt on those that do.
    let is_sure = !applying.is_empty();
    for (advisory, doubts) in unsure {
        if is_sure { &context.aside } else { &context.files().doubts }.raise_all(&doubts);
        applying.extend((!is_sure).then_some(advisory));
    }
    applying.sort_by_key(|advisory| std::cmp::Reverse(advisory.severity.unwrap_or(Severity::Error)));
    let worst = applying.first()?;
    let fixed = worst.fixed.as_ref().map(|fixed| format!("; {fixed}")).unwrap_or_default();
    let mut observation =
        Observation::new(&component.name, format!("{} {version}: {}", component.title(), worst.effect)).at(&copy.path);
    observation = observation.line(format!("{}{fixed}: {}", worst.certainty.words(), worst.source));
    observation.at_most = worst.severity;
    Some(
        observation.lines(
            applying[1..].iter().map(|other| Evidence::line(format!("also: {} ({})", other.effect, other.source))),
        ),
    )
}

fn describe_collision(Collision { wheels, files, on_disk }: &Collision) -> Observation {
    let message = format!("{} install the same files, and the last one won", wheels.join(" and "));
    Observation::new(path::file_name(&files[0]), message)
        .at(&files[0])
        .line(listed(files, 1))
        .lines(on_disk.iter().map(|version| Evidence::line(format!("the file that is there is {version}"))))
}

fn other_cuda(context: &Context, nccl: &Nccl) -> Option<Observation> {
    let library = &nccl.library.as_ref()?.installed;
    let own = NcclLibrary::cuda(&library.elf)?;
    let framework = nccl.framework_cuda()?;
    let message = format!(
        "{library} is built for CUDA {}, and {} for CUDA {}",
        own.major(),
        path::file_name(&nccl.root.request.name),
        framework.major()
    );
    (own.major() != framework.major()).then(|| {
        Observation::new(&library.component.name, message)
            .at(&library.path)
            .lines([installed_in(context.mounted, library)])
    })
}
