//! How users name an image: a registry reference, one of skopeo's spellings, or a path.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Error, Result, anyhow, bail, ensure};
use regex::Regex;

use super::digest::Digest;
use crate::base::explained::helped;

/// What follows the host. oci-spec's pattern takes 45 ms to compile, and lets a tag hold any Unicode letter.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let path = r"[a-z0-9]+(([./]|__?|-+)[a-z0-9]+)*";
    Regex::new(&format!(r"(?-u)^(?<path>{path})(:(?<tag>\w[\w.-]{{0,127}}))?(@(?<digest>[\w:+.-]+))?$")).expect("valid")
});
const PATH_LIMIT: usize = 255;

#[derive(Clone, Debug)]
pub enum Location {
    Registry(Reference),
    Layout {
        folder: PathBuf,
        name: Option<String>,
    },
    OciArchive {
        file: PathBuf,
        name: Option<String>,
    },
    DockerArchive {
        file: PathBuf,
        name: Option<String>,
    },
    Daemon {
        engine: Engine,
        name: String,
    },
    /// A store of Podman's or Buildah's, in a folder that is named.
    Containers {
        root: PathBuf,
        name: String,
    },
    Containerd {
        root: Option<PathBuf>,
        name: String,
    },
    /// skopeo's `dir:`.
    Dir(PathBuf),
    /// A path that exists, to be recognised by its content.
    Path(PathBuf),
}

#[derive(Clone, Copy, Debug)]
pub enum Engine {
    Either,
    Docker,
    Podman,
}

impl Location {
    /// An image to read.
    pub fn source(text: &str) -> Result<Self> {
        // Another user's process hides its root, and saying so is left to its reader.
        if Path::new(text).exists() || text.starts_with("/proc/") && text.ends_with("/root") {
            return Ok(Self::Path(text.into()));
        }
        let looks_like_a_path = text.starts_with(['/', '.', '~'])
            || [".tar", ".tar.gz", ".tgz", ".tar.zst", ".sqsh", ".squashfs", ".sif"]
                .iter()
                .any(|end| text.ends_with(end));
        ensure!(
            !looks_like_a_path || text.contains(':'),
            helped("no such file or folder", "check the path, or write docker://REFERENCE for a registry")
        );
        Self::spelled(text)
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Layout { folder: path, .. }
            | Self::OciArchive { file: path, .. }
            | Self::DockerArchive { file: path, .. }
            | Self::Dir(path)
            | Self::Path(path) => Some(path),
            Self::Containers { root, .. } | Self::Containerd { root: Some(root), .. } => Some(root),
            Self::Registry(_) | Self::Daemon { .. } | Self::Containerd { .. } => None,
        }
    }

    /// A name that says what it is, whether or not it exists yet.
    pub fn spelled(text: &str) -> Result<Self> {
        // As in skopeo, the path ends at the first colon, so that the name may hold more.
        let split = |rest: &str| -> Result<(PathBuf, Option<String>)> {
            let (path, name) = rest.split_once(':').filter(|_| !Path::new(rest).exists()).unwrap_or((rest, ""));
            ensure!(!path.is_empty(), "a path must follow the colon");
            Ok((path.into(), Some(name.to_owned()).filter(|name| !name.is_empty())))
        };
        let in_engine = |engine: Engine, name: &str| {
            ensure!(name.starts_with(|c: char| c.is_ascii_alphanumeric()), "{name:?} is not an image name");
            Ok(Self::Daemon { engine, name: name.to_owned() })
        };
        Ok(match text.split_once(':') {
            Some(("oci", rest)) => split(rest).map(|(folder, name)| Self::Layout { folder, name })?,
            Some(("oci-archive", rest)) => split(rest).map(|(file, name)| Self::OciArchive { file, name })?,
            Some(("docker-archive", rest)) => split(rest).map(|(file, name)| Self::DockerArchive { file, name })?,
            Some(("dir", "")) => bail!("a path must follow the colon"),
            Some(("dir", folder)) => Self::Dir(folder.into()),
            Some(("docker-daemon", name)) => in_engine(Engine::Either, name)?,
            Some(("containers-storage", rest)) => match store_and_name(rest)? {
                (Some(root), name) => Self::Containers { root, name },
                (None, name) => in_engine(Engine::Podman, &name)?,
            },
            Some(("containerd-store", rest)) => {
                store_and_name(rest).map(|(root, name)| Self::Containerd { root, name })?
            }
            Some(("dockerd", rest)) if rest.starts_with("//") => in_engine(Engine::Docker, &rest[2..])?,
            Some(("podman", rest)) if rest.starts_with("//") => in_engine(Engine::Podman, &rest[2..])?,
            Some(("http" | "https", _)) => bail!(helped("an image reference has no scheme", "write HOST/PATH:TAG")),
            _ => Self::Registry(without_enroot_marks(text.strip_prefix("docker://").unwrap_or(text)).parse()?),
        })
    }
}

/// As skopeo has it: `NAME`, or `[DRIVER@FOLDER+RUN_FOLDER:OPTIONS]NAME`, of which only the folder matters.
fn store_and_name(text: &str) -> Result<(Option<PathBuf>, String)> {
    let (store, name) = text.strip_prefix('[').and_then(|it| it.split_once(']')).unzip();
    let folder = store.and_then(|store| {
        store.split_once("@/").map_or(store, |(driver, _)| &store[driver.len() + 1..]).split(['+', ':']).next()
    });
    let name = name.unwrap_or(text);
    ensure!(
        !name.is_empty() && folder != Some(""),
        "an image's name must follow the colon, or a folder in brackets and then the name"
    );
    Ok((folder.map(PathBuf::from), name.to_owned()))
}

