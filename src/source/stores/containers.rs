//! The store that Podman, Buildah, skopeo and CRI-O share (containers/storage), with its overlay or vfs driver.

use std::collections::HashMap;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use etcetera::BaseStrategy;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{DATA, Opened, UnpackedLayer, one_image, open, pick};
use crate::source::OpenOptions;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    driver: String,
    graphroot: String,
    rootless_storage_path: String,
    options: MoreSettings,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MoreSettings {
    additionalimagestores: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredImage {
    id: String,
    digest: String,
    names: Vec<String>,
    /// The top one.
    layer: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct StoredLayer {
    id: String,
    parent: String,
    diff_digest: String,
    diff_size: i64,
}

/// One folder, and one driver's part of it.
struct Part {
    root: PathBuf,
    driver: &'static str,
}

/// Without `root`, in the store that Podman would use.
pub fn open_image(root: Option<&Path>, name: &str, options: &OpenOptions) -> Result<Opened> {
    let parts = parts(root)?;
    let mut failure = None;
    for part in &parts {
        let images: Vec<StoredImage> = match part.list("images") {
            Ok(images) => images,
            Err(error) => {
                failure.get_or_insert(error);
                continue;
            }
        };
        if let Some((whole_name, image)) = named(&images, name)? {
            let (store, mut chosen) = part.open(image, &parts, options)?;
            chosen.recorded_name = whole_name;
            return Ok((store, chosen));
        }
    }
    let first = parts.first().context("there is no store of Podman's or Buildah's")?;
    Err(failure.unwrap_or_else(|| anyhow!("the store in {} has no image {name}", first.root.display())))
}

fn named<'a>(images: &'a [StoredImage], wanted: &str) -> Result<Option<(Option<String>, &'a StoredImage)>> {
    let spellings = |image: &'a StoredImage| {
        let by_digest =
            image.names.iter().filter_map(|name| Some(format!("{}@{}", name.rsplit_once(':')?.0, image.digest)));
        image.names.iter().cloned().chain(by_digest).map(move |name| (name, image))
    };
    let names: HashMap<String, &StoredImage> = images.iter().flat_map(spellings).collect();
    if let Some((name, image)) = pick(wanted, &names)? {
        return Ok(Some((Some(name.clone()), image)));
    }
    let start = wanted.trim_start_matches("sha256:");
    let mut by_id = images.iter().filter(|image| start.len() >= 3 && image.id.starts_with(start));
    let first = by_id.next();
    ensure!(by_id.next().is_none(), "the IDs of several images start with {start}");
    Ok(first.map(|image| (None, image)))
}

/// The first config file that exists counts alone. A user takes no folder from the system's.
fn parts(named: Option<&Path>) -> Result<Vec<Part>> {
    let base = etcetera::base_strategy::Xdg::new().ok();
    let is_rootless = !rustix::process::geteuid().is_root()
        || std::env::var_os("_CONTAINERS_ROOTLESS_UID").is_some_and(|it| it != "0");
    let own_file = std::env::var_os("CONTAINERS_STORAGE_CONF").map(PathBuf::from).or_else(|| {
        Some(base.as_ref().filter(|_| is_rootless)?.config_dir().join("containers/storage.conf"))
            .filter(|it| it.exists())
    });
    let file =
        own_file.as_ref().or_else(|| DATA.containers_configs.iter().find(|it| it.exists())).filter(|_| named.is_none());
    let read = |file: &PathBuf| {
        let mut all: HashMap<String, Settings> = toml::from_str(&std::fs::read_to_string(file)?)?;
        anyhow::Ok(all.remove("storage").unwrap_or_default())
    };
    let settings = file
        .map(|it| read(it).with_context(|| format!("cannot read {}", it.display())))
        .transpose()?
        .unwrap_or_default();
    let expanded = |folder: &str| {
        let folder = folder.replace("$UID", &rustix::process::getuid().as_raw().to_string());
        let with = |folder: String, name: &str| {
            let value = std::env::var(name).unwrap_or_default();
            folder.replace(&format!("${{{name}}}"), &value).replace(&format!("${name}"), &value)
        };
        Some(PathBuf::from(["HOME", "USER"].into_iter().fold(folder, with))).filter(|it| it.is_absolute())
    };
    let configured = expanded(&settings.graphroot).filter(|_| !is_rootless || own_file.is_some());
    let usual = || match is_rootless {
        true => expanded(&settings.rootless_storage_path)
            .or_else(|| Some(base.as_ref()?.data_dir().join("containers/storage"))),
        false => Some(DATA.containers_root.clone()),
    };
    let own = named.map(Path::to_owned).or(configured).or_else(usual);
    let driver = std::env::var("STORAGE_DRIVER").unwrap_or(settings.driver);
    let drivers = if driver == "vfs" { ["vfs", "overlay"] } else { ["overlay", "vfs"] };
    let roots = own.into_iter().chain(settings.options.additionalimagestores);
    let in_root = |root: PathBuf| {
        let is_there = |driver: &&str| root.join(format!("{driver}-images")).try_exists().unwrap_or(true);
        Some(Part { driver: drivers.into_iter().find(is_there)?, root })
    };
    Ok(roots.filter_map(in_root).collect())
}

impl Part {
    fn folder(&self, what: &str) -> PathBuf {
        self.root.join(format!("{}-{what}", self.driver))
    }

    /// Each list is replaced whole, so it needs no lock.
    fn list<T: DeserializeOwned>(&self, what: &str) -> Result<Vec<T>> {
        let file = self.folder(what).join(format!("{what}.json"));
        if !file.try_exists().unwrap_or(true) {
            return Ok(Vec::new());
        }
        let list: Option<Vec<T>> = serde_json::from_reader(BufReader::new(open(&file)?))
            .with_context(|| format!("{} is damaged", file.display()))?;
        Ok(list.unwrap_or_default())
    }

    /// An image's lower layers may lie in another of the `parts`.
    fn open(&self, image: &StoredImage, parts: &[Part], options: &OpenOptions) -> Result<Opened> {
        let mut known = HashMap::new();
        for part in parts.iter().rev() {
            known
                .extend(part.list::<StoredLayer>("layers")?.into_iter().map(|layer| (layer.id.clone(), (part, layer))));
        }
        let config = format!("={}", BASE64_STANDARD.encode(format!("sha256:{}", image.id)));
        one_image(&image.id, &self.folder("images").join(&image.id).join(config), options, |diff_ids| {
            let chain = std::iter::successors(known.get(&image.layer), |(_, layer)| known.get(&layer.parent));
            let chain: Vec<_> = chain.take(diff_ids.len() + 1).collect();
            let listed = chain.iter().rev().map(|(_, layer)| layer.diff_digest.as_str());
            ensure!(
                listed.eq(diff_ids.iter().map(|id| id.as_str())),
                "the store's layers are not those that the image's config lists"
            );
            Ok(chain.iter().rev().map(|(part, layer)| (part.layer(&layer.id), layer.diff_size.max(0) as u64)).collect())
        })
    }

    fn layer(&self, id: &str) -> UnpackedLayer {
        let folder = if self.driver == "vfs" { format!("vfs/dir/{id}") } else { format!("overlay/{id}/diff") };
        UnpackedLayer {
            folder: self.root.join(folder),
            headers: Some(self.folder("layers").join(format!("{id}.tar-split.gz"))),
        }
    }
}
