//! Whether what a destination holds already may be replaced.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::layout::INDEX;
use super::{DEFAULT_TAG, same_file};
use crate::base::explained::helped;
use crate::base::text::{listed, printable};
use crate::image::{Digest, Engine, Location, Reference};
use crate::patch::rewrite::HISTORY_MARK;
use crate::registry::{Repository, Settings};
use crate::source::{Call, Held, Source, engines, held_at, held_under_tag};

/// One that may be replaced was written by an earlier fix, or is a copy of the image that is read. With `overwrite`, any
/// one image under the destination's name may be.
pub struct Check<'a> {
    pub source: &'a Source,
    pub overwrite: bool,
    pub settings: &'a Settings,
}

impl Check<'_> {
    pub fn allows(&self, destination: &Location) -> Result<()> {
        match destination {
            Location::OciArchive { file, name } | Location::DockerArchive { file, name } => {
                self.archive(file, name.as_deref())
            }
            Location::Layout { folder, name } => self.layout(folder, name.as_deref().unwrap_or(DEFAULT_TAG)),
            Location::Registry(_) | Location::Daemon { .. } if self.overwrite => Ok(()),
            Location::Registry(reference) => {
                let held = held_under_tag(Repository::for_push(reference, None, self.settings)?);
                let held = held.context("cannot see whether its tag is free")?;
                held.map_or(Ok(()), |held| self.tag(self.is_spare(&held)))
            }
            Location::Daemon { engine, name } => self.engine(*engine, name),
            Location::Dir(_) | Location::Path(_) | Location::Containers { .. } | Location::Containerd { .. } => Ok(()),
        }
    }

    fn is_spare(&self, held: &Held) -> bool {
        held.configs.iter().any(|config| was_fixed(config)) || self.is_source(held)
    }

    fn is_source(&self, held: &Held) -> bool {
        held.configs.len() <= self.source.platform_count
            && self.source.images.iter().all(|it| held.configs.contains(&it.raw_config))
    }

    fn tag(&self, is_spare: bool) -> Result<()> {
        ensure!(
            is_spare || self.overwrite,
            helped("it holds another image already", "choose another name, or add --overwrite")
        );
        Ok(())
    }

    fn archive(&self, file: &Path, name: Option<&str>) -> Result<()> {
        let Ok(metadata) = file.metadata() else { return Ok(()) };
        ensure!(metadata.is_file(), helped(format!("{} is no regular file", file.display()), "name a new file"));
        if metadata.len() == 0 {
            return Ok(());
        }
        let held = held_at(file).ok();
        let held = held
            .ok_or_else(|| helped(format!("{} exists and is no image archive", file.display()), "name a new file"))?;
        let names = listed(held.iter().map(|it| printable(it.names.first().map_or("(unnamed)", String::as_str))), 8);
        let help = "name a new file, or a layout, which takes many images: oci:FOLDER:TAG";
        let [one] = &held[..] else {
            ensure!(
                held.is_empty(),
                helped(format!("writing the archive anew would lose what it holds: {names}"), help)
            );
            return Ok(());
        };
        let is_named = |wanted: &str| {
            let full = |name: &str| name.parse::<Reference>().ok();
            one.names.is_empty()
                || one.names.iter().any(|it| it == wanted || full(it).is_some() && full(it) == full(wanted))
        };
        ensure!(
            self.is_spare(one) || name.is_none_or(is_named),
            helped(format!("it holds another image, {names}"), help)
        );
        self.tag(self.is_spare(one))
    }

    fn layout(&self, folder: &Path, name: &str) -> Result<()> {
        if !folder.join(INDEX).exists() {
            return Ok(());
        }
        let all = held_at(folder).with_context(|| format!("{} is no OCI layout", folder.display()))?;
        let named: Vec<&Held> = all.iter().filter(|held| held.names.iter().any(|it| it == name)).collect();
        match named[..] {
            [] => Ok(()),
            [one] => {
                // The source may have been named in another way, and then this is no mere copy of it.
                let is_in_source = self.source.location.path().is_some_and(|path| same_file(path, folder));
                let has_other_name = one.names.iter().any(|it| it != name && !it.ends_with(&format!(":{name}")));
                let is_the_source = is_in_source && self.is_source(one) && !has_other_name;
                self.tag(self.is_spare(one) && !is_the_source)
            }
            _ => bail!(helped(format!("{} images there have the tag {name}", named.len()), "choose another")),
        }
    }

    /// An engine that fails to answer has no such image, or will fail to load one too.
    fn engine(&self, engine: Engine, name: &str) -> Result<()> {
        let engine = engines(engine)?[0];
        let name = name.parse::<Reference>()?.to_string();
        let ask = |words: &[&str]| -> Result<Option<String>> {
            let mut call = Call::start(engine, "image", &[words, &[&name]].concat(), Call::patience(self.settings))?;
            let first_line = call.child.first_line().map_err(|error| call.broke(&error))?;
            Ok(Some(first_line).filter(|line| !line.is_empty()))
        };
        let Some(id) = ask(&["inspect", "--format", "{{.Id}}"])? else { return Ok(()) };
        let own = self.source.images.iter().flat_map(|image| [Digest::of(&image.raw_config), image.digest.clone()]);
        let is_source = own.into_iter().any(|digest| id.ends_with(digest.hex()));
        let last_step = ask(&["history", "--no-trunc", "--format", "{{.CreatedBy}}"])?;
        self.tag(is_source || last_step.is_some_and(|step| step.starts_with(HISTORY_MARK)))
    }
}

fn was_fixed(config: &[u8]) -> bool {
    let config: Value = serde_json::from_slice(config).unwrap_or_default();
    let last = config["history"].as_array().and_then(|history| history.last());
    last.and_then(|step| step["created_by"].as_str()).is_some_and(|step| step.starts_with(HISTORY_MARK))
}
