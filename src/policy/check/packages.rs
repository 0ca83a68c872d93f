//! Checks on the versions of any Python or conda package: pins, and the check `package`.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::Invalid;
use super::context::Context;
use super::scope::Scope;
use super::verdict::Verdict;
use crate::base::text::nearest;
use crate::inventory::Component;
use crate::policy::observation::Observation;
use crate::python::PackageRange;
use crate::target::Pin;

/// A Python or conda package of the environment. With the name alone, it must be installed.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PackageIs {
    name: String,
    /// A range as PEP 440 defines them, such as `>=2,<3` or `==2.11.*`.
    #[schemars(with = "Option<String>")]
    version: Option<Spanned<String>>,
}

impl PackageIs {
    pub fn validate(&self) -> Result<(), Invalid> {
        let parse =
            |text: &Spanned<String>| PackageRange::parse(text.get_ref()).map_err(|fault| (Some(text.span()), fault));
        self.version.iter().try_for_each(|text| parse(text).map(drop))
    }

    pub fn verdict(&self, context: &Context) -> Verdict {
        let Some(facts) = context.facts().filter(|facts| facts.stack.python.is_some()) else {
            return Verdict::NotApplicable;
        };
        let name = &self.name;
        let Some(version) = facts.packages().version_of(name) else {
            return Verdict::holds(false, Observation::fact(name, format!("{name} is not installed")));
        };
        let fact = Observation::fact(name, format!("{name} {version} is installed"));
        let range = self.version.as_ref().and_then(|text| PackageRange::parse(text.get_ref()).ok());
        match range.map_or(Some(true), |range| range.contains(version)) {
            Some(holds) => Verdict::holds(holds, fact),
            None => Verdict::Unknown(fact.line("that is no version of PEP 440")),
        }
    }
}

/// A component's pin keeps its own meaning, unless it names a wheel's local version, as `torch==2.9.0+cu128` does.
pub fn pins_a_package(pin: &Pin) -> bool {
    Component::named(&pin.component).map_or(true, |component| {
        pin.range.to_string().contains('+') && component.packages.iter().any(|glob| glob.as_str() == pin.component)
    })
}

pub fn validate_pin(pin: &Pin) -> Result<(), String> {
    if !pin.component.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Err(format!("{:?} is no name of a component or a package", pin.component));
    }
    // Any name may be a package's, but not one that only has a component's letters in another order or number.
    let letters = |name: &str| name.chars().collect::<BTreeSet<char>>();
    let is_slip = |it: &Component| {
        it.name.len() > 3
            && letters(&it.name) == letters(&pin.component)
            && strsim::osa_distance(&it.name, &pin.component) == 1
    };
    if Component::all().iter().any(is_slip) {
        return Component::named(&pin.component).map(drop);
    }
    if pins_a_package(pin) { PackageRange::parse(&pin.range.to_string()).map(drop) } else { Ok(()) }
}

/// Pins are asked about for each stack with NCCL. The first time answers for every environment.
pub fn pinned_package(context: &Context, pin: &Pin) -> Verdict {
    let is_first = context.each_in(Scope::NcclStack).next().is_some_and(|first| first.current == context.current);
    let Some(range) = PackageRange::parse(&pin.range.to_string()).ok().filter(|_| is_first) else {
        return Verdict::NotApplicable;
    };
    let name = &pin.component;
    let versions =
        context.all_facts.iter().enumerate().filter_map(|(at, facts)| Some((at, facts.packages().version_of(name)?)));
    let judge = |(at, version): (usize, &str)| {
        let about = |message: String| Observation { stack: Some(at), ..Observation::new(name, message) };
        let place = format!("it is installed in {}", context.all_facts[at].stack.name);
        match range.contains(version) {
            Some(holds) => Verdict::holds(holds, about(format!("{name} {version} breaks the pin {pin}")).line(place)),
            None => Verdict::Unknown(about(format!(
                "{name} is pinned to {}, and {version:?} is no version of PEP 440",
                pin.range
            ))),
        }
    };
    match Verdict::all(versions.map(judge)) {
        Verdict::NotApplicable => {
            let near = nearest(name, Component::all().iter().map(|it| it.name.as_str()))
                .filter(|(_, edits)| (1..=2).contains(edits));
            let observation =
                Observation::new(name, format!("{name} is pinned to {}, and the image does not have it", pin.range));
            Verdict::Unknown(
                near.into_iter().fold(observation, |it, (near, _)| it.line(format!("the nearest component is {near}"))),
            )
        }
        verdict => verdict,
    }
}
