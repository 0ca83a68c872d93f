//! `registries.conf` and its drop-ins, as Podman, skopeo and CRI-O read them (containers/image, `sysregistriesv2`).

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Endpoint, Route, read_if_there};
use crate::base::explained::helped;
use crate::image::Reference;
use crate::registry::expanded;

const SYSTEM_FILE: &str = "/etc/containers/registries.conf";
const USER_FILE: &str = "~/.config/containers/registries.conf";
/// Among the helpers it stands for the files with logins, which are always read.
const LOGIN_FILES: &str = "containers-auth.json";

#[derive(Default)]
pub struct RegistriesConf {
    /// By prefix, each with the name of its file.
    registries: BTreeMap<String, (Registry, String)>,
    pub credential_helpers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    registry: Vec<Registry>,
    credential_helpers: Option<Vec<String>>,
    /// The first version of the format: lists under `insecure`, `block` and `search`.
    registries: BTreeMap<String, OldList>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldList {
    registries: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Registry {
    prefix: String,
    location: String,
    insecure: bool,
    proxy: Option<String>,
    blocked: bool,
    mirror: Vec<Mirror>,
    mirror_by_digest_only: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mirror {
    location: String,
    #[serde(default)]
    insecure: bool,
    proxy: Option<String>,
    #[serde(default)]
    pull_from_mirror: Pulls,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Pulls {
    #[default]
    #[serde(alias = "")]
    All,
    DigestOnly,
    TagOnly,
}

impl RegistriesConf {
    /// A file that is malformed is an error, since it may block a registry.
    pub fn load() -> Result<Self> {
        let mut conf = Self::default();
        for file in files()?.iter().filter_map(|path| read_if_there(path)) {
            conf.add(file.parse()?, &file.name).with_context(|| file.name.clone())?;
        }
        Ok(conf)
    }

    /// Within a file the first table for a prefix wins, and a later file replaces it whole.
    fn add(&mut self, mut file: File, name: &str) -> Result<()> {
        let old = |kind: &str| file.registries.get(kind).map_or(&[][..], |list| &list.registries);
        file.registry.extend(old("block").iter().chain(old("insecure")).map(|location| Registry {
            location: location.clone(),
            blocked: old("block").contains(location),
            insecure: old("insecure").contains(location),
            ..Registry::default()
        }));
        for registry in file.registry.into_iter().rev() {
            let places = [&registry.prefix, &registry.location].into_iter();
            for place in places.chain(registry.mirror.iter().map(|mirror| &mirror.location)) {
                ensure!(!place.contains("://"), helped(format!("{place:?} has a scheme"), "write HOST[:PORT][/PATH]"));
            }
            let prefix = if registry.prefix.is_empty() { &registry.location } else { &registry.prefix };
            ensure!(!prefix.is_empty(), "a [[registry]] has neither a prefix nor a location");
            self.registries.insert(prefix.trim_end_matches('/').to_owned(), (registry, name.to_owned()));
        }
        if let Some(helpers) = file.credential_helpers {
            self.credential_helpers = helpers.into_iter().filter(|helper| helper != LOGIN_FILES).collect();
        }
        Ok(())
    }

    /// The table with the longest prefix, its file, and the part of the name that follows the prefix.
    fn find<'a>(&self, name: &'a str) -> Option<(&Registry, &str, &'a str)> {
        let fitting = self.registries.iter().filter_map(|(prefix, table)| Some((prefix, table, after(prefix, name)?)));
        let (_, (registry, file), rest) = fitting.min_by_key(|(prefix, ..)| std::cmp::Reverse(prefix.len()))?;
        Some((registry, file, rest))
    }

    /// The mirrors, and the location that takes the registry's place.
    pub fn redirections(&self, reference: &Reference) -> Result<(Vec<Route>, Option<Route>)> {
        let name = reference.to_string();
        let Some((registry, file, rest)) = self.find(&name) else { return Ok((Vec::new(), None)) };
        let route = |location: &str, insecure: bool, proxy: &Option<String>| -> Result<Route> {
            let moved = format!("{}{rest}", location.trim_end_matches('/'));
            let there = moved.parse::<Reference>().ok();
            let there =
                there.with_context(|| format!("{file} turns it into {moved:?}, which is no image reference"))?;
            let mut endpoint = Endpoint { proxy: proxy.clone(), ..Endpoint::of_host(&there.host) };
            if insecure {
                endpoint.make_insecure();
            }
            Ok(Route::new(endpoint, &there.repository))
        };
        // A tag that was resolved to a digest may be read wherever the tag could.
        let is_for_it = |mirror: &&Mirror| match mirror.pull_from_mirror {
            _ if registry.mirror_by_digest_only => reference.digest.is_some(),
            Pulls::All => true,
            Pulls::DigestOnly => reference.digest.is_some(),
            Pulls::TagOnly => reference.tag.is_some(),
        };
        let mirrors = registry.mirror.iter().filter(is_for_it).map(|it| route(&it.location, it.insecure, &it.proxy));
        let location = registry.location.trim_end_matches('/');
        let is_moved = !location.is_empty() && !location.starts_with("*.") && format!("{location}{rest}") != name;
        let moved = is_moved.then(|| route(location, registry.insecure, &registry.proxy));
        Ok((mirrors.collect::<Result<_>>()?, moved.transpose()?))
    }

    /// Applies the table for the name that is really asked for. So a blocked registry's mirrors still serve.
    pub fn restrict(&self, route: &mut Route, there: &Reference) {
        let name = there.to_string();
        let Some((registry, file, _)) = self.find(&name) else { return };
        route.blocked_by = registry.blocked.then(|| file.to_owned());
        route.endpoint.proxy = route.endpoint.proxy.take().or(registry.proxy.clone());
        // `insecure` is about the location, which may be another host.
        let host = registry.location.split('/').next().unwrap_or_default();
        if registry.insecure && (host.is_empty() || after(host, &there.host).is_some()) {
            route.endpoint.make_insecure();
        }
    }
}

/// `None` unless the prefix ends where a part of the name does. `*.example.com` stands for its subdomains.
fn after<'a>(prefix: &str, name: &'a str) -> Option<&'a str> {
    let rest = match prefix.strip_prefix('*').filter(|parent| parent.starts_with('.')) {
        Some(parent) => {
            let (host, rest) = name.split_at(name.find([':', '/']).unwrap_or(name.len()));
            host.ends_with(parent).then_some(rest)?
        }
        None => name.strip_prefix(prefix)?,
    };
    (rest.is_empty() || rest.starts_with([':', '/', '@'])).then_some(rest)
}

/// The user's own file replaces the system's, and the system's drop-ins too.
fn files() -> Result<Vec<PathBuf>> {
    let chosen = expanded("$CONTAINERS_REGISTRIES_CONF").or_else(|| expanded("$REGISTRIES_CONFIG_PATH"));
    if let Some(file) = &chosen {
        ensure!(file.exists(), "{}, which the environment names as registries.conf, does not exist", file.display());
    }
    let of_user = expanded(USER_FILE);
    let own = of_user.clone().filter(|file| chosen.is_none() && file.exists());
    let with_drop_ins = own.is_none().then(|| PathBuf::from(SYSTEM_FILE)).into_iter().chain(of_user);
    let mut files = vec![chosen.or(own).unwrap_or_else(|| SYSTEM_FILE.into())];
    for folder in with_drop_ins.map(|file| file.with_extension("conf.d")) {
        let mut found: Vec<PathBuf> = folder.read_dir().into_iter().flatten().flatten().map(|it| it.path()).collect();
        found.retain(|file| file.extension().is_some_and(|end| end == "conf") && !file.is_dir());
        found.sort();
        files.extend(found);
    }
    Ok(files)
}
