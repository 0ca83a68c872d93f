//! A scan's results so far, one line for each image, so that an interrupted scan can go on. It is part of the cache.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::Result;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::base::doubt::Unjudged;
use crate::base::text::counted;
use crate::image::Digest;
use crate::index::Cache;
use crate::report::{ImageReport, Report};

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    digest: String,
    #[serde(flatten)]
    judged: Judged,
}

/// What one name came to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Judged {
    pub images: Vec<ImageReport>,
    #[serde(default)]
    pub skipped: Vec<Unjudged>,
}

impl Judged {
    pub fn of(report: &Report) -> Self {
        Self { images: report.images.clone(), skipped: report.skipped.clone() }
    }
}

pub struct Journal {
    earlier: HashMap<String, Entry>,
    file: Option<(PathBuf, File)>,
}

impl Journal {
    pub fn open(cache: &Cache, scan: &Digest) -> Self {
        let open = || {
            let path = cache.journal(scan)?;
            // In a shared cache, a link under its name could lead to any file.
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
            let file = File::options().append(true).create(true).custom_flags(flags).open(&path)?;
            let is_own = file.metadata().is_ok_and(|it| it.is_file() && it.nlink() == 1);
            if is_own { Ok((path, file)) } else { Err(io::Error::other(format!("{} is no journal", path.display()))) }
        };
        let file = open()
            .inspect_err(|error| warn!("cannot write in the cache, so this scan cannot be resumed: {error}"))
            .ok();
        let bytes = file.as_ref().and_then(|(path, _)| fs::read(path).ok()).unwrap_or_default();
        let entries = bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Entry>(line).ok());
        let earlier: HashMap<_, _> = entries.map(|entry| (entry.name.clone(), entry)).collect();
        if !earlier.is_empty() {
            info!("resuming: {} judged before", counted(earlier.len(), "image"));
        }
        Self { earlier, file }
    }

    pub fn has(&self, name: &str) -> bool {
        self.earlier.contains_key(name)
    }

    /// `None` also when the tag has moved since.
    pub fn result(&self, name: &str, digest: &Digest) -> Option<Judged> {
        self.earlier.get(name).filter(|entry| entry.digest == digest.as_str()).map(|entry| entry.judged.clone())
    }

    /// Returns the result as a later run would read it, so that resuming or merging changes nothing in a report.
    pub fn record(&self, name: &str, digest: &Digest, judged: Judged) -> Result<Judged> {
        let line = serde_json::to_string(&Entry { name: name.to_owned(), digest: digest.to_string(), judged })?;
        if let Some((_, file)) = &self.file {
            // The break comes first, in case the last run ended inside a line. A failed write only costs a later run time.
            let _ = (&*file).write_all(format!("\n{line}").as_bytes());
        }
        Ok(serde_json::from_str::<Entry>(&line)?.judged)
    }

    pub fn discard(self) {
        self.file.into_iter().for_each(|(path, _)| drop(fs::remove_file(path)));
    }
}
