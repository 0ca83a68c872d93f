//! containerd's store: names in one database, blobs by their digests, and the snapshots of its overlay snapshotter.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CapabilitySet, capabilities};
use tracing::debug;

use super::bolt::Database;
use super::{DATA, Opened, UnpackedLayer, chain_ids, pick};
use crate::base::explained::helped;
use crate::image::{Blob, Digest, Image};
use crate::source::folder::Folder;
use crate::source::{BlobReader, OpenOptions, Store, select};

const NAMES: &str = "io.containerd.metadata.v1.bolt/meta.db";
const BLOBS: &str = "io.containerd.content.v1.content";
const SNAPSHOTS: &str = "io.containerd.snapshotter.v1.overlayfs";

struct Containerd {
    blobs: Folder,
    /// By an image's digest.
    snapshots: HashMap<Digest, Vec<UnpackedLayer>>,
}

impl Store for Containerd {
    fn open(&self, blob: &Blob) -> Result<BlobReader> {
        self.blobs.open(blob)
    }

    fn member_size(&self, member: &str) -> Option<u64> {
        self.blobs.member_size(member)
    }

    fn unpacked(&self, image: &Image) -> Option<Vec<UnpackedLayer>> {
        self.snapshots.get(&image.digest).cloned()
    }
}

/// That of its config file, and then the usual ones.
fn roots() -> impl Iterator<Item = PathBuf> {
    let configured = |file: &PathBuf| {
        Some(PathBuf::from(std::fs::read_to_string(file).ok()?.parse::<toml::Table>().ok()?.get("root")?.as_str()?))
    };
    let all = DATA.containerd_configs.iter().filter_map(configured).chain(DATA.containerd_roots.iter().cloned());
    all.filter(|root| root.join(NAMES).try_exists().unwrap_or(true))
}

/// In the namespace of `CONTAINERD_NAMESPACE`, or else in the first usual one that has the name.
pub fn open_image(root: Option<&Path>, name: &str, options: &OpenOptions) -> Result<Opened> {
    let help = "name its folder, as in containerd-store:[/var/lib/containerd]NAME";
    let root = root
        .map(Path::to_owned)
        .or_else(|| roots().next())
        .ok_or_else(|| helped("there is no store of containerd's", help))?;
    let namespaces =
        std::env::var("CONTAINERD_NAMESPACE").map_or_else(|_| DATA.containerd_namespaces.clone(), |it| vec![it]);
    for namespace in &namespaces {
        let images: HashMap<String, Vec<u8>> = Database::read(&root.join(NAMES), |database| {
            let target = |name: String| {
                Ok(database.value(&["v1", namespace, "images", &name, "target", "digest"])?.map(|it| (name, it)))
            };
            database.keys(&["v1", namespace, "images"])?.into_iter().map(target).filter_map(Result::transpose).collect()
        })?;
        if let Some((whole_name, digest)) = pick(name, &images)? {
            let (store, mut chosen) = by_digest(&root, namespace, &String::from_utf8_lossy(digest).parse()?, options)?;
            chosen.recorded_name = Some(whole_name.clone());
            return Ok((store, chosen));
        }
    }
    let cause =
        format!("the store in {} has no image {name} in the namespace {}", root.display(), namespaces.join(" or "));
    Err(helped(cause, "set CONTAINERD_NAMESPACE"))
}

/// Docker runs a containerd of its own in `own_root`, or uses the system's.
pub fn open_dockers(own_root: &Path, digest: &Digest, options: &OpenOptions) -> Result<Opened> {
    let has_it = |root: &PathBuf| root.join(BLOBS).join(digest.layout_path()).exists();
    let root = [own_root.to_owned()].into_iter().chain(roots()).find(has_it);
    by_digest(&root.context("no store of containerd's that can be read has it")?, "moby", digest, options)
}

fn by_digest(root: &Path, namespace: &str, digest: &Digest, options: &OpenOptions) -> Result<Opened> {
    let blobs = Folder(root.join(BLOBS));
    let top = select::manifest(&blobs, &Blob::new(digest.clone(), 0))?;
    let chosen = select::below(&blobs, top, options)?;
    let unpacked = |image: &Image| {
        let layers = snapshots(root, namespace, image).inspect_err(|why| debug!("reading its blobs, since {why:#}"));
        Some((image.digest.clone(), layers.ok()?))
    };
    let snapshots = chosen.images.iter().filter(|_| options.in_place).filter_map(unpacked).collect();
    Ok((Arc::new(Containerd { blobs, snapshots }), chosen))
}

fn snapshots(root: &Path, namespace: &str, image: &Image) -> Result<Vec<UnpackedLayer>> {
    // Anyone else is told that no folder is opaque. A rootless store has other owners than the image.
    let sees_all = capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN)
        && std::fs::read_to_string("/proc/self/uid_map")
            .is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]));
    ensure!(
        sees_all && root.join(SNAPSHOTS).metadata()?.uid() == 0,
        "only root can read its snapshots, and only root's"
    );
    let chain = chain_ids(&image.config.diff_ids);
    let names: Vec<String> = Database::read(&root.join(NAMES), |database| {
        let name = |id: &Digest| {
            database
                .value(&["v1", namespace, "snapshots", "overlayfs", id.as_str(), "name"])?
                .context("it is not unpacked")
        };
        chain.iter().map(|id| Ok(String::from_utf8(name(id)?)?)).collect()
    })?;
    Database::read(&root.join(SNAPSHOTS).join("metadata.db"), |database| {
        let layer = |name: &String| {
            let number = database.value(&["v1", "snapshots", name, "id"])?.context("a snapshot is gone")?;
            // Go's varint, which postcard's is too.
            let number: u64 = postcard::from_bytes(&number)?;
            Ok(UnpackedLayer { folder: root.join(format!("{SNAPSHOTS}/snapshots/{number}/fs")), headers: None })
        };
        names.iter().map(layer).collect()
    })
}
