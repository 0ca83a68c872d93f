//! Each input form, opened to the same thing: its images, and a reader for each blob.

mod archive;
mod contents;
mod daemon;
mod docker_archive;
mod engine;
mod folder;
mod held;
mod layout;
mod process;
mod remote;
mod root;
mod select;
mod sif;
mod skopeo_dir;
mod squashfs;
mod stores;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

pub use contents::{held_at, held_under_tag, may_be_image};
pub use engine::{Call, engines};
pub use held::Held;
pub use layout::NAME_ANNOTATION;
pub use process::LiveProcess;
pub use root::Root;
#[cfg(any(test, fuzzing))]
pub use sif::root_partition;
pub use squashfs::Squashfs;
pub use stores::UnpackedLayer;

use crate::base::doubt::{Doubt, Unjudged};
use crate::base::explained::helped;
use crate::image::{Blob, Digest, Image, Location, Platform, PlatformChoice, read_document};
use crate::registry::{Repository, Settings};
use archive::Archive;
use folder::Folder;

pub type BlobReader = Box<dyn Read + Send>;

/// Where an image's blobs are kept.
pub trait Store: Send + Sync {
    /// The stored bytes. The caller verifies them.
    fn open(&self, blob: &Blob) -> Result<BlobReader>;

    /// A manifest or an index, unverified.
    fn manifest(&self, blob: &Blob) -> Result<Vec<u8>> {
        read_document(self.open(blob)?)
    }

    /// The size of a file in a layout or archive.
    fn member_size(&self, _member: &str) -> Option<u64> {
        None
    }

    /// The blob's own file, which can be linked in place of copied.
    fn file(&self, _blob: &Blob) -> Option<std::path::PathBuf> {
        None
    }

    /// For an engine's store: where each of an image's layers lies unpacked.
    fn unpacked(&self, _image: &Image) -> Option<Vec<UnpackedLayer>> {
        None
    }

    /// For an image in a registry.
    fn repository(&self) -> Option<&Arc<Repository>> {
        None
    }

    /// For a store that can only be read from the start: a temporary copy that can be read in any order.
    fn spooled(&self) -> Result<Option<Arc<dyn Store>>> {
        Ok(None)
    }
}

/// Is handed each blob of a stream that cannot be rewound, as it passes. The `Blob` is given where its name tells its
/// digest.
pub type Passing<'a> = &'a (dyn Fn(Option<&Blob>, &mut (dyn Read + Send)) + Sync);

pub struct OpenOptions<'a> {
    pub platform: &'a PlatformChoice,
    /// Whether imglint can judge a platform. `all` leaves the others out.
    pub supported: fn(&Platform) -> bool,
    pub settings: &'a Settings,
    pub passing: Passing<'a>,
    /// Whether an engine's unpacked layers will do in place of blobs.
    pub in_place: bool,
}

pub struct Source {
    pub location: Location,
    /// One for each chosen platform.
    pub images: Vec<Image>,
    /// The platforms that were asked for and cannot be judged, each with the reason.
    left_out: Vec<(String, Doubt)>,
    /// How many platforms it holds, chosen or not.
    pub platform_count: usize,
    /// The multi-platform index above them.
    pub raw_index: Option<Vec<u8>>,
    /// The name that a layout or archive records for the image.
    pub recorded_name: Option<String>,
    pub store: Arc<dyn Store>,
}

/// What a form's own metadata gives.
#[derive(Default)]
struct Chosen {
    images: Vec<Image>,
    left_out: Vec<(String, Doubt)>,
    platform_count: usize,
    raw_index: Option<Vec<u8>>,
    recorded_name: Option<String>,
}

impl Source {
    /// Of its index, or else of its one image.
    pub fn digest(&self) -> Digest {
        let of_image = || self.images.first().map(|image| image.digest.clone());
        self.raw_index.as_deref().map(Digest::of).or_else(of_image).unwrap_or_else(|| Digest::of(&[]))
    }

    /// The platforms that are passed over. `name` is the image as the user named it.
    pub fn skipped(&self, name: &str) -> impl Iterator<Item = Unjudged> {
        self.left_out.iter().map(move |(platform, doubt)| doubt.clone().about(format!("{name} for {platform}")))
    }

    pub fn open(location: Location, options: &OpenOptions) -> Result<Self> {
        let location = match location {
            Location::Path(path) if skopeo_dir::is_at(&path) => Location::Dir(path),
            other => other,
        };

        let open = |path: &Path| open_path(path, options.passing);
        let (store, chosen) = match &location {
            Location::Registry(reference) => remote::open(reference, options)?,
            Location::Layout { folder: path, name } | Location::OciArchive { file: path, name } => {
                local(open(path)?, name.as_deref(), false, options)?
            }
            Location::DockerArchive { file, name } => local(open(file)?, name.as_deref(), true, options)?,
            Location::Daemon { engine, name } => daemon::open(*engine, name, options)?,
            Location::Containers { root, name } => stores::containers::open_image(Some(root), name, options)?,
            Location::Containerd { root, name } => stores::containerd::open_image(root.as_deref(), name, options)?,
            Location::Dir(folder) => skopeo_dir::open(folder, options)?,
            Location::Path(path) => local(open(path)?, None, path.is_file(), options)?,
        };
        let Chosen { images, left_out, platform_count, raw_index, recorded_name } = chosen;
        if store.repository().is_none() {
            let packed = images.iter().filter(|image| store.unpacked(image).is_none());
            packed.flat_map(|image| &image.layers).try_for_each(|layer| ensure_held(&*store, &layer.blob))?;
        }
        Ok(Self { location, images, left_out, platform_count, raw_index, recorded_name, store })
    }
}

fn open_path(path: &Path, passing: Passing) -> Result<Arc<dyn Store>> {
    ensure!(path.exists(), helped(format!("{} does not exist", path.display()), "check the path"));
    Ok(if path.is_dir() { Arc::new(Folder(path.to_owned())) } else { Arc::new(Archive::open(path, passing)?) })
}

/// Docker 25 and later write both forms into one archive, and their `index.json` may list what is not there.
fn local(
    store: Arc<dyn Store>,
    name: Option<&str>,
    prefer_docker: bool,
    options: &OpenOptions,
) -> Result<(Arc<dyn Store>, Chosen)> {
    let chosen =
        match (store.member_size(docker_archive::MANIFEST).is_some(), store.member_size(layout::INDEX).is_some()) {
            (true, has_index) if prefer_docker || !has_index => docker_archive::choose(&*store, name, options)?,
            (_, true) => layout::choose(&*store, name, options)?,
            _ => bail!(helped(
                "not an image: it holds neither index.json nor manifest.json",
                "make one with `docker save` (not `docker export`) or `skopeo copy`"
            )),
        };
    Ok((store, chosen))
}

fn ensure_held(store: &dyn Store, layer: &Blob) -> Result<()> {
    let help = "save or copy the image again";
    match store.member_size(&layer.member) {
        None => bail!(helped(format!("layer {} is missing", layer.digest), help)),
        Some(size) if size < layer.size => {
            bail!(helped(format!("layer {} is cut short: {size} of {} bytes", layer.digest, layer.size), help))
        }
        Some(_) => Ok(()),
    }
}

/// A small file of a layout or archive, by name.
fn read_member(store: &dyn Store, member: &str) -> Result<Vec<u8>> {
    let unnamed = Blob::new(Digest::of(&[]), 0);
    read_document(store.open(&Blob { member: member.to_owned(), ..unnamed })?)
}
