//! A scan's results so far, one line for each image, so that an interrupted scan can go on. It is part of the cache.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::base::progress::Progress;
use crate::base::text::counted;
use crate::image::Digest;
use crate::index::Cache;
use crate::report::ImageReport;

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    digest: String,
    images: Vec<ImageReport>,
}

pub struct Journal {
    earlier: HashMap<String, Entry>,
    file: Option<(PathBuf, File)>,
}

impl Journal {
    pub fn open(cache: &Cache, scan: &Digest, progress: &Progress) -> Self {
        let open = || {
            let path = cache.journal(scan)?;
            File::options().append(true).create(true).open(&path).map(|file| (path, file))
        };
        let file = open()
            .inspect_err(|error| {
                progress.warn(&format!("cannot write in the cache, so this scan cannot be resumed: {error}"))
            })
            .ok();
        let bytes = file.as_ref().and_then(|(path, _)| fs::read(path).ok()).unwrap_or_default();
        let entries = bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Entry>(line).ok());
        let earlier: HashMap<_, _> = entries.map(|entry| (entry.name.clone(), entry)).collect();
        if !earlier.is_empty() {
            progress.say(&format!("resuming: {} judged before", counted(earlier.len(), "image")));
        }
        Self { earlier, file }
    }

    pub fn has(&self, name: &str) -> bool {
        self.earlier.contains_key(name)
    }

    /// `None` also when the tag has moved since.
    pub fn result(&self, name: &str, digest: &Digest) -> Option<Vec<ImageReport>> {
        self.earlier.get(name).filter(|entry| entry.digest == digest.as_str()).map(|entry| entry.images.clone())
    }

    /// Returns the result as a later run would read it, so that resuming or merging changes nothing in a report.
    pub fn record(&self, name: &str, digest: &Digest, images: &[ImageReport]) -> Result<Vec<ImageReport>> {
        let line = serde_json::to_string(&Entry {
            name: name.to_owned(),
            digest: digest.to_string(),
            images: images.to_vec(),
        })?;
        if let Some((_, file)) = &self.file {
            // The break comes first, in case the last run ended inside a line. A failed write only costs a later run time.
            let _ = (&*file).write_all(format!("\n{line}").as_bytes());
        }
        Ok(serde_json::from_str::<Entry>(&line)?.images)
    }

    pub fn discard(self) {
        self.file.into_iter().for_each(|(path, _)| drop(fs::remove_file(path)));
    }
}
