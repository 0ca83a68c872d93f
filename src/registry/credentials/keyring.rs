//! Pull secrets, matched to an image as the kubelet does (kubernetes, `pkg/credentialprovider/keyring.go`).

use std::sync::Arc;

use serde_json::Value;

use super::secret::Credentials;
use super::{auths, field};
use crate::base::pattern::Glob;
use crate::base::text::shortened;
use crate::image::Reference;

const HUB_KEY: &str = "index.docker.io";
const LOGIN_SIZE_LIMIT: usize = 16 << 10;
const KEY_SIZE_LIMIT: usize = 512;

/// The logins of one pull secret.
#[derive(Default)]
pub struct Keyring {
    /// Each under its `HOST[:PORT][/PATH]`.
    logins: Vec<(String, Arc<Credentials>)>,
    /// Why an entry cannot be used.
    pub flaw: Option<String>,
}

impl Keyring {
    pub fn flawed(why: &str) -> Self {
        Self { logins: Vec::new(), flaw: Some(why.to_owned()) }
    }

    /// Only the `auths` of a Docker config are read, so a secret cannot name a program to run.
    pub fn of_config(config: &Value, origin: &str) -> Self {
        Self::of_auths(field(config, "auths"), origin)
    }

    pub fn of_auths(auths: &Value, origin: &str) -> Self {
        let mut keyring = Self::default();
        for (key, entry) in auths.as_object().into_iter().flatten() {
            let flaw = |what: &str| Some(format!("its entry for {} is {what}", shortened(key, 100)));
            match auths::secret_in(entry) {
                Ok(Some(secret)) if secret.size() > LOGIN_SIZE_LIMIT || key.len() > KEY_SIZE_LIMIT => {
                    keyring.flaw = flaw(&format!("over the limit of {} KiB", LOGIN_SIZE_LIMIT >> 10));
                }
                Ok(Some(secret)) => {
                    keyring.logins.push((normal(key), Arc::new(Credentials { secret, origin: origin.to_owned() })));
                }
                Ok(None) => {}
                Err(_) => keyring.flaw = flaw("malformed"),
            }
        }
        keyring
    }

    pub fn size(&self) -> usize {
        self.logins.iter().map(|(key, login)| key.len() + login.size() + 2 * size_of::<Credentials>()).sum()
    }

    /// Its `most` specific logins that may serve for the image.
    pub fn part_for(&self, image: &Reference, most: usize) -> Self {
        let is_for_hub = |key: &str| key == HUB_KEY && image.host == Reference::DOCKER_HUB;
        let mut logins: Vec<_> = self.logins.iter().filter(|(key, _)| fits(key, image) || is_for_hub(key)).collect();
        logins.sort_by(|a, b| b.0.cmp(&a.0));
        Self { logins: logins.into_iter().take(most).cloned().collect(), flaw: self.flaw.clone() }
    }

    /// Every login of a pod's secrets that may serve for the image, the most specific first.
    pub fn logins<'a>(keyrings: impl Iterator<Item = &'a Self> + Clone, image: &Reference) -> Vec<Arc<Credentials>> {
        let all = keyrings.flat_map(|keyring| &keyring.logins);
        let mut fitting: Vec<_> = all.clone().filter(|(key, _)| fits(key, image)).collect();
        if fitting.is_empty() && image.host == Reference::DOCKER_HUB {
            fitting = all.filter(|(key, _)| key == HUB_KEY).collect();
        }
        fitting.sort_by(|a, b| b.0.cmp(&a.0));
        fitting.into_iter().map(|(_, login)| Arc::clone(login)).collect()
    }
}

/// Without the scheme, and without the API's version.
fn normal(key: &str) -> String {
    let bare = key.strip_prefix("https://").or(key.strip_prefix("http://")).unwrap_or(key);
    let Some((host, path)) = bare.split_once('/') else { return bare.to_owned() };
    match path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path) {
        "" => host.to_owned(),
        path => format!("{host}/{path}"),
    }
}

/// The ports are equal, each part of the host fits its glob, and the path is a plain prefix.
fn fits(key: &str, image: &Reference) -> bool {
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let (pattern, port) = host.rsplit_once(':').unwrap_or((host, ""));
    let (name, wanted_port) = image.host.rsplit_once(':').unwrap_or((&image.host, ""));
    let part_fits = |(pattern, part): (&str, &str)| {
        pattern == part || pattern.contains('*') && Glob::new(pattern).is_ok_and(|glob| glob.matches(part))
    };
    port == wanted_port
        && image.repository.starts_with(path)
        && pattern.split('.').count() == name.split('.').count()
        && pattern.split('.').zip(name.split('.')).all(part_fits)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The keys whose logins are tried, when each is in a secret of its own.
    fn tried(keys: &[&str], image: &str) -> Vec<String> {
        let keyring = |key: &&str| Keyring::of_auths(&json!({ *key: { "auth": "YTpi" } }), key);
        let keyrings: Vec<Keyring> = keys.iter().map(keyring).collect();
        Keyring::logins(keyrings.iter(), &image.parse().unwrap()).iter().map(|it| it.origin.clone()).collect()
    }

    #[test]
    fn keys_fit_as_for_the_kubelet() {
        for (key, image, does_fit) in [
            ("https://r.test/v2/", "r.test/team/app", true),
            ("http://r.test/v1/team", "r.test/team/app", true),
            ("r.test/te", "r.test/team/app", true),
            ("https://r.test/web", "r.test/team/app", false),
            ("r.test/v2", "r.test/team/app", false),
            ("r.test/*", "r.test/team/app", false),
            ("*.r.test", "a.r.test/app", true),
            ("*.r.test", "a.b.r.test/app", false),
            ("*.r.test", "r.test/app", false),
            ("eu-*.*.test:5000/app", "eu-1.r.test:5000/app", true),
            ("*.test", "r.test:5000/app", false),
            ("r.*", "r.test:5000/app", false),
            ("r.test:443", "r.test/app", false),
            ("[::1]:5000", "[::1]:5000/app", true),
            ("docker.io/library", "ubuntu", true),
            ("https://index.docker.io/v1/", "team/app", true),
            ("https://index.docker.io/v1/refresh-token", "team/app", false),
        ] {
            assert_eq!(tried(&[key], image).len(), usize::from(does_fit), "{key} for {image}");
        }
    }

    #[test]
    fn every_match_is_tried_and_the_most_specific_first() {
        let keys = ["*.test", "r.test", "https://r.test", "r.test/team", "r.test/web"];
        assert_eq!(tried(&keys, "r.test/team/app"), ["r.test/team", "r.test", "https://r.test", "*.test"]);
        assert_eq!(tried(&["index.docker.io", "docker.io"], "team/app"), ["docker.io"]);
    }
}
