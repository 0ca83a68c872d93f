//! Loading rule files, built in and users' own, into one policy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::action::{Action, Fix};
use super::check::{Advisory, Case, Check, Subject, Verdict, validate_pin};
use super::finding::Finding;
use super::hint::FixHint;
use super::observation::Observation;
use super::rule::Rule;
use crate::base::path::clean;
use crate::base::text::unknown_name;
use crate::base::toml_file::TomlFile;
use crate::inventory::Component;
use crate::target::{PLATFORMS, Pin, Target, Targets};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$((concat!("rules/", $name, ".toml"), include_str!(concat!("../../rules/", $name, ".toml")))),*]
    };
}

const BUILT_IN: [(&str, &str); 15] = built_in!(
    "targets",
    "book/plugins",
    "book/fabrics",
    "book/loading",
    "book/python",
    "book/gpu",
    "book/versions",
    "book/variables",
    "book/ucc",
    "book/driver",
    "book/pods",
    "book/hosts",
    "book/logs",
    "book/upkeep",
    "advisories"
);

/// An imglint rule file. It may hold rules, targets and advisories.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleFile {
    /// The version of this format. The default is 1.
    #[serde(rename = "schema")]
    #[schemars(with = "Option<u32>")]
    _schema: Option<u32>,
    #[serde(default)]
    rule: Vec<Rule>,
    #[serde(default)]
    target: Vec<Target>,
    #[serde(default)]
    advisory: Vec<Advisory>,
}

#[derive(Default)]
pub struct Policy {
    /// In the order of the files, which is the order of findings of one severity.
    pub rules: Vec<Arc<Rule>>,
    /// Switched off by the config file.
    pub disabled: Vec<String>,
    pub advisories: Vec<Advisory>,
    pub targets: Targets,
    pub pins: Vec<Pin>,
    /// Of every file that it was loaded from.
    pub fingerprint: u64,
}

/// Read first and alone, so that a newer file is refused for its version and not for a key that we do not know.
pub(super) fn parse_versioned<T: serde::de::DeserializeOwned>(file: &TomlFile) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        schema: Option<Spanned<u32>>,
    }
    match file.parse::<Versioned>()?.schema.filter(|schema| *schema.get_ref() != SCHEMA) {
        Some(schema) => Err(file.error(
            schema.span(),
            &format!("this imglint reads schema {SCHEMA}; a later one may read schema {}", schema.get_ref()),
        )),
        None => file.parse(),
    }
}

impl Policy {
    /// The built-in files, then those at `paths`. A folder stands for its `.toml` files. Returns each path's targets
    /// too.
    pub fn load(paths: &[PathBuf]) -> Result<(Self, Vec<Vec<String>>)> {
        let mut files = Vec::new();
        for (name, text) in BUILT_IN {
            let file = TomlFile::new(name, text);
            files.push((file.parse::<RuleFile>()?, file));
        }
        let (mut seen, mut defined) = (Vec::<(PathBuf, Vec<String>)>::new(), Vec::new());
        for path in paths {
            let mut names = Vec::new();
            for path in toml_files(path)? {
                let real = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
                if seen.iter().all(|(known, _)| *known != real) {
                    let file = TomlFile::read(&path)?;
                    let parsed: RuleFile = parse_versioned(&file)?;
                    let is_empty = parsed.rule.is_empty() && parsed.target.is_empty() && parsed.advisory.is_empty();
                    ensure!(!is_empty, "{} holds no [[rule]], [[target]] or [[advisory]]", file.name);
                    seen.push((
                        real.clone(),
                        parsed.target.iter().map(|target| target.name.get_ref().clone()).collect(),
                    ));
                    files.push((parsed, file));
                }
                names.extend(seen.iter().filter(|(known, _)| *known == real).flat_map(|(_, targets)| targets.clone()));
            }
            defined.push(names);
        }
        let mut policy = Self::default();
        files.iter().flat_map(|(parsed, _)| &parsed.target).for_each(|target| policy.targets.add(target.clone()));
        let ids: Vec<String> =
            files.iter().flat_map(|(parsed, _)| &parsed.rule).map(|rule| rule.id().to_owned()).collect();
        for (at, (parsed, file)) in files.into_iter().enumerate() {
            policy.add(parsed, &file, &ids, at < BUILT_IN.len())?;
        }
        Ok((policy, defined))
    }

