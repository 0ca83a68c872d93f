//! Docker's own store, with its overlay2 or vfs driver, or the containerd store that it uses in its place.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Opened, UnpackedLayer, chain_ids, containerd, one_image};
use crate::image::Digest;
use crate::source::{Call, OpenOptions};

/// The daemon says which image a name stands for. That ID is a digest, so a store that has it has the same image, even
/// if the daemon is another machine's.
pub fn open_image(name: &str, options: &OpenOptions) -> Result<Opened> {
    let ask = |verb, words: &[&str]| Call::start("docker", verb, words, options.settings.idle_timeout)?.answer();
    let info = ask("info", &["--format", "{{.Driver}} {{.DockerRootDir}}"])?;
    let (driver, root) = info.split_once(' ').context("`docker info` names no store")?;
    let root = Path::new(root);
    ensure!(root.is_absolute() && root.is_dir(), "the daemon's store is not on this machine");
    let id: Digest = ask("image", &["inspect", "--format", "{{.Id}}", name])?.parse()?;
    let (store, mut chosen) = match driver {
        "overlayfs" => containerd::open_dockers(&root.join("containerd/daemon"), &id, options)?,
        _ => by_graph_driver(root, driver, &id, options)?,
    };
    chosen.recorded_name = (!id.hex().starts_with(name.trim_start_matches("sha256:"))).then(|| name.to_owned());
    Ok((store, chosen))
}

fn by_graph_driver(root: &Path, driver: &str, id: &Digest, options: &OpenOptions) -> Result<Opened> {
    ensure!(["overlay2", "fuse-overlayfs", "vfs"].contains(&driver), "imglint cannot read the storage driver {driver}");
    let records = root.join("image").join(driver);
    let layer = |chain_id: &Digest| {
        let record = records.join("layerdb/sha256").join(chain_id.hex());
        let read = |name: &str| {
            fs::read_to_string(record.join(name)).with_context(|| format!("cannot read {}", record.display()))
        };
        let own = read("cache-id")?;
        let folder = if driver == "vfs" { format!("vfs/dir/{own}") } else { format!("{driver}/{own}/diff") };
        let layer = UnpackedLayer { folder: root.join(folder), headers: Some(record.join("tar-split.json.gz")) };
        Ok((layer, read("size")?.parse().unwrap_or_default()))
    };
    let config = records.join("imagedb/content/sha256").join(id.hex());
    one_image(id.hex(), &config, options, |diff_ids| chain_ids(diff_ids).iter().map(layer).collect())
}
