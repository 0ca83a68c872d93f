//! What `docker save` writes, before and since Docker 25.

use anyhow::{Context, Result, ensure};
use oci_spec::image::Descriptor;
use serde::Deserialize;

use super::archive::digest_in_name;
use super::held::Held;
use super::select::{self, Candidate, Offer};
use super::{Chosen, OpenOptions, Store, layout, read_member};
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

fn listed(store: &dyn Store) -> Result<Vec<Saved>> {
    serde_json::from_slice(&read_member(store, MANIFEST)?)
        .context("not an image: manifest.json is not that of `docker save`")
}

fn member(name: &str) -> String {
    path::clean(name)[1..].to_owned()
}

pub fn held(store: &dyn Store) -> Result<Vec<Held>> {
    let held = |saved: Saved| Held {
        names: saved.repo_tags.unwrap_or_default(),
        configs: read_member(store, &member(&saved.config)).into_iter().collect(),
    };
    Ok(listed(store)?.into_iter().map(held).collect())
}

pub fn choose(store: &dyn Store, name: Option<&str>, options: &OpenOptions) -> Result<Chosen> {
    let candidates = listed(store)?
        .into_iter()
        .enumerate()
        .map(|(at, saved)| ([saved.repo_tags.clone().unwrap_or_default(), vec![format!("@{at}")]].concat(), saved));
    let (recorded_name, saved) = select::pick(candidates.collect(), name)?;
    let image = image(store, saved)?;
    let mut offer = platforms_beside(store, &image).unwrap_or_default();
    if offer.candidates.len() < 2 {
        let candidates = vec![(image.platform.clone(), Candidate::Read(Box::new(image)))];
        offer = Offer { candidates, unread: offer.unread, raw_index: None };
    }
    Ok(Chosen { recorded_name: recorded_name.filter(|name| !name.starts_with('@')), ..offer.choose(store, options)? })
}

/// With containerd's store, `manifest.json` has one platform of an image and `index.json` has all.
fn platforms_beside(store: &dyn Store, known: &Image) -> Option<Offer> {
    let offer_of = |entry: &Descriptor| {
        let top = select::manifest(store, &Blob::of(entry).ok()?).ok()?;
        let mut offer = Offer::below(store, top).ok()?;
        let mut has_known = false;
        for (platform, candidate) in std::mem::take(&mut offer.candidates) {
            let is_whole = |image: &Image| image.layers.iter().all(|it| store.member_size(&it.blob.member).is_some());
            match candidate.read(store).ok().filter(is_whole) {
                Some(image) => {
                    has_known |= image.raw_config == known.raw_config;
                    offer.candidates.push((platform, Candidate::Read(Box::new(image))));
                }
                None => offer.unread.push((platform.to_string(), select::not_held())),
            }
        }
        has_known.then_some(offer)
    };
    layout::entries(store).ok()?.1.iter().filter(|entry| select::is_index(entry)).find_map(offer_of)
}

fn image(store: &dyn Store, saved: Saved) -> Result<Image> {
    let raw_config = read_member(store, &member(&saved.config)).context("cannot read the config")?;
    let stem = path::file_name(&saved.config).trim_end_matches(".json").trim_start_matches("sha256:");
    if let Ok(digest) = format!("sha256:{stem}").parse::<Digest>() {
        digest.verify(&raw_config).context("cannot read the config")?;
    }
    let members = saved.layers.unwrap_or_default();
    let diff_ids = Config::parse(&raw_config)?.diff_ids;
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
    Image::new(None, raw_config, members.iter().zip(diff_ids).map(blob).collect())
}
