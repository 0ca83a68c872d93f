//! Wording the failures of compiled modules: one finding for each cause, with the package that would mend it.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::context::Context;
use crate::base::path;
use crate::base::text::{counted, in_words, listed, shortened};
use crate::loader::{Fault, Load};
use crate::policy::evidence::{Evidence, describe_fault};
use crate::policy::facts::Facts;
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::python::{Cause, Harm, Module, Supplier, Unmet};

/// The modules that fail for one reason. The worst is first.
pub struct Breakage<'a> {
    pub key: String,
    pub cause: &'a Cause,
    pub modules: Vec<&'a Module>,
    harm: Harm,
}

impl<'a> Breakage<'a> {
    pub fn all(facts: &'a Facts) -> Vec<Self> {
        let mut failing: Vec<_> = facts.imports().failing().collect();
        failing.sort_by_key(|(module, _, harm)| (!module.doubts.is_empty(), *harm));
        let mut breakages = BTreeMap::<String, Self>::new();
        for (module, cause, harm) in failing {
            let key = match cause {
                Cause::OtherPython(version) => format!("python{version}"),
                Cause::Library(name) => Supplier::of(name).and_then(|it| it.wheel.as_ref()).unwrap_or(name).clone(),
                Cause::Version(name) | Cause::Symbols(name) | Cause::Shadowed(name) => name.clone(),
            };
            breakages.entry(key.clone()).or_insert(Self { key, cause, modules: Vec::new(), harm }).modules.push(module);
        }
        breakages.into_values().collect()
    }

    fn load(&self) -> Option<&'a Load> {
        self.modules[0].load.as_ref()
    }

    /// The rules on NCCL's stack came first, and baselines know their findings.
    pub fn is_told_for_nccl(&self, context: &Context) -> bool {
        let words = |load: &Load| {
            load.faults.first().map(|fault| match fault {
                Fault::Unloadable(search) => search.name.clone(),
                Fault::Version { object, .. } | Fault::Symbols { object, .. } => object.clone(),
            })
        };
        let root = context.nccl().and_then(|nccl| words(nccl.root.guess()));
        root.is_some() && root == self.load().and_then(words)
    }

    /// Whether meeting this requirement would mend it.
    pub fn stems_from(&self, unmet: &Unmet) -> bool {
        match self.cause {
            Cause::Library(name) => Supplier::of(name).is_some_and(|it| {
                // A build for another torch is often one for another CUDA too.
                let is_for_other_torch = unmet.name == "torch" && unmet.by == self.modules[0].package;
                it.is_package(&unmet.name) || it.wheel.is_some() && is_for_other_torch
            }),
            Cause::Symbols(supplier) => *supplier == unmet.name && self.modules.iter().any(|it| it.package == unmet.by),
            Cause::OtherPython(_) | Cause::Version(_) | Cause::Shadowed(_) => false,
        }
    }

    /// `torchvision 0.28.0 and torchaudio 2.8.0`
    pub fn packages(&self, facts: &Facts) -> String {
        let names: IndexSet<&String> = self.modules.iter().map(|module| &module.package).collect();
        in_words(names.into_iter().map(|name| facts.packages().label(name)), 3)
    }

    /// With the evidence, and without a remedy.
    pub fn observation(&self, context: &Context, message: String) -> Observation {
        let first = self.modules[0];
        let others = self.modules.len() - 1;
        let file = Evidence::line(format!("the module is {}", context.files().with_origin(&first.path)));
        let details = match self.load().map(|load| (load, &load.faults[0])) {
            Some((_, Fault::Symbols { object, names })) => {
                let names = listed(names.iter().map(|name| demangled(name)), 2);
                vec![Evidence::line(format!("{} needs {names}, which nothing that loads has", path::file_name(object)))]
            }
            Some((load, _)) => describe_fault(context.mounted, load),
            None => Vec::new(),
        };
        let more = (others > 0)
            .then(|| Evidence::line(format!("it has the same cause in {}", counted(others, "more module"))));
        let observation = Observation { doubts: first.doubts.clone(), ..Observation::new(&self.key, message) };
        observation
            .at(&first.path)
            .lines([file])
            .lines(details)
            .lines(more)
            .at_most(Severity::Warning, self.harm > Harm::Breaks)
    }

    pub fn describe(&self, context: &Context, facts: &Facts) -> Observation {
        let packages = facts.packages();
        let first = self.modules[0];
        let unmet = facts.requirements().unmet.iter().find(|unmet| self.stems_from(unmet));
        let own = || {
            quoted(
                &packages
                    .version_of(&first.package)
                    .map_or_else(|| first.package.clone(), |it| format!("{}=={it}", first.package)),
            )
        };
        let reinstall = || Some(format!("pip install --force-reinstall --no-deps {}", own()));
        let (cause, remedy) = match (self.cause, self.load().map(|load| &load.faults[0])) {
            (Cause::OtherPython(version), _) => {
                let ours = packages.python_version.as_deref().unwrap_or_default();
                (format!("it is built for Python {version}, and the environment has Python {ours}"), reinstall())
            }
            (Cause::Library(name), Some(Fault::Unloadable(search)))
                if search.decisive().is_some() || search.name.contains('/') =>
            {
                (format!("{name} is damaged, or built for another machine"), reinstall())
            }
            (Cause::Library(name), _) => {
                let supplier = Supplier::of(name);
                let is_recorded = packages.owners.keys().any(|file| path::file_name(file) == name);
                let remedy = match (
                    unmet,
                    supplier.and_then(|it| it.wheel.as_ref()),
                    supplier.and_then(|it| it.debian.as_ref()),
                ) {
                    (Some(Unmet { by, name, installed: Some(version), .. }), ..) if name == "torch" => {
                        Some(refit(by, name, version))
                    }
                    (Some(unmet), ..) => Some(install(unmet)),
                    (None, Some(wheel), _) => Some(format!(
                        "Install the release of {wheel} that has {name}, or a build of {} for the one that you have.",
                        first.package
                    )),
                    (None, None, _) if is_recorded => reinstall(),
                    (None, None, debian) => debian.map(|package| format!("apt-get install {package}")),
                };
                (format!("{name} is missing"), remedy)
            }
            (Cause::Version(name), Some(Fault::Version { version, .. })) => {
                let remedy = format!(
                    "Use a base image whose {name} has {version}, or a build of {} for this one.",
                    first.package
                );
                (format!("it needs {version}, which the image's {name} lacks"), Some(remedy))
            }
            (Cause::Symbols(supplier), _) if supplier == "python" => {
                ("it needs a symbol that this Python lacks".into(), reinstall())
            }
            (Cause::Symbols(supplier), _) if *supplier != first.package => {
                let remedy = match unmet {
                    Some(_) => refit(&first.package, supplier, packages.version_of(supplier).unwrap_or("*")),
                    None => {
                        format!("Install the build of {} that is made for {}.", first.package, packages.label(supplier))
                    }
                };
                (format!("it is built for another {supplier} than {}", packages.label(supplier)), Some(remedy))
            }
            _ => ("a symbol that it needs is undefined".into(), reinstall()),
        };
        let message = format!("a compiled module of {} does not load: {cause}", self.packages(facts));
        let hint =
            if matches!(self.cause, Cause::OtherPython(_)) { FixHint::None } else { FixHint::Open(first.path.clone()) };
        self.observation(context, message).lines(unmet.map(|it| Evidence::line(stated(it)))).remedy(remedy).hint(hint)
    }
}

