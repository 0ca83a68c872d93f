//! Writing the patched image. A destination gets all of it, or stays as it was.

mod archive;
mod layout;
mod occupant;
mod registry;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tracing::warn;

use super::Plan;
use super::rewrite::NewImage;
use crate::base::explained::helped;
use crate::image::{Digest, Image, Location, Reference};
use crate::registry::Settings;
use crate::source::Source;

const DEFAULT_TAG: &str = "latest";
const SYMLINK_LIMIT: usize = 40;

pub struct Destination {
    pub text: String,
    location: Location,
}

impl Destination {
    /// Checks what can be checked before any layer is read.
    pub fn parse(text: &str) -> Result<Self> {
        let parse = || {
            ensure!(
                !text.starts_with(['/', '.']) && !text.ends_with(".tar") || text.contains(':'),
                helped("a path needs its form", "write oci:FOLDER:TAG, oci-archive:FILE or docker-archive:FILE:NAME")
            );
            let location = Location::spelled(text)?;
            match &location {
                Location::Registry(reference) => {
                    ensure!(reference.digest.is_none(), helped("the patched image gets a new digest", "name a tag"))
                }
                Location::Layout { folder, .. } => layout::check(folder)?,
                Location::Containers { .. } | Location::Containerd { .. } => {
                    bail!(helped("that store is only read", "write oci-archive:FILE, and load that"))
                }
                Location::Dir(_) => bail!(helped("dir: is only read", "write oci:FOLDER:TAG")),
                Location::DockerArchive { name: Some(name), .. } | Location::Daemon { name, .. } => {
                    ensure!(name.parse::<Reference>()?.digest.is_none(), "name a tag, not a digest")
                }
                _ => {}
            }
            Ok(location)
        };
        Ok(Self { text: text.to_owned(), location: parse().with_context(|| format!("--output {text}"))? })
    }

    /// Fails if writing here would destroy a file, or an image that `overwrite` does not give up.
    pub fn check(&self, source: &Source, overwrite: bool, settings: &Settings) -> Result<()> {
        if self.replaces(source) {
            ensure!(
                overwrite,
                helped(
                    format!("--output {} would replace the image that it reads", self.text),
                    "name another tag, or add --overwrite"
                )
            );
            ensure!(
                !self.holds_one_platform() || source.platform_count < 2,
                helped(
                    format!("--output {} holds one platform, so the image's others would be lost", self.text),
                    "write oci-archive:FILE"
                )
            );
        }
        occupant::Check { source, overwrite, settings }
            .allows(&self.location)
            .with_context(|| format!("--output {}", self.text))
    }

    fn holds_one_platform(&self) -> bool {
        matches!(self.location, Location::DockerArchive { .. } | Location::Daemon { .. })
    }

    /// Whether writing here would replace the image that `source` names.
    fn replaces(&self, source: &Source) -> bool {
        let place = |it: &Reference| {
            let host = it.host.to_lowercase().replacen("localhost", "127.0.0.1", 1);
            (host.trim_end_matches(":443").to_owned(), it.repository.clone(), it.tag.clone())
        };
        let same_tag = |a: &Reference, b: &Reference| place(a) == place(b);
        match (&self.location, &source.location) {
            (Location::Registry(to), Location::Registry(from)) => same_tag(to, from),
            (Location::Daemon { name: to, .. }, Location::Daemon { name: from, .. }) => {
                to.parse().ok().zip(from.parse().ok()).is_some_and(|(to, from)| same_tag(&to, &from))
            }
            (Location::Layout { folder, name }, from) => {
                let asked = if let Location::Layout { name, .. } = from { name.as_deref() } else { None };
                from.path().is_some_and(|path| same_file(folder, path))
                    && [asked, source.recorded_name.as_deref()].contains(&Some(name.as_deref().unwrap_or(DEFAULT_TAG)))
            }
            (to, from) => to.path().zip(from.path()).is_some_and(|(to, from)| same_file(to, from)),
        }
    }