/// enroot and pyxis write `[USER@]HOST#PATH:TAG` or `USER@HOST/PATH:TAG`, and may give a digest in the tag's place.
fn without_enroot_marks(text: &str) -> String {
    let digest_at = ["@sha256:", "@sha512:"].iter().find_map(|start| text.find(start));
    let (name, digest) = text.split_at(digest_at.unwrap_or(text.len()));
    // A malformed digest must not pass for a name.
    let user = name
        .rsplit_once('@')
        .filter(|(user, rest)| rest.contains(['/', '#']) || !user.contains(['/', ':']) && !rest.starts_with("sha"));
    let name = user.map_or(name, |(_, rest)| rest);
    let name = name.trim_start_matches('#').replacen('#', "/", 1).replace(":sha256:", "@sha256:");
    name + digest
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub host: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl Reference {
    pub const DOCKER_HUB: &str = "docker.io";

    /// A registry's host as references spell it, from what a user typed.
    pub fn host_named(text: &str) -> Result<String> {
        let host = text.trim_end_matches('/');
        let reference = format!("{host}/a/b").parse::<Self>().ok().filter(|it| it.repository == "a/b");
        reference
            .map(|it| it.host)
            .ok_or_else(|| anyhow!("write a registry as HOST or HOST:PORT, with no scheme or path"))
    }

    /// Docker Hub goes by several names.
    pub fn usual_host(host: &str) -> &str {
        if ["index.docker.io", "registry-1.docker.io"].contains(&host) { Self::DOCKER_HUB } else { host }
    }

    /// Signatures and referrers are kept under tags such as `sha256-<hex>.sig`.
    pub fn is_attachment_tag(tag: &str) -> bool {
        let hex = tag.strip_prefix("sha256-").or(tag.strip_prefix("sha512-")).and_then(|rest| rest.get(..64));
        hex.is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    /// What to ask the registry for. With both, the digest decides.
    pub fn selector(&self) -> &str {
        self.digest.as_ref().map(Digest::as_str).or(self.tag.as_deref()).unwrap_or("latest")
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |cause: &dyn fmt::Display| {
            helped(
                format!("not an image reference ({cause}), and no such file"),
                "write HOST/PATH:TAG, oci:FOLDER[:TAG], oci-archive:FILE, docker-archive:FILE or docker-daemon:NAME",
            )
        };
        let is_host = |first: &str| {
            first == "localhost" || first.contains(['.', ':']) || first.chars().any(|c| c.is_ascii_uppercase())
        };
        let (host, rest) = text.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((Self::DOCKER_HUB, text));
        if !host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c))
            || reqwest::Url::parse(&format!("https://{host}/")).is_err()
        {
            return Err(invalid(&format!("{host:?} is no host")));
        }
        let host = Self::usual_host(host);
        let parts = NAME.captures(rest).ok_or_else(|| invalid(&"its path, tag or digest is malformed"))?;
        let library = if host == Self::DOCKER_HUB && !parts["path"].contains('/') { "library/" } else { "" };
        if library.len() + parts["path"].len() > PATH_LIMIT {
            return Err(invalid(&format!("its path has more than {PATH_LIMIT} characters")));
        }
        let digest = parts.name("digest").map(|it| it.as_str().parse()).transpose().map_err(|error| invalid(&error))?;
        Ok(Self {
            host: host.to_owned(),
            repository: format!("{library}{}", &parts["path"]),
            tag: parts.name("tag").map(|tag| tag.as_str()).or(digest.is_none().then_some("latest")).map(str::to_owned),
            digest,
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.host, self.repository)?;
        if let Some(tag) = &self.tag {
            write!(out, ":{tag}")?;
        }
        self.digest.as_ref().map_or(Ok(()), |digest| write!(out, "@{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn enroots_names_lose_their_user() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (typed, meant) in [
            ("docker://$oauthtoken@nvcr.io/a/b:1", "nvcr.io/a/b:1"),
            ("docker://me@corp.test@r.test:5000#a:1", "r.test:5000/a:1"),
            ("docker://me@ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
            (&format!("me@r.test/a@{digest}"), &format!("r.test/a@{digest}")),
            (&format!("r.test#a:{digest}"), &format!("r.test/a@{digest}")),
        ] {
            let Location::Registry(reference) = Location::spelled(typed).unwrap() else { panic!("{typed}") };
            assert_eq!(reference.to_string(), meant);
        }
        assert!(Location::spelled("a@sha25:12").is_err() && Location::spelled("r.test/a@latest").is_err());
    }

    #[test]
    fn references_follow_dockers_rules() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (typed, meant) in [
            ("ubuntu", "docker.io/library/ubuntu:latest"),
            ("index.docker.io/vllm/vllm-openai:v1", "docker.io/vllm/vllm-openai:v1"),
            ("localhost/one", "localhost/one:latest"),
            ("Registry/one:1", "Registry/one:1"),
            ("h.io/a__b/c--d.e_f:V_1.0-x", "h.io/a__b/c--d.e_f:V_1.0-x"),
            (&format!("a@{digest}"), &format!("docker.io/library/a@{digest}")),
            ("[::1]:5000/a/b:c", "[::1]:5000/a/b:c"),
            (&format!("nvcr.io/a:1@{digest}"), &format!("nvcr.io/a:1@{digest}")),
        ] {
            assert_eq!(typed.parse::<Reference>().unwrap().to_string(), meant);
        }
        for wrong in [
            "",
            "a/Upper",
            "host.io/a:-tag",
            "host.io/a@sha256:12",
            "a@b.io/c",
            "host.io/../x",
            "a:é",
            "a//b",
            "a___b",
            &"a".repeat(256),
        ] {
            assert!(wrong.parse::<Reference>().is_err(), "{wrong}");
        }
    }
}