/// The requirement whose package would have brought a missing library.
pub fn unmet_for<'a>(facts: &'a Facts, library: &str) -> Option<&'a Unmet> {
    let supplier = Supplier::of(path::file_name(library))?;
    let requirements = facts.stack.files().doubts.during(|| facts.requirements()).0;
    requirements.unmet.iter().find(|unmet| supplier.is_package(&unmet.name))
}

fn demangled(name: &str) -> String {
    let readable =
        cpp_demangle::Symbol::new(name).ok().filter(|_| name.starts_with("_Z")).and_then(|it| it.demangle().ok());
    shortened(readable.as_deref().unwrap_or(name), 200)
}

/// Names and versions come from the image, and the line may be pasted into a shell.
fn quoted(word: &str) -> String {
    shlex::try_quote(word.trim_start_matches('-')).unwrap_or_default().into_owned()
}

/// With the other package held, pip picks the release of `package` that fits it.
fn refit(package: &str, other: &str, version: &str) -> String {
    format!("pip install {} {}", quoted(package), quoted(&format!("{other}=={version}")))
}

pub fn install(unmet: &Unmet) -> String {
    format!(
        "{} install {}",
        if unmet.is_condas { "conda" } else { "pip" },
        quoted(&format!("{}{}", unmet.name, unmet.range))
    )
}

/// `jax needs jaxlib>=0.10.1, and 0.7.2 is installed`
pub fn stated(Unmet { by, name, range, installed, .. }: &Unmet) -> String {
    format!("{by} needs {name}{range}, and {} is installed", installed.as_deref().unwrap_or("none"))
}
