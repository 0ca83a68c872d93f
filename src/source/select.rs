//! Choosing among the images and platforms that an input holds.

use anyhow::{Context, Result, anyhow, bail, ensure};
use oci_client::manifest::{ImageIndexEntry, OciImageManifest};

use super::{Chosen, Request, Store};
use crate::base::text::listed;
use crate::image::{
    Blob, Document, Image, MANIFEST_TYPES, NoImage, Platform, PlatformChoice, Reference, read_document,
};

const NESTING_LIMIT: usize = 4;
const ENTRY_LIMIT: usize = 256;

/// A platform's image, which is fetched only if it is chosen or its index does not name the platform.
enum Candidate {
    Listed(Blob),
    Read(Box<Image>),
}

/// The chosen platforms' images below a manifest or an index.
pub fn below(store: &dyn Store, top: Vec<u8>, request: &Request) -> Result<Chosen> {
    let (mut candidates, mut budget) = (Vec::new(), ENTRY_LIMIT);
    let raw_index = matches!(Document::parse(&top)?, Document::Index(_)).then(|| top.clone());
    collect(store, top, 0, &mut budget, &mut candidates)?;
    let read = |candidate| match candidate {
        Candidate::Read(image) => Ok(*image),
        Candidate::Listed(blob) => {
            let raw = manifest(store, &blob)?;
            match Document::parse(&raw)? {
                Document::Manifest(parsed) => image(store, raw, &parsed),
                Document::Index(_) => bail!("{} is listed as an image, and is an index", blob.digest),
            }
        }
    };
    Ok(Chosen {
        images: platforms(candidates, request)?.into_iter().map(read).collect::<Result<_>>()?,
        raw_index,
        recorded_name: None,
    })
}

pub fn manifest(store: &dyn Store, blob: &Blob) -> Result<Vec<u8>> {
    let fetch = || -> Result<_> {
        let raw = store.manifest(blob)?;
        blob.digest.verify(&raw)?;
        Ok(raw)
    };
    fetch().with_context(|| format!("cannot read manifest {}", blob.digest.short()))
}

fn collect(
    store: &dyn Store,
    raw: Vec<u8>,
    depth: usize,
    budget: &mut usize,
    found: &mut Vec<(Platform, Candidate)>,
) -> Result<()> {
    let entries = match Document::parse(&raw)? {
        Document::Index(entries) => entries,
        Document::Manifest(parsed) => {
            let image = image(store, raw, &parsed)?;
            found.push((image.platform.clone(), Candidate::Read(Box::new(image))));
            return Ok(());
        }
    };
    ensure!(depth < NESTING_LIMIT, "its indexes nest deeper than the limit of {NESTING_LIMIT}");
    for entry in entries.iter().filter(|entry| may_be_image(entry)) {
        *budget = budget
            .checked_sub(1)
            .with_context(|| format!("its index lists more than the limit of {ENTRY_LIMIT} images"))?;
        let blob = Blob::described_by(&entry.digest, entry.size)?;
        // `docker save` lists platforms that it never pulled.
        if store.repository().is_none() && store.member_size(&blob.member).is_none() && entries.len() > 1 {
            continue;
        }
        match platform_of(entry).filter(|_| !entry.media_type.contains("index") && !entry.media_type.contains("list")) {
            Some(platform) => found.push((platform, Candidate::Listed(blob))),
            None => collect(store, manifest(store, &blob)?, depth + 1, budget, found)?,
        }
    }
    Ok(())
}

fn platform_of(entry: &ImageIndexEntry) -> Option<Platform> {
    entry.platform.as_ref().map(|platform| {
        Platform::new(&platform.os.to_string(), &platform.architecture.to_string(), platform.variant.as_deref())
    })
}

