//! Findings that a team has chosen to live with.

use std::collections::BTreeSet;

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::book::Policy;
use super::check::Subject;
use super::finding::Finding;
use super::observation::Observation;
use crate::base::path;

/// Sets the findings of one rule aside. In `image`, `host`, `stack` and `path`, `*` matches any text.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Waiver {
    #[schemars(with = "String")]
    pub rule: Spanned<String>,
    /// The image as it is named on the command line.
    image: Option<String>,
    /// For a rule about nodes: the node's name.
    host: Option<String>,
    stack: Option<String>,
    /// The file that the finding is about, or a folder above it.
    path: Option<String>,
    pub reason: String,
    /// Its last day, such as 2027-03-31, in UTC.
    #[serde(default, deserialize_with = "date")]
    #[schemars(with = "Option<String>")]
    expires: Option<Date>,
}

/// With or without quotes.
fn date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Date>, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let text = value
        .as_str()
        .map(str::to_owned)
        .or(value.as_datetime().map(ToString::to_string))
        .unwrap_or_else(|| value.to_string());
    text.parse().map(Some).map_err(|_| serde::de::Error::custom(format!("{text} is not a date such as 2027-03-31")))
}

fn fits(pattern: Option<&String>, text: &str) -> bool {
    pattern.is_none_or(|pattern| {
        pattern == text || globset::Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(text))
    })
}

impl Waiver {
    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|last| last < jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date())
    }

    fn covers(&self, image: &str, finding: &Finding) -> bool {
        let path_fits = self.path.as_ref().is_none_or(|wanted| {
            finding.path.as_ref().is_some_and(|path| path::is_within(path, wanted) || fits(Some(wanted), path))
        });
        let stack_fits = self.stack.is_none() || finding.stacks.iter().any(|stack| fits(self.stack.as_ref(), stack));
        self.rule.get_ref() == finding.rule.id()
            && fits(self.image.as_ref().or(self.host.as_ref()), image)
            && path_fits
            && stack_fits
    }
}

/// Each with its `file:line`.
#[derive(Default)]
pub struct Waivers(pub(super) Vec<(String, Waiver)>);

impl Waivers {
    /// Takes the waived findings out, and returns them with their reasons. `used` gains the waivers that matched.
    pub fn apply(
        &self,
        image: &str,
        findings: &mut Vec<Finding>,
        used: &mut BTreeSet<usize>,
    ) -> Vec<(Finding, String)> {
        let mut waived = Vec::new();
        for (at, (_, waiver)) in self.0.iter().enumerate().filter(|(_, (_, waiver))| !waiver.has_expired()) {
            findings.retain_mut(|finding| {
                if !waiver.covers(image, finding) {
                    return true;
                }
                used.insert(at);
                let covered;
                (covered, finding.stacks) =
                    finding.stacks.iter().cloned().partition(|stack| fits(waiver.stack.as_ref(), stack));
                waived.push((Finding { stacks: covered, ..finding.clone() }, waiver.reason.clone()));
                !finding.stacks.is_empty()
            });
        }
        waived
    }

    /// A finding for each waiver of this image that has expired, or that matched nothing in the whole run. Each comes
    /// with its waiver's number.
    pub fn upkeep(&self, policy: &Policy, image: &str, used: &BTreeSet<usize>) -> Vec<(usize, Finding)> {
        let finding = |(at, (place, waiver)): (usize, &(String, Waiver))| {
            let rule = waiver.rule.get_ref();
            let (id, message) = match waiver.expires.filter(|_| waiver.has_expired()) {
                Some(last) => ("waiver-expired", format!("the waiver of {rule} expired on {last}")),
                None if !used.contains(&at) => ("waiver-stale", format!("the waiver of {rule} matches no finding")),
                None => return None,
            };
            Some((
                at,
                Finding::new(
                    policy.enabled().find(|rule| rule.id() == id)?,
                    Observation::new(rule, message).line(format!("{place}: {}", waiver.reason)),
                    false,
                ),
            ))
        };
        self.0
            .iter()
            .enumerate()
            .filter(|(_, (_, waiver))| fits(waiver.image.as_ref(), image))
            // One for pods or nodes has had no chance to match.
            .filter(|(_, (_, waiver))| {
                policy.rule(waiver.rule.get_ref()).is_ok_and(|rule| rule.subject == Subject::Image)
            })
            .filter_map(finding)
            .collect()
    }
}
