//! What `docker save` writes, before and since Docker 25.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::archive::digest_in_name;
use super::{Chosen, Request, Store, read_member, select};
use crate::base::path;
use crate::image::{Blob, Config, Digest, Image};

pub const MANIFEST: &str = "manifest.json";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

pub fn choose(store: &dyn Store, name: Option<&str>, request: &Request) -> Result<Chosen> {
    let saved: Vec<Saved> = serde_json::from_slice(&read_member(store, MANIFEST)?)
        .context("not an image: manifest.json is not that of `docker save`")?;
    let candidates = saved
        .into_iter()
        .enumerate()
        .map(|(at, saved)| ([saved.repo_tags.clone().unwrap_or_default(), vec![format!("@{at}")]].concat(), saved));
    let (recorded_name, saved) = select::pick(candidates.collect(), name)?;
    let member = |name: &str| path::clean(name)[1..].to_owned();
    let raw_config = read_member(store, &member(&saved.config)).context("cannot read the config")?;
    let stem = path::file_name(&saved.config).trim_end_matches(".json").trim_start_matches("sha256:");
    if let Ok(digest) = format!("sha256:{stem}").parse::<Digest>() {
        digest.verify(&raw_config).context("cannot read the config")?;
    }
    let (members, diff_ids) = (saved.layers.unwrap_or_default(), Config::parse(&raw_config)?.diff_ids);
    ensure!(
        members.len() == diff_ids.len(),
        "manifest.json lists {} layers and the config {}",
        members.len(),
        diff_ids.len()
    );
    let blob = |(name, diff_id): (&String, Digest)| {
        let member = member(name);
        let size = store.member_size(&member).unwrap_or_default();
        // An old archive's `<id>/layer.tar` says nothing of its content, so the config's diff ID must vouch for it.
        let named = digest_in_name(&member);
        Blob { digest_is_unpacked: named.is_none(), digest: named.unwrap_or(diff_id), size, member }
    };
    let image = Image::new(None, raw_config, members.iter().zip(diff_ids).map(blob).collect())?;
    let images = select::platforms(vec![(image.platform.clone(), image)], request)?;
    Ok(Chosen { images, raw_index: None, recorded_name: recorded_name.filter(|name| !name.starts_with('@')) })
}