/// Leaves out attestations, signatures and types that we do not know.
pub fn may_be_image(entry: &ImageIndexEntry) -> bool {
    let artifact = entry
        .artifact_type
        .as_ref()
        .is_some_and(|kind| !kind.ends_with("image.config.v1+json") && !kind.ends_with("container.image.v1+json"));
    MANIFEST_TYPES.contains(&entry.media_type.as_str())
        && !artifact
        && platform_of(entry).is_none_or(|platform| platform.os != "unknown")
}

fn image(store: &dyn Store, raw: Vec<u8>, manifest: &OciImageManifest) -> Result<Image> {
    Document::ensure_image(manifest)?;
    let blob = Blob::described_by(&manifest.config.digest, manifest.config.size)?;
    let config = store.open(&blob).and_then(read_document).context("cannot read the config")?;
    blob.digest.verify(&config).context("cannot read the config")?;
    Image::new(
        Some(raw),
        config,
        manifest.layers.iter().map(|layer| Blob::described_by(&layer.digest, layer.size)).collect::<Result<_>>()?,
    )
}

pub fn platforms<T>(mut offered: Vec<(Platform, T)>, request: &Request) -> Result<Vec<T>> {
    let why = "its index lists no container image".into();
    ensure!(!offered.is_empty(), NoImage { why, media_types: Vec::new(), looks_like_one: false });
    let all = listed(offered.iter().map(|(platform, _)| platform.to_string()), 12);
    let usual = Platform::new("linux", "amd64", None);
    let wanted = match request.platform {
        PlatformChoice::One(platform) => Some(platform),
        PlatformChoice::Usual if offered.len() > 1 => Some(&usual),
        _ => None,
    };
    if let Some(wanted) = wanted {
        let exact = offered.iter().position(|(platform, _)| platform == wanted);
        let position = exact.or_else(|| offered.iter().position(|(platform, _)| platform.satisfies(wanted)));
        let position = position.ok_or_else(|| {
            anyhow!("it has no image for the platform {wanted}\n  help: it has {all}; choose one with --platform")
        })?;
        offered = vec![offered.swap_remove(position)];
    }
    let (supported, others): (Vec<_>, Vec<_>) =
        offered.into_iter().partition(|(platform, _)| (request.supported)(platform));
    let others = listed(others.iter().map(|(platform, _)| platform.to_string()), 12);
    ensure!(
        !supported.is_empty(),
        "imglint cannot judge the platform {others}\n  help: it knows linux/amd64 and linux/arm64"
    );
    if !others.is_empty() {
        request.settings.progress.warn(&format!("left out, since imglint cannot judge them: {others}"));
    }
    Ok(supported.into_iter().map(|(_, candidate)| candidate).collect())
}

/// Picks the one image that `wanted` names. Each candidate may have several names.
pub fn pick<T>(mut candidates: Vec<(Vec<String>, T)>, wanted: Option<&str>) -> Result<(Option<String>, T)> {
    let known = listed(candidates.iter().map(|(names, _)| names.first().map_or("(unnamed)", String::as_str)), 12);
    let position = match wanted {
        _ if candidates.is_empty() => bail!("it holds no image"),
        None if candidates.len() == 1 => 0,
        None => bail!(
            "it holds {} images: {known}\n  help: name one, as in oci:FOLDER:TAG or docker-archive:FILE:NAME",
            candidates.len()
        ),
        Some(wanted) => {
            let full = |name: &str| name.parse::<Reference>().ok();
            let exact = candidates.iter().rposition(|(names, _)| names.iter().any(|name| name == wanted));
            let same = || {
                candidates
                    .iter()
                    .position(|(names, _)| names.iter().any(|name| full(name).is_some() && full(name) == full(wanted)))
            };
            let by_tag = || {
                candidates.iter().position(|(names, _)| names.iter().any(|name| name.ends_with(&format!(":{wanted}"))))
            };
            exact
                .or_else(same)
                .or_else(by_tag)
                .ok_or_else(|| anyhow!("no image is named {wanted:?}\n  help: it holds {known}"))?
        }
    };
    let (names, picked) = candidates.swap_remove(position);
    Ok((names.into_iter().next(), picked))
}
