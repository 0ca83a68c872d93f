//! What a user asks to scan, and the images that this comes to.

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use globset::{Glob, GlobMatcher};
use tracing::warn;

use crate::base::doubt::Unjudged;
use crate::base::explained::helped;
use crate::base::parallel;
use crate::base::toml_file::read_text;
use crate::image::{Location, Reference};
use crate::registry::{Listing, Repository, Settings};
use crate::report::Unread;

const LISTING_THREADS: usize = 8;
const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Selector {
    One(String),
    /// In either pattern, `*` matches any text, slashes too.
    Many {
        host: String,
        repositories: String,
        tags: String,
    },
}

fn matcher(pattern: &str) -> Result<GlobMatcher> {
    Ok(Glob::new(pattern)?.compile_matcher())
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if !text.contains(WILDCARDS)
            && !matches!(Location::spelled(text), Ok(Location::Registry(_)))
            && Location::source(text).is_ok()
        {
            return Ok(Self::one(text));
        }
        let text = text.strip_prefix("docker://").unwrap_or(text);
        ensure!(!text.contains("://"), "an image reference has no scheme; write HOST/PATH");
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let is_host = |name: &str| name.contains('.') || name.starts_with('[') || name == "localhost";
        if text.contains(['@', '#']) || Path::new(text).is_file() {
            return Ok(Self::one(text));
        } else if rest.is_empty() && (text.ends_with('/') || first.split(':').next().is_some_and(is_host)) {
            return Self::catalog(first);
        }
        let (name, tags) = text.rsplit_once(':').filter(|(_, tags)| !tags.contains('/')).unwrap_or((text, "*"));
        let (host, repositories) = match name.split_once('/') {
            Some((host, rest)) if rest.contains(WILDCARDS) || rest.ends_with('/') => {
                ensure!(
                    is_host(host) || host.contains(':'),
                    "a pattern of repositories must start with its registry's host"
                );
                (Reference::host_named(host)?, if rest.ends_with('/') { format!("{rest}*") } else { rest.to_owned() })
            }
            _ if !tags.contains(WILDCARDS) => return text.parse::<Reference>().map(|_| Self::one(text)),
            _ => name.parse().map(|reference: Reference| (reference.host, reference.repository))?,
        };
        [&repositories, tags].into_iter().try_for_each(|pattern| matcher(pattern).map(drop))?;
        Ok(Self::Many { host, repositories, tags: tags.to_owned() })
    }
}

impl Selector {
    /// A path is spelt so that it cannot be taken for a reference.
    fn one(name: &str) -> Self {
        let is_bare_path = Path::new(name).is_file() && !name.starts_with(['/', '.']);
        Self::One(if is_bare_path { format!("./{name}") } else { name.to_owned() })
    }

    pub fn catalog(host: &str) -> Result<Self> {
        Ok(Self::Many { host: Reference::host_named(host)?, repositories: "*".into(), tags: "*".into() })
    }

    /// Names set apart by blanks, commas or lines. As in a pod, one without a tag means `latest`.
    pub fn listed_in(file: &Path) -> Result<Vec<Self>> {
        let text = read_text(if file == Path::new("-") { Path::new("/dev/stdin") } else { file })?;
        let lines = text
            .split(['\n', '\r'])
            .map(|line| line.split('#').next().filter(|it| it.is_empty() || it.ends_with([' ', '\t'])).unwrap_or(line));
        let names = lines
            .flat_map(|line| line.split(|c: char| c.is_whitespace() || c == ','))
            .map(|name| name.trim_matches(['"', '\'']));
        Ok(names.filter(|name| !name.is_empty()).map(Self::one).collect())
    }
}

/// What the selectors come to.
#[derive(Default)]
pub struct Expansion {
    /// In order, and each once.
    pub names: Vec<String>,
    /// The lists that could not be read.
    pub errors: Vec<Unread>,
    /// The lists that may not be whole.
    pub skipped: Vec<Unjudged>,
}

pub fn expand(selectors: &BTreeSet<Selector>, settings: &Settings) -> Expansion {
    let mut all = Expansion::default();
    let mut repositories = Vec::new();
    for selector in selectors {
        match selector {
            Selector::One(name) => all.names.push(name.clone()),
            Selector::Many { host, repositories: one, tags } if !one.contains(WILDCARDS) => {
                repositories.push((format!("{host}/{one}"), tags, true))
            }
            Selector::Many { host, repositories: pattern, tags } => {
                let catalog = Repository::catalog(host, settings).context("cannot list its repositories");
                let found = all.matching(catalog, pattern, host, "the catalog");
                repositories.extend(found.iter().map(|name| (format!("{host}/{name}"), tags, false)));
            }
        }
    }
    let list = |(name, _, was_named): &(String, &String, bool)| {
        let tags = Repository::for_pull(&name.parse()?, settings)?.tags().context("cannot list its tags")?;
        // A catalog keeps repositories whose last image is gone.
        ensure!(tags.is_some() || !was_named, helped("there is no such repository", "check its name"));
        Ok(tags.unwrap_or_default())
    };
    for ((name, pattern, was_named), tags) in
        repositories.iter().zip(parallel::map(&repositories, LISTING_THREADS, list))
    {
        let was_listed = tags.is_ok();
        let mut tags = all.matching(tags, pattern, name, "the tags");
        tags.retain(|tag| !Reference::is_attachment_tag(tag));
        if tags.is_empty() && *was_named && was_listed {
            warn!("no tag of {name} matches {pattern}");
        }
        all.names.extend(tags.iter().map(|tag| format!("{name}:{tag}")));
    }
    all.names.sort();
    all.names.dedup();
    all
}

impl Expansion {
    /// `what` says which list of `owner` it is.
    fn matching(&mut self, listing: Result<Listing>, pattern: &str, owner: &str, what: &str) -> Vec<String> {
        match listing.and_then(|listing| Ok((listing, matcher(pattern)?))) {
            Ok((Listing { names, doubt }, matcher)) => {
                self.skipped.extend(doubt.map(|doubt| doubt.about(format!("the rest of {what} of {owner}"))));
                names.into_iter().filter(|name| matcher.is_match(name)).collect()
            }
            Err(error) => {
                self.errors.push(Unread::new(owner, &error.context(owner.to_owned())));
                Vec::new()
            }
        }
    }
}