    fn add(&mut self, parsed: RuleFile, file: &TomlFile, ids: &[String], is_built_in: bool) -> Result<()> {
        self.fingerprint = file.hash_onto(self.fingerprint);
        let at = |name: &Spanned<String>, message: String| file.error(name.span(), &message);
        let validate = |check: &Check, subject: Subject, owner: &Spanned<String>| {
            check
                .validate(subject, &self.targets, 0)
                .map_err(|(span, message)| file.error(span.unwrap_or(owner.span()), &message))
        };
        for target in &parsed.target {
            target
                .implies
                .iter()
                .try_for_each(|name| self.targets.get(name.get_ref()).map(drop).map_err(|unknown| at(name, unknown)))?;
            let known: Vec<&str> = PLATFORMS.machine.iter().map(|it| it.architecture.as_str()).collect();
            if let Some(name) = target.architecture.as_ref().filter(|it| !known.contains(&it.get_ref().as_str())) {
                return Err(at(name, unknown_name("architecture", name.get_ref(), known)));
            }
            let of_gpu = target.gpu.iter().flat_map(|gpu| &gpu.needs);
            let needs = of_gpu.chain(target.instance.iter().flat_map(|it| &it.needs)).map(|pin| &pin.component);
            let mut components = needs
                .chain(target.fabric.iter().flat_map(|fabric| &fabric.plugins))
                .chain(target.library.iter().flat_map(|library| &library.component));
            components
                .try_for_each(|name| Component::named(name).map(drop).map_err(|unknown| at(&target.name, unknown)))?;
        }
        for advisory in &parsed.advisory {
            Component::named(advisory.component.get_ref()).map_err(|unknown| at(&advisory.component, unknown))?;
            advisory.when.iter().try_for_each(|when| validate(when, Subject::Image, &advisory.component))?;
            ensure!(
                !advisory.when.as_ref().is_some_and(Check::asks_for_advisories),
                at(&advisory.component, "an advisory cannot depend on advisories".into())
            );
        }
        let mut rules = Vec::new();
        for mut rule in parsed.rule {
            let (id, is_plain) = (rule.id(), |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c));
            ensure!(
                !id.is_empty() && id.chars().all(is_plain),
                at(&rule.id, format!("the id {id:?} must be letters, digits and hyphens"))
            );
            ensure!(!rule.summary.trim().is_empty(), at(&rule.id, "the rule needs a summary".into()));
            let taken = self.rules.iter().chain(&rules).any(|known: &Arc<Rule>| known.id() == id);
            ensure!(
                !taken,
                at(
                    &rule.id,
                    format!(
                        "there is a rule {id:?} already; [severity] in imglint.toml changes or switches off a rule"
                    )
                )
            );
            rule.when.iter().chain([&rule.require]).try_for_each(|check| validate(check, rule.subject, &rule.id))?;
            if let Some(other) = rule.explains.iter().find(|other| !ids.contains(other.get_ref())) {
                return Err(at(other, unknown_name("rule", other.get_ref(), ids.iter().map(String::as_str))));
            }
            if let Some(path) =
                rule.fix.iter().filter_map(Action::path).find(|path| !path.starts_with('/') || clean(path) == "/")
            {
                return Err(at(&rule.id, format!("the fix's path {path:?} must be absolute, and below /")));
            }
            if let Some(name) =
                rule.fix.iter().filter_map(Action::variable).find(|name| name.is_empty() || !name.chars().all(is_plain))
            {
                return Err(at(&rule.id, format!("the fix's {name:?} is no variable name")));
            }
            rule.place = (!is_built_in).then(|| file.place(&rule.id.span()));
            rule.set = file.name.strip_prefix("rules/book/").filter(|_| is_built_in).map(|it| it.replace(".toml", ""));
            rules.push(Arc::new(rule));
        }
        self.rules.extend(rules);
        self.advisories.extend(parsed.advisory);
        Ok(())
    }

    pub fn rule(&self, id: &str) -> Result<&Arc<Rule>, String> {
        self.rules
            .iter()
            .find(|rule| rule.id() == id)
            .ok_or_else(|| unknown_name("rule", id, self.rules.iter().map(|rule| rule.id())))
    }

    pub fn enabled(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.rules.iter().filter(|rule| !self.disabled.iter().any(|id| id == rule.id()))
    }

    /// Runs the rules of a subject other than `image`. Worst first.
    pub fn findings(&self, case: Case) -> Vec<Finding> {
        let mut findings: Vec<Finding> =
            self.enabled().filter(|rule| rule.subject == case.subject()).flat_map(|rule| rule.run_once(case)).collect();
        findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.unknown));
        findings
    }

    /// They replace earlier pins of their components.
    pub fn pin(&mut self, pins: Vec<Pin>) -> Result<()> {
        pins.iter().try_for_each(|pin| validate_pin(pin).map_err(|fault| anyhow!("in the pin {pin}: {fault}")))?;
        self.pins.retain(|old| pins.iter().all(|new| new.component != old.component));
        self.pins.extend(pins);
        Ok(())
    }
}

fn toml_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = std::fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?.flatten();
    let is_rule_file = |name: &str| name.ends_with(".toml") && !name.starts_with('.') && name != CONFIG_FILE;
    let mut files: Vec<PathBuf> =
        entries.filter(|entry| is_rule_file(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect();
    ensure!(!files.is_empty(), "{} holds no .toml rule file", path.display());
    files.sort();
    Ok(files)
}

impl Rule {
    /// For a subject that has no stacks.
    pub(super) fn run_once(self: &Arc<Self>, case: Case) -> Vec<Finding> {
        let (observations, unknown) = match self.verdict(case) {
            Verdict::Fail(observations) => (observations, false),
            Verdict::Unknown(observation) => (vec![observation], true),
            Verdict::Pass(_) | Verdict::NotApplicable => return Vec::new(),
        };
        let finding = |mut observation: Observation| {
            let fixes = match std::mem::take(&mut observation.hint) {
                _ if !self.fix.is_empty() => vec![Fix::of_rule(self.fix.clone())],
                FixHint::Ready(fixes) => fixes,
                _ => Vec::new(),
            };
            let unknown = unknown || observation.is_unknown;
            Finding { fixes, ..Finding::new(self, observation, unknown) }
        };
        observations.into_iter().map(finding).collect()
    }
}

pub const CONFIG_FILE: &str = "imglint.toml";

/// The version of the rule, target and config formats.
const SCHEMA: u32 = 1;
