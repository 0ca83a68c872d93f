//! Choosing among the images and platforms that an input holds.

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{Descriptor, ImageManifest, MediaType};
use tracing::warn;

use super::{Chosen, OpenOptions, Store};
use crate::base::doubt::Doubt;
use crate::base::explained::helped;
use crate::base::text::listed;
use crate::image::{
    Blob, Document, Image, MANIFEST_TYPES, NoImage, Platform, PlatformChoice, Reference, USUAL_ARCHITECTURE,
    read_document,
};

const NESTING_LIMIT: usize = 4;
const ENTRY_LIMIT: usize = 256;

/// A platform's image, which is fetched only if it is chosen or its index does not name the platform.
pub enum Candidate {
    Listed(Blob),
    Read(Box<Image>),
}

/// What a manifest or an index has.
#[derive(Default)]
pub struct Offer {
    pub candidates: Vec<(Platform, Candidate)>,
    /// The platforms that it lists and that cannot be read, each with the reason.
    pub unread: Vec<(String, Doubt)>,
    pub raw_index: Option<Vec<u8>>,
}

impl Candidate {
    pub fn read(self, store: &dyn Store) -> Result<Image> {
        let blob = match self {
            Self::Read(image) => return Ok(*image),
            Self::Listed(blob) => blob,
        };
        let raw = manifest(store, &blob)?;
        match Document::parse(&raw)? {
            Document::Manifest(parsed) => image(store, raw, &parsed),
            Document::Index(_) => bail!("{} is listed as an image, and is an index", blob.digest),
        }
    }
}

/// The chosen platforms' images below a manifest or an index.
pub fn below(store: &dyn Store, top: Vec<u8>, options: &OpenOptions) -> Result<Chosen> {
    Offer::below(store, top)?.choose(store, options)
}

pub fn not_held() -> Doubt {
    Doubt::new("its index lists this platform, and its files are not there").help("save or copy all its platforms")
}

impl Offer {
    pub fn below(store: &dyn Store, top: Vec<u8>) -> Result<Self> {
        let raw_index = matches!(Document::parse(&top)?, Document::Index(_)).then(|| top.clone());
        let mut offer = Self { raw_index, ..Self::default() };
        offer.collect(store, top, 0, &mut { ENTRY_LIMIT })?;
        Ok(offer)
    }

    fn collect(&mut self, store: &dyn Store, raw: Vec<u8>, depth: usize, budget: &mut usize) -> Result<()> {
        let entries = match Document::parse(&raw)? {
            Document::Index(entries) => entries,
            Document::Manifest(parsed) => {
                let image = image(store, raw, &parsed)?;
                self.candidates.push((image.platform.clone(), Candidate::Read(Box::new(image))));
                return Ok(());
            }
        };
        ensure!(depth < NESTING_LIMIT, "its indexes nest deeper than the limit of {NESTING_LIMIT}");
        for entry in &entries {
            let platform = platform_of(entry);
            let name = platform.as_ref().map_or_else(|| entry.digest().to_string(), Platform::to_string);
            if !may_be_image(entry) {
                if !is_artifact(entry) && platform.is_some() {
                    self.unread.push((
                        name,
                        Doubt::new(format!("its manifest has the unknown type {:?}", entry.media_type().as_ref())),
                    ));
                }
                continue;
            }
            *budget = budget
                .checked_sub(1)
                .with_context(|| format!("its index lists more than the limit of {ENTRY_LIMIT} images"))?;
            let blob = Blob::of(entry)?;
            // `docker save` lists platforms that it never pulled.
            if store.repository().is_none() && store.member_size(&blob.member).is_none() && entries.len() > 1 {
                self.unread.push((name, not_held()));
                continue;
            }
            match platform.filter(|_| !is_index(entry)) {
                Some(platform) => self.candidates.push((platform, Candidate::Listed(blob))),
                None => self.collect(store, manifest(store, &blob)?, depth + 1, budget)?,
            }
        }
        Ok(())
    }

    pub fn choose(self, store: &dyn Store, options: &OpenOptions) -> Result<Chosen> {
        let why = "its index lists no container image".into();
        let looks_like_one = !self.unread.is_empty();
        ensure!(!self.candidates.is_empty(), NoImage { why, media_types: Vec::new(), looks_like_one });
        let platform_count = self.candidates.len();
        let (supported, others): (Vec<_>, Vec<_>) = wanted(self.candidates, options.platform)?
            .into_iter()
            .partition(|(platform, _)| (options.supported)(platform));
        let others: Vec<String> = others.iter().map(|(platform, _)| platform.to_string()).collect();
        ensure!(
            !supported.is_empty(),
            helped(
                format!("imglint cannot judge the platform {}", listed(others, 12)),
                "it knows linux/amd64 and linux/arm64"
            )
        );
        let mut left_out = if matches!(options.platform, PlatformChoice::All) { self.unread } else { Vec::new() };
        left_out
            .extend(others.into_iter().map(|platform| (platform, Doubt::new("imglint cannot judge this platform"))));
        if !left_out.is_empty() {
            let told = left_out.iter().map(|(platform, doubt)| format!("{platform} ({})", doubt.why));
            warn!("left out: {}", listed(told, 12));
        }
        let images = supported.into_iter().map(|(_, candidate)| candidate.read(store)).collect::<Result<_>>()?;
        Ok(Chosen { images, left_out, platform_count, raw_index: self.raw_index, recorded_name: None })
    }
}

