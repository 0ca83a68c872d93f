//! What a user asks to scan, and the images that this comes to.

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use globset::{Glob, GlobMatcher};

use crate::base::parallel;
use crate::base::toml_file::read_text;
use crate::image::{Location, Reference};
use crate::registry::{Repository, Settings};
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

/// The images' names in order, each once, and the lists that could not be read.
pub fn expand(selectors: &BTreeSet<Selector>, settings: &Settings) -> (Vec<String>, Vec<Unread>) {
    let (mut names, mut errors, mut repositories) = (BTreeSet::new(), Vec::new(), Vec::new());
    let mut failed = |name: &str, error: Error| errors.push(Unread::new(name, &error.context(name.to_owned())));
    for selector in selectors {
        match selector {
            Selector::One(name) => _ = names.insert(name.clone()),
            Selector::Many { host, repositories: one, tags } if !one.contains(WILDCARDS) => {
                repositories.push((format!("{host}/{one}"), tags, true))
            }
            Selector::Many { host, repositories: pattern, tags } => {
                match Repository::catalog(host, settings)
                    .context("cannot list its repositories")
                    .and_then(|all| matching(all.names, pattern))
                {
                    Ok(found) => repositories.extend(found.iter().map(|name| (format!("{host}/{name}"), tags, false))),
                    Err(error) => failed(host, error),
                }
            }
        }
    }
    let list = |(name, pattern, was_named): &(String, &String, bool)| {
        let tags = Repository::for_pull(&name.parse()?, settings)?.tags().context("cannot list its tags")?;
        // A catalog keeps repositories whose last image is gone.
        ensure!(tags.is_some() || !was_named, "there is no such repository\n  help: check its name");
        matching(tags.map(|it| it.names).unwrap_or_default(), pattern)
    };
    for ((name, ..), tags) in repositories.iter().zip(parallel::map(&repositories, LISTING_THREADS, list)) {
        match tags {
            Ok(tags) => names.extend(
                tags.iter().filter(|tag| !Reference::is_attachment_tag(tag)).map(|tag| format!("{name}:{tag}")),
            ),
            Err(error) => failed(name, error),
        }
    }
    (names.into_iter().collect(), errors)
}

fn matching(mut names: Vec<String>, pattern: &str) -> Result<Vec<String>> {
    let matcher = matcher(pattern)?;
    names.retain(|name| matcher.is_match(name));
    Ok(names)
}