    /// Returns the digest of what was written.
    pub fn write(&self, source: &Source, patched: &[(&Image, &Plan)], settings: &Settings) -> Result<Digest> {
        self.write_image(source, patched, settings).with_context(|| format!("cannot write {}", self.text))
    }

    fn write_image(&self, source: &Source, patched: &[(&Image, &Plan)], settings: &Settings) -> Result<Digest> {
        let spooled = source.store.spooled()?;
        let from_registry = if let Location::Registry(reference) = &source.location { Some(reference) } else { None };
        let mut image = NewImage {
            store: spooled.as_deref().unwrap_or(&*source.store),
            blobs: Vec::new(),
            manifests: Vec::new(),
            base_name: from_registry
                .map(|reference| Reference { digest: None, ..reference.clone() }.to_string())
                .or(source.recorded_name.clone()),
            // skopeo and Podman take only OCI types from a layout. One that has Docker's already is evidently read by
            // other tools.
            as_oci: from_registry.is_some()
                && matches!(self.location, Location::Layout { .. } | Location::OciArchive { .. }),
            left_out: 0,
        };
        let holds_one = self.holds_one_platform();
        ensure!(
            !holds_one || patched.len() == 1,
            helped("this form holds one platform", "choose one with --platform, or write oci-archive:FILE")
        );
        match source.raw_index.as_ref().filter(|_| !holds_one) {
            Some(index) => image.add_index(index, patched, 0)?,
            None => image.add_image(patched[0].0, patched[0].1)?,
        };
        if image.left_out > 0 || holds_one && source.raw_index.is_some() {
            warn!("the output lacks the platforms that the input does not hold, or that its form cannot");
        }
        let top = image.manifests.last().context("nothing to write")?;
        match &self.location {
            Location::Registry(reference) => registry::push(&image, reference, from_registry, settings)?,
            Location::Layout { folder, name } => {
                layout::write(&image, top, folder, name.as_deref().unwrap_or(DEFAULT_TAG))?
            }
            Location::OciArchive { file, name } => {
                archive::to_file(&image, top, file, archive::Form::Oci, name.as_deref())?
            }
            Location::DockerArchive { file, name } => {
                archive::to_file(&image, top, file, archive::Form::Docker, name.as_deref())?
            }
            Location::Daemon { engine, name } => archive::to_daemon(&image, top, *engine, name, settings)?,
            Location::Dir(_) | Location::Path(_) | Location::Containers { .. } | Location::Containerd { .. } => {
                bail!("a path needs its form")
            }
        }
        Ok(top.digest.clone())
    }
}

fn same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// Where its symlinks lead, even if nothing is there yet. A rename onto the link would replace the link.
fn followed(path: &Path) -> Result<PathBuf> {
    let next = |path: &PathBuf| Some(folder_of(path).join(path.read_link().ok()?));
    let last = std::iter::successors(Some(path.to_owned()), next).take(SYMLINK_LIMIT).last();
    last.filter(|last| !last.is_symlink()).with_context(|| format!("{} is a loop of symlinks", path.display()))
}

/// Where a temporary file must be for its rename to `path` to be atomic.
fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Hidden, and with the usual permissions in place of a temporary file's.
fn partial() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".imglint-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    builder
}

fn write_whole(path: &Path, fill: impl FnOnce(&mut std::fs::File) -> Result<()>) -> Result<()> {
    let mut file = partial()
        .tempfile_in(folder_of(path))
        .map_err(|error| anyhow::anyhow!("cannot write in {}: {}", folder_of(path).display(), error.kind()))?;
    fill(file.as_file_mut())?;
    if let Ok(old) = path.metadata() {
        ensure!(old.is_file(), "{} is no regular file", path.display());
        // Not every file system has modes.
        let _ = file.as_file().set_permissions(old.permissions());
    }
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
