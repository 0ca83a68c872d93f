//! Dotted versions such as `2.27.5` or `1.22.0amzn4.0`, and ranges of them.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use super::pattern::string_schema;

/// Compared by its leading numbers. What follows them is kept for display.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Version {
    numbers: Vec<u64>,
    text: String,
}

string_schema!(Version, "A dotted version, such as `2.27.5`.");

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let numbers: Vec<u64> = text[..end].split('.').map_while(|part| part.parse().ok()).collect();
        (!numbers.is_empty()).then(|| Self { numbers, text: text.to_owned() })
    }

    pub fn major(&self) -> u64 {
        self.numbers[0]
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    fn compare_first(&self, other: &Self, parts: usize) -> Ordering {
        let part = |version: &Self, at: usize| version.numbers.get(at).copied().unwrap_or(0);
        (0..parts).map(|at| part(self, at)).cmp((0..parts).map(|at| part(other, at)))
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.compare_first(other, self.numbers.len().max(other.numbers.len()))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("{text:?} is not a version such as 2.27.5"))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

/// Bounds joined by commas, all of which must hold. A short bound names a whole series: `2.27` is every 2.27.x.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Range {
    bounds: Vec<(&'static str, Version)>,
    text: String,
}

string_schema!(Range, "A version range, such as `>=2.27.5,<2.30` or `==2.29.7`. `2.27` stands for every 2.27.x.");

impl Range {
    pub fn contains(&self, version: &Version) -> bool {
        self.bounds.iter().all(|(operator, bound)| {
            let order = version.compare_first(bound, bound.numbers.len());
            match *operator {
                "!=" => order.is_ne(),
                "<=" => order.is_le(),
                ">=" => order.is_ge(),
                "<" => order.is_lt(),
                ">" => order.is_gt(),
                "~=" => order.is_ge() && version.compare_first(bound, bound.numbers.len() - 1).is_eq(),
                _ => order.is_eq(),
            }
        })
    }

    /// The same range as pip spells it, given that releases have three parts.
    pub fn for_pip(&self) -> String {
        let bound = |(operator, version): &(&str, Version)| {
            let numbers: Vec<String> = version.numbers.iter().map(u64::to_string).collect();
            let series = if numbers.len() < 3 { ".*" } else { "" };
            match *operator {
                "=" | "" | "==" => format!("=={}{series}", numbers.join(".")),
                "!=" => format!("!={}{series}", numbers.join(".")),
                "<=" | ">" if !series.is_empty() => format!("{operator}{}.9999", numbers.join(".")),
                _ => format!("{operator}{}", numbers.join(".")),
            }
        };
        self.bounds.iter().map(bound).collect::<Vec<_>>().join(",")
    }
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bound = |part: &str| {
            let part = part.trim();
            let operator = ["==", "!=", "<=", ">=", "~=", "<", ">", "=", ""]
                .into_iter()
                .find(|operator| part.starts_with(operator))?;
            let version = part[operator.len()..].trim_start().trim_start_matches('v');
            let version = version.strip_suffix(".*").or(version.strip_suffix(".x")).unwrap_or(version);
            let plain = version.chars().all(|c| c.is_ascii_alphanumeric() || ".+-~".contains(c))
                && version.split('.').all(|part| !part.is_empty());
            Some((operator, Version::parse(version).filter(|_| plain)?))
        };
        let bounds = text.split(',').map(bound).collect::<Option<_>>();
        let bounds =
            bounds.ok_or_else(|| format!("{text:?} is not a version range such as ==2.29.7 or >=2.27.5,<2.30"))?;
        Ok(Self { bounds, text: text.split_whitespace().collect() })
    }
}

impl TryFrom<String> for Range {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Range {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(range: &str, version: &str) -> bool {
        range.parse::<Range>().unwrap().contains(&Version::parse(version).unwrap())
    }

    #[test]
    fn a_short_bound_names_a_whole_series() {
        assert!(holds("==2.27", "2.27.5") && holds("<=2.27", "2.27.5") && holds("2.27.*", "2.27.5"));
        assert!(!holds(">2.27", "2.27.5") && !holds("<2.27", "2.27.0") && !holds("!=2.27", "2.27.5"));
    }

    #[test]
    fn bounds_combine_and_suffixes_do_not_count() {
        assert!(holds(">= 1.22, <2", "1.22.0amzn4.0") && holds("==2.27.5-1+cuda12.9", "2.27.5"));
        assert!(holds("~=2.27.3", "2.27.7") && !holds("~=2.27.3", "2.28.0"));
        assert!(!holds(">=2.9", "2.8.10") && holds(">=2.9", "2.10.0"));
    }

    #[test]
    fn malformed_ranges_are_refused() {
        for range in ["", "=>2", "latest", "==2..3", ">=2.27 <2.30", "==2.27,"] {
            assert!(range.parse::<Range>().is_err(), "{range}");
        }
    }
}