pub fn manifest(store: &dyn Store, blob: &Blob) -> Result<Vec<u8>> {
    let fetch = || -> Result<_> {
        let raw = store.manifest(blob)?;
        blob.digest.verify(&raw)?;
        Ok(raw)
    };
    fetch().with_context(|| format!("cannot read manifest {}", blob.digest.short()))
}

fn platform_of(entry: &Descriptor) -> Option<Platform> {
    entry.platform().as_ref().map(|platform| {
        Platform::new(&platform.os().to_string(), &platform.architecture().to_string(), platform.variant().as_deref())
    })
}

pub fn is_index(entry: &Descriptor) -> bool {
    entry.media_type().as_ref().contains("index") || entry.media_type().as_ref().contains("list")
}

/// An attestation, a signature or the like.
fn is_artifact(entry: &Descriptor) -> bool {
    let is_foreign = |kind: &MediaType| {
        !["image.config.v1+json", "container.image.v1+json"].iter().any(|end| kind.as_ref().ends_with(end))
    };
    entry.artifact_type().as_ref().is_some_and(is_foreign) || platform_of(entry).is_some_and(|it| it.os == "unknown")
}

/// Leaves out artifacts, and types that we do not know.
pub fn may_be_image(entry: &Descriptor) -> bool {
    MANIFEST_TYPES.contains(&entry.media_type().as_ref()) && !is_artifact(entry)
}

fn image(store: &dyn Store, raw: Vec<u8>, manifest: &ImageManifest) -> Result<Image> {
    Document::ensure_image(manifest)?;
    let blob = Blob::of(manifest.config())?;
    let config = store.open(&blob).and_then(read_document).context("cannot read the config")?;
    blob.digest.verify(&config).context("cannot read the config")?;
    Image::new(Some(raw), config, manifest.layers().iter().map(Blob::of).collect::<Result<_>>()?)
}

fn wanted<T>(mut offered: Vec<(Platform, T)>, choice: &PlatformChoice) -> Result<Vec<(Platform, T)>> {
    if let PlatformChoice::Preferred(architectures) = choice {
        let has = |name: &String| {
            offered.iter().position(|(platform, _)| platform.satisfies(&Platform::new("linux", name, None)))
        };
        let chosen: Vec<usize> = architectures.iter().filter_map(has).collect();
        if chosen.is_empty() {
            return wanted(offered, &PlatformChoice::Usual);
        }
        return Ok(offered.into_iter().enumerate().filter(|(at, _)| chosen.contains(at)).map(|(_, it)| it).collect());
    }
    let usual = Platform::new("linux", USUAL_ARCHITECTURE, None);
    let wanted = match choice {
        PlatformChoice::One(platform) => platform,
        PlatformChoice::Usual if offered.len() > 1 => &usual,
        _ => return Ok(offered),
    };
    let exact = offered.iter().position(|(platform, _)| platform == wanted);
    let Some(position) = exact.or_else(|| offered.iter().position(|(platform, _)| platform.satisfies(wanted))) else {
        let all = listed(offered.iter().map(|(platform, _)| platform.to_string()), 12);
        bail!(helped(
            format!("it has no image for the platform {wanted}"),
            format!("it has {all}; choose one with --platform")
        ));
    };
    Ok(vec![offered.swap_remove(position)])
}

/// Picks the one image that `wanted` names. Each candidate may have several names.
pub fn pick<T>(mut candidates: Vec<(Vec<String>, T)>, wanted: Option<&str>) -> Result<(Option<String>, T)> {
    let known = listed(candidates.iter().map(|(names, _)| names.first().map_or("(unnamed)", String::as_str)), 12);
    let position = match wanted {
        _ if candidates.is_empty() => bail!("it holds no image"),
        None if candidates.len() == 1 => 0,
        None => bail!(helped(
            format!("it holds {} images: {known}", candidates.len()),
            "name one, as in oci:FOLDER:TAG or docker-archive:FILE:NAME"
        )),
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
                .ok_or_else(|| helped(format!("no image is named {wanted:?}"), format!("it holds {known}")))?
        }
    };
    let (names, picked) = candidates.swap_remove(position);
    Ok((names.into_iter().next(), picked))
}
